#include "engine/diagnose/inherited.h"

static struct magnitudes magnitudes_of_value(const struct value *side, bool is_mask)
{
    if (!side)
        return (struct magnitudes){0};
    struct shape shape = side->form->shape;

    return (struct magnitudes){.count = (double)MAX(side->form->count, 1),
                               .first_size = shape.dims ? (double)shape.sizes[0] : 1,
                               .last_size = shape.dims ? (double)shape.sizes[shape.dims - 1] : 1,
                               .rms = is_mask ? 0 : value_rms(side),
                               .mean = side->mean,
                               .max = side->max,
                               .min = side->min,
                               .has_mask_values = value_is_mask(side)};
}

/* Gains are worked out from the golden side, so that a fault cannot raise its own threshold. */
static struct magnitudes magnitudes_of(const struct value_pair *value)
{
    return value ? magnitudes_of_value(value_reference(value), value->is_mask) : (struct magnitudes){0};
}

double call_leading_scalar(const struct call *call)
{
    for (size_t i = 0; i < MIN(call->value_count, 3); i++) {
        const struct form *form = call->values[i].form;

        if (form->kind == VALUE_SCALAR && (form->scalar.kind == SCALAR_FLOAT || form->scalar.kind == SCALAR_INTEGER))
            return form->scalar.number;
    }
    return NAN;
}

static struct magnitudes own_magnitudes(const struct value *value)
{
    return magnitudes_of_value(value, value && value_is_mask(value));
}

struct gain gain_of_call(const struct call *call, const struct value *const operands[GAIN_OPERANDS],
                         const struct value *result, uint32_t position)
{
    const struct op *op = call->callee->op;
    bool is_gradient = op_has(op, OP_GRADIENT);
    size_t first = is_gradient ? 1 : op->first_factor;
    struct gain_facts facts = {op,
                               .scalar = call_leading_scalar(call),
                               .x = own_magnitudes(operands[first]),
                               .y = own_magnitudes(operands[first + 1]),
                               .result = own_magnitudes(is_gradient ? operands[1] : result),
                               .is_backward = is_gradient};

    if (is_gradient) {
        facts.incoming = own_magnitudes(operands[0]);
        facts.gradient = own_magnitudes(result);
        facts.operand = position == 0 ? OF_X : position == 1 ? OF_Y : OF_OTHER;
    }
    return op_gain(&facts);
}

/* `first` counts the tensors of floats that come before x. */
static struct gain_facts facts_of(const struct flow *flow, const struct call_pair *pair, size_t first,
                                  const struct value_pair *operand, const struct value_pair *result)
{
    const struct value_pair *x = call_floats(flow->trace, pair, false, first);
    const struct value_pair *y = call_floats(flow->trace, pair, false, first + 1);

    return (struct gain_facts){.op = flow_op(flow, pair - flow->trace->calls),
                               .is_reversed = pair->target->callee->is_reversed,
                               .scalar = call_leading_scalar(pair->target),
                               .x = magnitudes_of(x),
                               .y = magnitudes_of(y),
                               .result = magnitudes_of(result),
                               .operand = !operand       ? OF_UNKNOWN
                                          : operand == x ? OF_X
                                          : operand == y ? OF_Y
                                                         : OF_OTHER};
}

static struct gain backward_gain(struct gain_facts facts, const struct value_pair *incoming,
                                 const struct value_pair *gradient)
{
    facts.is_backward = true;
    facts.incoming = magnitudes_of(incoming);
    facts.gradient = magnitudes_of(gradient);
    return op_gain(&facts);
}

/* For an output of a forward API call. */
static struct gain gain_forward(const struct flow *flow, const struct call_pair *pair, const struct value_pair *output)
{
    const struct op *op = flow_op(flow, pair - flow->trace->calls);
    const struct trace *trace = flow->trace;

    if (!op->gain || output->is_mask)
        return GAIN_NONE;
    if (op_has(op, OP_GRADIENT)) {
        struct gain_facts facts = facts_of(flow, pair, 1, NULL, call_floats(trace, pair, false, 1));
        uint32_t position = output->target->place->index;

        facts.operand = position == 0 ? OF_X : position == 1 ? OF_Y : OF_OTHER;
        return backward_gain(facts, call_floats(trace, pair, false, 0), output);
    }
    struct gain_facts facts = facts_of(flow, pair, op->first_factor, NULL, output);
    return op_gain(&facts);
}

/* For the gradient of one input of a forward API call. `operand` is that input, or NULL if it is not known. */
static struct gain gain_backward(const struct flow *flow, const struct call_pair *forward,
                                 const struct value_pair *operand, const struct value_pair *incoming,
                                 const struct value_pair *gradient)
{
    const struct value_pair *result = call_floats(flow->trace, forward, true, 0);

    return backward_gain(
        facts_of(flow, forward, flow_op(flow, forward - flow->trace->calls)->first_factor, operand, result), incoming,
        gradient);
}

static double size_of(const struct value_pair *value)
{
    return value_rms(value_reference(value));
}

static float noise_of(const struct estimate *estimate)
{
    return MAX(estimate->noise, estimate->error);
}

/* A result that is much smaller than what went into it is what cancellation left, and has the errors of the whole. */
static void allow_for_cancellation(struct inherited *inherited, double gain)
{
    if (gain > inherited->gain.factor && isfinite(gain))
        inherited->gain.factor = MIN(gain, method.gain_most);
}

/* A dump of modules alone hides the calls between them, which may cancel and may have kinks. */
static void allow_for_hidden_calls(const struct walk *walk, struct inherited *inherited)
{
    if (walk->flow->has_apis)
        return;
    inherited->gain.factor = MAX(inherited->gain.factor, method.gain_hidden);
    inherited->gain.jumps = true;
}

static void add_backward_of(const struct walk *walk, struct inherited *inherited, uint32_t forward,
                            const struct value_pair *operand, const struct value_pair *incoming,
                            const struct value_pair *gradient)
{
    struct gain gain = gain_backward(walk->flow, &walk->trace->calls[forward], operand, incoming, gradient);
    struct gain *worst = &inherited->gain;

    /* The slope of a sum does not depend on what was summed. */
    if (!op_has(flow_op(walk->flow, forward), OP_LINEAR))
        estimate_merge(&inherited->estimate, &walk->call_estimates[forward], 1);
    *worst = (struct gain){MAX(worst->factor, gain.factor), MAX(worst->degree, gain.degree),
                           MAX(worst->terms, gain.terms),   gain.columns > 0 ? gain.columns : worst->columns,
                           MAX(worst->drift, gain.drift),   worst->sums_coarsely || gain.sums_coarsely,
                           worst->jumps || gain.jumps};
    inherited->sum_roundoff = MAX(inherited->sum_roundoff, gain.sums_coarsely ? value_pair_roundoff(incoming) : 0);
    if (gain.jumps)
        inherited->jump_noise = MAX(inherited->jump_noise, noise_of(&walk->call_estimates[forward]));
}

static bool lies_in(const struct trace *trace, uint32_t call, uint32_t module)
{
    for (size_t depth = 0; call != module && call != NO_INDEX && depth < method.depth_most; depth++)
        call = trace->calls[call].parent;
    return call == module;
}

/* The dumper records little of the backward pass of a call such as matmul. But the gradient of a tensor is made
 * by the calls that took that tensor in the forward pass, and those are known. With a `module`, only the calls
 * inside it count. Returns whether there were any. */
static bool add_consumers(const struct walk *walk, struct inherited *inherited, const struct value_pair *tensor,
                          const struct value_pair *gradient, uint32_t module)
{
    const struct trace *trace = walk->trace;
    const struct link *links = walk->flow->links, *link = tensor ? link_of(walk, tensor) : NULL;
    bool found = false;

    if (!link)
        return false;
    uint32_t use =
        link->last_use == NO_INDEX && link->source != NO_INDEX ? links[link->source].last_use : link->last_use;
    for (size_t i = 0; use != NO_INDEX && i < method.uses_most; i++, use = links[use].previous_use) {
        uint32_t forward = links[use].call, at = walk->flow->backward[forward];
        const struct call_pair *backward = at == NO_INDEX ? NULL : &trace->calls[at];
        const struct value_pair *incoming = backward ? call_floats(trace, backward, false, 0) : NULL;

        if (!incoming || (module != NO_INDEX && !lies_in(trace, forward, module)))
            continue;
        found = true;
        /* The consumer's own part of the gradient, if its backward call recorded that. */
        const struct value_pair *term = call_floats(trace, backward, true, 0);
        if (term && term < gradient && term->target->form->count == gradient->target->form->count &&
            term->gap == GAP_MEASURED && !call_floats(trace, backward, true, 1) && !values_repeat(term, incoming)) {
            double share = size_of(term) / size_of(gradient);

            estimate_merge(&inherited->estimate, estimate_of(walk, term), share < 1 ? (float)share : 1);
            allow_for_cancellation(inherited, share);
            continue;
        }
        /* A weight that is used by way of a number or a vector gets a long sum, which a fold cannot compare. */
        if (trace->batch.is_folded && walk->check.phase == PHASE_GRADIENTS && incoming->gap == GAP_UNKNOWN &&
            incoming->target->form->shape.dims < 2)
            allow_for_cancellation(inherited, method.gain_unseen_sum);
        if (incoming < gradient) /* A module's gradients may be listed before its backward call. */
            estimate_merge(&inherited->estimate, estimate_of(walk, incoming), 1);
        add_backward_of(walk, inherited, forward, &trace->values[use], incoming, gradient);
    }
    return found;
}

/* Gradients are filed by their element count and a bin of their size, by the count alone, and by their parameter. */
struct gradient_key {
    uint64_t count_or_callee;
    int64_t bin;
};

enum { ANY_SIZE = 1 << 20 };

static struct gradient_key by_size(const struct value_pair *value, int64_t bins_up)
{
    double size = size_of(value);
    int64_t bin = size > 0 && isfinite(size) ? ilogb(size) / (int)method.gradient_bin_octaves : -ANY_SIZE;

    return (struct gradient_key){value_reference(value)->form->count, bin + bins_up};
}

static struct gradient_key by_count(const struct value_pair *value)
{
    return (struct gradient_key){value_reference(value)->form->count, ANY_SIZE};
}

static struct gradient_key by_parameter(const struct walk *walk, const struct value_pair *gradient)
{
    return (struct gradient_key){walk->check.pair->target->callee->index,
                                 (int64_t)str_hash(gradient->target->place->suffix)};
}

static void add_gradients(const struct walk *walk, struct inherited *inherited, struct gradient_key key)
{
    const struct estimate *found = map_get(&walk->gradients, STR_BYTES(key));

    if (found)
        estimate_merge(&inherited->estimate, found, 1);
}

static void add_incoming_gradient(const struct walk *walk, struct inherited *inherited, const struct value_pair *input,
                                  size_t ordinal)
{
    const struct background *background = &walk->background;
    uint32_t forward = walk->check.pair->forward;
    const struct value_pair *result = call_floats(walk->trace, &walk->trace->calls[forward], true, ordinal);
    bool is_explained = add_consumers(walk, inherited, result, input, NO_INDEX);
    size_t gradients = walk->flow->has_apis ? 0 : background->recent_count - walk->forward_recent_count;

    background_merge_recent(background, &inherited->estimate, is_explained ? size_of(input) : 0);
    allow_for_hidden_calls(walk, inherited);
    /* A gradient far smaller than those just before it is what hidden calls, such as a softmax, left of them. */
    for (size_t i = 1; i <= MIN(gradients, RECENT_ESTIMATES); i++)
        allow_for_cancellation(inherited, background->recent_sizes[(background->recent_count - i) % RECENT_ESTIMATES] /
                                              method.shrinkage_hidden / size_of(input));
    /* A selection's gradient comes back through indexing, which is not recorded. */
    if (walk->call_estimates[forward].may_flip)
        estimate_merge(&inherited->estimate, &walk->call_estimates[forward], 1);
}

struct inherited inherited_by_input(const struct walk *walk, const struct value_pair *input, size_t ordinal)
{
    const struct call_check *check = &walk->check;
    const struct link *link = link_of(walk, input);
    struct inherited inherited = {.gain = GAIN_NONE};

    if (link->source != NO_INDEX)
        inherited.estimate = walk->estimates[link->source];
    if (has_whole_source(link))
        return inherited;
    if (check->phase == PHASE_BACKWARD && check->pair->forward != NO_INDEX) {
        add_incoming_gradient(walk, &inherited, input, ordinal);
        return inherited;
    }
    background_merge_recent(&walk->background, &inherited.estimate, 0);
    if (!walk->has_gone_backward)
        return inherited;
    /* Gradients are accumulated and reduced out of sight, and an optimizer's state is made of earlier ones. */
    for (int64_t step = -1; step <= 1; step++)
        add_gradients(walk, &inherited, by_size(input, step));
    if (walk->judgement->drift.is_updated)
        add_gradients(walk, &inherited, by_count(input));
    /* A running mean is made of the input's means, which may be zero but for rounding. */
    if (check->phase == PHASE_FORWARD && op_has(check->op, OP_NORMALISES) && ordinal > 0) {
        const struct value_pair *first = call_floats(walk->trace, check->pair, false, 0);
        double gain = first ? size_of(first) / method.shrinkage_sibling / size_of(input) : 1;

        inherited.gain.factor = gain > 1 ? MIN(gain, method.gain_most) : 1;
    }
    return inherited;
}

/* The forward value that a gradient belongs to, or NULL. */
static const struct value_pair *operand_of(const struct walk *walk, const struct value_pair *gradient, size_t ordinal)
{
    const struct trace *trace = walk->trace;
    const struct value *own = gradient->target;

    if (walk->check.pair->forward == NO_INDEX)
        return NULL;
    const struct call_pair *forward = &trace->calls[walk->check.pair->forward];
    const struct value_pair *operand = call_floats(trace, forward, false, ordinal);
    bool of_parameter = walk->check.phase == PHASE_GRADIENTS;
    if (!of_parameter && operand && operand->target->form->count == own->form->count)
        return operand;
    for (size_t i = 0; i < method.operands_most && (operand = call_floats(trace, forward, false, i)); i++) {
        const struct place *place = operand->target->place;

        if (operand->target->form->count == own->form->count &&
            (!of_parameter || (place->section == SECTION_PARAMETERS && str_equal(place->name, own->place->name))))
            return operand;
    }
    return NULL;
}

bool remember_parameter_gradient(struct walk *walk, const struct value_pair *output, size_t ordinal)
{
    const struct value_pair *operand = walk->check.phase == PHASE_BACKWARD ? operand_of(walk, output, ordinal) : NULL;

    if (walk->check.phase != PHASE_GRADIENTS && !(operand && link_of(walk, operand)->is_parameter))
        return false;
    const struct gradient_key keys[] = {by_size(output, 0), by_count(output), by_parameter(walk, output)};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        struct map_entry *entry = map_put_copy(&walk->gradients, STR_BYTES(keys[i]), NULL);

        if (!entry->pointer)
            entry->pointer = ARENA_NEW(walk->arena, struct estimate);
        estimate_merge(entry->pointer, estimate_of(walk, output), 1);
    }
    return true;
}

/* Each term of a sum brings its error in proportion to its size, unless it is plainly wrong. */
static struct estimate weigh_terms(const struct walk *walk, const struct value_pair *sum)
{
    struct estimate estimate = {0};

    for (const struct value_pair *term = call_values(walk->trace, walk->check.pair); !term->is_output; term++) {
        double weight =
            MAX(size_of(term) / size_of(sum), value_top(value_reference(term)) / value_top(value_reference(sum)));
        bool is_plain = term->content == CONTENT_FLOATS && !sum->is_mask && estimate_of(walk, term)->error < 0.5;

        estimate_merge(&estimate, estimate_of(walk, term), is_plain && weight < 1 ? (float)weight : 1);
    }
    return estimate;
}

static void add_outgoing_gradient(const struct walk *walk, struct inherited *inherited, const struct value_pair *output,
                                  size_t ordinal)
{
    const struct call_check *check = &walk->check;
    const struct value_pair *operand = operand_of(walk, output, ordinal), *sibling;
    const struct value_pair *incoming = call_floats(walk->trace, check->pair, false, 0);
    uint32_t forward = check->pair->forward;
    bool is_backward = check->phase == PHASE_BACKWARD;

    if (forward != NO_INDEX && check->op != &op_module && incoming)
        add_backward_of(walk, inherited, forward, operand, incoming, output);
    else if (forward != NO_INDEX)
        estimate_merge(&inherited->estimate, &walk->call_estimates[forward], 1);
    if (!inherited->is_complete) {
        /* The gradient of a shared parameter is a sum over all its uses. */
        bool is_explained = add_consumers(walk, inherited, operand, output, is_backward ? forward : NO_INDEX);

        background_merge_recent(&walk->background, &inherited->estimate,
                                is_explained && is_backward ? size_of(output) : 0);
    }
    if (check->op == &op_module || check->phase == PHASE_GRADIENTS)
        allow_for_hidden_calls(walk, inherited);
    if (check->phase != PHASE_GRADIENTS)
        return;
    add_gradients(walk, inherited, by_parameter(walk, output)); /* From earlier micro-batches. */
    /* Where the true gradient is zero, as for an attention key's bias, both runs hold only rounding error. */
    for (size_t i = 0; i < method.operands_most && (sibling = call_floats(walk->trace, check->pair, true, i)); i++)
        allow_for_cancellation(inherited, size_of(sibling) / method.shrinkage_sibling / size_of(output));
}

struct inherited inherited_by_output(const struct walk *walk, const struct value_pair *output, size_t ordinal)
{
    const struct call_check *check = &walk->check;
    uint32_t source = link_of(walk, output)->source;
    struct inherited inherited = {check->inputs, GAIN_NONE, !check->is_module && check->phase != PHASE_DEBUG,
                                  .jump_noise = 0};

    if (!inherited.is_complete && source != NO_INDEX)
        estimate_merge(&inherited.estimate, &walk->estimates[source], 1);
    if (check->phase != PHASE_FORWARD) {
        add_outgoing_gradient(walk, &inherited, output, ordinal);
        return inherited;
    }
    if (!inherited.is_complete)
        background_merge_recent(&walk->background, &inherited.estimate, 0);
    if (op_has(check->op, OP_ADDS) && check->pair->value_count <= method.operands_most &&
        !(walk->judgement->drift.is_updated && walk->has_gone_backward))
        inherited.estimate = weigh_terms(walk, output);
    inherited.gain = gain_forward(walk->flow, check->pair, output);
    inherited.jump_noise = noise_of(&check->inputs);
    return inherited;
}
