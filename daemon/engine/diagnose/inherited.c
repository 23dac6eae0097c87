#include "engine/diagnose/walk.h"

/* How many of a tensor's consumers, and of a module's values, are looked at. */
enum { USES_MAX = 8, DEPTH_MAX = 32, OPERANDS_MAX = 16 };
#define GAIN_HIDDEN 4.5
/* Scales and small weights shrink a gradient this much without any cancellation. */
#define HIDDEN_SHRINKAGE 128
/* Gradients are filed by their norm, in bins of this many octaves. */
enum { OCTAVES_PER_BIN = 3, ANY_NORM = 1 << 20 };

static uint32_t index_of(const struct walk *walk, const struct value_pair *value)
{
    return (uint32_t)(value - walk->trace->values);
}

static float noise_of(const struct estimate *estimate)
{
    return MAX(estimate->noise, estimate->error);
}

static void add_backward_of(const struct walk *walk, struct inherited *inherited, uint32_t forward,
                            const struct value_pair *operand, const struct value_pair *incoming,
                            const struct value_pair *gradient)
{
    struct gain gain = gain_backward(walk->flow, &walk->trace->calls[forward], operand, incoming, gradient);
    const struct op *op = flow_op(walk->flow, forward);

    /* The slope of a sum does not depend on what was summed. */
    if (!op_has(op, OP_LINEAR))
        estimate_merge(&inherited->estimate, &walk->call_estimates[forward], 1);
    inherited->gain = (struct gain){
        MAX(inherited->gain.factor, gain.factor), MAX(inherited->gain.degree, gain.degree),
        MAX(inherited->gain.terms, gain.terms),   gain.columns > 0 ? gain.columns : inherited->gain.columns,
        MAX(inherited->gain.drift, gain.drift),   inherited->gain.sums_coarsely || gain.sums_coarsely,
        inherited->gain.jumps || gain.jumps};
    if (gain.jumps)
        inherited->jump_noise = MAX(inherited->jump_noise, noise_of(&walk->call_estimates[forward]));
}

static bool lies_in(const struct trace *trace, uint32_t call, uint32_t module)
{
    for (size_t depth = 0; call != module && call != NO_INDEX && depth < DEPTH_MAX; depth++)
        call = trace->calls[call].parent;
    return call == module;
}

/* The consumer's own part of a gradient, if its backward op recorded that. */
static const struct value_pair *recorded_term(const struct walk *walk, uint32_t backward,
                                              const struct value_pair *gradient)
{
    const struct call_pair *call = &walk->trace->calls[backward];
    const struct value_pair *term = call_floats(walk->trace, call, true, 0),
                            *incoming = call_floats(walk->trace, call, false, 0);

    return term && term < gradient && term->target->form->count == gradient->target->form->count &&
                   term->gap == GAP_MEASURED && !call_floats(walk->trace, call, true, 1) &&
                   !values_repeat(term, incoming)
               ? term
               : NULL;
}

/* The dumper records little of the backward pass of a call such as matmul. But the gradient of a tensor is made
 * by the calls that took that tensor in the forward pass, and those are known. With a `module`, only the calls
 * inside it count. Returns whether there were any. */
static bool add_consumers(const struct walk *walk, struct inherited *inherited, const struct value_pair *tensor,
                          uint32_t index, uint32_t module)
{
    const struct trace *trace = walk->trace;
    const struct value_pair *gradient = &trace->values[index];
    const struct link *links = walk->flow->links, *link = tensor ? &links[index_of(walk, tensor)] : NULL;
    bool found = false;

    if (!link)
        return false;
    uint32_t use =
        link->last_use == NO_INDEX && link->source != NO_INDEX ? links[link->source].last_use : link->last_use;
    for (size_t i = 0; use != NO_INDEX && i < USES_MAX; i++, use = links[use].previous_use) {
        uint32_t forward = links[use].call, backward = walk->flow->backward[forward];
        const struct value_pair *incoming =
            backward == NO_INDEX ? NULL : call_floats(trace, &trace->calls[backward], false, 0);

        if (!incoming || (module != NO_INDEX && !lies_in(trace, forward, module)))
            continue;
        found = true;
        const struct value_pair *term = recorded_term(walk, backward, gradient);
        if (term) {
            double share = value_rms(value_reference(term)) / value_rms(value_reference(gradient));

            estimate_merge(&inherited->estimate, &walk->estimates[index_of(walk, term)], share < 1 ? (float)share : 1);
            inherited->gain.factor = share > inherited->gain.factor && isfinite(share) ? share : inherited->gain.factor;
            continue;
        }
        /* A module's gradients may be listed before its backward call. */
        if (incoming < gradient)
            estimate_merge(&inherited->estimate, &walk->estimates[index_of(walk, incoming)], 1);
        add_backward_of(walk, inherited, forward, &trace->values[use], incoming, gradient);
    }
    return found;
}

struct gradient_key {
    uint64_t count;
    int64_t bin;
};

static int64_t bin_of(const struct value *profile)
{
    double size = value_rms(profile);

    return size > 0 && isfinite(size) ? ilogb(size) / OCTAVES_PER_BIN : -ANY_NORM;
}

/* What the gradients of one parameter share, from one micro-batch to the next. */
static struct gradient_key accumulator_of(const struct walk *walk, uint32_t value)
{
    const struct call *call = walk->trace->calls[walk->flow->links[value].call].target;

    return (struct gradient_key){str_hash(call->callee->label),
                                 (int64_t)str_hash(walk->trace->values[value].target->place->suffix)};
}

void remember_gradient(struct walk *walk, uint32_t value)
{
    const struct value *profile = value_reference(&walk->trace->values[value]);
    struct gradient_key keys[] = {
        {profile->form->count, bin_of(profile)}, {profile->form->count, ANY_NORM}, accumulator_of(walk, value)};

    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        struct map_entry *entry = map_put_copy(&walk->gradients, STR_BYTES(keys[i]), NULL);

        if (!entry->pointer)
            entry->pointer = ARENA_NEW(walk->arena, struct estimate);
        estimate_merge(entry->pointer, &walk->estimates[value], 1);
    }
}

static void add_gradients_in_bin(const struct walk *walk, struct estimate *estimate, struct gradient_key key)
{
    const struct estimate *found = map_get(&walk->gradients, STR_BYTES(key));

    if (found)
        estimate_merge(estimate, found, 1);
}

/* Gradients are accumulated and reduced out of sight, and an optimizer's state is made of earlier ones. */
static void add_like_gradients(const struct walk *walk, struct estimate *estimate, const struct value *profile)
{
    for (int64_t step = -1; step <= 1; step++)
        add_gradients_in_bin(walk, estimate, (struct gradient_key){profile->form->count, bin_of(profile) + step});
    if (walk->judgement->drift.is_updated)
        add_gradients_in_bin(walk, estimate, (struct gradient_key){profile->form->count, ANY_NORM});
}

/* A dump of modules alone hides the calls between them, which may cancel and may have kinks. */
static void allow_for_hidden_calls(const struct walk *walk, struct inherited *inherited)
{
    if (walk->flow->has_apis)
        return;
    inherited->gain.factor = MAX(inherited->gain.factor, GAIN_HIDDEN);
    inherited->gain.jumps = true;
}

/* A gradient far smaller than those just before it is what hidden calls, such as a softmax, left of them. */
static void allow_for_hidden_cancellation(const struct walk *walk, struct inherited *inherited,
                                          const struct value *profile)
{
    const struct background *background = &walk->background;
    size_t gradients = background->recent_count - walk->forward_recent_count;

    for (size_t i = 0; !walk->flow->has_apis && i < MIN(gradients, RECENT_OUTPUTS); i++) {
        double gain = background->recent_sizes[(background->recent_count - 1 - i) % RECENT_OUTPUTS] / HIDDEN_SHRINKAGE /
                      value_rms(profile);

        if (gain > inherited->gain.factor && isfinite(gain))
            inherited->gain.factor = MIN(gain, 1e9);
    }
}

struct inherited inherited_by_input(const struct walk *walk, const struct call_pair *call, uint32_t value,
                                    size_t ordinal)
{
    const struct link *link = &walk->flow->links[value];
    const struct value *profile = value_reference(&walk->trace->values[value]);
    struct inherited inherited = {.gain = GAIN_NONE};

    if (link->source != NO_INDEX)
        inherited.estimate = walk->estimates[link->source];
    if (link->source != NO_INDEX && !link->is_part)
        return inherited;
    bool is_gradient = call->target->phase == PHASE_BACKWARD && call->forward != NO_INDEX;
    bool is_explained =
        is_gradient &&
        add_consumers(walk, &inherited, call_floats(walk->trace, &walk->trace->calls[call->forward], true, ordinal),
                      value, NO_INDEX);
    background_merge_recent(&walk->background, &inherited.estimate, is_explained ? value_rms(profile) : 0);
    if (is_gradient) {
        allow_for_hidden_calls(walk, &inherited);
        allow_for_hidden_cancellation(walk, &inherited, profile);
    }
    /* A selection's gradient comes back through indexing, which is not recorded. */
    if (is_gradient && walk->call_estimates[call->forward].may_flip)
        estimate_merge(&inherited.estimate, &walk->call_estimates[call->forward], 1);
    if (!is_gradient && walk->has_gone_backward)
        add_like_gradients(walk, &inherited.estimate, profile);
    /* A running mean is made of the input's means, which may be zero but for rounding. */
    if (call->target->phase == PHASE_FORWARD && op_has(flow_op(walk->flow, link->call), OP_NORMALISES) && ordinal > 0) {
        double gain = value_rms(value_reference(call_floats(walk->trace, call, false, 0))) / 16 / value_rms(profile);
        inherited.gain.factor = gain > 1 && walk->has_gone_backward ? MIN(gain, 1e9) : 1;
    }
    return inherited;
}

/* The forward value that a gradient belongs to. */
static const struct value_pair *operand_of(const struct walk *walk, const struct call_pair *call, uint32_t value,
                                           size_t ordinal)
{
    const struct trace *trace = walk->trace;
    const struct value_pair *gradient = &trace->values[value];

    if (call->forward == NO_INDEX)
        return NULL;
    const struct call_pair *forward = &trace->calls[call->forward];
    const struct value_pair *operand = call_floats(trace, forward, false, ordinal);
    bool of_parameter = call->target->phase == PHASE_GRADIENTS;
    if (!of_parameter && operand && operand->target->form->count == gradient->target->form->count)
        return operand;
    for (size_t i = 0; i < OPERANDS_MAX && (operand = call_floats(trace, forward, false, i)); i++)
        if (operand->target->form->count == gradient->target->form->count &&
            (!of_parameter || (operand->target->place->section == SECTION_PARAMETERS &&
                               str_ends_with(operand->target->place->suffix, gradient->target->place->suffix))))
            return operand;
    return NULL;
}

bool is_parameter_gradient(const struct walk *walk, const struct call_pair *call, uint32_t value, size_t ordinal)
{
    if (call->target->phase != PHASE_BACKWARD)
        return call->target->phase == PHASE_GRADIENTS;
    const struct value_pair *operand = operand_of(walk, call, value, ordinal);
    return operand && walk->flow->links[index_of(walk, operand)].is_parameter;
}

/* Each term of a sum brings its error in proportion to its size. */
static struct estimate weigh_terms(const struct walk *walk, const struct call_pair *call, const struct value_pair *sum)
{
    const struct value *whole = value_reference(sum);
    struct estimate estimate = {0};

    for (uint32_t i = call->first_value; !value_is_output(&walk->trace->values[i]); i++) {
        const struct value_pair *term = &walk->trace->values[i];
        const struct value *part = value_reference(term);
        double weight = MAX(value_rms(part) / value_rms(whole), value_top(part) / value_top(whole));
        bool is_plain = term->content == CONTENT_FLOATS && !sum->is_mask && walk->estimates[i].error < 0.5;

        estimate_merge(&estimate, &walk->estimates[i], is_plain && weight < 1 ? (float)weight : 1);
    }
    return estimate;
}

/* Where the true gradient is zero, as for an attention key's bias, both runs hold only rounding error. */
static double gain_among_gradients(const struct walk *walk, const struct call_pair *call,
                                   const struct value_pair *gradient)
{
    double largest = 0;

    for (size_t i = 0; i < OPERANDS_MAX; i++) {
        const struct value_pair *other = call_floats(walk->trace, call, true, i);
        largest = other ? MAX(largest, value_rms(value_reference(other))) : largest;
    }
    return largest / 16 / value_rms(value_reference(gradient));
}

struct inherited inherited_by_output(const struct walk *walk, const struct call_pair *call,
                                     const struct estimate *inputs, uint32_t value, size_t ordinal)
{
    const struct trace *trace = walk->trace;
    const struct value_pair *output = &trace->values[value];
    const struct link *link = &walk->flow->links[value];
    const struct op *op = flow_op(walk->flow, link->call);
    struct inherited inherited = {
        *inputs, GAIN_NONE, !call_is_module(call->target) && call->target->phase != PHASE_DEBUG, noise_of(inputs)};

    if (!inherited.is_complete && link->source != NO_INDEX)
        estimate_merge(&inherited.estimate, &walk->estimates[link->source], 1);
    if (call->target->phase == PHASE_FORWARD) {
        if (!inherited.is_complete)
            background_merge_recent(&walk->background, &inherited.estimate, 0);
        if (op_has(op, OP_ADDS) && call->value_count <= OPERANDS_MAX &&
            !(walk->judgement->drift.is_updated && walk->has_gone_backward))
            inherited.estimate = weigh_terms(walk, call, output);
        inherited.gain = gain_forward(walk->flow, call, output);
        return inherited;
    }
    inherited.jump_noise = 0;
    const struct value_pair *operand = operand_of(walk, call, value, ordinal);
    const struct value_pair *incoming = call_floats(trace, call, false, 0);
    if (call->forward != NO_INDEX && op != &op_module && incoming)
        add_backward_of(walk, &inherited, call->forward, operand, incoming, output);
    else if (call->forward != NO_INDEX)
        estimate_merge(&inherited.estimate, &walk->call_estimates[call->forward], 1);
    /* The gradient of a shared parameter is a sum over all its uses. */
    bool is_explained =
        !inherited.is_complete && add_consumers(walk, &inherited, operand, value,
                                                call->target->phase == PHASE_BACKWARD ? call->forward : NO_INDEX);
    if (!inherited.is_complete)
        background_merge_recent(
            &walk->background, &inherited.estimate,
            is_explained && call->target->phase == PHASE_BACKWARD ? value_rms(value_reference(output)) : 0);
    if (op == &op_module || call->target->phase == PHASE_GRADIENTS)
        allow_for_hidden_calls(walk, &inherited);
    if (call->target->phase == PHASE_GRADIENTS) {
        double gain = gain_among_gradients(walk, call, output);

        add_gradients_in_bin(walk, &inherited.estimate, accumulator_of(walk, value));
        inherited.gain.factor = gain > inherited.gain.factor && isfinite(gain) ? MIN(gain, 1e9) : inherited.gain.factor;
    }
    return inherited;
}
