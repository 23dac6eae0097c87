/* Goes through the target's tensors in the order of cause and effect, across ranks too. Each gets the noise that its
 * sources and its op leave, and where it can be measured, its error then takes the place of that prediction. */
#include "engine/diagnose/recorded/edges.h"

#include <stdlib.h>

#include "engine/diagnose/inherited.h"
#include "engine/diagnose/recorded/partners.h"
#include "engine/diagnose/recorded/tokens.h"

struct rank_walk {
    struct recorded_rank *rank;
    uint32_t next;              /* Tensor. */
    uint32_t *last_sent;        /* By call of its log: the last tensor that it sends, plus 1. */
    uint32_t *calls;            /* The same: its index in the dump. */
    bool *has_arrived;          /* By tensor: it has what other ranks sent. */
    struct tensor_state recent; /* Stands in for sources that were not recorded. */
};

struct edge_walk {
    struct recorded_step *step;
    struct rank_walk *ranks;
    struct comm_meetings meetings;
};

static const struct recorded_tensor *source_of(const struct recorded_rank *rank, const struct recorded_tensor *tensor,
                                               size_t i)
{
    return &rank->recording->tensors[tensor->sources[i]];
}

static const struct call *maker_of(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    return tensor->call == NO_INDEX ? NULL : &rank->dump->calls[tensor->call];
}

struct gain tensor_gain(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    const struct call *call = maker_of(rank, tensor);
    const struct value *operands[GAIN_OPERANDS] = {0};
    uint32_t position = 0;

    if (!call || !call->callee->op->gain || !tensor_is_measured(tensor) || value_is_mask(&tensor->value))
        return GAIN_NONE;
    for (size_t i = 0, count = 0; i < tensor->source_count && count < ARRAY_LEN(operands); i++)
        if (tensor_has_floats(source_of(rank, tensor, i)) && tensor_is_measured(source_of(rank, tensor, i)))
            operands[count++] = &source_of(rank, tensor, i)->value;
    for (size_t i = call->value_count; call_has(call, OP_GRADIENT) && i-- > 0;)
        position = value_tensor(&call->values[i]) == tensor ? call->values[i].place->index : position;
    return gain_of_call(call, operands, &tensor->value, position);
}

static struct recorded_cause *join_causes(struct recorded_cause *a, struct recorded_cause *b)
{
    if (!a || !b)
        return a ? a : b;
    a = cause_first(a);
    b = cause_first(b);
    if (a != b) {
        b->joined = a;
        a->has_effect |= b->has_effect;
        a->is_pick |= b->is_pick;
        a->vanishes |= b->vanishes;
        a->fades |= b->fades;
    }
    return a;
}

static bool is_live(const struct lead *lead)
{
    return lead && !lead->is_refuted;
}

/* `weight` is the source's share in the result. Of two leads the earlier is kept. */
static void inherit(struct tensor_state *state, const struct tensor_state *source, float weight)
{
    state->noise = MAX(state->noise, weight * source->noise);
    state->peak = MAX(state->peak, weight * source->peak);
    state->flip_noise = MAX(state->flip_noise, weight * source->flip_noise);
    state->carried = MAX(state->carried, MIN(weight, 1) * source->carried);
    state->flip_share = MAX(state->flip_share, source->flip_share);
    state->is_picked |= source->is_picked;
    state->cause = join_causes(state->cause, source->cause);
    if (is_live(source->lead) && (!state->lead || source->lead->order < state->lead->order))
        state->lead = source->lead;
}

/* A term that is small beside the sum brings little of its error, and terms that cancel bring more. */
static float weight_of(const struct call *call, const struct recorded_tensor *tensor,
                       const struct recorded_tensor *source, size_t ordinal)
{
    const struct op *op = call ? call->callee->op : &op_module;
    bool is_factor = ordinal >= op->first_factor && ordinal < op->first_factor + 2;
    double ratio = value_rms(&source->value) / value_rms(&tensor->value);

    if (!tensor_has_floats(source) || !tensor_is_measured(source) || value_is_mask(&tensor->value) ||
        !(ratio < INFINITY))
        return 1;
    if (value_is_mask(&source->value))
        return !op_has(op, OP_ADDS);
    if (op_has(op, OP_ADDS))
        return (float)(ratio *
                       fmin(1, sqrt((double)source->value.form->count / (double)tensor->value.form->count) +
                                   (source->value.form->shape.dims != tensor->value.form->shape.dims)) *
                       (ordinal ? fmin(fabs(call_leading_scalar(call)), 1) : 1));
    if (op_has(op, OP_GRADIENT))
        return ordinal < 2 || source->value.form->shape.dims > 1;
    if (op_has(op, OP_TAKES_WEIGHT) && !is_factor)
        return (float)fmin(ratio, 1);
    if (!op->gain && op != &op_unknown && tensor->source_count > 1 && source->value.form->count > 1)
        return (float)fmin(2 * source->value.norm / tensor->value.norm, 1);
    return 1;
}

static void add_rounding(const struct recorded_step *step, struct tensor_state *state,
                         const struct recorded_tensor *tensor)
{
    float underflow = tensor->value.form->dtype == DTYPE_FLOAT16 && tensor->value.norm > 0
                          ? (float)(0x1p-25 / value_rms(&tensor->value))
                          : 0;
    /* One op in a coarse dtype among fine ones is a fault. Quantised tensors are as coarse as they are meant to be. */
    float own = value_roundoff(&tensor->value) > method.roundoff_most ? value_roundoff(&tensor->value) : step->roundoff;

    state->noise = hypotf(state->noise, MAX(own / 2, underflow));
}

static void apply_gain(struct tensor_state *state, const struct recorded_rank *rank,
                       const struct recorded_tensor *tensor)
{
    const struct call *call = maker_of(rank, tensor);
    struct gain gain = call_has(call, OP_ADDS) ? GAIN_NONE : tensor_gain(rank, tensor);
    struct shape shape = tensor->value.form->shape;

    if (rank->recording->calls[tensor->call].is_opaque)
        gain.factor = method.gain_hidden;
    if (gain.factor > method.gain_allowed) {
        state->noise = (float)fmin(state->noise * gain.factor, method.gain_most);
        state->peak = (float)fmin(state->peak * gain.factor, method.gain_most);
        state->flip_noise = (float)fmin(state->flip_noise * gain.factor, method.gain_most);
    }
    if (gain.jumps && tensor_has_floats(tensor)) {
        float width = shape.dims ? (float)shape.sizes[shape.dims - 1] : 1;

        state->flip_share = MAX(state->flip_share, MIN(state->noise * width, method.flip_share_most));
        state->noise =
            state->noise * width > method.flip_share_most ? MAX(state->noise, sqrtf(state->noise)) : state->noise;
    }
    if (gain.sums_coarsely && value_roundoff(&tensor->value) > method.roundoff_coarse)
        state->noise = MAX(state->noise, value_roundoff(&tensor->value) *
                                             (float)fmin(sqrt(gain.terms), method.coarse_terms_root) / 2);
}

/* Integers are exact, unless they were picked by floats. */
static void predict_integers(struct tensor_state *state, const struct recorded_rank *rank,
                             const struct recorded_tensor *tensor)
{
    const struct call *call = maker_of(rank, tensor);

    if (call && state->noise > 0 && !call_has(call, OP_EXACT) && !call->callee->is_distributed) {
        state->flip_share = MAX(state->flip_share, MIN(method.flips_per_noise * state->noise, method.flip_share_most));
        state->is_picked = rank->recording->calls[tensor->call].parent == NO_INDEX;
    }
    state->noise = state->peak = state->flip_noise = 0;
}

static void add_lead(struct recorded_step *step, struct tensor_state *state, struct lead lead)
{
    if (is_live(state->lead))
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
            lead.error = state->error = tensor->hash != other->hash;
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

static void look_at_call(struct recorded_step *step, struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct scope *scope = rank->scopes[tensor->call];
    const struct call *call = maker_of(rank, tensor);
    struct lead argument = partner_argument(step, rank, tensor->call);

    if (argument.value)
        add_lead(step, state, argument);
    else if (tensor->is_unseen && tensor_is_measured(tensor))
        add_lead(step, state, (struct lead){rank, tensor->call, .sign = SIGN_UNSEEN});
    else if (rank->partners[tensor->call] == NO_INDEX && !call_only_moves(call) && tensor->source_count && scope &&
             scope->partner && scope->site->modules[SIDE_TARGET] && !rank->recording->calls[tensor->call].is_opaque)
        add_lead(step, state, (struct lead){rank, tensor->call, .sign = SIGN_EXTRA});
    else if (value_roundoff(&tensor->value) > MAX(method.roundoff_coarse, 2 * step->roundoff))
        add_lead(step, state, (struct lead){rank, tensor->call, SIGN_COARSE, .value = value_in_call(call, tensor)});
}

/* Only a NaN that is passed on can matter, so this lead is dropped wherever the numbers are finite again. */
static void trace_nonfinite(struct recorded_step *step, struct recorded_rank *rank,
                            const struct recorded_tensor *tensor)
{
    struct tensor_state *state = state_of(rank, tensor);
    const struct call *call = maker_of(rank, tensor);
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
                                   is_live(state->lead) ? state->lead : NULL,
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
        call_only_moves(maker_of(rank, tensor)))
        return;
    struct map_entry *entry = map_put_copy(&step->local_gradients,
                                           local_gradient_key(key, scope->site->path, tensor->shard.whole_count), NULL);
    struct local_gradient *local = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(step->arena, struct local_gradient);
    double norm = tensor->value.norm / step->gradient_scale, noise = norm * MAX(state->noise, state->flip_noise);

    local->norms += norm;
    local->noises += noise;
    local->noise_squares += noise * noise;
    local->cause = join_causes(local->cause, state->cause);
    if (!local->lead && is_live(state->lead) && state->lead->sign != SIGN_SIZE)
        local->lead = state->lead;
}

/* The parties of the collective or the receive that gave the tensor, if it has not had their errors yet. */
struct senders {
    bool is_due;
    size_t first, end;
};

static struct senders senders_of(const struct edge_walk *walk, const struct rank_walk *own, uint32_t index)
{
    const struct recorded_rank *rank = own->rank;
    uint32_t maker = rank->recording->tensors[index].call;

    if (maker == NO_INDEX || !rank->positions[maker].is_call || own->has_arrived[index])
        return (struct senders){0};
    const struct comm_call *call = &rank->record->log.calls.items[rank->positions[maker].call];
    if (!call->exchange_count)
        return (struct senders){.is_due = true};
    const size_t *first = &walk->meetings.first_party[rank->record->log.exchanges.items[call->first_exchange].meeting];
    return (struct senders){true, first[0], first[1]};
}

static bool must_wait(const struct edge_walk *walk, const struct rank_walk *own, uint32_t index)
{
    struct senders senders = senders_of(walk, own, index);

    for (size_t i = senders.first; i < senders.end; i++) {
        const struct comm_party *party = &walk->meetings.parties[i];

        if (party->role & TRANSFER_SENDS &&
            walk->ranks[party->log].next < walk->ranks[party->log].last_sent[party->call])
            return true;
    }
    return false;
}

/* What arrives has the errors of what was sent. That is looked up only once it is used, since a receive may be posted
 * long before. */
static void take_arrival(struct edge_walk *walk, struct rank_walk *own, uint32_t index)
{
    struct senders senders = senders_of(walk, own, index);
    const struct recorded_tensor *tensor = &own->rank->recording->tensors[index];
    struct tensor_state *state = &own->rank->states[index];

    if (!senders.is_due)
        return;
    struct lead *own_lead = is_live(state->lead) ? state->lead : NULL;
    for (size_t i = senders.first; i < senders.end; i++) {
        const struct rank_walk *sender = &walk->ranks[walk->meetings.parties[i].log];
        const struct call *sent = &sender->rank->dump->calls[sender->calls[walk->meetings.parties[i].call]];

        for (size_t k = 0; sender != own && k < sent->value_count && sent->values[k].place->section == SECTION_INPUT;
             k++) {
            if (value_tensor(&sent->values[k])) {
                const struct tensor_state *source = state_of(sender->rank, value_tensor(&sent->values[k]));

                inherit(state, source, 1);
                state->nonfinite = state->nonfinite ? state->nonfinite : source->nonfinite;
            }
        }
    }
    state->lead = own_lead ? own_lead : state->lead;     /* Ranks that make one mistake each answer for it. */
    if (state->lead && state->lead->sign == SIGN_UNSEEN) /* Buffers are sent with their padding. */
        state->lead = NULL;
    if (senders.end - senders.first < 2 && tensor_has_floats(tensor)) /* The sender was not recorded. */
        state->noise = MAX(state->noise, (float)method.gain_hidden * MAX(own->recent.noise, walk->step->roundoff));
    own->has_arrived[index] = true;
}

static void predict(struct recorded_step *step, struct rank_walk *own, const struct recorded_tensor *tensor)
{
    struct recorded_rank *rank = own->rank;
    struct tensor_state *state = state_of(rank, tensor);
    const struct call *call = maker_of(rank, tensor);

    for (size_t i = 0, ordinal = 0; i < tensor->source_count; i++) {
        const struct recorded_tensor *source = source_of(rank, tensor, i);

        if (!source->is_unseen || tensor_is_measured(source) || tensor->source_count == 1)
            inherit(state, state_of(rank, source), tensor->is_like ? 1 : weight_of(call, tensor, source, ordinal));
        ordinal += tensor_has_floats(source);
    }
    if (!call && !tensor->source_count && state->borders && step->sides->count > 1) /* It may have been received. */
        state->noise = (float)method.gain_hidden * step->roundoff;
    if (tensor->is_unseen) {
        inherit(state, &own->recent, method.gain_allowed * method.gain_allowed);
        state->lead = NULL;
    }
    if (!tensor_has_floats(tensor)) {
        predict_integers(state, rank, tensor);
    } else if (!tensor->is_like) {
        if (call)
            apply_gain(state, rank, tensor);
        if (!call || !call_only_moves(call) || value_roundoff(&tensor->value) > method.roundoff_coarse)
            add_rounding(step, state, tensor);
    }
}

/* Returns false if it has to wait for another rank. */
static bool visit_tensor(struct edge_walk *walk, struct rank_walk *own, bool is_forced)
{
    struct recorded_step *step = walk->step;
    struct recorded_rank *rank = own->rank;
    const struct recorded_tensor *tensor = &rank->recording->tensors[own->next];
    struct tensor_state *state = &rank->states[own->next];

    for (size_t i = 0; i < tensor->source_count && !is_forced; i++)
        if (must_wait(walk, own, tensor->sources[i]))
            return false;
    if (state->borders && !is_forced && must_wait(walk, own, own->next))
        return false;
    for (size_t i = 0; i < tensor->source_count; i++)
        take_arrival(walk, own, tensor->sources[i]);
    if (!state->is_weight)
        predict(step, own, tensor);
    if (state->borders)
        take_arrival(walk, own, own->next);
    trace_nonfinite(step, rank, tensor);
    if (step->sides[SIDE_GOLDEN].count && !state->is_weight) {
        uint32_t call = tensor->call != NO_INDEX ? tensor->call : rank->first_users[own->next];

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
    if (state->borders)
        own->recent = *state;
    own->next++;
    return true;
}

static void begin_rank(struct arena *arena, struct rank_walk *own, struct recorded_rank *rank)
{
    size_t logged = rank->record->log.calls.count;

    *own = (struct rank_walk){rank, 0, ARENA_ARRAY(arena, uint32_t, logged), ARENA_ARRAY(arena, uint32_t, logged),
                              .has_arrived = ARENA_ARRAY(arena, bool, rank->recording->tensor_count)};
    rank->first_users = arena_alloc(arena, rank->recording->tensor_count * sizeof *rank->first_users);
    memset(rank->first_users, 0xff, rank->recording->tensor_count * sizeof *rank->first_users);
    for (uint32_t i = (uint32_t)rank->dump->call_count; i-- > 0;) {
        const struct call *call = &rank->dump->calls[i];

        if (rank->positions[i].is_call)
            own->calls[rank->positions[i].call] = i;
        for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
            if (!value_tensor(value) || value->place->section != SECTION_INPUT)
                continue;
            uint32_t index = tensor_index(rank, value_tensor(value));
            if (rank->partners[i] != NO_INDEX)
                rank->first_users[index] = i;
            if (rank->positions[i].is_call)
                own->last_sent[rank->positions[i].call] = MAX(own->last_sent[rank->positions[i].call], index + 1);
        }
    }
}

void edges_walk(struct recorded_step *step)
{
    struct recorded_ranks ranks = step->sides[SIDE_TARGET];
    struct edge_walk walk = {step, .ranks = ARENA_ARRAY(step->arena, struct rank_walk, ranks.count)};
    struct comm_log *logs = ARENA_ARRAY(step->arena, struct comm_log, ranks.count);

    map_init(&step->local_gradients, step->arena, 0);
    for (size_t i = 0; i < ranks.count; i++) {
        logs[i] = ranks.items[i].record->log;
        begin_rank(step->arena, &walk.ranks[i], &ranks.items[i]);
    }
    comm_logs_align_ends(logs, ranks.count);
    walk.meetings = comm_meetings_find(step->arena, logs, ranks.count);
    /* If all ranks wait, as when one takes a view of a buffer that is still on its way, the first goes on. */
    for (bool is_stuck = false, is_done = false; !is_done;) {
        bool has_moved = false;

        is_done = true;
        for (struct rank_walk *own = walk.ranks; own < walk.ranks + ranks.count; own++) {
            while (own->next < own->rank->recording->tensor_count && visit_tensor(&walk, own, is_stuck && !has_moved))
                has_moved = true;
            is_done &= own->next == own->rank->recording->tensor_count;
        }
        is_stuck = !has_moved;
    }
    for (struct rank_walk *own = walk.ranks; own < walk.ranks + ranks.count; own++)
        for (uint32_t i = 0; i < own->next; i++)
            take_arrival(&walk, own, i);
}
