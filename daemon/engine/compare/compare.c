#include "engine/compare/compare.h"

#include <stdlib.h>

#include "engine/compare/advisor.h"
#include "engine/compare/first_diff.h"
#include "engine/compare/gaps.h"
#include "engine/compare/row_mapping.h"
#include "engine/compare/table.h"
#include "engine/job/units.h"

enum { ADVICE_SHOWN_MAX = 8 };

struct unit_result {
    char *failure, *advice; /* On the heap, or NULL. */
    bool compares_xors;
};

struct tables {
    const struct compare_job *job;
    struct pairing_memory *memory; /* For each worker. */
    struct unit_result *results;
    struct first_diff *first_diff; /* With -da, which writes no tables. */
};

static bool write_unit(const struct tables *tables, const struct pairing *pairing, struct unit_result *result,
                       struct error *err)
{
    struct failing_row suspect;

    result->compares_xors = pairing->judging.mode == MODE_MD5 && pairing->target.dump->checksum_kind == CHECKSUM_XOR;
    if (tables->first_diff)
        return first_diff_add(tables->first_diff, pairing, err);
    return table_write(pairing, &suspect, err) &&
           (!pairing->job->settings.advisor || advisor_write(pairing, suspect, &result->advice, err));
}

static void compare_unit(void *context, size_t unit, unsigned worker)
{
    struct tables *tables = context;
    const struct compare_job *job = tables->job;
    struct unit_result *result = &tables->results[unit];
    struct pairing pairing;
    struct error err;

    if (!pairing_load(job, unit, &tables->memory[worker], &pairing, &err) ||
        (pairing.matches && !write_unit(tables, &pairing, result, &err)))
        result->failure = xasprintf("%s%s", planned_pair_label(pairing.arena, pairing.files), err.text);
    /* A lone failure is the job's own error. */
    if (result->failure && job->plan.count > 1)
        env_message(job->env, MESSAGE_ERROR, "%s", result->failure);
    env_progress(job->env, unit, result->failure ? "failed" : "done", 1);
}

static void name_inputs(void *context, size_t unit, unit_input_visitor *visit, void *visitor)
{
    const struct tables *tables = context;

    visit(visitor, tables->job->plan.pairs[unit].target);
    visit(visitor, tables->job->plan.pairs[unit].golden);
}

static void pass_unit(void *context, size_t unit, struct part *part)
{
    const struct tables *tables = context;

    part_text(part, &tables->results[unit].failure);
    part_text(part, &tables->results[unit].advice);
    PART_PLAIN(part, tables->results[unit].compares_xors);
    if (tables->first_diff)
        first_diff_pass(tables->first_diff, unit, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct tables *tables = context;

    (void)err;
    row_mapping_pass(tables->job->mapping, part);
    return true;
}

static void show_advice(const struct tables *tables, struct arena *arena)
{
    const struct plan *plan = &tables->job->plan;
    struct summary *summary = &tables->job->env->summary;
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const char *text = tables->results[i].advice;
        if (!text || ++count > ADVICE_SHOWN_MAX)
            continue;
        const char *label = planned_pair_label(arena, &plan->pairs[i]);
        for (const char *end; (end = strchr(text, '\n')); text = end + 1)
            summary_remark(summary, "%s%.*s", label, (int)(end - text), text);
    }
    if (count > ADVICE_SHOWN_MAX)
        summary_remark(summary, "The advice for %zu more ranks is in their advisor files.", count - ADVICE_SHOWN_MAX);
}

static struct unit_failures count_failures(const struct tables *tables)
{
    const struct plan *plan = &tables->job->plan;
    struct unit_failures failures = {.step_count = plan->failed_step_count};

    for (size_t i = 0; i < plan->count; i++)
        unit_failures_add(&failures, tables->results[i].failure);
    return failures;
}

static void check_gaps(const struct compare_job *job)
{
    gaps_check_left_out(job->env, job->settings.options.target);
    for (const struct planned_pair *pair = job->plan.pairs; pair < job->plan.pairs + job->plan.count; pair++) {
        if (gaps_check_same_dump(job->env, pair->unit, pair->target, pair->golden))
            break;
    }
}

static void remark_on_xors(const struct tables *tables)
{
    bool compares_xors = false;

    for (size_t i = 0; i < tables->job->plan.count; i++)
        compares_xors |= tables->results[i].compares_xors;
    if (compares_xors)
        gaps_remark_on_xors(&tables->job->env->summary);
}

static bool conclude(const struct tables *tables, struct arena *arena, struct error *err)
{
    struct job_env *env = tables->job->env;
    struct unit_failures failures = count_failures(tables);

    env->summary.counted = tables->first_diff ? "ops" : "rows";
    check_gaps(tables->job);
    show_advice(tables, arena);
    row_mapping_warn_unused(tables->job->mapping, env);
    if (tables->first_diff && !first_diff_conclude(tables->first_diff, !failures.count && !failures.step_count, err))
        return false;
    remark_on_xors(tables);
    return staging_publish(env->staging, err) &&
           unit_failures_check(failures, tables->job->plan.count, "compared", err);
}

static bool write_tables(const struct compare_job *job, struct arena *arena, struct error *err)
{
    unsigned workers = parallel_workers(job->env->parallel);
    struct tables tables = {job, ARENA_ARRAY(arena, struct pairing_memory, workers),
                            ARENA_ARRAY(arena, struct unit_result, job->plan.count), first_diff_create(arena, job)};
    const struct unit_work work = {&tables, job->plan.count, compare_unit, name_inputs, pass_unit, pass_shared};
    bool ok = env_run_units(job->env, &work, err) && conclude(&tables, arena, err);

    first_diff_destroy(tables.first_diff);
    for (size_t i = 0; i < job->plan.count; i++) {
        free(tables.results[i].failure);
        free(tables.results[i].advice);
    }
    for (unsigned i = 0; i < workers; i++)
        pairing_memory_free(&tables.memory[i]);
    return ok;
}

bool compare_run(const struct compare_options *options, struct job_env *env, struct error *err)
{
    struct arena arena = {0};
    struct compare_job job = {.env = env};
    bool ok = compare_settings_resolve(&arena, env, options, &job.settings, err) &&
              row_mapping_load(&arena, env, &job.settings.options, &job.mapping, err) &&
              plan_build(&arena, env, job.settings.options.target, job.settings.options.golden, &job.plan, err) &&
              env_open_output(env, options->output, 0666, err);

    if (ok) {
        plan_declare_units(&job.plan, env);
        ok = write_tables(&job, &arena, err);
    }
    arena_free(&arena);
    return ok;
}
