#include "engine/diagnose/patterns.h"

#include "engine/diagnose/blame.h"

/* The logarithms of the factors by which the calls of one API change the target's size against the golden's. */
struct bias {
    struct candidate candidate; /* Its first call. */
    double sum, squares;
    /* A norm is rounded like the tensor, so calls with equal norms share one error and count once. */
    double norms[BIAS_NORMS_KEPT];
    uint32_t distinct;
    struct bias *next;
};

static double log_ratio(const struct value_pair *value)
{
    double ratio = value->gap == GAP_MEASURED && !value->is_mask ? log(value->target->norm / value->golden->norm) : NAN;

    /* Where elements were compared, the size is known better than the dump has it. */
    return value->is_exact && isfinite(ratio) ? copysign(value->norm_error, ratio) : ratio;
}

/* The call's own part of its output's log_ratio(). */
static double own_log_ratio(const struct walk *walk, const struct call_pair *pair, const struct op *op,
                            const struct value_pair *output)
{
    double own = log_ratio(output);

    for (size_t i = 0; i < 2 && !op_has(op, OP_SOFTMAX | OP_NORMALISES); i++) {
        const struct value_pair *factor = call_floats(walk->trace, pair, false, i + op->first_factor);

        if (factor && !link_of(walk, factor)->is_parameter)
            own -= log_ratio(factor);
    }
    return own;
}

static void bias_add(struct bias *bias, double ratio, double norm)
{
    uint32_t known = 0;

    bias->candidate.count++;
    bias->sum += ratio;
    bias->squares += ratio * ratio;
    while (known < bias->distinct && bias->norms[known] != norm)
        known++;
    if (known == bias->distinct && known < BIAS_NORMS_KEPT)
        bias->norms[bias->distinct++] = norm;
}

static void judge_bias(struct walk *walk, const struct bias *bias)
{
    struct candidate candidate = bias->candidate;
    double roundoff = walk->background.roundoff, mean = bias->sum / candidate.count;
    double deviation = sqrt(MAX(bias->squares / candidate.count - mean * mean, 0));
    /* A few calls tell their spread only roughly, and the rounding of their norms gives it a floor. */
    double spread = MAX(deviation * (1 + 4.0 / candidate.count), roundoff / 8 + roundoff * 2 / bias->distinct);
    double noise = MAX(roundoff / 4 / method.margin_bias, spread / sqrt(bias->distinct));

    candidate.error = (float)fabs(mean);
    candidate.noise = (float)noise;
    candidate.excess = (float)(fabs(mean) / noise / method.margin_bias);
    candidate.seen_in = mean > 0 ? STAT_MAX : STAT_MIN;
    if (bias->distinct >= method.bias_calls && candidate.excess > 1)
        add_candidate(walk, candidate);
}

void find_biases(struct walk *walk)
{
    struct bias *biases = NULL;
    struct map by_api;

    /* Updated weights lean by themselves, and so do sums in float32. */
    if (walk->judgement->drift.is_updated || walk->background.roundoff < method.roundoff_coarse)
        return;
    map_init(&by_api, walk->arena, 0);
    for (uint32_t i = 0; i < walk->trace->call_count; i++) {
        const struct call_pair *pair = &walk->trace->calls[i];
        const struct op *op = flow_op(walk->flow, i);

        if (!op_has(op, OP_SOFTMAX | OP_NORMALISES | OP_PRODUCT) || pair->target->phase != PHASE_FORWARD ||
            walk->call_estimates[i].is_spoiled || walk->judgement->outcomes[i].status != CALL_CLEAN)
            continue;
        const struct value_pair *output = call_floats(walk->trace, pair, true, 0);
        double ratio = output ? own_log_ratio(walk, pair, op, output) : NAN;
        if (!output || !isfinite(ratio) || output->target->form->count < method.bias_elements)
            continue;
        struct map_entry *entry = map_put(&by_api, call_api(pair->target), NULL);
        if (!entry->pointer) {
            struct bias first = {{CAUSE_BIAS, i, i, .value = value_index(walk->trace, output)}, .next = biases};

            biases = entry->pointer = arena_copy(walk->arena, &first, sizeof first);
        }
        bias_add(entry->pointer, ratio, output->target->norm);
    }
    for (; biases; biases = biases->next)
        judge_bias(walk, biases);
}

/* A coarse dtype raises the noise floor, so an unwanted cast would hide itself. Mixed precision is told from
 * such a cast by its extent: it takes in most products. */
void find_precision_loss(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    const struct census *census = &walk->judgement->census;
    float coarse = walk->background.roundoff;
    struct candidate cast = {CAUSE_PRECISION, .error = coarse, .noise = census->golden_roundoff, .excess = 2};
    double values = 0, coarse_weights = 0, coarse_values = 0, products = 0, coarse_products = 0;
    uint32_t last_call = NO_INDEX;

    /* A healthy run that is nearly as far off shows that the coarseness is meant. */
    if (coarse <= MAX(census->golden_roundoff, method.roundoff_coarse) ||
        census->healthy_error > method.roundoff_coarse / 4)
        return;
    for (uint32_t i = 0; i < trace->value_count; i++) {
        const struct value_pair *value = &trace->values[i];
        uint32_t call = walk->flow->links[i].call;

        if (value->content != CONTENT_FLOATS || !value->golden)
            continue;
        bool is_coarse = value_roundoff(value->target) == coarse;
        bool is_product = value->is_output && op_has(flow_op(walk->flow, call), OP_PRODUCT) &&
                          trace->calls[call].target->phase == PHASE_FORWARD;
        values += value->gap != GAP_UNKNOWN;
        coarse_weights += is_coarse && value->target->place->section == SECTION_PARAMETERS;
        coarse_values += is_coarse;
        products += is_product;
        coarse_products += is_product && is_coarse;
        if (!is_coarse || call == last_call)
            continue;
        if (!cast.count++)
            cast.value = i;
        last_call = call;
    }
    cast.call = cast.start = walk->flow->links[cast.value].call;
    cast.follows = walk->call_estimates[cast.call].is_spoiled;
    /* Gradients are often sent in a coarser dtype on purpose. */
    if (cast.count && coarse_values <= method.cast_values_share * values &&
        coarse_weights <= method.cast_values_share * walk->judgement->parameter_count &&
        coarse_products <= method.cast_products_share * products && !flow_op(walk->flow, cast.call)->exchange)
        add_candidate(walk, cast);
}

enum badness { FINITE, INFINITE, NOT_A_NUMBER };

/* Minus infinity is a mask, except around a product. */
static enum badness badness_of(const struct value *value, bool may_be_mask)
{
    bool is_number = value->form->kind != VALUE_TENSOR && value_has_statistic(value, STAT_MAX);

    if (!is_number && !value_has_extremes(value))
        return FINITE;
    if (isnan(value->max) || isnan(value->min))
        return NOT_A_NUMBER;
    return value->max == INFINITY || (value->min == -INFINITY && (is_number || !may_be_mask)) ? INFINITE : FINITE;
}

struct examination {
    uint32_t first_new; /* The first value that is not finite, and that nothing before explains; or NO_INDEX. */
    enum badness in, out;
};

static struct examination examine(const struct walk *walk, uint32_t index)
{
    const struct call_pair *pair = &walk->trace->calls[index];
    const struct op *op = flow_op(walk->flow, index);
    bool is_product = op_has(op, OP_PRODUCT);
    struct examination found = {NO_INDEX, FINITE, FINITE};

    for (uint32_t i = pair->first_value; !op_has(op, OP_RETURNS_GARBAGE) && i < pair->first_value + pair->value_count;
         i++) {
        const struct value_pair *value = &walk->trace->values[i];
        const struct link *link = &walk->flow->links[i];
        enum badness badness =
            badness_of(value->target, !is_product || !value->is_output || pair->target->phase != PHASE_FORWARD);
        enum badness *worst = value->is_output ? &found.out : &found.in;

        if (!value->is_output && value->target->min == -INFINITY && is_product)
            found.in = MAX(found.in, INFINITE);
        if (!badness || flow_may_hold_garbage(walk->flow, i))
            continue;
        bool is_new = value->is_output
                          ? badness > found.in && (link->source == NO_INDEX || !call_is_module(pair->target))
                          : !has_whole_source(link) && value->content != CONTENT_OTHER;
        if (is_new && found.first_new == NO_INDEX)
            found.first_new = i;
        *worst = MAX(*worst, badness);
    }
    return found;
}

void find_nonfinite(struct walk *walk)
{
    walk->candidates.count = walk->cause_count = 0;
    for (uint32_t i = 0; i < walk->trace->call_count; i++) {
        struct examination found = examine(walk, i);
        struct outcome *outcome = &walk->judgement->outcomes[i];

        outcome->sent = found.in != FINITE ? 1 : outcome->sent;
        /* NaN in the rows that a grouped product leaves unused stays there. Any other reaches the ends. */
        if (found.out && flow_op(walk->flow, i)->group_sizes.keyword && !walk->judgement->ends.nonfinite_uncompared)
            return;
        if (walk->cause_count && (found.in || found.out))
            *outcome = (struct outcome){1, 0, outcome->sent, CALL_INHERITS};
        else if (found.first_new != NO_INDEX)
            add_candidate(walk, (struct candidate){CAUSE_NONFINITE, i, i, found.first_new, .error = 1,
                                                   .excess = INFINITY, .count = 1});
    }
}
