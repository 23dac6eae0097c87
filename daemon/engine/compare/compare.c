#include "engine/compare/compare.h"

#include <stdlib.h>

#include "engine/compare/advisor.h"
#include "engine/compare/first_diff.h"
#include "engine/compare/gaps.h"
#include "engine/compare/table.h"

enum { ADVICE_SHOWN_MAX = 8 };

struct unit_result {
    char *advice; /* On the heap, or NULL. */
    bool compares_xors;
};

struct tables {
    struct compare_job *job;
    struct unit_result *results;
    struct origin_search *first_diff; /* With -da, which writes no tables. */
};

static bool write_unit(const struct tables *tables, const struct compared_pair *pair, struct unit_result *result,
                       struct error *err)
{
    struct failing_row suspect;

    result->compares_xors = pair->judging.mode == MODE_MD5 && pair->dumps[SIDE_TARGET]->checksum_kind == CHECKSUM_XOR;
    if (tables->first_diff)
        return first_diff_add(tables->first_diff, pair, err);
    return table_write(pair, &suspect, err) &&
           (!pair->job->settings.advisor || advisor_write(pair, suspect, &result->advice, err));
}

static bool compare_unit(void *context, const struct open_unit *open, struct error *err)
{
    struct tables *tables = context;
    struct compared_pair pair;

    return compared_pair_load(&pair, tables->job, open, err) &&
           (!pair.pairing.calls || write_unit(tables, &pair, &tables->results[open->unit->index], err));
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    const struct tables *tables = context;

    part_text(part, &tables->results[unit->index].advice);
    PART_PLAIN(part, tables->results[unit->index].compares_xors);
    if (tables->first_diff)
        origin_search_pass(tables->first_diff, unit->index, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct tables *tables = context;

    (void)err;
    mapping_pass(tables->job->policy.mapping, part);
    return true;
}

static void show_advice(const struct tables *tables)
{
    const struct plan *plan = &tables->job->plan;
    struct summary *summary = &tables->job->env->summary;
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++) {
        const char *text = tables->results[i].advice;
        if (!text || ++count > ADVICE_SHOWN_MAX)
            continue;
        for (const char *end; (end = strchr(text, '\n')); text = end + 1)
            summary_remark(summary, "%s%.*s", plan->units[i].label, (int)(end - text), text);
    }
    if (count > ADVICE_SHOWN_MAX)
        summary_remark(summary, "The advice for %zu more ranks is in their advisor files.", count - ADVICE_SHOWN_MAX);
}

static void remark_on_xors(const struct tables *tables)
{
    bool compares_xors = false;

    for (size_t i = 0; i < tables->job->plan.count; i++)
        compares_xors |= tables->results[i].compares_xors;
    if (compares_xors)
        gaps_remark_on_xors(&tables->job->env->summary);
}

static bool conclude(const struct tables *tables, struct error *err)
{
    const struct compare_job *job = tables->job;
    struct job_env *env = job->env;

    env->summary.counted = tables->first_diff ? "ops" : "rows";
    plan_report_gaps(&job->plan, env, job->settings.options.target);
    show_advice(tables);
    mapping_warn_unused(job->policy.mapping, env);
    if (tables->first_diff &&
        !first_diff_conclude(tables->first_diff, env, plan_check(&job->plan, "compared", err), err))
        return false;
    remark_on_xors(tables);
    return staging_publish(env->staging, err) && plan_check(&job->plan, "compared", err);
}

static bool write_tables(struct compare_job *job, struct arena *arena, struct error *err)
{
    struct origin_search search = origin_search_create(arena, &job->plan);
    struct tables tables = {job, ARENA_ARRAY(arena, struct unit_result, job->plan.count),
                            first_diff_applies(job) ? &search : NULL};
    const struct unit_task task = {&tables, compare_unit, pass_unit, pass_shared, false};

    plan_declare(&job->plan, job->env);
    bool ok = plan_execute(&job->plan, job->env, &task, err) && conclude(&tables, err);
    origin_search_fini(&search);
    for (size_t i = 0; i < job->plan.count; i++)
        free(tables.results[i].advice);
    return ok;
}

bool compare_run(const struct compare_options *options, struct job_env *env, struct error *err)
{
    struct arena arena = {0};
    struct compare_job job = {.env = env};
    const struct compare_options *resolved = &job.settings.options;
    bool ok = compare_settings_resolve(&arena, env, options, &job.settings, err) &&
              compare_policy_load(&job.policy, &arena, resolved, env, err) &&
              plan_build(&job.plan, &arena, env, &(struct plan_request){.paths = {resolved->target, resolved->golden}},
                         err) &&
              env_open_output(env, options->output, 0666, err) && write_tables(&job, &arena, err);

    plan_fini(&job.plan);
    arena_free(&arena);
    return ok;
}
