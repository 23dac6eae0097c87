#include "engine/formats/benchmark/benchmark_file.h"

#include "base/scan.h"
#include "base/text_file.h"
#include "engine/formats/benchmark/command.h"

enum { HOSTS_NAMED_MAX = 4 };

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
    if (devices > INT32_MAX - run->ranks)
        return error_set(err, "more than the limit of %d ranks", INT32_MAX);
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

bool benchmark_run_add_sample(struct benchmark_run *run, struct perf_sample sample, struct error *err)
{
    sample.key.name = run->name;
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

/* A baseline with a remark above it, or made into a list, counts too, so that the JSON reader can say what is wrong. */
static bool is_json(struct str text)
{
    if (text.data[0] == '{')
        return true;
    while (text.len && strchr("#/`<[", text.data[0])) {
        if (!scan_prefix(&text, STR("[")))
            scan_until(&text, '\n');
        text = scan_trim(text);
    }
    return str_starts_with(text, STR("{")) && str_contains(text, STR("\"ranksPerNode\""));
}

bool perf_read_file(struct sample_set *set, const char *path, const struct perf_hints *hints, struct job_env *env,
                    struct error *err)
{
    struct perf_file file = {set, path, hints, env, 0};
    struct buffer text = {0};
    bool ok = file_read_text(path, PERF_FILE_MAX, &text, err);
    struct str content = scan_trim(buffer_str(&text));

    if (ok && !content.len)
        env_warn(env, "%s is empty", path);
    else if (ok)
        ok = (is_json(content) ? perf_read_json : perf_read_log)(&file, &text, err) || error_prefix(err, "%s", path);
    buffer_free(&text);
    return ok;
}

void sample_set_warn(const struct sample_set *set, struct job_env *env)
{
    for (size_t i = 0; i < set->problems.count; i++) {
        const struct perf_problem *problem = &set->problems.items[i];

        env_warn(env, "%s: run %zu %s", problem->file, problem->run,
                 problem->kind == PROBLEM_WRONG ? "found wrong values" : "is incomplete: it crashed or hung");
    }
}
