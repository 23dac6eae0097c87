#include "engine/diagnose/units.h"

#include <stdlib.h>

#include "engine/diagnose/accept.h"
#include "engine/diagnose/conclude.h"
#include "engine/job/units.h"

static bool add_healthy(struct diagnosed_units *units, struct arena *arena, struct job_env *env, struct run_paths paths,
                        struct error *err)
{
    struct plan plan;
    struct map by_golden;
    size_t found = 0;

    if (!plan_build(arena, env, paths.healthy, paths.golden, &plan, err))
        return error_prefix(err, "--noise");
    map_init(&by_golden, arena, plan.count);
    for (size_t i = 0; i < plan.count; i++)
        map_put(&by_golden, str_from(plan.pairs[i].golden), NULL)->pointer = &plan.pairs[i];
    for (struct diagnosed_unit *unit = units->items; unit < units->items + units->count; unit++) {
        const struct planned_pair *pair = unit->golden ? map_get(&by_golden, str_from(unit->golden)) : NULL;

        unit->healthy = pair ? pair->target : NULL;
        found += pair != NULL;
    }
    return found || error_set(err, "--noise: %s has none of the steps and ranks that are compared", paths.healthy);
}

/* What only the target has can still be checked by itself. */
static void add_lone_units(struct plan *plan, struct arena *arena, struct job_env *env, const char *target)
{
    struct map by_target;
    struct error ignored;
    struct job_env quiet;
    struct plan own;

    env_init(&quiet, NULL, (struct job_observer){0}, env->tag);
    if (plan_build(arena, &quiet, target, target, &own, &ignored) && own.count > plan->count) {
        map_init(&by_target, arena, plan->count);
        for (size_t i = 0; i < plan->count; i++)
            map_put(&by_target, str_from(plan->pairs[i].target), NULL)->pointer = &plan->pairs[i];
        for (size_t i = 0; i < own.count; i++) {
            const struct planned_pair *pair = map_get(&by_target, str_from(own.pairs[i].target));

            own.pairs[i].golden = pair ? pair->golden : NULL;
        }
        plan->pairs = own.pairs;
        plan->count = own.count;
    }
    env_fini(&quiet);
}

bool units_plan(struct diagnosed_units *units, struct arena *arena, struct job_env *env, struct run_paths paths,
                struct error *err)
{
    struct plan plan;
    bool follows_a_step = false;

    if (!plan_build(arena, env, paths.target, paths.golden ? paths.golden : paths.target, &plan, err))
        return false;
    if (env->left_out)
        add_lone_units(&plan, arena, env, paths.target);
    *units = (struct diagnosed_units){ARENA_ARRAY(arena, struct diagnosed_unit, plan.count),
                                      ARENA_ARRAY(arena, struct unit_record, plan.count), plan.count,
                                      plan.failed_step_count, units_left_out(arena, env)};
    struct subfolder *ranks = ARENA_ARRAY(arena, struct subfolder, plan.count);
    for (uint32_t batch = 0, start = 0, end = 0; start < plan.count; start = end, batch++) {
        bool is_compared = false;

        while (end < plan.count && strcmp(plan.pairs[end].subfolder, plan.pairs[start].subfolder) == 0)
            end++;
        for (size_t i = start; i < end; i++) {
            const struct planned_pair *pair = &plan.pairs[i];

            ranks[i].number = MAX(pair->unit.rank, 0);
            units->records[i].batch = batch;
            units->items[i] = (struct diagnosed_unit){i,
                                                      pair->unit,
                                                      pair->target,
                                                      paths.golden ? pair->golden : NULL,
                                                      .label = planned_pair_label(arena, pair),
                                                      {ranks + start, end - start},
                                                      follows_a_step};
            is_compared |= pair->golden != NULL;
        }
        follows_a_step |= is_compared;
    }
    return !paths.healthy || add_healthy(units, arena, env, paths, err);
}

const char *units_left_out(struct arena *arena, const struct job_env *env)
{
    if (!env->left_out)
        return NULL;
    return arena_printf(arena,
                        "Not all steps and ranks were compared, since %s. Dump the same ones in both runs, or name the "
                        "folder of one step or one rank on each side.",
                        env->left_out)
        .data;
}

void units_fini(struct diagnosed_units *units)
{
    for (size_t i = 0; i < units->count; i++)
        record_fini(&units->records[i]);
}

void units_declare(const struct diagnosed_units *units, struct job_env *env)
{
    struct unit_id *ids = xcalloc(units->count, sizeof *ids);

    for (size_t i = 0; i < units->count; i++)
        ids[i] = units->items[i].id;
    env_declare_units(env, ids, units->count);
    /* A rank that the golden run lacks is checked for so little that it clears no hardware. */
    env->summary.blame.units.count = 0;
    for (size_t i = 0; i < units->count; i++)
        if (units->items[i].golden || !units->left_out)
            VECTOR_PUSH(env->summary.blame.units, ids[i]);
    free(ids);
}

struct unit_loop {
    struct diagnosed_units *units;
    const struct diagnose_job *job;
};

static void diagnose_one(void *context, size_t index, unsigned worker)
{
    const struct unit_loop *work = context;
    struct unit_record *record = &work->units->records[index];

    diagnose_unit(work->job, &work->units->items[index], worker, record);
    /* A lone failure is the job's own error. */
    if (record->failure && work->units->count > 1)
        env_message(work->job->env, MESSAGE_ERROR, "%s", record->failure);
}

static void name_inputs(void *context, size_t index, unit_input_visitor *visit, void *visitor)
{
    const struct diagnosed_unit *unit = &((const struct unit_loop *)context)->units->items[index];
    const char *const paths[] = {unit->target, unit->golden, unit->healthy};

    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        if (paths[i])
            visit(visitor, paths[i]);
    }
}

static void pass_unit(void *context, size_t index, struct part *part)
{
    record_pass(&((const struct unit_loop *)context)->units->records[index], part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    (void)err;
    row_mapping_pass(((const struct unit_loop *)context)->job->mapping, part);
    accept_list_pass(((const struct unit_loop *)context)->job->accept, part);
    return true;
}

bool units_diagnose(struct diagnosed_units *units, const struct diagnose_job *job, struct error *err)
{
    const struct unit_work work = {
        &(struct unit_loop){units, job}, units->count, diagnose_one, name_inputs, pass_unit, pass_shared};

    return env_run_units(job->env, &work, err);
}

bool units_check(const struct diagnosed_units *units, struct error *err)
{
    struct unit_failures failures = {.step_count = units->failed_step_count};

    for (const struct unit_record *record = units->records; record < units->records + units->count; record++)
        unit_failures_add(&failures, record->failure);
    return unit_failures_check(failures, units->count, "judged", err);
}

bool units_conclude(struct diagnosed_units *units, struct step_records first, const struct diagnose_job *job,
                    struct arena *arena, struct diagnosis *diagnosis, struct error *err)
{
    if (units->left_out)
        units->records->shortfalls[SHORTFALL_LEFT_OUT] = xstrdup(units->left_out);
    diagnosis_conclude(diagnosis, arena, first, units->records, units->count, job->accept);
    return units_check(units, err);
}
