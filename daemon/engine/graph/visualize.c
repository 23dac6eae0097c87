/* Each (step, rank) is read, matched and written on its own, and only a short record of it stays. A last
 * pass links the communication nodes and builds the indexes. One bad rank fails the whole job. */
#include "engine/graph/visualize.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "engine/formats/format.h"
#include "engine/graph/merge.h"
#include "engine/graph/rank_lines.h"
#include "engine/graph/store.h"
#include "engine/graph/verdicts.h"
#include "engine/pair/nodes.h"
#include "engine/plan/execute.h"
#include "engine/report/merged_dump.h"
#include "engine/report/viewer_config.h"

enum {
    RESULT_MODE = 0644, /* The viewer refuses what others can write to. */
    WARNINGS_OF_A_KIND_MAX = 8,
    /* A match is stored as its path from the root, so the file grows with the square of the depth. */
    COMPARED_DEPTH_MAX = 10000,
};

enum graph_warning { WARNING_OMISSIONS, WARNING_MISFIT, GRAPH_WARNING_COUNT };

/* What stays of a unit until the pass over all ranks. A new pointer needs a line in pass_unit(). */
struct unit_result {
    char *warnings[GRAPH_WARNING_COUNT][SIDE_COUNT];
    enum dump_mode mode;
    bool has_values, has_xors;
    int64_t page_count;
    size_t node_count, overflow_counts[OVERFLOW_CRITICAL + 1]; /* Of the target. */
};

struct visualize_job {
    const struct visualize_options *options;
    struct job_env *env;
    struct arena arena;
    size_t side_count;
    struct plan plan;
    bool merges, writes_dumps;
    struct mapping *mapping; /* NULL unless it decides the matches. */
    struct visdb *db;
    struct graph_store *store;
    struct unit_result *results; /* By unit. */
};

/* One unit, while a worker has it. */
struct unit_graphs {
    struct visualize_job *job;
    struct unit_result *result;
    struct graph_pair pair;
    struct assembly assemblies[SIDE_COUNT];
    struct comparison comparison;
    struct tensor_work tensors;
};

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE 0.45
#define READ_SHARE_WITH_TENSORS 0.05

static bool load_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    struct unit_graphs *work = context;
    const struct visualize_job *job = work->job;
    const struct unit *unit = work->pair.unit;
    const struct graph_options options = {job->options->overflow_check, progress};

    if (side >= job->side_count)
        return true;
    struct assembly *assembly = &work->assemblies[side];
    struct tree *graph = job->merges
                             ? graph_merge(assembly, arena, unit->replicas[side], &options, job->env->parallel, err)
                             : graph_load(arena, unit->ranks[side], &options, err);
    if (!graph)
        return false;
    work->pair.graphs[side] = graph;
    work->result->warnings[WARNING_OMISSIONS][side] =
        graphs_describe_omissions(job->merges ? assembly->grouping.ranks : &graph, unit_rank_count(unit, side));
    work->result->warnings[WARNING_MISFIT][side] = job->merges ? merge_describe_misfit(assembly) : NULL;
    return true;
}

static bool check_depth(const struct tree *graph, struct error *err)
{
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->order[i]->depth > COMPARED_DEPTH_MAX)
            return error_set(err, "%s/%s: %.*s lies deeper than the limit of %d levels for a comparison",
                             graph->dump->folder, graph->dump->format->parents_file, STR_ARG(graph->order[i]->label),
                             COMPARED_DEPTH_MAX);
    }
    return true;
}

/* Such graphs leave nothing to search for, so their labels pair them as their structure would, and sooner. */
static bool have_same_nodes(const struct tree *target, const struct tree *golden)
{
    bool same = target->count == golden->count;

    for (size_t i = 0; same && i < target->count; i++)
        same = target->order[i]->depth == golden->order[i]->depth &&
               str_equal(target->order[i]->label, golden->order[i]->label);
    return same;
}

static bool match_graphs(const struct visualize_job *job, const struct graph_pair *pair, struct judging *how,
                         struct error *err)
{
    struct tree *target = pair->graphs[SIDE_TARGET], *golden = pair->graphs[SIDE_GOLDEN];

    if (!dump_pair_mode(target->dump, golden->dump, &how->mode, err))
        return false;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        const struct replica *replica = pair->unit->replicas[side];

        if (!check_depth(pair->graphs[side], err) || (replica && !replica_check_mode(replica, how->mode, err)))
            return false;
    }
    how->dialect = DIALECT_GRAPH;
    how->is_merged = job->merges;
    how->ignores_shapes = how->mode != MODE_TENSOR && job->merges &&
                          target->root->assembled->groups->count + golden->root->assembled->groups->count > 2;
    how->crosses_frameworks = dump_pair_crosses_frameworks(target->dump, golden->dump);
    if (how->crosses_frameworks && !job->options->layer_mapping && !job->merges)
        return error_set(err, "%s and %s come from different frameworks, so their names do not match; add -lm",
                         target->dump->path, golden->dump->path);
    bool searches = (job->merges || job->options->fuzzy_match || (target->dump->recording && !job->mapping)) &&
                    !have_same_nodes(target, golden);
    nodes_pair(target, golden,
               &(struct pair_policy){searches ? PAIR_BY_STRUCTURE : PAIR_BY_LABEL, .mapping = job->mapping});
    return true;
}

static bool begin_comparison(const struct visualize_job *job, struct unit_graphs *work, struct error *err)
{
    struct graph_pair *pair = &work->pair;
    const struct tree *target = pair->graphs[SIDE_TARGET], *golden = pair->graphs[SIDE_GOLDEN];
    struct comparison *comparison = &work->comparison;
    bool logs = job->options->tensor_log;

    *comparison = (struct comparison){.unit = pair->unit->id, .summary = &job->env->summary, .tensors = &work->tensors};
    pair->comparison = comparison;
    if (!match_graphs(job, pair, &comparison->how, err))
        return false;
    if (job->merges)
        comparison_take_merges(comparison, &work->assemblies[SIDE_TARGET], &work->assemblies[SIDE_GOLDEN]);
    if (comparison->how.mode == MODE_TENSOR)
        work->tensors = (struct tensor_work){job->env,
                                             target->dump,
                                             golden->dump,
                                             .log = logs,
                                             .announces = logs,
                                             .unit = pair->unit->index,
                                             .progress_from = pair->progress_from,
                                             .progress_to = 0.99,
                                             .total_bytes = graph_tensor_bytes(target)};
    graphs_check_golden_only(comparison, target, golden);
    for (enum side side = 0; side < SIDE_COUNT && comparison->how.mode != MODE_STRUCTURE; side++)
        if (work->result->warnings[WARNING_OMISSIONS][side])
            summary_add_gap(comparison->summary, comparison->unit, pair->graphs[side]->dump->path,
                            "calls that %s does not connect to the model were not compared",
                            pair->graphs[side]->dump->format->parents_file);
    return true;
}

static bool run_unit(void *context, const struct open_unit *open, struct error *err)
{
    struct visualize_job *job = context;
    struct unit_result *result = &job->results[open->unit->index];
    struct unit_graphs work = {job, result, .pair.unit = open->unit};

    work.pair.progress_from = job->side_count > 1 && unit_has_tensors(open) ? READ_SHARE_WITH_TENSORS : READ_SHARE;
    if (!unit_read(open, work.pair.progress_from, load_side, &work, err))
        return false;
    struct tree *target = work.pair.graphs[SIDE_TARGET], *golden = work.pair.graphs[SIDE_GOLDEN];
    for (enum side side = 0; side < job->side_count; side++)
        unit_report_lacks(open->unit, side, work.pair.graphs[side]->dump, job->env);
    if (golden && !begin_comparison(job, &work, err))
        return false;
    if (!golden && job->merges && target->dump->has_md5 &&
        !replica_check_mode(open->unit->replicas[SIDE_TARGET], MODE_MD5, err))
        return false;
    result->mode = work.comparison.how.mode;
    result->has_xors = target->dump->checksum_kind == CHECKSUM_XOR;
    result->has_values = target->dump->value_count > 0;
    result->page_count = graph_assign_pages(target, golden);
    result->node_count = target->count;
    for (size_t i = 0; job->options->overflow_check && i < target->count; i++)
        result->overflow_counts[target->order[i]->overflow]++;
    if (job->writes_dumps)
        return merged_dump_write(job->env->staging, open->unit->id, target, err);
    return graph_store_add(job->store, &work.pair, err);
}

static void declare_units(struct visualize_job *job)
{
    const struct replica *replica = job->plan.units->replicas[SIDE_TARGET];

    job->results = ARENA_ARRAY(&job->arena, struct unit_result, job->plan.count);
    plan_declare(&job->plan, job->env);
    if (replica && replica->rank_count > 1)
        job->env->summary.blame.caveat =
            "those of a merged run stand for several ranks each; diagnose tells them apart";
}

static bool load_mapping(struct visualize_job *job, struct error *err)
{
    const struct visualize_options *options = job->options;

    if (job->side_count == 1 || !options->layer_mapping)
        return true;
    const char *paths[MAPPING_KIND_COUNT] = {[MAPPING_LAYER] = options->layer_mapping};
    if (!mapping_load(&job->mapping, &job->arena, paths, job->env, err))
        return false;
    if (options->fuzzy_match || job->merges) {
        env_warn(job->env, "the layer mapping is not used, since %s overrides -lm", job->merges ? "a merge" : "-fm");
        job->mapping = NULL;
    }
    return true;
}

static bool open_output(struct visualize_job *job, struct error *err)
{
    const char *output = job->options->output;
    struct stat status;

    for (size_t i = 0; job->writes_dumps && i < job->plan.count; i++) {
        if (!merged_dump_check(output, job->plan.units[i].id, err))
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
        job->store = graph_store_create(job->db, &job->plan, job->env, job->options->overflow_check);
    return job->db != NULL;
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    const struct visualize_job *job = context;
    struct unit_result *result = &job->results[unit->index];

    PART_PLAIN(part, *result);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (size_t kind = 0; kind < GRAPH_WARNING_COUNT; kind++)
            part_text(part, &result->warnings[kind][side]);
    if (job->store)
        graph_store_pass(job->store, unit, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct visualize_job *job = context;

    mapping_pass(job->mapping, part);
    return !job->db || visdb_pass(job->db, job->env->parallel, part, err);
}

static void warn_of_kind(const struct visualize_job *job, enum graph_warning kind)
{
    static const char *const further[GRAPH_WARNING_COUNT] = {
        [WARNING_OMISSIONS] = "calls are left out of",
        [WARNING_MISFIT] = "the pipeline does not fit in",
    };
    size_t count = 0;

    for (const struct unit_result *result = job->results; result < job->results + job->plan.count; result++) {
        for (enum side side = 0; side < SIDE_COUNT; side++) {
            if (result->warnings[kind][side] && count++ < WARNINGS_OF_A_KIND_MAX)
                env_warn(job->env, "%s", result->warnings[kind][side]);
        }
    }
    if (count > WARNINGS_OF_A_KIND_MAX)
        env_warn(job->env, "%s %zu more graphs too", further[kind], count - WARNINGS_OF_A_KIND_MAX);
}

static void summarise(const struct visualize_job *job)
{
    struct summary *summary = &job->env->summary;
    size_t nodes = 0, levels[OVERFLOW_CRITICAL + 1] = {0}, count = job->plan.count;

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
        summary_remark_on_xors(summary);
    if (job->options->overflow_check)
        summary_remark(summary, "Overflow levels in the target%s: %zu critical, %zu high, %zu medium.",
                       job->results->has_xors ? ", of 0-d floats only, since an xor dump has no Max or Min" : "",
                       levels[OVERFLOW_CRITICAL], levels[OVERFLOW_HIGH], levels[OVERFLOW_MEDIUM]);
}

static bool finish_database(struct visualize_job *job, struct error *err)
{
    const struct unit_result *typical = job->results, *end = job->results + job->plan.count;
    int64_t page_count = 0;

    for (const struct unit_result *result = job->results; result < end; result++) {
        page_count = MAX(page_count, result->page_count);
        if (!typical->has_values) /* Such a rank cannot tell statistics from md5. */
            typical = result;
    }
    struct visdb_config config = viewer_config(&job->arena, &job->plan, typical->mode);
    config.page_count = page_count;
    config.overflow_check = job->options->overflow_check;

    graph_store_link(job->store);
    env_progress(job->env, LAST_PASS, "index", 0.3);
    return visdb_finish(job->db, &config, job->env->parallel, err);
}

static bool finish(struct visualize_job *job, struct error *err)
{
    if ((job->db && !finish_database(job, err)) || !staging_publish(job->env->staging, err))
        return false;
    env_progress(job->env, LAST_PASS, "index", 1);
    for (enum graph_warning kind = 0; kind < GRAPH_WARNING_COUNT; kind++)
        warn_of_kind(job, kind);
    mapping_warn_unused(job->mapping, job->env);
    if (job->side_count > 1)
        plan_report_gaps(&job->plan, job->env, job->options->target);
    summarise(job);
    return true;
}

static void job_fini(struct visualize_job *job)
{
    for (size_t i = 0; job->results && i < job->plan.count; i++)
        for (enum side side = 0; side < SIDE_COUNT; side++)
            for (size_t kind = 0; kind < GRAPH_WARNING_COUNT; kind++)
                free(job->results[i].warnings[kind][side]);
    graph_store_destroy(job->store);
    visdb_destroy(job->db);
    plan_fini(&job->plan);
    arena_free(&job->arena);
}

/* msprobe calls the step 0 unless it was given a folder of steps, or merges a lone run. So it is with one rank. */
static void number_as_msprobe(struct visualize_job *job)
{
    struct plan *plan = &job->plan;

    for (struct unit *unit = plan->units; plan->extent != EXTENT_STEPS && unit < plan->units + plan->count; unit++)
        unit->id.step = job->merges && job->side_count == 1 ? MAX(unit->id.step, 0) : 0;
    if (plan->extent == EXTENT_RANK && !job->merges) {
        plan->units->id.rank = 0;
        plan->units->replicas[SIDE_TARGET] = plan->units->replicas[SIDE_GOLDEN] = NULL;
        job->env->summary.blame.caveat = "a graph of one rank's folder calls it rank 0, whatever its number";
    }
}

static bool check_folders(const struct plan *plan, struct error *err)
{
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++)
        for (enum side side = 0; side < SIDE_COUNT; side++)
            for (size_t i = 0; i < unit_rank_count(unit, side); i++)
                if (!format_of(unit->ranks[side][i].dump)->check_structure(unit->ranks[side][i].path, err))
                    return false;
    return true;
}

static bool plan(struct visualize_job *job, struct error *err)
{
    const struct visualize_options *options = job->options;
    const char *golden = options->golden && *options->golden ? options->golden : NULL;
    const struct plan_request request = {
        {options->target, golden}, &options->layouts, .is_strict = true, .search = LAYOUTS_MERGE};
    bool has_layouts = layout_flags_given(&options->layouts);

    job->side_count = golden ? SIDE_COUNT : 1;
    if (options->writes_dumps && has_layouts && golden)
        return error_set(err, "--file_type json writes one merged run as a dump, so it cannot be given with -gp");
    if (options->writes_dumps && !has_layouts)
        env_warn(job->env, "--file_type json needs --rank_size, so a .vis.db is written");
    if (!plan_build(&job->plan, &job->arena, job->env, &request, err) || !check_folders(&job->plan, err))
        return false;
    if (job->plan.has_recordings && options->tensor_log)
        return error_set(err,
                         "%s is a recording, which takes no -tensor_log: its graphs are made from sketches, and read "
                         "no tensor files",
                         options->target);
    /* msprobe does not join the collections of a folder of one rank. */
    job->merges = job->plan.units->replicas[SIDE_TARGET] && (job->plan.extent != EXTENT_RANK || options->writes_dumps);
    job->writes_dumps = job->merges && options->writes_dumps;
    if (job->merges && !has_layouts)
        summary_remark(&job->env->summary,
                       "The layouts differ, so each run's ranks are merged. Target: %s; golden: %s.",
                       job->plan.layouts.texts[SIDE_TARGET], job->plan.layouts.texts[SIDE_GOLDEN]);
    number_as_msprobe(job);
    return true;
}

bool visualize_run(const struct visualize_options *options, struct job_env *env, struct error *err)
{
    struct visualize_job job = {.options = options, .env = env};
    bool ok = plan(&job, err) && load_mapping(&job, err) && open_output(&job, err);

    if (ok) {
        declare_units(&job);
        ok = plan_execute(&job.plan, env, &(struct unit_task){&job, run_unit, pass_unit, pass_shared, true}, err) &&
             finish(&job, err);
    }
    job_fini(&job);
    return ok;
}
