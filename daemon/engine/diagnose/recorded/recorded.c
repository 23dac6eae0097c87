#include "engine/diagnose/recorded/recorded.h"

#include <stdlib.h>

#include "base/first_error.h"
#include "engine/diagnose/recorded/account.h"
#include "engine/formats/format.h"
#include "engine/infer/structure.h"

struct step_loader {
    const struct open_unit *open;
    struct recorded_ranks runs[RUN_COUNT];
    struct first_error failures;
};

static void load_rank(void *context, size_t index, unsigned worker)
{
    struct step_loader *loader = context;
    enum side side = 0;
    size_t at = index;
    struct error err;

    (void)worker;
    while (at >= loader->runs[side].count)
        at -= loader->runs[side++].count;
    const struct run_part *part = &loader->open->unit->ranks[side][at];
    struct arena *arena = &loader->open->sides[side][at];
    const struct dump *dump = dump_load(arena, part->dump, NULL, &err);
    const struct tree *tree = dump ? tree_load(arena, dump, NULL, &err) : NULL;

    if (tree)
        loader->runs[side].items[at] =
            (struct recorded_rank){side == SIDE_GOLDEN ? SIDE_GOLDEN : SIDE_TARGET, dump->recording->rank, tree, dump,
                                   .recording = dump->recording};
    else
        first_error_offer(&loader->failures, index, &err);
}

float step_healthy_error(const struct recorded_step *step, struct str key, float error)
{
    if (!step->healthy_errors)
        return 0;
    if (!step->is_healthy)
        return map_get(step->healthy_errors, key) ? *(float *)map_get(step->healthy_errors, key) : 0;
    struct map_entry *entry = map_put_copy(step->healthy_errors, key, NULL);
    float *kept = entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(step->arena, float);
    return *kept = MAX(*kept, error);
}

/* Mixed precision makes a good share of a run's products coarse, and an unwanted cast does not. */
static void survey_run(struct recorded_step *step, enum side side)
{
    size_t products = 0, coarse = 0;
    float coarsest = 0;

    for (const struct recorded_rank *rank = step->sides[side].items;
         rank < step->sides[side].items + step->sides[side].count; rank++) {
        const struct recording *recording = rank->recording;

        for (const struct recorded_tensor *tensor = recording->tensors;
             tensor < recording->tensors + recording->tensor_count; tensor++) {
            const struct recorded_call *call = tensor->call == NO_INDEX ? NULL : &recording->calls[tensor->call];
            float roundoff = MIN(value_roundoff(&tensor->value), method.roundoff_most);

            step->has_backward[side] |= call && call->stage == STAGE_BACKWARD;
            if (!call || roundoff == 0 ||
                !(call_has(&rank->dump->calls[tensor->call], OP_PRODUCT) ||
                  (call->is_opaque && tensor->value.form->count > 1)))
                continue;
            products++;
            coarse += roundoff > method.roundoff_coarse;
            coarsest = MAX(coarsest, roundoff);
        }
        step->roundoff = MAX(step->roundoff, MAX(recording->product_roundoff, recording->shaken_roundoff));
        step->has_update[side] |= recording->has_update;
        step->has_compiled |= recording->has_compiled;
    }
    if ((double)coarse > method.cast_products_share * (double)products)
        step->roundoff = MAX(step->roundoff, coarsest);
}

static void begin_rank(struct arena *arena, struct recorded_rank *rank, struct unit_record *record,
                       struct run_parts world)
{
    size_t calls = rank->dump->call_count, tensors = rank->recording->tensor_count;
    struct comm_position *positions = ARENA_ARRAY(arena, struct comm_position, calls);

    rank->record = record;
    record->log.rank = rank->number;
    for (size_t i = 0; i < calls; i++) {
        positions[i] = comm_log_add(&record->log, world, &rank->dump->calls[i]);
        if (positions[i].is_call)
            VECTOR_PUSH(record->sent, 0);
    }
    rank->positions = positions;
    rank->partners = memset(arena_alloc(arena, calls * sizeof *rank->partners), 0xff, calls * sizeof *rank->partners);
    rank->statuses = ARENA_ARRAY(arena, uint8_t, calls);
    rank->goldens = ARENA_ARRAY(arena, const struct value *, tensors);
    rank->sizes = ARENA_ARRAY(arena, struct size_sums *, tensors);
    rank->states = ARENA_ARRAY(arena, struct tensor_state, tensors);
    for (size_t i = 0; i < tensors; i++)
        rank->states[i].error = -1;
}

/* Without it the target's step runs on to the end of the job, and everything else would differ too. */
static void judge_missing_update(struct recorded_step *step)
{
    struct recorded_rank *rank = step->sides->items;

    if (!step->has_update[SIDE_GOLDEN] || step->has_update[SIDE_TARGET] || !step->has_backward[SIDE_TARGET] ||
        find_start_of_backward(rank) == NO_INDEX || rank->recording->lack_count)
        return;
    step_add_cause(step, (struct recorded_cause){
                             rank, find_start_of_backward(rank), CAUSE_PARAMETER,
                             .reason = "no optimizer updates the weights in this step, and in the golden run one does",
                             .error = 1, .excess = INFINITY, .has_effect = true, .is_at_start = true});
}

static void judge_step(struct recorded_step *step, struct unit_record **records, struct run_parts world)
{
    step->roundoff = method.roundoff_least;
    step->outcomes = (struct step_outcomes){.loss_error = -1, .gradient_error = -1, .update_error = -1};
    for (enum side side = 0; side < SIDE_COUNT; side++)
        survey_run(step, side);
    for (size_t i = 0; i < step->sides->count; i++)
        begin_rank(step->arena, &step->sides->items[i], records[i], world);
    judge_missing_update(step);
    sites_find(step);
    tokens_match(step);
    weights_judge_start(step);
    partners_find(step);
    edges_walk(step);
    if (step->sides[SIDE_GOLDEN].count)
        weights_judge_ends(step);
    else
        soundness_judge(step);
    kernels_judge(step);
}

static void step_fini(struct recorded_step *step)
{
    free(step->causes.items);
    free(step->thresholds.items);
    free(step->leads.items);
}

static void measure_healthy_run(struct recorded_step *step, struct recorded_ranks ranks)
{
    struct recorded_step healthy = *step;
    struct unit_record **records = ARENA_ARRAY(step->arena, struct unit_record *, ranks.count);

    healthy.healthy_errors = step->healthy_errors = ARENA_NEW(step->arena, struct map);
    map_init(step->healthy_errors, step->arena, 0);
    healthy.sides[SIDE_TARGET] = ranks;
    healthy.is_healthy = true;
    for (size_t i = 0; i < ranks.count; i++)
        records[i] = ARENA_NEW(step->arena, struct unit_record);
    judge_step(&healthy, records, (struct run_parts){0});
    for (size_t i = 0; i < ranks.count; i++)
        record_fini(records[i]);
    step_fini(&healthy);
}

bool diagnose_recorded(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                       struct error *err)
{
    const struct unit *unit = open->unit;
    struct step_loader loader = {open, .failures = FIRST_ERROR(err)};
    const char *paths[RUN_COUNT];
    size_t count = 0;

    for (enum side side = 0; side < RUN_COUNT; side++) {
        loader.runs[side] = (struct recorded_ranks){
            ARENA_ARRAY(open->arena, struct recorded_rank, unit_rank_count(unit, side)), unit_rank_count(unit, side)};
        count += loader.runs[side].count;
        paths[side] = unit->ranks[side] ? unit->ranks[side]->dump : NULL;
    }
    env_progress(job->env, unit->index, "read", 0);
    parallel_for(job->env->parallel, count, load_rank, &loader);
    if (loader.failures.count)
        return false;

    struct recorded_step step = {open->arena,
                                 {loader.runs[SIDE_TARGET], loader.runs[SIDE_GOLDEN]},
                                 .number = unit->id.step,
                                 .follows_a_step = unit->step->follows_a_step || job->follows_a_step};
    const struct diagnose_sink *sink = &job->options->sink;
    bool ok = true;

    records[0]->shortfalls[SHORTFALL_SAME_FILES] =
        shortfall_of_paths(paths[SIDE_TARGET], paths[SIDE_GOLDEN], paths[SIDE_HEALTHY]);
    if ((records[0]->shortfalls[SHORTFALL_MISFIT] = recorded_misfit(&step, *unit->label)))
        return true;
    env_progress(job->env, unit->index, "judge", 0.5);
    if (loader.runs[SIDE_HEALTHY].count)
        measure_healthy_run(&step, loader.runs[SIDE_HEALTHY]);
    judge_step(&step, records, unit->step->world);
    causes_explain(&step, job->accept, job->meter);
    recorded_account(&step);
    for (size_t i = 0; ok && sink->take_rank && i < step.sides->count; i++)
        ok = recorded_feed_sink(&step, &step.sides->items[i], unit->step->world, sink, err);
    step_fini(&step);
    return ok;
}
