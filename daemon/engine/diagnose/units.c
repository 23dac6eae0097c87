#include "engine/diagnose/units.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/diagnose/accept.h"
#include "engine/diagnose/conclude.h"
#include "engine/diagnose/recorded/recorded.h"
#include "engine/pair/mapping/mapping.h"

struct unit_loop {
    struct diagnosed_units *units;
    struct diagnose_job job;
    pthread_mutex_t lock;
    bool *is_done; /* For each unit. NULL if steps are settled only at the end. */
    size_t done;   /* All units before this one are. */
};

static int compare_ranks(const void *first, const void *second)
{
    return COMPARE(((const struct unit_record *)first)->id.rank, ((const struct unit_record *)second)->id.rank);
}

/* That of the unit's i-th rank. */
static struct unit_record *record_of(const struct diagnosed_units *units, const struct unit *unit, size_t i)
{
    struct step_records step = units->steps[unit->step->index];
    const struct unit_record sought = {.id.rank = i ? unit->ranks[SIDE_TARGET][i].number : unit->id.rank};

    if (!unit->replicas[SIDE_TARGET])
        return &step.items[unit->index - unit->step->first_unit];
    return bsearch(&sought, step.items, step.count, sizeof sought, compare_ranks);
}

bool units_plan(struct diagnosed_units *units, struct arena *arena, const struct diagnose_job *job,
                const char *const paths[RUN_COUNT], struct error *err)
{
    struct plan_request request = {.layouts = &job->options->layouts,
                                   .keeps_lone_units = !layout_flags_given(&job->options->layouts),
                                   .search = LAYOUTS_FOLD};
    struct plan *plan = &units->plan;
    size_t count = 0;

    memcpy(request.paths, paths, sizeof request.paths);
    if (!plan_build(plan, arena, job->env, &request, err))
        return false;
    if (plan->is_recorded && job->mapping)
        return error_set(err,
                         "%s is a recording, for which diagnose takes no mapping (-dm, -cm, -am, -lm): it finds "
                         "renamed modules by their weights, and needs no partner for each op",
                         paths[SIDE_TARGET]);
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++)
        count += unit_rank_count(unit, SIDE_TARGET);
    units->records = ARENA_ARRAY(arena, struct unit_record, count);
    units->step_count = plan->units[plan->count - 1].step->index + 1;
    units->steps = ARENA_ARRAY(arena, struct step_records, units->step_count);
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++) {
        struct step_records *step = &units->steps[unit->step->index];

        step->items = step->count ? step->items : units->records + units->count;
        for (size_t i = 0; i < unit_rank_count(unit, SIDE_TARGET); i++, step->count++) {
            struct unit_id id = {unit->id.step, i ? unit->ranks[SIDE_TARGET][i].number : unit->id.rank};

            units->records[units->count++] =
                (struct unit_record){.id = id, .batch = unit->step->index, .log.rank = MAX(id.rank, 0)};
        }
        if (unit->replicas[SIDE_TARGET] && unit->index + 1 == unit->step->first_unit + unit->step->unit_count)
            qsort(step->items, step->count, sizeof *step->items, compare_ranks);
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
        for (size_t i = 0; (unit->ranks[SIDE_GOLDEN] || !(plan->left_out || plan->layouts.misfit)) &&
                           i < unit_rank_count(unit, SIDE_TARGET);
             i++)
            VECTOR_PUSH(env->summary.blame.units, record_of(units, unit, i)->id);
}

static void settle_steps(struct diagnosed_units *units, size_t end, const struct accept_list *accept)
{
    for (; units->settled_count < end; units->settled_count++) {
        struct step_records step = units->steps[units->settled_count];

        /* Calls of unlike layouts differ without any fault. */
        for (size_t i = 0; units->plan.layouts.misfit && i < step.count; i++)
            record_clear(&step.items[i]);
        units->first = units->first.count ? units->first : step;
        if (step.count)
            step_settle(units->first, units->latest, step, accept);
        units->latest = step;
    }
}

/* Steps are settled as soon as they are whole, in order. */
static void finish_unit(struct unit_loop *loop, const struct unit *unit)
{
    const struct plan *plan = &loop->units->plan;

    pthread_mutex_lock(&loop->lock);
    loop->is_done[unit->index] = true;
    while (loop->done < plan->count && loop->is_done[loop->done])
        loop->done++;
    if (loop->done < plan->count)
        settle_steps(loop->units, plan->units[loop->done].step->index, loop->job.accept);
    pthread_mutex_unlock(&loop->lock);
}

static bool diagnose_one(void *context, const struct open_unit *open, struct error *err)
{
    struct unit_loop *loop = context;
    size_t count = unit_rank_count(open->unit, SIDE_TARGET);
    struct unit_record **records = ARENA_ARRAY(open->sides[SIDE_TARGET], struct unit_record *, count);

    for (size_t i = 0; i < count; i++) {
        records[i] = record_of(loop->units, open->unit, i);
        records[i]->folder = loop->job.has_several_steps
                                 ? xstrdup_str(path_folder(str_from(open->unit->ranks[SIDE_TARGET][i].dump)))
                                 : NULL;
    }
    bool ok = (loop->units->plan.is_recorded ? diagnose_recorded : diagnose_unit)(&loop->job, open, records, err);
    if (!ok) {
        record_clear(*records);
        records[0]->has_failed = true;
    }
    if (loop->is_done)
        finish_unit(loop, open->unit);
    return ok;
}

static void pass_unit(void *context, const struct unit *unit, struct part *part)
{
    for (size_t i = 0; i < unit_rank_count(unit, SIDE_TARGET); i++)
        record_pass(record_of(((const struct unit_loop *)context)->units, unit, i), part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    (void)err;
    mapping_pass(((const struct unit_loop *)context)->job.mapping, part);
    accept_list_pass(((const struct unit_loop *)context)->job.accept, part);
    return true;
}

bool units_diagnose(struct diagnosed_units *units, const struct diagnose_job *job, struct error *err)
{
    struct unit_loop loop = {units, *job, PTHREAD_MUTEX_INITIALIZER, .is_done = NULL};
    const struct unit_task task = {&loop, diagnose_one, pass_unit, pass_shared, false};

    loop.job.has_several_steps = units->step_count > 1 || job->options->follow;
    loop.job.spreads_experts = units->plan.layouts.spreads_experts;
    /* The tasks of a split job each see only some units. */
    loop.is_done = job->env->split || job->options->follow ? NULL : xcalloc(units->plan.count, sizeof *loop.is_done);
    bool ok = plan_execute(&units->plan, job->env, &task, err);
    free(loop.is_done);
    return ok;
}

bool units_conclude(struct diagnosed_units *units, const struct diagnose_job *job, struct arena *arena,
                    struct diagnosis *diagnosis, struct error *err)
{
    const struct plan *plan = &units->plan;

    settle_steps(units, units->step_count, job->accept);
    if (plan->layouts.misfit)
        units->records->shortfalls[SHORTFALL_MISFIT] = xstrdup(plan->layouts.misfit);
    else if (plan->left_out)
        units->records->shortfalls[SHORTFALL_LEFT_OUT] =
            xasprintf("Not all steps and ranks were compared, since %s. %s the same ones in both runs, or name the "
                      "folder of one step or one rank on each side.",
                      plan->left_out, plan->is_recorded ? "Record" : "Dump");
    diagnosis_conclude(diagnosis, arena, units->records, units->count);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        diagnosis->layouts[side] =
            plan->layouts.texts[side] ? arena_str(arena, str_from(plan->layouts.texts[side])).data : "";
    if (plan->step_shift)
        diagnosis->notes[diagnosis->note_count++] =
            arena_printf(arena,
                         "The target's step %" PRId64 " starts as the golden run's step %" PRId64
                         " does, so the steps are paired that way.",
                         units->records->id.step, units->records->id.step + plan->step_shift)
                .data;
    return plan_check(plan, "judged", err);
}
