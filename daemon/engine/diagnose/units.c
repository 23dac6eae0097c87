#include "engine/diagnose/units.h"

#include "engine/diagnose/accept.h"
#include "engine/diagnose/conclude.h"
#include "engine/pair/mapping/mapping.h"

struct unit_loop {
    struct diagnosed_units *units;
    const struct diagnose_job *job;
};

/* That of the unit's i-th rank. With layouts, a step has every rank from 0 up. */
static struct unit_record *record_of(const struct diagnosed_units *units, const struct unit *unit, size_t i)
{
    if (!unit->replicas[SIDE_TARGET])
        return &units->records[unit->index];
    return &units->records[unit->step->index * unit->step->world.count + (size_t)unit->ranks[SIDE_TARGET][i].number];
}

bool units_plan(struct diagnosed_units *units, struct arena *arena, const struct diagnose_job *job,
                const char *const paths[RUN_COUNT], struct error *err)
{
    struct plan_request request = {.layouts = &job->options->layouts,
                                   .keeps_lone_units = !layout_flags_given(&job->options->layouts)};
    struct plan *plan = &units->plan;

    memcpy(request.paths, paths, sizeof request.paths);
    if (!plan_build(plan, arena, job->env, &request, err))
        return false;
    units->count = plan->count * unit_rank_count(plan->units, SIDE_TARGET);
    units->records = ARENA_ARRAY(arena, struct unit_record, units->count);
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++) {
        for (size_t i = 0; i < unit_rank_count(unit, SIDE_TARGET); i++) {
            struct unit_id id = {unit->id.step, i ? unit->ranks[SIDE_TARGET][i].number : unit->id.rank};

            *record_of(units, unit, i) =
                (struct unit_record){.id = id, .batch = unit->step->index, .log.rank = MAX(id.rank, 0)};
        }
    }
    return true;
}

void units_fini(struct diagnosed_units *units)
{
    for (size_t i = 0; i < units->count; i++)
        record_fini(&units->records[i]);
    plan_fini(&units->plan);
}

void units_declare(const struct diagnosed_units *units, struct job_env *env)
{
    const struct plan *plan = &units->plan;

    plan_declare(plan, env);
    /* Any rank of a replica may take the blame. One that the golden run lacks is checked too little to be cleared. */
    env->summary.blame.units.count = 0;
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++)
        for (size_t i = 0; (unit->ranks[SIDE_GOLDEN] || !plan->left_out) && i < unit_rank_count(unit, SIDE_TARGET); i++)
            VECTOR_PUSH(env->summary.blame.units, record_of(units, unit, i)->id);
}

static bool diagnose_one(void *context, const struct open_unit *open, struct error *err)
{
    const struct unit_loop *loop = context;
    size_t count = unit_rank_count(open->unit, SIDE_TARGET);
    struct unit_record **records = ARENA_ARRAY(open->sides[SIDE_TARGET], struct unit_record *, count);

    for (size_t i = 0; i < count; i++)
        records[i] = record_of(loop->units, open->unit, i);
    struct unit_record *head = records[0],
                       failed = {.id = head->id, .batch = head->batch, .has_failed = true, .log.rank = head->log.rank};
    if (diagnose_unit(loop->job, open, records, err))
        return true;
    record_fini(head);
    *head = failed;
    return false;
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    for (size_t i = 0; i < unit_rank_count(unit, SIDE_TARGET); i++)
        record_pass(record_of(((const struct unit_loop *)context)->units, unit, i), part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    (void)err;
    mapping_pass(((const struct unit_loop *)context)->job->mapping, part);
    accept_list_pass(((const struct unit_loop *)context)->job->accept, part);
    return true;
}

bool units_diagnose(struct diagnosed_units *units, const struct diagnose_job *job, struct error *err)
{
    const struct unit_task task = {&(struct unit_loop){units, job}, diagnose_one, pass_unit, pass_shared, false};

    return plan_execute(&units->plan, job->env, &task, err);
}

bool units_conclude(struct diagnosed_units *units, struct step_records first, const struct diagnose_job *job,
                    struct arena *arena, struct diagnosis *diagnosis, struct error *err)
{
    if (units->plan.left_out)
        units->records->shortfalls[SHORTFALL_LEFT_OUT] =
            xasprintf("Not all steps and ranks were compared, since %s. Dump the same ones in both runs, or name the "
                      "folder of one step or one rank on each side.",
                      units->plan.left_out);
    diagnosis_conclude(diagnosis, arena, first, units->records, units->count, job->accept);
    return plan_check(&units->plan, "judged", err);
}
