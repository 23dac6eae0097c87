#include "engine/plan/execute.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/file.h"
#include "engine/formats/format.h"
#include "engine/job/units.h"

struct execution {
    struct plan *plan;
    struct job_env *env;
    const struct unit_task *task;
    struct arena *arenas;
    size_t most_ranks, arenas_a_worker;
    atomic_size_t last_wanted; /* A failure stops only later units, so the first is the same for any workers. */
};

static void run_unit(void *context, size_t index, unsigned worker)
{
    struct execution *execution = context;
    const struct unit_task *task = execution->task;
    struct unit *unit = &execution->plan->units[index];
    struct arena *arenas = execution->arenas + (size_t)worker * execution->arenas_a_worker;
    struct open_unit open = {unit, execution->env, worker, .arena = arenas};
    struct error err;

    if (index > execution->last_wanted)
        return;
    for (size_t i = 0; i < execution->arenas_a_worker; i++)
        arena_reset(&arenas[i]);
    for (enum side side = 0; side < RUN_COUNT; side++)
        open.sides[side] = arenas + 1 + side * execution->most_ranks;
    if (!task->run(task->context, &open, &err))
        unit->failure = xasprintf("%s%s", task->stops_at_failure ? "" : unit->label, err.text);
    if (unit->failure && task->stops_at_failure)
        execution->last_wanted = index;
    else if (unit->failure && execution->plan->count > 1) /* A lone failure is the job's own error. */
        env_message(execution->env, MESSAGE_ERROR, "%s", unit->failure);
    env_progress(execution->env, index, unit->failure ? "failed" : "done", 1);
}

static void name_inputs(void *context, size_t index, unit_input_visitor *visit, void *visitor)
{
    const struct unit *unit = &((const struct execution *)context)->plan->units[index];

    for (enum side side = 0; side < RUN_COUNT; side++)
        for (size_t i = 0; i < unit_rank_count(unit, side); i++)
            visit(visitor, unit->ranks[side][i].dump);
}

static void pass_unit(void *context, size_t index, struct part *part)
{
    const struct execution *execution = context;
    struct unit *unit = &execution->plan->units[index];

    part_text(part, &unit->failure);
    execution->task->pass_unit(execution->task->context, unit, part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    const struct unit_task *task = ((const struct execution *)context)->task;

    return task->pass_shared(task->context, part, err);
}

bool plan_execute(struct plan *plan, struct job_env *env, const struct unit_task *task, struct error *err)
{
    size_t most_ranks = 1;

    for (size_t i = 0; i < plan->count; i++)
        for (enum side side = 0; side < RUN_COUNT; side++)
            most_ranks = MAX(most_ranks, plan->units[i].replicas[side] ? plan->units[i].replicas[side]->rank_count : 1);

    size_t each = 1 + RUN_COUNT * most_ranks, arena_count = parallel_workers(env->parallel) * each;
    struct execution execution = {plan,       env,  task,    xcalloc(arena_count, sizeof(struct arena)),
                                  most_ranks, each, SIZE_MAX};
    const struct unit_work work = {&execution, plan->count, run_unit, name_inputs, pass_unit, pass_shared};
    bool ok = env_run_units(env, &work, err);

    for (size_t i = 0; i < arena_count; i++)
        arena_free(&execution.arenas[i]);
    free(execution.arenas);
    for (size_t i = 0; ok && task->stops_at_failure && i < plan->count; i++)
        ok = !plan->units[i].failure || error_set(err, "%s", plan->units[i].failure);
    return ok;
}

bool plan_check(const struct plan *plan, const char *verb, struct error *err)
{
    const char *first = NULL;
    size_t count = 0;

    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++)
        if (unit->failure && count++ == 0)
            first = unit->failure;
    if (count && plan->count == 1)
        return error_set(err, "%s", first);
    if (count)
        return error_set(err, "%zu of %zu %s could not be %s; %s%s", count, plan->count,
                         plan->is_recorded                    ? "steps"
                         : plan->units->replicas[SIDE_TARGET] ? "replicas"
                                                              : "ranks",
                         verb, count > 1 ? "the first is " : "", first);
    return !plan->failed_step_count ||
           error_set(err, "%zu of the steps could not be %s", plan->failed_step_count, verb);
}

struct unit_load {
    const struct open_unit *open;
    double share;
    side_reader *read;
    void *context;
    struct side_load {
        struct unit_load *load;
        _Atomic double fraction;
        bool ok;
        struct error err;
    } sides[RUN_COUNT];
};

static void report_read(void *context, double fraction)
{
    struct side_load *side = context;
    const struct unit_load *load = side->load;
    const struct unit *unit = load->open->unit;

    side->fraction = fraction;
    double mean = (load->sides[SIDE_TARGET].fraction +
                   load->sides[unit->ranks[SIDE_GOLDEN] ? SIDE_GOLDEN : SIDE_TARGET].fraction) /
                  2;
    env_progress(load->open->env, unit->index, "read", mean * load->share);
}

static void read_side(void *context, size_t index, unsigned worker)
{
    struct unit_load *load = context;
    struct side_load *side = &load->sides[index];

    (void)worker;
    side->load = load;
    side->ok = load->read(load->context, index, load->open->sides[index],
                          &(struct read_progress){.report = report_read, .context = side}, &side->err);
    report_read(side, 1);
}

bool unit_read(const struct open_unit *open, double share, side_reader *read, void *context, struct error *err)
{
    struct unit_load load = {.open = open, .share = share, .read = read, .context = context};

    env_progress(open->env, open->unit->index, "read", 0);
    parallel_for(open->env->parallel, RUN_COUNT, read_side, &load);
    for (enum side side = 0; side < RUN_COUNT; side++) {
        if (!load.sides[side].ok) {
            *err = load.sides[side].err;
            return false;
        }
    }
    return true;
}

bool unit_has_tensors(const struct open_unit *open)
{
    return path_is_folder(dump_tensor_folder(open->arena, open->unit->ranks[SIDE_TARGET]->dump));
}
