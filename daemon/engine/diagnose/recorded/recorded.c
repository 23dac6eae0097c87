#include "engine/diagnose/recorded/recorded.h"

#include <float.h>
#include <stdlib.h>

#include "base/first_error.h"
#include "base/median.h"
#include "engine/diagnose/recorded/account.h"
#include "engine/diagnose/recorded/edges.h"
#include "engine/diagnose/recorded/wholes.h"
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

/* Compiled code has products inside, and so has an unknown kernel that takes several matrices, as a fused layer does.
 */
static bool may_be_product(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    const struct call *call = tensor_maker(rank, tensor);
    const struct recorded_call *recorded = &rank->recording->calls[tensor->call];
    size_t matrices = 0;

    for (size_t i = 0; call->callee->op == &op_unknown && recorded->stage == STAGE_FORWARD && i < tensor->source_count;
         i++)
        matrices += tensor_has_floats(tensor_source(rank, tensor, i)) &&
                    tensor_source(rank, tensor, i)->value.form->shape.dims > 1;
    return call_has(call, OP_PRODUCT) || ((recorded->is_opaque || matrices > 2) && tensor->value.form->count > 1);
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
            if (!call || roundoff == 0 || !may_be_product(rank, tensor))
                continue;
            /* Autocast leaves alone an optimizer's products and those with a vector, as in a spectral norm. */
            products += roundoff > method.roundoff_coarse ||
                        (call->stage != STAGE_UPDATE && tensor->value.form->shape.dims > 1);
            coarse += roundoff > method.roundoff_coarse;
            coarsest = MAX(coarsest, roundoff);
        }
        step->roundoff = MAX(step->roundoff, MAX(recording->product_roundoff, recording->shaken_roundoff));
        step->has_update[side] |= recording->has_update;
        step->has_compiled |= recording->has_compiled;
        step->overflows |= recording->overflows;
        step->follows_overflow |= recording->follows_overflow;
        step->moves_weights[side] |= recording_moves_weights(recording);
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
        find_start_of_backward(rank) == NO_INDEX || rank->recording->lack_count || step->overflows)
        return;
    step_add_cause(step, (struct recorded_cause){
                             rank, find_start_of_backward(rank), CAUSE_PARAMETER,
                             .reason = "no optimizer updates the weights in this step, and in the golden run one does",
                             .error = 1, .excess = INFINITY, .has_effect = true, .is_at_start = true});
}

/* A loss scaler overflows on purpose, and then skips a batch. Only what comes before that can be held against a run. */
static void drop_causes_after_overflow(struct recorded_step *step)
{
    size_t kept = 0;

    for (size_t i = 0; !step->follows_overflow && i < step->causes.count; i++) {
        struct recorded_cause *cause = step->causes.items[i];

        if (cause->is_at_start || cause->call < find_start_of_backward(cause->rank))
            step->causes.items[kept++] = cause;
    }
    step->causes.count = kept;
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
    borders_find(step);
    weights_judge_start(step);
    partners_find(step);
    edges_walk(step);
    if (step->sides[SIDE_GOLDEN].count) {
        weights_judge_ends(step);
        kept_judge(step);
        results_judge(step);
    } else {
        soundness_judge(step);
    }
    if (step->overflows || step->follows_overflow)
        drop_causes_after_overflow(step);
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

/* That of the tensor as the backward pass made it, where that is known. Its noise is negative if there is no gradient.
 */
static struct tensor_state gradient_state(const struct recorded_step *step, const struct model_parameter *parameter,
                                          const struct parameter_part *part)
{
    const struct recorded_tensor *gradient = part->parameter->tensors[MOMENT_GRADIENT];

    if (!gradient)
        return (struct tensor_state){.noise = -1};
    const struct local_gradient *local = local_gradient_find(step, parameter->module, gradient->shard.whole_count);
    if (local && local->norms > 0)
        return (struct tensor_state){
            .noise = (float)(local->noises / local->norms), .lead = local->lead, .cause = local->cause};
    return *state_of(part->rank, gradient);
}

static struct step_figures figures_of(const struct recorded_step *step)
{
    const struct step_outcomes *outcomes = &step->outcomes;
    struct step_figures figures = {NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    float *noises = ARENA_ARRAY(step->arena, float, step->parameter_count);
    size_t count = 0;

    if (!step->sides[SIDE_GOLDEN].count)
        return figures;
    if (outcomes->loss_error >= 0) {
        figures.loss = outcomes->losses[SIDE_TARGET];
        figures.golden_loss = outcomes->losses[SIDE_GOLDEN];
        figures.loss_error = outcomes->loss_error;
    }
    for (const struct recorded_rank *rank = step->sides->items; rank < step->sides->items + step->sides->count; rank++)
        for (size_t i = 0; i < rank->recording->loss_count; i++)
            figures.loss_noise = fmax(figures.loss_noise, MIN(rank->states[rank->recording->losses[i]].noise, 1));
    for (size_t i = 0; i < step->parameter_count; i++) {
        const struct parameter_parts *parts = &step->parameters[i].parts[SIDE_TARGET];
        float noise = parts->count ? gradient_state(step, &step->parameters[i], parts->items).noise : -1;

        if (noise >= 0)
            noises[count++] = MIN(noise, 1);
    }
    if (outcomes->gradient_error >= 0) {
        figures.gradient_error = outcomes->gradient_error;
        figures.gradient_noise = count ? median_of(noises, count) : NAN;
    }
    if (outcomes->start_error >= 0) {
        figures.weight_error = outcomes->start_error;
        figures.weight_noise = step->follows_a_step ? method.drift_per_update : step->roundoff;
    }
    return figures;
}

/* How much of a reported fault's error the tensor holds, or 0. Most tensors that carry one cannot be measured. */
static float fault_in(const struct recorded_step *step, const struct tensor_state *state)
{
    bool is_faulty = (state->cause && cause_stands(step, state->cause)) ||
                     (state->lead && state->lead->rank->statuses[state->lead->call] == CALL_CAUSE);

    return is_faulty ? MAX(MAX(state->error, state->carried), FLT_MIN) : 0;
}

/* This lets a trail cross to the rank that sent an error. */
static void show_transfers(const struct recorded_step *step, const struct recorded_rank *rank, struct outcome *outcomes)
{
    for (size_t i = 0; i < rank->dump->call_count; i++) {
        const struct call *call = &rank->dump->calls[i];

        for (const struct value *value = call->values; call->comm && value < call->values + call->value_count; value++)
            if (value_tensor(value) && value->place->section == SECTION_INPUT)
                outcomes[i].sent = fmaxf(outcomes[i].sent, fault_in(step, state_of(rank, value_tensor(value))));
    }
    for (size_t i = 0; i < rank->recording->tensor_count; i++) {
        uint32_t call = rank->recording->tensors[i].call;

        if (call != NO_INDEX && rank->dump->calls[call].comm && rank->statuses[call] == CALL_CLEAN &&
            outcomes[call].sent == 0 && fault_in(step, &rank->states[i]) > 0)
            outcomes[call].status = CALL_RECEIVED;
    }
}

/* A parameter's entry shows the error of its whole gradient, which no single rank's tensor has. */
static void show_gradient(const struct recorded_step *step, const struct model_parameter *parameter,
                          const struct parameter_part *part, struct outcome *outcome)
{
    struct tensor_state state = gradient_state(step, parameter, part);
    bool is_worst = str_equal(parameter->name, step->outcomes.worst_gradient);
    float error = is_worst ? step->outcomes.worst_gradient_error : MIN(parameter->gradient_error, 1);

    if (state.noise < 0 || (!is_worst && error <= outcome->error))
        return;
    outcome->error = error;
    outcome->noise = MIN(state.noise, 1);
    if (outcome->status == CALL_CLEAN && fault_in(step, &state) > 0 &&
        outcome->error > method.margin_inherited * outcome->noise)
        outcome->status = CALL_INHERITS;
}

/* The call that takes the blame often has no golden result of its own, so it shows the error that comes of it. */
static void show_causes(const struct recorded_step *step, const struct recorded_rank *rank, struct outcome *outcomes)
{
    for (size_t i = 0; i < step->causes.count; i++) {
        const struct recorded_cause *cause = step->causes.items[i];

        if (!cause->lead || cause->lead->rank != rank)
            continue;
        struct outcome *outcome = &outcomes[cause->lead->call];
        if (outcome->status == CALL_CAUSE && outcome->error == 0)
            *outcome = (struct outcome){MIN(cause->error, 1), cause->noise, outcome->sent, CALL_CAUSE};
    }
    for (size_t i = 0; i < rank->record->findings.count; i++) {
        const struct unit_finding *finding = &rank->record->findings.items[i];

        if (finding->shown_error > 0 && isfinite(finding->shown_error)) {
            outcomes[finding->position].error = (float)finding->shown_error;
            outcomes[finding->position].noise = finding->noise;
        }
    }
}

/* Stands before the job's sink, and adds to each rank what only the whole step shows. */
struct step_sink {
    const struct recorded_step *step;
    const struct recorded_rank *rank;
    const struct diagnose_sink *next;
    struct step_figures figures;
};

static bool take_rank(void *context, const struct judged_rank *given, struct error *err)
{
    const struct step_sink *sink = context;
    const struct recorded_step *step = sink->step;
    struct outcome *outcomes = given->judgement->outcomes;
    struct judged_rank judged = *given;

    show_transfers(step, sink->rank, outcomes);
    for (const struct model_parameter *parameter = step->parameters;
         parameter < step->parameters + step->parameter_count; parameter++) {
        const struct parameter_parts *parts = &parameter->parts[SIDE_TARGET];

        for (const struct parameter_part *part = parts->items; part < parts->items + parts->count; part++)
            if (part->rank == sink->rank)
                show_gradient(step, parameter, part, &outcomes[part->parameter->call]);
    }
    show_causes(step, sink->rank, outcomes);
    judged.figures = &sink->figures;
    judged.log = &sink->rank->record->log;
    return sink->next->take_rank(sink->next->context, &judged, err);
}

static bool feed_sink(const struct recorded_step *step, struct run_parts world, const struct diagnose_sink *next,
                      struct error *err)
{
    struct step_sink sink = {step, step->sides->items, next, figures_of(step)};

    for (; sink.rank < step->sides->items + step->sides->count; sink.rank++)
        if (!recorded_feed_sink(step, sink.rank, world, &(struct diagnose_sink){&sink, .take_rank = take_rank}, err))
            return false;
    return true;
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

    records[0]->shortfalls[SHORTFALL_SAME_FILES] =
        shortfall_of_paths(paths[SIDE_TARGET], paths[SIDE_GOLDEN], paths[SIDE_HEALTHY]);
    if ((records[0]->shortfalls[SHORTFALL_MISFIT] = recorded_misfit(&step, *unit->label)))
        return true;
    if ((records[0]->shortfalls[SHORTFALL_MISFIT] = recorded_noise_misfit(loader.runs[SIDE_HEALTHY], *unit->label)))
        return true;
    env_progress(job->env, unit->index, "judge", 0.5);
    if (loader.runs[SIDE_HEALTHY].count)
        measure_healthy_run(&step, loader.runs[SIDE_HEALTHY]);
    judge_step(&step, records, unit->step->world);
    causes_explain(&step, job->accept, job->meter);
    recorded_account(&step);
    bool ok = !sink->take_rank || feed_sink(&step, unit->step->world, sink, err);
    step_fini(&step);
    return ok;
}
