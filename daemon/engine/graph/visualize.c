/* Each (step, rank) is read, matched and written on its own, and only a short record of it stays. A last
 * pass links the communication nodes and builds the indexes. One bad rank fails the whole job. */
#include "engine/graph/visualize.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "engine/compare/gaps.h"
#include "engine/graph/build.h"
#include "engine/graph/match.h"
#include "engine/graph/merge/dump_files.h"
#include "engine/graph/merge/members.h"
#include "engine/graph/merge/merge.h"
#include "engine/graph/merge/tensors.h"
#include "engine/graph/overflow.h"
#include "engine/graph/pages.h"
#include "engine/graph/unit_result.h"
#include "engine/graph/viewer_config.h"
#include "engine/job/units.h"
#include "engine/pair/mapping/layer_mapping.h"

enum {
    RESULT_MODE = 0644, /* The viewer refuses what others can write to. */
    WARNINGS_OF_A_KIND_MAX = 8,
    /* A match is stored as its path from the root, so the file grows with the square of the depth. */
    COMPARED_DEPTH_MAX = 10000,
};

struct job {
    const struct visualize_options *options;
    struct job_env *env;
    struct arena arena;
    size_t side_count;
    struct layout layouts[SIDE_COUNT];
    struct graph_units units;
    bool merges, writes_dumps;
    struct layer_mapping *mapping; /* NULL unless it decides the matches. */
    struct visdb *db;
    struct graph_store *store;
    struct arena (*arenas)[SIDE_COUNT]; /* By worker. */
    struct unit_result *results;        /* These are by unit. */
    struct call_log *logs[SIDE_COUNT];
    atomic_size_t failed_unit; /* Any that has failed, or SIZE_MAX. */
};

/* One unit, while a worker has it. */
struct work {
    struct job *job;
    struct arena *arenas;
    struct graph_pair pair;
    struct merged_graph *merged[SIDE_COUNT];
    struct error errors[SIDE_COUNT];
    atomic_uint thousandths_read[SIDE_COUNT];
};

struct unit_load {
    struct work *work;
    enum side side;
};

/* Reading takes about this much of a unit's time, unless tensors are compared. */
static double reading_share(const struct job *job, const struct work *work)
{
    const char *folder = job->units.items[work->pair.unit].folders[SIDE_TARGET];
    char *tensors = xasprintf("%s/dump_tensor_data", folder);
    bool has_tensors = job->side_count > 1 && path_is_folder(tensors);

    free(tensors);
    return has_tensors ? 0.05 : 0.45;
}

static void report_reading(void *context, double fraction)
{
    const struct unit_load *reading = context;
    struct work *work = reading->work;

    work->thousandths_read[reading->side] = (unsigned)(fraction * 1000);
    double sum = (work->thousandths_read[SIDE_TARGET] + work->thousandths_read[SIDE_GOLDEN]) / 1000.0;
    env_progress(work->job->env, work->pair.unit, "read",
                 work->pair.progress_from * sum / (double)work->job->side_count);
}

static struct graph *load_rank(struct work *work, enum side side, const struct read_progress *progress)
{
    struct job *job = work->job;
    size_t index = work->pair.unit;
    const struct graph_unit *unit = &job->units.items[index];
    struct unit_result *result = &job->results[index];
    struct error *err = &work->errors[side];

    arena_reset(&work->arenas[side]);
    struct graph *graph = graph_load(&work->arenas[side], unit->folders[side], unit->id.rank, progress, err);
    if (!graph || (result->ranks_in_step > 1 && !call_log_fill(&job->logs[side][index], unit->id.rank, graph, err)))
        return NULL;
    if (job->options->overflow_check)
        graph_mark_overflow(graph);
    result->warnings[WARNING_OMISSIONS][side] = graph_describe_omissions(graph);
    return graph;
}

static struct graph *load_replica(struct work *work, enum side side, const struct read_progress *progress)
{
    const struct job *job = work->job;
    const struct merge_options options = {job->options->overflow_check, progress};
    struct merged_graph *merged = work->merged[side] = replica_merge(job->units.items[work->pair.unit].replicas[side],
                                                                     &options, job->env->parallel, &work->errors[side]);

    for (size_t kind = 0; merged && kind < MERGE_WARNING_COUNT; kind++)
        job->results[work->pair.unit].warnings[kind][side] =
            merged->warnings[kind] ? xstrdup(merged->warnings[kind]) : NULL;
    return merged ? merged->graph : NULL;
}

static void load_side(void *context, size_t side, unsigned worker)
{
    struct work *work = context;
    size_t index = work->pair.unit;
    struct unit_id id = work->job->units.items[index].id;
    struct stored_graph *stored = work->pair.stored[side] = &work->job->results[index].stored[side];
    struct unit_load reading = {work, side};
    const struct read_progress progress = {report_reading, &reading};

    (void)worker;
    stored->id = (struct visdb_graph){index * SIDE_COUNT + side, side, id.step, id.rank};
    work->pair.graphs[side] = (work->job->merges ? load_replica : load_rank)(work, side, &progress);
    report_reading(&reading, 1);
}

static bool check_depth(const struct graph *graph, struct error *err)
{
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->order[i]->depth > COMPARED_DEPTH_MAX)
            return error_set(err, "%s/construct.json: %.*s lies deeper than the limit of %d levels for a comparison",
                             graph->source->dump->folder, STR_ARG(graph->order[i]->name), COMPARED_DEPTH_MAX);
    }
    return true;
}

static struct layered_dump layers_of(const struct graph *graph)
{
    return (struct layered_dump){graph->source->dump, graph->source->stacks, graph->source->construct};
}

static bool match_graphs(const struct job *job, const struct graph_pair *pair, struct judging *how, struct error *err)
{
    struct graph *target = pair->graphs[SIDE_TARGET], *golden = pair->graphs[SIDE_GOLDEN];
    const struct layered_dump ours = layers_of(target), theirs = layers_of(golden);

    if (!dump_pair_mode(ours.dump, theirs.dump, &how->mode, err))
        return false;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct replica *replica = job->units.items[pair->unit].replicas[side];

        if (!check_depth(pair->graphs[side], err) || (replica && !replica_check_mode(replica, how->mode, err)))
            return false;
    }
    how->is_merged = job->merges;
    how->ignores_shapes =
        how->mode != MODE_TENSOR && node_member_count(target->root) + node_member_count(golden->root) > 2;
    how->crosses_frameworks = dump_pair_crosses_frameworks(ours.dump, theirs.dump);
    if (how->crosses_frameworks && !job->options->layer_mapping && !job->merges)
        return error_set(err, "%s and %s come from different frameworks, so their names do not match; add -lm",
                         ours.dump->path, theirs.dump->path);
    if (job->merges)
        graph_match_translated(target, golden);
    else if (job->options->fuzzy_match)
        graph_match_fuzzy(target, golden);
    else if (job->mapping)
        graph_match_mapped(target, golden, layer_mapping_pair(job->mapping, target->arena, &ours, &theirs));
    else
        graph_match_exact(target, golden);
    return true;
}

static bool match_and_store(struct job *job, const struct work *work, struct error *err)
{
    struct graph_pair pair = work->pair;
    struct graph *target = pair.graphs[SIDE_TARGET], *golden = pair.graphs[SIDE_GOLDEN];
    struct unit_result *result = &job->results[pair.unit];
    bool logs = job->options->tensor_log;
    struct tensor_work tensors = {.env = job->env, .log = logs, .announces = logs, .unit = pair.unit};
    struct comparison comparison = {
        .how.dialect = DIALECT_GRAPH,
        .unit = job->units.items[pair.unit].id,
        .summary = &job->env->summary,
        .tensors = &tensors,
    };

    if (job->merges && !golden && target->source->dump->has_md5 &&
        !replica_check_mode(job->units.items[pair.unit].replicas[SIDE_TARGET], MODE_MD5, err))
        return false;
    if (golden) {
        if (!match_graphs(job, &pair, &comparison.how, err))
            return false;
        pair.comparison = &comparison;
        if (job->merges)
            comparison.merged =
                merged_layouts_survey(target, golden, &job->layouts[SIDE_TARGET], &job->layouts[SIDE_GOLDEN]);
        tensors.target = target->source->dump;
        tensors.golden = golden->source->dump;
        tensors.progress_from = pair.progress_from;
        tensors.progress_to = 0.99;
        tensors.total_bytes = comparison.how.mode == MODE_TENSOR ? graph_tensor_bytes(target) : 0;
        graphs_check_golden_only(&comparison, target, golden);
        for (enum side side = 0; side < SIDE_COUNT && comparison.how.mode != MODE_STRUCTURE; side++) {
            if (result->warnings[WARNING_OMISSIONS][side])
                summary_add_gap(comparison.summary, comparison.unit, pair.graphs[side]->source->dump->path,
                                "calls that construct.json does not connect to the model were not compared");
        }
    }
    result->mode = comparison.how.mode;
    result->has_xors = target->source->dump->checksum_kind == CHECKSUM_XOR;
    result->has_values = target->source->dump->value_count > 0;
    result->page_count =
        job->merges && !golden ? work->merged[SIDE_TARGET]->page_count : graph_assign_pages(target, golden);
    result->node_count = target->count;
    for (size_t i = 0; job->options->overflow_check && i < target->count; i++)
        result->overflow_counts[target->order[i]->overflow]++;
    if (job->writes_dumps)
        return dump_files_write(job->env->staging, comparison.unit, target, err);
    return graph_store_add(job->store, &pair, err);
}

static void run_unit(void *context, size_t index, unsigned worker)
{
    struct job *job = context;
    struct work work = {.job = job, .arenas = job->arenas[worker], .pair.unit = index};
    struct error *failure = NULL;

    if (index > job->failed_unit)
        return;
    work.pair.progress_from = reading_share(job, &work);
    env_progress(job->env, index, "read", 0);
    parallel_for(job->env->parallel, job->side_count, load_side, &work);
    for (size_t side = 0; side < job->side_count && !failure; side++)
        failure = work.pair.graphs[side] ? NULL : &work.errors[side];
    if (!failure && !match_and_store(job, &work, &work.errors[0]))
        failure = &work.errors[0];
    for (enum side side = 0; side < SIDE_COUNT; side++)
        merged_graph_destroy(work.merged[side]);
    if (failure) {
        job->results[index].failure = memcpy(xmalloc(sizeof *failure), failure, sizeof *failure);
        job->failed_unit = index;
    } else {
        env_progress(job->env, index, "write", 1);
    }
}

static void link_graph(void *context, size_t number, unsigned worker)
{
    const struct job *job = context;
    size_t index = number / SIDE_COUNT, side = number % SIDE_COUNT;
    const struct unit_result *result = &job->results[index];

    if (result->stored[side].held.saved.count)
        graph_store_release(job->store, worker, &result->stored[side], &job->logs[side][index],
                            (struct peers){&job->logs[side][result->first_of_step], result->ranks_in_step});
    if (side == SIDE_TARGET)
        env_progress(job->env, LAST_PASS, "link", 0.3 * (double)index / (double)job->units.count);
}

static void declare_units(struct job *job)
{
    size_t count = job->units.count;
    struct unit_id *ids = ARENA_ARRAY(&job->arena, struct unit_id, count);
    const struct replica *replica = job->units.items->replicas[SIDE_TARGET];

    job->results = ARENA_ARRAY(&job->arena, struct unit_result, count);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        job->logs[side] = ARENA_ARRAY(&job->arena, struct call_log, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && job->units.items[end].id.step == job->units.items[first].id.step)
            end++;
        for (size_t i = first; i < end; i++) {
            ids[i] = job->units.items[i].id;
            job->results[i].first_of_step = first;
            job->results[i].ranks_in_step = end - first;
        }
    }
    env_declare_units(job->env, ids, count);
    if (replica && replica->rank_count > 1)
        job->env->summary.blame.caveat =
            "those of a merged run stand for several ranks each; diagnose tells them apart";
}

static bool load_mapping(struct job *job, struct error *err)
{
    const struct visualize_options *options = job->options;

    if (job->side_count == 1 || !options->layer_mapping)
        return true;
    struct layer_mapping *mapping = layer_mapping_load(&job->arena, options->layer_mapping, err);
    if (mapping && (options->fuzzy_match || job->merges))
        env_warn(job->env, "the layer mapping is not used, since %s overrides -lm", job->merges ? "a merge" : "-fm");
    else
        job->mapping = mapping;
    return mapping != NULL;
}

static bool open_output(struct job *job, struct error *err)
{
    const char *output = job->options->output;
    struct stat status;

    for (size_t i = 0; job->writes_dumps && i < job->units.count; i++) {
        if (!dump_files_check(output, job->units.items[i].id, err))
            return false;
    }
    if (!env_open_output(job->env, output, RESULT_MODE, err))
        return false;
    if (job->writes_dumps)
        return true;
    if (stat(output, &status) == 0 && status.st_mode & (S_IWGRP | S_IWOTH))
        env_warn(job->env, "others can write to %s, so the viewer will refuse it until `chmod go-w`", output);
    job->db = visdb_create(job->env->staging, job->side_count > 1 ? "compare_" : "build_", VISDB_PAGE_SIZE, err);
    if (job->db)
        job->store = graph_store_create(job->db, job->env, job->options->overflow_check);
    return job->db != NULL;
}

static void name_inputs(void *context, size_t index, unit_input_visitor *visit, void *visitor)
{
    const struct job *job = context;
    const struct graph_unit *unit = &job->units.items[index];

    for (size_t side = 0; side < job->side_count; side++) {
        for (size_t i = 0; i < (job->merges ? unit->replicas[side]->rank_count : 1); i++)
            visit(visitor, job->merges ? unit->replicas[side]->ranks[i].path : unit->folders[side]);
    }
}

static void pass_unit(void *context, size_t index, struct part *part)
{
    const struct job *job = context;

    unit_result_pass(&job->results[index], job->db, part);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        call_log_pass(&job->logs[side][index], part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct job *job = context;

    if (job->mapping)
        layer_mapping_pass(job->mapping, part);
    return !job->db || visdb_pass(job->db, job->env->parallel, part, err);
}

/* A failure stops only later units, so the first failure is the same for any number of workers. */
static bool store_units(struct job *job, struct error *err)
{
    unsigned workers = parallel_workers(job->env->parallel);

    job->arenas = xcalloc(workers, sizeof *job->arenas);
    bool ok = env_run_units(
        job->env, &(struct unit_work){job, job->units.count, run_unit, name_inputs, pass_unit, pass_shared}, err);
    for (unsigned i = 0; i < workers * SIDE_COUNT; i++)
        arena_free(&job->arenas[i / SIDE_COUNT][i % SIDE_COUNT]);
    free(job->arenas);
    for (size_t i = 0; ok && i < job->units.count; i++) {
        if (job->results[i].failure) {
            *err = *job->results[i].failure;
            return false;
        }
    }
    return ok;
}

static void warn_of_kind(const struct job *job, enum merge_warning kind)
{
    static const char *const further[MERGE_WARNING_COUNT] = {
        [WARNING_OMISSIONS] = "calls are left out of",
        [WARNING_MISFIT] = "the pipeline does not fit in",
    };
    size_t count = 0;

    for (const struct unit_result *result = job->results; result < job->results + job->units.count; result++) {
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            if (result->warnings[kind][side] && count++ < WARNINGS_OF_A_KIND_MAX)
                env_warn(job->env, "%s", result->warnings[kind][side]);
        }
    }
    if (count > WARNINGS_OF_A_KIND_MAX)
        env_warn(job->env, "%s %zu more graphs too", further[kind], count - WARNINGS_OF_A_KIND_MAX);
}

static void warn(const struct job *job)
{
    for (enum merge_warning kind = 0; kind < MERGE_WARNING_COUNT; kind++)
        warn_of_kind(job, kind);
    if (job->mapping)
        layer_mapping_warn_unused(job->mapping, job->env);
    if (job->side_count == 1)
        return;
    gaps_check_left_out(job->env, job->options->target);
    for (const struct graph_unit *unit = job->units.items; unit < job->units.items + job->units.count; unit++) {
        if (gaps_check_same_dump(job->env, unit->id, unit->folders[SIDE_TARGET], unit->folders[SIDE_GOLDEN]))
            break;
    }
}

static void summarise(const struct job *job)
{
    struct summary *summary = &job->env->summary;
    size_t nodes = 0, levels[OVERFLOW_CRITICAL + 1] = {0}, count = job->units.count;

    for (const struct unit_result *result = job->results; result < job->results + count; result++) {
        nodes += result->node_count;
        for (size_t level = 0; level < ARRAY_LEN(levels); level++)
            levels[level] += result->overflow_counts[level];
    }
    if (job->side_count > 1)
        summary->counted = "nodes";
    else
        summary_remark(summary, "Built %zu %s with %zu nodes.", count, count == 1 ? "graph" : "graphs", nodes);
    if (job->results->has_xors && job->results->mode == MODE_MD5)
        gaps_remark_on_xors(summary);
    if (job->options->overflow_check)
        summary_remark(summary, "Overflow levels in the target%s: %zu critical, %zu high, %zu medium.",
                       job->results->has_xors ? ", of 0-d floats only, since an xor dump has no Max or Min" : "",
                       levels[OVERFLOW_CRITICAL], levels[OVERFLOW_HIGH], levels[OVERFLOW_MEDIUM]);
}

static bool finish_database(struct job *job, struct error *err)
{
    const struct unit_result *typical = job->results, *end = job->results + job->units.count;
    int64_t page_count = 0;

    for (const struct unit_result *result = job->results; result < end; result++) {
        page_count = MAX(page_count, result->page_count);
        if (!typical->has_values) /* Such a rank cannot tell statistics from md5. */
            typical = result;
    }
    struct visdb_config config = viewer_config(&job->arena, job->units, typical->mode);
    config.page_count = page_count;
    config.overflow_check = job->options->overflow_check;

    parallel_for(job->env->parallel, job->units.count * SIDE_COUNT, link_graph, job);
    env_progress(job->env, LAST_PASS, "index", 0.3);
    return visdb_finish(job->db, &config, job->env->parallel, err);
}

static bool finish(struct job *job, struct error *err)
{
    if ((job->db && !finish_database(job, err)) || !staging_publish(job->env->staging, err))
        return false;
    env_progress(job->env, LAST_PASS, "index", 1);
    warn(job);
    summarise(job);
    return true;
}

static void job_fini(struct job *job)
{
    for (size_t i = 0; job->results && i < job->units.count; i++) {
        unit_result_fini(&job->results[i]);
        for (enum side side = 0; side < SIDE_COUNT; side++)
            call_log_fini(&job->logs[side][i]);
    }
    graph_store_destroy(job->store);
    visdb_destroy(job->db);
    arena_free(&job->arena);
}

static bool plan(struct job *job, struct error *err)
{
    const struct visualize_options *options = job->options;
    const char *golden = options->golden && *options->golden ? options->golden : NULL;
    struct unit_search search = {.paths = {options->target, golden}, .merges_lone_folders = options->writes_dumps};

    job->side_count = golden ? SIDE_COUNT : 1;
    if (layout_flags_given(&options->layouts)) {
        if (!layouts_resolve(&options->layouts, job->side_count, job->layouts, err))
            return false;
        if (options->writes_dumps && golden)
            return error_set(err, "--file_type json writes one merged run as a dump, so it cannot be given with -gp");
        search.layouts = job->layouts;
    } else if (options->writes_dumps) {
        env_warn(job->env, "--file_type json needs --rank_size, so a .vis.db is written");
    }
    if (!graph_units_find(&job->arena, job->env, &search, &job->units, err))
        return false;
    job->merges = job->units.items[0].replicas[SIDE_TARGET] != NULL;
    job->writes_dumps = job->merges && options->writes_dumps;
    return true;
}

bool visualize_run(const struct visualize_options *options, struct job_env *env, struct error *err)
{
    struct job job = {.options = options, .env = env, .failed_unit = SIZE_MAX};
    bool ok = plan(&job, err) && load_mapping(&job, err) && open_output(&job, err);

    if (ok) {
        declare_units(&job);
        ok = store_units(&job, err) && finish(&job, err);
    }
    job_fini(&job);
    return ok;
}
