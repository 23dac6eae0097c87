#include "engine/formats/benchmark/benchmark_run.h"

#include "engine/formats/benchmark/names.h"

enum { HOSTS_NAMED_MAX = 4 };

static const int64_t ranks_max = INT32_MAX;

bool benchmark_run_begin(struct benchmark_run *run, struct perf_file *file, struct str name, struct error *err)
{
    struct sample_set *set = file->set;

    *run = (struct benchmark_run){.file = file, .first_sample = set->samples.count};
    run->source = ARENA_NEW(&set->arena, struct perf_source);
    run->source->file = file->path;
    map_init(&run->hosts, &run->arena, 0);
    file->run_count++;
    if (!name.len && file->hints->name)
        name = name_of_program(&run->arena, str_from(file->hints->name));
    if (!name.len)
        name = name_in_path(str_from(file->path));
    run->name = name.len ? name : STR("unknown");
    if (++set->run_count > PERF_RUNS_MAX)
        return error_set(err, "more than the limit of %d runs", PERF_RUNS_MAX);
    return sample_set_keep_text(set, &run->name, err);
}

bool benchmark_run_add_process(struct benchmark_run *run, int64_t group, struct str host, int64_t devices,
                               struct error *err)
{
    bool added;

    if (!sample_set_keep_host(run->file->set, &host, err))
        return false;
    if (devices > ranks_max - run->ranks)
        return error_set(err, "more than the limit of %lld ranks", (long long)ranks_max);
    if (!run->hosts.count) {
        run->first_group = group;
        run->first_host = host;
    }
    map_put(&run->hosts, host, &added);
    run->longest_host = MAX(run->longest_host, host.len);
    if (added && run->hosts.count <= HOSTS_NAMED_MAX)
        buffer_printf(&run->host_list, "%s%s", run->host_list.len ? ", " : "", host.data);
    if (group == run->first_group) {
        run->ranks += devices;
        run->ranks_per_node += str_equal(host, run->first_host) ? devices : 0;
    }
    return true;
}

bool benchmark_run_add_sample(struct benchmark_run *run, struct sample sample, struct error *err)
{
    sample.key.name = run->name;
    sample.key.redop = redop_for(run->name, sample.key.redop);
    sample.source = run->source;
    run->rows += sample.key.size > 0;
    return sample_set_add(run->file->set, sample, err);
}

void benchmark_run_end(struct benchmark_run *run)
{
    struct perf_file *file = run->file;
    struct sample_set *set = file->set;
    int64_t ranks = run->ranks ? run->ranks : file->hints->ranks;
    int64_t per_node = run->ranks_per_node ? run->ranks_per_node : file->hints->ranks_per_node;

    for (size_t i = run->first_sample; i < set->samples.count; i++) {
        set->samples.items[i].key.ranks = ranks;
        set->samples.items[i].key.ranks_per_node = per_node ? per_node : ranks;
    }
    if (run->hosts.count > HOSTS_NAMED_MAX)
        buffer_printf(&run->host_list, " and %zu more", run->hosts.count - HOSTS_NAMED_MAX);
    if (run->host_list.len)
        run->source->hosts = arena_str(&set->arena, buffer_str(&run->host_list)).data;
    if (run->wrong || !run->ended || !run->rows)
        VECTOR_PUSH(set->problems, (struct perf_problem){file->path, file->run_count,
                                                         run->wrong ? PROBLEM_WRONG : PROBLEM_INCOMPLETE});
    buffer_free(&run->host_list);
    arena_free(&run->arena);
    *run = (struct benchmark_run){0};
}
