#include <stdlib.h>

#include "engine/diagnose/walk.h"

enum { BIAS_CALLS_LEAST = 6, BIAS_ELEMENTS_LEAST = 64, NORMS_KEPT = 64 };
#define BIAS_SIGMAS 6.0

/* The logarithm of the factor by which each call of one API changes the target's size against the golden's. */
struct leaning {
    struct leaning *next;
    uint32_t first_call, first_value, count;
    double sum, squares;
    /* A norm is rounded like the tensor, so calls with equal norms share one error and count once. */
    double norms[NORMS_KEPT];
    uint32_t distinct;
};

static double log_ratio(const struct value_pair *value)
{
    double ratio = value->gap == GAP_MEASURED && !value->is_mask ? log(value->target->norm / value->golden->norm) : NAN;

    /* Where elements were compared, the size is known better than the dump has it. */
    return value->is_exact && isfinite(ratio) ? copysign(value->norm_error, ratio) : ratio;
}

/* NaN for a call that takes no part. */
static double lean_of(const struct walk *walk, const struct call_pair *call, const struct op *op,
                      const struct value_pair *output)
{
    double lean = log_ratio(output);

    if (op_has(op, OP_SOFTMAX | OP_NORMALISES))
        return lean;
    if (!op_has(op, OP_PRODUCT))
        return NAN;
    for (size_t i = 0; i < 2; i++) {
        const struct value_pair *factor = call_floats(walk->trace, call, false, i + op->first_factor);

        if (factor && !walk->flow->links[factor - walk->trace->values].is_parameter)
            lean -= log_ratio(factor);
    }
    return lean;
}

static void leaning_add(struct leaning *leaning, double lean, double norm)
{
    uint32_t known = 0;

    leaning->count++;
    leaning->sum += lean;
    leaning->squares += lean * lean;
    while (known < leaning->distinct && leaning->norms[known] != norm)
        known++;
    if (known == leaning->distinct && known < NORMS_KEPT)
        leaning->norms[leaning->distinct++] = norm;
}

static void judge_leaning(struct walk *walk, const struct leaning *leaning)
{
    double roundoff = walk->background.roundoff, mean = leaning->sum / leaning->count;
    double deviation = sqrt(MAX(leaning->squares / leaning->count - mean * mean, 0));
    /* A few calls tell their spread only roughly, and the rounding of their norms gives it a floor. */
    double spread = MAX(deviation * (1 + 4.0 / leaning->count), roundoff / 8 + roundoff * 2 / leaning->distinct);
    double noise = MAX(roundoff / 4 / BIAS_SIGMAS, spread / sqrt(leaning->distinct));

    if (leaning->distinct >= BIAS_CALLS_LEAST && fabs(mean) > BIAS_SIGMAS * noise)
        add_candidate(walk, (struct candidate){.cause = CAUSE_BIAS,
                                               .call = leaning->first_call,
                                               .start = leaning->first_call,
                                               .value = leaning->first_value,
                                               .error = (float)fabs(mean),
                                               .noise = (float)noise,
                                               .excess = (float)(fabs(mean) / noise / BIAS_SIGMAS),
                                               .count = leaning->count,
                                               .seen_in = mean > 0 ? STAT_MAX : STAT_MIN});
}

void find_biases(struct walk *walk)
{
    struct leaning *leanings = NULL;
    struct map by_api;

    /* Updated weights lean by themselves, and so do sums in float32. */
    if (walk->judgement->drift.is_updated || walk->background.roundoff < 0x1p-12)
        return;
    map_init(&by_api, walk->arena, 0);
    for (uint32_t i = 0; i < walk->trace->call_count; i++) {
        const struct call_pair *call = &walk->trace->calls[i];
        const struct value_pair *output =
            call->target->phase == PHASE_FORWARD ? call_floats(walk->trace, call, true, 0) : NULL;

        if (!output || output->target->form->count < BIAS_ELEMENTS_LEAST || walk->call_estimates[i].is_spoiled ||
            walk->judgement->outcomes[i].status != CALL_CLEAN)
            continue;
        double lean = lean_of(walk, call, flow_op(walk->flow, i), output);
        if (!isfinite(lean))
            continue;
        struct map_entry *entry = map_put(&by_api, call_api(call->target), NULL);
        if (!entry->pointer) {
            struct leaning *leaning = entry->pointer = ARENA_NEW(walk->arena, struct leaning);
            *leaning = (struct leaning){leanings, i, (uint32_t)(output - walk->trace->values), .count = 0};
            leanings = leaning;
        }
        leaning_add(entry->pointer, lean, output->target->norm);
    }
    for (; leanings; leanings = leanings->next)
        judge_leaning(walk, leanings);
}

/* A coarse dtype raises the noise floor, so an unwanted cast would hide itself. Mixed precision is told from
 * such a cast by its extent: it takes in most products. */
void find_precision_loss(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    size_t values = 0, coarse_values = 0, products = 0, coarse_products = 0;
    uint32_t first = NO_INDEX, calls = 0, last_call = NO_INDEX;
    float golden_roundoff = 0;

    for (uint32_t i = 0; i < trace->value_count; i++) {
        golden_roundoff = MAX(golden_roundoff, trace->values[i].golden ? value_roundoff(trace->values[i].golden) : 0);
        if (trace->values[i].healthy_error > 0x1p-14)
            return;
    }
    for (uint32_t i = 0;
         golden_roundoff < walk->background.roundoff && walk->background.roundoff > 0x1p-12 && i < trace->value_count;
         i++) {
        const struct value_pair *value = &trace->values[i];
        uint32_t call = walk->flow->links[i].call;
        const struct op *op = flow_op(walk->flow, call);
        bool is_coarse = value_roundoff(value->target) == walk->background.roundoff;

        if (value->content != CONTENT_FLOATS || !value->golden)
            continue;
        values++;
        coarse_values += is_coarse;
        if (op_has(op, OP_PRODUCT) && value_is_output(value) && trace->calls[call].target->phase == PHASE_FORWARD) {
            products++;
            coarse_products += is_coarse;
        }
        if (is_coarse && call != last_call) {
            first = MIN(first, i);
            last_call = call;
            calls++;
        }
    }
    /* Gradients are often sent in a coarser dtype on purpose. */
    if (first == NO_INDEX || 5 * coarse_values > values || 3 * coarse_products > products ||
        flow_op(walk->flow, walk->flow->links[first].call)->exchange)
        return;
    uint32_t call = walk->flow->links[first].call;
    add_candidate(walk, (struct candidate){.cause = CAUSE_PRECISION,
                                           .call = call,
                                           .start = call,
                                           .value = first,
                                           .error = walk->background.roundoff,
                                           .noise = golden_roundoff,
                                           .excess = 2,
                                           .count = calls,
                                           .follows = walk->call_estimates[call].is_spoiled});
}
