/* Each worker holds one rank's dump at a time. Stacks and parents are read only for the ranks that are reported. */
#include "engine/overflow/overflow_check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/dump_file.h"
#include "engine/infer/structure.h"
#include "engine/overflow/overflow_scan.h"

struct overflow_job {
    struct job_env *env;
    struct origin_search search;
    struct overflow_scan *scans; /* By rank. */
    struct arena *arenas;        /* By worker. */
    size_t unchecked_ops;
    atomic_size_t failed_ranks;
    atomic_bool report_failed;
};

struct rank_reading {
    struct job_env *env;
    size_t unit;
};

static void report_reading(void *context, double fraction)
{
    const struct rank_reading *reading = context;

    env_progress(reading->env, reading->unit, "read", 0.95 * fraction);
}

static void scan_rank(void *context, size_t index, unsigned worker)
{
    struct overflow_job *job = context;
    struct arena *arena = &job->arenas[worker];
    const struct run_part *rank = &job->search.ranks.items[index];
    struct rank_reading reading = {job->env, index};
    struct error err;

    arena_reset(arena);
    const struct dump *dump =
        dump_load(arena, rank->dump, &(struct read_progress){.report = report_reading, .context = &reading}, &err);
    if (dump) {
        overflow_scan_rank(&job->scans[index], &job->search.logs[index], job->search.ranks, dump);
        for (size_t stage = 0; stage < ORIGIN_STAGE_COUNT; stage++) {
            job->search.suspects[index][stage] = job->scans[index].suspects[stage].suspect;
            job->scans[index].suspects[stage].suspect = (struct suspect){0};
        }
    } else {
        env_message(job->env, MESSAGE_ERROR, "%s: %s", rank->name, err.text);
        job->failed_ranks++;
    }
    env_progress(job->env, index, "scan", 1);
}

/* The answer does not depend on stack.json or construct.json, so a damaged one only costs its part of the report. */
static void warn_unless_absent(struct job_env *env, const void *loaded, const struct error *err)
{
    if (!loaded && err->errno_value != ENOENT)
        env_warn(env, "%s; the report goes without this file", err->text);
}

static const struct stacks *load_stacks(struct job_env *env, struct arena *arena, const struct run_part *rank)
{
    struct error err;
    const struct stacks *stacks = dump_stacks(arena, rank->path, NULL, &err);

    warn_unless_absent(env, stacks, &err);
    return stacks;
}

static void add_data_info(struct buffer *out, struct str name, const struct pyval *op)
{
    static const char *const forward_keys[] = {"input_args", "input_kwargs", "output", NULL};
    static const char *const backward_keys[] = {"input", "output", NULL};

    buffer_add(out, STR("      \"data_info\": {"));
    for (const char *const *key = str_contains(name, STR("forward")) ? forward_keys : backward_keys; *key; key++) {
        const struct pyval *value = pyval_get(op, str_from(*key));

        buffer_printf(out, "\n        \"%s\": ", *key);
        if (value)
            pyval_add_json(out, value);
        else
            buffer_add(out, strcmp(*key, "input_kwargs") == 0 ? STR("{}") : STR("[]"));
        buffer_add(out, key[1] ? STR(",") : STR("\n      }"));
    }
}

/* `tree` may be NULL. */
static void add_construct_info(struct buffer *out, struct arena *arena, const struct tree *tree, struct str name)
{
    size_t capacity = (tree ? tree->node_count : 0) + 1, start = capacity;
    struct pyval *chain = ARENA_ARRAY(arena, struct pyval, capacity);
    bool *is_seen = ARENA_ARRAY(arena, bool, capacity);
    const struct node *node = tree ? tree_find(tree, name) : NULL;

    if (!node)
        chain[--start] = pyval_from_str(name);
    for (; node && !is_seen[node->index]; node = node->recorded_parent) {
        is_seen[node->index] = true;
        chain[--start] = pyval_from_str(node->label);
    }
    buffer_add(out, STR(",\n      \"construct_info\": "));
    origin_add_json_list(out, chain + start, capacity - start);
}

static void describe_chosen(void *context, size_t turn, unsigned worker)
{
    struct overflow_job *job = context;
    struct arena *arena = &job->arenas[worker];
    size_t index = job->search.chosen[turn];
    const struct run_part *rank = &job->search.ranks.items[index];
    struct suspect *suspect = &job->search.suspects[index][job->search.stage];
    struct str name = str_from(suspect->name);
    struct buffer out = {0};
    struct error err;
    struct pyval op;

    arena_reset(arena);
    if (!dump_read_op(arena, path_join(arena, rank->path, "dump.json"),
                      job->scans[index].suspects[job->search.stage].offset, &op, &err)) {
        env_message(job->env, MESSAGE_ERROR, "%s: %s", rank->name, err.text);
        job->report_failed = true;
        return;
    }
    const struct dump without_calls = {.folder = rank->path};
    const struct tree *tree = tree_load(arena, &without_calls, NULL, &err);
    warn_unless_absent(job->env, tree, &err);
    const struct stacks *stacks = load_stacks(job->env, arena, rank);
    const struct stack *stack = stacks_find(stacks, name);

    add_data_info(&out, name, &op);
    add_construct_info(&out, arena, tree, name);
    buffer_add(&out, STR(",\n      \"stack_info\": "));
    if (stack)
        json_put_stack(&(struct json_writer){.out = &out, .indent = 2, .depth = 3}, NULL, stack);
    else
        buffer_add(&out, STR("{}"));
    suspect->json = buffer_release(&out);
    suspect->source = stack_source_line(stacks_find_caller(stacks, name));
}

/* The earliest op on any rank with a non-finite value, masks aside or not. NULL if there is none. */
static struct nonfinite_op *earliest_nonfinite(struct overflow_job *job, bool skip_masks, size_t *rank)
{
    const struct causal_order *order = &job->search.order;
    struct nonfinite_op *best = NULL;

    for (size_t i = 0; i < job->search.ranks.count; i++) {
        struct nonfinite_op *op = skip_masks ? &job->scans[i].first_unlike_mask : &job->scans[i].first;

        if (op->suspect.name && (!best || moment_compare(causal_moment(order, i, op->suspect.position),
                                                         causal_moment(order, *rank, best->suspect.position)) < 0)) {
            best = op;
            *rank = i;
        }
    }
    return best;
}

/* "<op> on rank <r> (<fault>), called at <source>". */
static const char *introduce(struct overflow_job *job, struct nonfinite_op *op, size_t rank)
{
    struct arena *arena = &job->arenas[0];
    struct suspect *suspect = &op->suspect;

    if (!suspect->source)
        suspect->source = stack_source_line(
            stacks_find_caller(load_stacks(job->env, arena, &job->search.ranks.items[rank]), str_from(suspect->name)));
    return arena_printf(arena, "%s on rank %" PRId64 " (%s)%s%s", suspect->name, job->search.logs[rank].rank,
                        suspect->fault, suspect->source ? ", called at " : "", suspect->source ? suspect->source : "")
        .data;
}

static void remark_on_masks(struct overflow_job *job)
{
    size_t masks = 0, rank = 0;

    for (size_t i = 0; i < job->search.chosen_count; i++)
        masks += job->scans[job->search.chosen[i]].suspects[job->search.stage].is_mask;
    if (!masks)
        return;
    summary_remark(&job->env->summary, "The only fault of %s is a Min of -inf, as in a healthy attention mask.",
                   job->search.chosen_count == 1       ? "this op"
                   : masks == job->search.chosen_count ? "these ops"
                                                       : "some of these ops");
    struct nonfinite_op *worse = earliest_nonfinite(job, true, &rank);
    if (worse)
        summary_remark(&job->env->summary, "The first op with more than that is %s", introduce(job, worse, rank));
}

/* No rank has a suspect, which need not mean that all is finite. Returns the number of errors found. */
static size_t explain_no_origin(struct overflow_job *job)
{
    struct summary *summary = &job->env->summary;
    size_t rank = 0;
    struct nonfinite_op *first = earliest_nonfinite(job, false, &rank);

    if (!first) {
        if (!job->unchecked_ops)
            summary_remark(summary, "No NaN or infinity%s.",
                           job->failed_ranks ? " in the ranks that could be read" : "");
        return 0;
    }
    if (first->is_mask) {
        size_t worse_rank = 0;
        struct nonfinite_op *worse = earliest_nonfinite(job, true, &worse_rank);

        if (worse) {
            summary_remark(summary, "Passed over, as it looks like a mask: %s", introduce(job, first, rank));
            first = worse;
            rank = worse_rank;
        }
    }
    const char *why = first->is_bad    ? "it never reaches a communication op, so no report is written"
                      : first->is_mask ? "it looks like a mask, and its source was not dumped"
                                       : "its source was not dumped (casts, by default, are not)";
    summary_remark(summary, "A non-finite value is present, but %s. The first op to hold it is %s", why,
                   introduce(job, first, rank));
    enum verdict verdict = first->is_bad || first->is_mask ? VERDICT_WARNING : VERDICT_ERROR;
    summary_add_finding(summary, (struct unit_id){job->search.step, job->search.logs[rank].rank}, first->suspect.index,
                        verdict, str_from(first->suspect.name), str_from(first->suspect.fault));
    return verdict == VERDICT_ERROR;
}

/* The reported ops are errors. All others that hold a non-finite value, or could hold one unseen, are warnings. */
static void count_ops(struct overflow_job *job, size_t errors)
{
    struct summary *summary = &job->env->summary;
    struct tally tally = {.verdicts[VERDICT_ERROR] = errors, .notes[NOTE_NO_VALUES] = job->unchecked_ops};

    for (size_t i = 0; i < job->search.ranks.count; i++) {
        const struct overflow_scan *scan = &job->scans[i];
        const struct run_part *rank = &job->search.ranks.items[i];

        tally.verdicts[VERDICT_PASS] += scan->op_count - scan->nonfinite_count - scan->unchecked_count;
        tally.verdicts[VERDICT_WARNING] += scan->nonfinite_count + scan->unchecked_count;
        if (!scan->has_statistics)
            summary_add_gap(summary, (struct unit_id){job->search.step, rank->number}, rank->path,
                            "no tensor has a Max or a Min");
    }
    tally.verdicts[VERDICT_WARNING] -= errors;
    summary->counted = "ops";
    summary_add_tally(summary, &tally);
    if (job->unchecked_ops)
        summary_remark(summary,
                       "A NaN or infinity would not be seen in %zu %s, whose tensors have no Max or Min. With "
                       "summary_mode xor, only 0-d floats have them.",
                       job->unchecked_ops, job->unchecked_ops == 1 ? "op" : "ops");
}

static bool conclude(struct overflow_job *job, const char *input, struct error *err)
{
    struct origin_search *search = &job->search;
    bool has_statistics = false;

    for (size_t i = 0; i < search->ranks.count; i++) {
        has_statistics |= job->scans[i].has_statistics;
        job->unchecked_ops += job->scans[i].unchecked_count;
    }
    if (job->failed_ranks == search->ranks.count)
        return error_set(err, "%s: no rank could be read", input);
    if (!has_statistics)
        env_warn(job->env,
                 "%s: no tensor has a Max or a Min, so nothing could be checked; dump with the task "
                 "\"statistics\" or \"tensor\", and a summary_mode other than xor",
                 input);
    env_progress(job->env, LAST_PASS, "order", 0);
    origin_search_choose(search, false);
    parallel_for(job->env->parallel, search->chosen_count, describe_chosen, job);
    if (job->report_failed)
        return error_set(err, "%s: the dump changed while it was read", input);
    if (search->chosen_count) {
        if (!origin_search_report(search, job->env, "anomaly_analyze_", err))
            return false;
        origin_search_remark(search, job->env, "NaN or infinity");
        remark_on_masks(job);
    }
    count_ops(job, search->chosen_count || !has_statistics ? search->chosen_count : explain_no_origin(job));
    env_progress(job->env, LAST_PASS, "order", 1);
    if (!staging_publish(job->env->staging, err))
        return false;
    return !job->failed_ranks || error_set(err, "%zu of %zu ranks could not be read, and the answer leaves them out",
                                           (size_t)job->failed_ranks, search->ranks.count);
}

static bool find_ranks(struct arena *arena, const char *input, struct run *step, struct error *err)
{
    if (!run_open(arena, input, &(struct run){.is_debug = false}, step, err))
        return false;
    if (step->extent == EXTENT_DUMP)
        return error_set(err, "%s is not a folder; give the folder of a step, or of one rank", input);
    if (step->extent > EXTENT_STEP)
        return error_set(err, "%s holds steps, where one step is needed; name one, such as %s", input,
                         step->parts.items->path);
    return step->extent != EXTENT_NONE || error_set(err, "%s", step->problem);
}

bool overflow_check_run(const struct overflow_check_options *options, struct job_env *env, struct error *err)
{
    struct arena arena = {0};
    struct run step;
    bool ok = find_ranks(&arena, options->input, &step, err) && env_open_output(env, options->output, 0666, err);

    if (ok) {
        struct run_parts ranks = step.parts;
        unsigned workers = parallel_workers(env->parallel);
        struct overflow_job job = {.env = env,
                                   .scans = ARENA_ARRAY(&arena, struct overflow_scan, ranks.count),
                                   .arenas = ARENA_ARRAY(&arena, struct arena, workers)};
        struct unit_id *units = ARENA_ARRAY(&arena, struct unit_id, ranks.count);

        origin_search_init(&job.search, ranks, step.id.step);
        for (size_t i = 0; i < ranks.count; i++)
            units[i] = (struct unit_id){job.search.step, ranks.items[i].number};
        env_declare_units(env, units, ranks.count);
        parallel_for(env->parallel, ranks.count, scan_rank, &job);
        ok = conclude(&job, options->input, err);

        for (size_t i = 0; i < ranks.count; i++)
            overflow_scan_fini(&job.scans[i]);
        for (unsigned i = 0; i < workers; i++)
            arena_free(&job.arenas[i]);
        origin_search_fini(&job.search);
    }
    arena_free(&arena);
    return ok;
}
