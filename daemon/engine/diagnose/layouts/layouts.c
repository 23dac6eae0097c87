#include "engine/diagnose/layouts/layouts.h"

#include <inttypes.h>

#include "engine/diagnose/accept.h"
#include "engine/diagnose/layouts/replica_pair.h"
#include "engine/diagnose/units.h"
#include "engine/graph/units.h"
#include "engine/job/units.h"

struct pairs {
    const struct diagnose_job *job;
    struct replica_pair *items;
    size_t count;
    struct diagnosed_units ranks; /* Only records: one for each step and rank of the target. */
};

static bool check_options(const struct diagnose_job *job, struct error *err)
{
    const struct diagnose_options *options = job->options;
    const char *other = options->follow ? "--follow" : job->mapping ? "a mapping" : NULL;

    if (!options->golden)
        return error_set(err, "--rank_size compares two layouts, so it needs -gp; one run is checked rank by rank");
    return !other || error_set(err, "--rank_size cannot be used with %s", other);
}

static struct replica_pair pair_of(struct pairs *pairs, struct arena *arena, const struct graph_unit *unit,
                                   size_t index)
{
    const struct replica *target = unit->replicas[SIDE_TARGET];
    size_t batch = index / layout_replica_count(target->layout);
    struct unit_id id = {unit_from_path(target->ranks->path).step, MAX(unit->id.rank, 0)};
    struct replica_pair pair = {index,
                                id,
                                target,
                                unit->replicas[SIDE_GOLDEN],
                                NULL,
                                "",
                                ARENA_ARRAY(arena, struct unit_record *, target->rank_count),
                                batch > 0};

    if (pairs->count > 1 && id.step >= 0)
        pair.label = arena_printf(arena, "step%" PRId64 "/rank%" PRId64 ": ", id.step, id.rank).data;
    else if (pairs->count > 1)
        pair.label = arena_printf(arena, "rank%" PRId64 ": ", id.rank).data;
    for (size_t i = 0; i < target->rank_count; i++) {
        int64_t rank = target->layout->rank_count > 1 ? target->ranks[i].number : 0;

        pair.records[i] = &pairs->ranks.records[batch * target->layout->rank_count + (size_t)rank];
        *pair.records[i] =
            (struct unit_record){.id = {id.step, MAX(target->ranks[i].number, 0)}, .batch = (uint32_t)batch};
    }
    return pair;
}

/* The healthy run has the golden run's layout. */
static bool add_healthy(struct pairs *pairs, struct arena *arena, struct error *err)
{
    const struct diagnose_options *options = pairs->job->options;
    struct layout *layouts = ARENA_ARRAY(arena, struct layout, SIDE_COUNT);
    struct graph_units units;
    struct map by_golden;
    size_t found = 0;

    layouts[SIDE_TARGET] = layouts[SIDE_GOLDEN] = *pairs->items->golden->layout;
    layouts[SIDE_TARGET].side = "healthy run";
    if (!graph_units_find(arena, pairs->job->env,
                          &(struct unit_search){{options->noise, options->golden}, layouts, true}, &units, err))
        return error_prefix(err, "--noise");
    map_init(&by_golden, arena, units.count);
    for (struct graph_unit *unit = units.items; unit < units.items + units.count; unit++)
        map_put(&by_golden, str_from(unit->folders[SIDE_GOLDEN]), NULL)->pointer = unit;
    for (struct replica_pair *pair = pairs->items; pair < pairs->items + pairs->count; pair++) {
        const struct graph_unit *unit = map_get(&by_golden, str_from(pair->golden->ranks->path));

        pair->healthy = unit ? unit->replicas[SIDE_TARGET] : NULL;
        found += unit != NULL;
    }
    return found || error_set(err, "--noise: %s has none of the steps that are compared", options->noise);
}

static bool plan(struct pairs *pairs, struct arena *arena, struct error *err)
{
    const struct diagnose_options *options = pairs->job->options;
    struct layout *layouts = ARENA_ARRAY(arena, struct layout, SIDE_COUNT);
    struct graph_units units;

    if (!layouts_resolve(&options->layouts, SIDE_COUNT, layouts, err) ||
        !graph_units_find(arena, pairs->job->env,
                          &(struct unit_search){{options->target, options->golden}, layouts, true}, &units, err))
        return false;
    pairs->ranks.left_out = units_left_out(arena, pairs->job->env);
    struct unit_id *ids = ARENA_ARRAY(arena, struct unit_id, units.count);
    pairs->count = units.count;
    pairs->items = ARENA_ARRAY(arena, struct replica_pair, units.count);
    pairs->ranks.count = units.count * units.items->replicas[SIDE_TARGET]->rank_count;
    pairs->ranks.records = ARENA_ARRAY(arena, struct unit_record, pairs->ranks.count);
    for (size_t i = 0; i < units.count; i++) {
        pairs->items[i] = pair_of(pairs, arena, &units.items[i], i);
        ids[i] = pairs->items[i].id;
    }
    env_declare_units(pairs->job->env, ids, units.count);
    /* A unit is a whole replica, and any of its ranks may take the blame. */
    for (size_t i = 0; i < pairs->ranks.count; i++)
        VECTOR_PUSH(pairs->job->env->summary.blame.units, pairs->ranks.records[i].id);
    return true;
}

static void diagnose_one(void *context, size_t index, unsigned worker)
{
    const struct pairs *pairs = context;
    const struct replica_pair *pair = &pairs->items[index];

    (void)worker;
    replica_pair_diagnose(pairs->job, pair);
    if (pair->records[0]->failure && pairs->count > 1)
        env_message(pairs->job->env, MESSAGE_ERROR, "%s", pair->records[0]->failure);
}

static void name_inputs(void *context, size_t index, unit_input_visitor *visit, void *visitor)
{
    const struct replica_pair *pair = &((const struct pairs *)context)->items[index];
    const struct replica *const replicas[] = {pair->target, pair->golden, pair->healthy};

    for (size_t side = 0; side < ARRAY_LEN(replicas); side++) {
        for (size_t i = 0; replicas[side] && i < replicas[side]->rank_count; i++)
            visit(visitor, replicas[side]->ranks[i].path);
    }
}

static void pass_unit(void *context, size_t index, struct part *part)
{
    const struct replica_pair *pair = &((const struct pairs *)context)->items[index];

    for (size_t i = 0; i < pair->target->rank_count; i++)
        record_pass(pair->records[i], part);
}

static bool pass_shared(void *context, struct part *part, struct error *err)
{
    (void)err;
    accept_list_pass(((const struct pairs *)context)->job->accept, part);
    return true;
}

bool diagnose_layouts(const struct diagnose_job *job, struct arena *scratch, struct arena *arena,
                      struct diagnosis *diagnosis, struct error *err)
{
    struct pairs pairs = {.job = job};
    bool ok =
        check_options(job, err) && plan(&pairs, scratch, err) &&
        (!job->options->noise || add_healthy(&pairs, scratch, err)) &&
        env_run_units(job->env,
                      &(struct unit_work){&pairs, pairs.count, diagnose_one, name_inputs, pass_unit, pass_shared}, err);

    if (ok) {
        const char *lone_failure = pairs.count == 1 ? pairs.items->records[0]->failure : NULL;

        env_progress(job->env, LAST_PASS, "order", 0);
        ok = units_conclude(&pairs.ranks, (struct step_records){0}, job, arena, diagnosis, err);
        ok = lone_failure ? error_set(err, "%s", lone_failure) : ok;
    }
    units_fini(&pairs.ranks);
    return ok;
}
