/* Holds a tensor against the golden run. An op that differs is a lead, and a border over its threshold a cause. */
#include "engine/diagnose/recorded/edges.h"

#include "engine/diagnose/inherited.h"
#include "engine/diagnose/recorded/partners.h"
#include "engine/diagnose/recorded/tokens.h"

static void add_lead(struct recorded_step *step, struct tensor_state *state, struct lead lead)
{
    if (lead_is_live(state->lead))
        return;
    lead.order = step->leads.count;
    state->lead = arena_copy(step->arena, &lead, sizeof lead);
    VECTOR_PUSH(step->leads, state->lead);
}

static const struct value *value_in_call(const struct call *call, const struct recorded_tensor *tensor)
{
    for (size_t i = call->value_count; i-- > 0;)
        if (value_tensor(&call->values[i]) == tensor)
            return &call->values[i];
    return NULL;
}

/* A backward op may also work on what the forward pass saved, which has no scale. */
static float sketch_error(const struct recorded_step *step, const struct recorded_tensor *ours,
                          const struct recorded_tensor *theirs, bool may_be_scaled)
{
    double size = fmax(ours->value.norm, sketch_distance(ours->sketch, NULL)),
           gap = sketch_distance(ours->sketch, theirs->sketch);
    float scaled[SKETCH_SIZE];

    if (may_be_scaled && step->gradient_scale != 1) {
        for (size_t i = 0; i < SKETCH_SIZE; i++)
            scaled[i] = (float)(theirs->sketch[i] * step->gradient_scale);
        gap = fmin(gap, sketch_distance(ours->sketch, scaled));
    }
    return gap > 0 ? (float)fmin(gap / size, method.gain_most) : isnan(gap) || isnan(size) ? -1 : 0;
}

/* Negative if the sums hold different tokens, as with padding. */
static float size_error(const struct recorded_step *step, const struct size_sums *sums, bool may_be_scaled)
{
    double most = fmax(sums->counts[SIDE_TARGET], sums->counts[SIDE_GOLDEN]),
           least = fmin(sums->counts[SIDE_TARGET], sums->counts[SIDE_GOLDEN]);
    double ratio = sqrt(sums->squares[SIDE_GOLDEN] / sums->counts[SIDE_GOLDEN] /
                        (sums->squares[SIDE_TARGET] / sums->counts[SIDE_TARGET]));

    if (fmod(most, least) != 0 || isnan(ratio))
        return -1;
    return (float)fmin(fmin(fabs(1 - ratio), may_be_scaled ? fabs(1 - ratio * step->gradient_scale) : INFINITY),
                       method.gain_most);
}

/* A few numbers estimate an error poorly, so the prediction keeps some weight. */
static float settled_noise(const struct recorded_step *step, float error, float predicted, bool are_few)
{
    return MAX(MAX(error, step->roundoff / 2), MIN(predicted, (are_few ? 3 : 1.25F) * error));
}

static void measure_op(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor,
                       uint32_t call)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct value *golden = rank->goldens[tensor_index(rank, tensor)];
    const struct size_sums *sums = rank->sizes[tensor_index(rank, tensor)];
    struct lead lead = {rank,   call, SIGN_SKETCH,          value_in_call(&rank->dump->calls[call], tensor),
                        golden, -1,   .noise = state->noise};
    bool may_be_scaled = rank->recording->calls[call].stage == STAGE_BACKWARD || tensor->value.form->count == 1;
    const struct recorded_tensor *other = golden ? value_tensor(golden) : NULL;

    if (tensor->is_like || value_is_unfinished(&tensor->value) ||
        value_is_mask(&tensor->value) != value_is_mask(golden ? golden : &tensor->value))
        return;
    if (other && !other->is_like && other->shard.part == tensor->shard.part &&
        shape_equal(golden->form->shape, tensor->value.form->shape)) {
        if (!tensor->sketch) {
            lead.error = state->error = tensor->hash == other->hash ? 0 : 1;
            if (state->error == 0)
                *state = (struct tensor_state){.borders = state->borders};
            else if (state->flip_share * (float)tensor->value.form->count < 0.1F)
                add_lead(step, state, lead);
            return;
        }
        lead.error = state->error = value_is_mask(golden) ? -1 : sketch_error(step, tensor, other, may_be_scaled);
    } else if (sums && !value_is_mask(&tensor->value)) {
        lead.sign = SIGN_SIZE;
        lead.error = size_error(step, sums, may_be_scaled);
    }
    float threshold = (float)method.margin_exact * MAX(MAX(state->noise, state->flip_noise), method.roundoff_rows);
    if (lead.error > threshold &&
        !(state->flip_share * (float)tensor->value.form->count > 0.1F && lead.error < sqrtf(state->flip_share))) {
        add_lead(step, state, lead);
    } else if (lead.error >= 0 && lead.error <= threshold && lead.sign == SIGN_SKETCH && state->flip_noise == 0) {
        struct shape shape = tensor->value.form->shape;

        state->lead = lead.error < method.lead_cleared * threshold ? NULL : state->lead;
        state->noise = settled_noise(step, lead.error, state->noise,
                                     shape.dims < 2 || shape.sizes[shape.dims - 1] < SKETCH_SIDE ||
                                         shape.sizes[shape.dims - 1] == tensor->value.form->count);
    }
}

/* The top level and wrappers, such as DDP, make calls of their own in any healthy run. */
static bool is_in_model_code(const struct recorded_rank *rank, uint32_t call)
{
    uint32_t parent = rank->recording->calls[call].parent;
    const struct callee *innermost = rank->scopes[call]->site->modules[SIDE_TARGET];

    return parent != NO_INDEX && innermost && str_equal(rank->dump->calls[parent].callee->path, innermost->path);
}

static void look_at_call(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct scope *scope = rank->scopes[tensor->call];
    const struct call *call = tensor_maker(rank, tensor);
    struct lead argument = partner_argument(step, rank, tensor->call);

    if (argument.value)
        add_lead(step, state, argument);
    else if (tensor->is_unseen && tensor_is_measured(tensor))
        add_lead(step, state, (struct lead){rank, tensor->call, .sign = SIGN_UNSEEN});
    else if (rank->partners[tensor->call] == NO_INDEX && !call_only_moves(call) && tensor->source_count && scope &&
             scope->partner && is_in_model_code(rank, tensor->call) && !rank->recording->calls[tensor->call].is_opaque)
        add_lead(step, state, (struct lead){rank, tensor->call, .sign = SIGN_EXTRA});
    else if (value_roundoff(&tensor->value) > MAX(method.roundoff_coarse, 2 * step->roundoff))
        add_lead(step, state, (struct lead){rank, tensor->call, SIGN_COARSE, .value = value_in_call(call, tensor)});
}

/* Only a NaN that is passed on can matter, so this lead is dropped wherever the numbers are finite again. */
static void trace_nonfinite(struct recorded_step *step, struct recorded_rank *rank,
                            const struct recorded_tensor *tensor)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct call *call = tensor_maker(rank, tensor);
    bool is_bad =
        value_is_nonfinite(&tensor->value) || (value_finiteness(&tensor->value) && call && call_has(call, OP_PRODUCT));

    for (size_t i = 0; i < tensor->source_count && !state->nonfinite; i++)
        state->nonfinite = rank->states[tensor->sources[i]].nonfinite;
    if (tensor_is_measured(tensor) && value_finiteness(&tensor->value) == ALL_FINITE)
        state->nonfinite = NULL;
    else if (is_bad && !state->nonfinite && call)
        state->nonfinite = arena_copy(
            step->arena, &(struct lead){rank, tensor->call, SIGN_NONFINITE, .value = value_in_call(call, tensor)},
            sizeof(struct lead));
}

struct border_reading {
    const struct border *border;
    struct row_errors errors;
    float excess, noise;
};

static struct border_reading read_border(struct recorded_step *step, const struct border *border,
                                         const struct tensor_state *state)
{
    struct row_errors errors = border_measure(step, border, state->flip_share, NULL);
    float healthy =
        step_healthy_error(step, border->key->text, MAX(errors.error, errors.peak / method.peak_over_noise));
    float noise = MAX(MAX(state->noise, healthy), method.roundoff_rows);
    /* Attention spreads what a changed selection has done to the other tokens. */
    noise = MAX(noise, state->flip_noise * method.flip_spread);
    float peak = MAX(state->peak, method.peak_over_noise * noise);

    return (struct border_reading){
        border, errors, MAX(errors.trimmed_error / noise, errors.trimmed_peak / peak) / (float)method.margin_exact,
        noise};
}

static struct recorded_cause *add_border_cause(struct recorded_step *step, const struct border_reading *reading,
                                               const struct tensor_state *state)
{
    const struct border *border = reading->border;
    struct recorded_cause cause = {border->rank,
                                   border->call,
                                   border->value->place->section == SECTION_OUTPUT ? CAUSE_OUTPUT : CAUSE_INPUT,
                                   lead_is_live(state->lead) ? state->lead : NULL,
                                   border,
                                   .error = reading->errors.error,
                                   .noise = reading->noise,
                                   .excess = reading->excess,
                                   .is_pick = state->is_picked && step_is_coarse(step)};

    if (reading->errors.is_nonfinite) {
        cause.cause = CAUSE_NONFINITE;
        cause.lead = cause.lead && cause.lead->sign != SIGN_SKETCH ? cause.lead : state->nonfinite;
    }
    return step_add_cause(step, cause);
}

/* One tensor may be the result of a module and the input of several. If it agrees as one of these, it is sound, and
 * another of them should have been given a different one. */
static void judge_borders(struct recorded_step *step, struct recorded_rank *rank, struct tensor_state *state)
{
    struct border_reading best = {.excess = INFINITY}, worst = {0};
    bool is_end = false;

    for (const struct border *border = state->borders; border; border = border->next) {
        struct border_reading reading = read_border(step, border, state);
        const struct recorded_call *call = &rank->recording->calls[border->call];

        step->outcomes.is_nonfinite_in_both |= reading.errors.is_nonfinite_in_both;
        if (!reading.errors.count)
            continue;
        best = reading.excess <= best.excess ? reading : best;
        worst = reading.excess >= worst.excess ? reading : worst;
        is_end |=
            call->parent == NO_INDEX && call->stage == STAGE_FORWARD && border->value->place->section == SECTION_OUTPUT;
    }
    if (!best.border)
        return;
    state->error = best.errors.error;
    if (best.excess > 1) {
        state->cause = state->cause ? cause_first(state->cause) : add_border_cause(step, &best, state);
        state->cause->has_effect |= is_end;
        state->carried = MIN(best.errors.error, 1);
        state->is_picked = false;
        return;
    }
    if (!state->cause)
        VECTOR_PUSH(step->thresholds, (float)method.margin_exact * best.noise);
    else if (state->carried > method.margin_vanished * best.errors.error)
        cause_first(state->cause)->vanishes = true;
    else
        cause_first(state->cause)->fades = true;
    if (state->lead && !step_is_coarse(step))
        state->lead->is_refuted = true;
    bool has_flipped = best.errors.peak > best.errors.trimmed_peak &&
                       best.errors.error > 2 * MAX(best.errors.trimmed_error, method.roundoff_rows);
    step->flip_noise = MAX(step->flip_noise, has_flipped ? MIN(best.errors.error, 1) : 0);
    *state = (struct tensor_state){best.errors.error,
                                   settled_noise(step, has_flipped ? best.errors.trimmed_error : best.errors.error,
                                                 state->noise, best.errors.count < SKETCH_SIDE),
                                   best.errors.trimmed_peak,
                                   has_flipped || state->flip_noise > 0 ? state->flip_share : 0,
                                   has_flipped || state->flip_noise > 0 ? best.errors.error : 0,
                                   .nonfinite = state->nonfinite,
                                   .borders = state->borders};
    if (worst.excess > 1) {
        state->cause = add_border_cause(step, &worst, state);
        state->carried = MIN(worst.errors.error, 1);
    }
}

static struct str local_gradient_key(uint64_t key[2], struct str path, uint64_t count)
{
    key[0] = str_hash(path);
    key[1] = count;
    return (struct str){(const char *)key, 2 * sizeof *key};
}

const struct local_gradient *local_gradient_find(const struct recorded_step *step, struct str path, uint64_t count)
{
    uint64_t key[2];

    return map_get(&step->local_gradients, local_gradient_key(key, path, count));
}

static void note_local_gradient(struct recorded_step *step, const struct recorded_rank *rank,
                                const struct recorded_tensor *tensor)
{
    const struct scope *scope = rank->scopes[tensor->call];
    const struct tensor_state *state = state_of(rank, tensor);
    uint64_t key[2];

    if (!scope || scope->stage != STAGE_BACKWARD || !scope->site->modules[SIDE_TARGET] || !tensor->sketch ||
        call_only_moves(tensor_maker(rank, tensor)))
        return;
    struct map_entry *entry = map_put_copy(&step->local_gradients,
                                           local_gradient_key(key, scope->site->path, tensor->shard.whole_count), NULL);
    struct local_gradient *local = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(step->arena, struct local_gradient);
    double norm = tensor->value.norm / step->gradient_scale, noise = norm * MAX(state->noise, state->flip_noise);

    local->norms += norm;
    local->noises += noise;
    local->noise_squares += noise * noise;
    local->cause = causes_join(local->cause, state->cause);
    if (!local->lead && lead_is_live(state->lead) && state->lead->sign != SIGN_SIZE)
        local->lead = state->lead;
}

void tensor_observe(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    struct tensor_state *state = state_of(rank, tensor);

    trace_nonfinite(step, rank, tensor);
    if (step->sides[SIDE_GOLDEN].count && !state->is_weight) {
        uint32_t call = tensor->call != NO_INDEX ? tensor->call : rank->first_users[tensor_index(rank, tensor)];

        if (tensor->call != NO_INDEX)
            look_at_call(step, rank, tensor);
        float predicted = state->noise;
        if (call != NO_INDEX && tensor_is_measured(tensor))
            measure_op(step, rank, tensor, call);
        state->noise = state->borders ? predicted : state->noise;
        judge_borders(step, rank, state);
        if (tensor->call != NO_INDEX)
            note_local_gradient(step, rank, tensor);
    }
}
