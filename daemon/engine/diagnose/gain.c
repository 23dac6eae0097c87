/* Most gains are cancellation. Independent errors add up as the terms of a sum would if their signs were random,
 * so the gain is the size that such a sum would have, over the size that it has. */
#include "engine/diagnose/gain.h"

#include "engine/formats/msprobe/leaf.h"
#include "engine/measure/value_pair.h"

/* Fused kernels hide their steps, so these stand for what the steps would give. */
#define GAIN_FUSED 2.0
#define GAIN_FUSED_BACKWARD 4.0
#define GAIN_SOLVE 30.0
#define GAIN_MAX 1e9
enum { FEW_ELEMENTS = 8 };

static double rms(const struct value_pair *value)
{
    return value && !value->is_mask ? value_rms(value_reference(value)) : 0;
}

static double count(const struct value_pair *value)
{
    return value ? (double)MAX(value_reference(value)->form->count, 1) : 1;
}

static double norm(const struct value_pair *value)
{
    return rms(value) * sqrt(count(value));
}

/* The root mean square about the mean. */
static double deviation(const struct value_pair *value)
{
    double mean = value ? value_reference(value)->mean : 0, square = rms(value) * rms(value);

    return isfinite(mean) ? sqrt(MAX(square - mean * mean, square * 1e-4)) : rms(value);
}

/* An exponential turns the absolute error of its largest arguments into a relative one. */
static double exponent(const struct value_pair *value)
{
    const struct value *profile = value ? value_reference(value) : NULL;

    if (!profile || profile->max < -1e3)
        return 1;
    return value_is_mask(profile) ? fabs(profile->max) / 2 : MAX(fabs(profile->max) / 2, MIN(rms(value), 8));
}

/* A size from the end of the shape if `axis` is negative; 1 if there is none. */
static double extent(const struct value_pair *value, int axis)
{
    const struct value *side = !value ? NULL : value->golden ? value->golden : value->target;
    const struct pyval *shape = side ? value_shape(side) : NULL;
    double size = 1;

    if (shape && shape->count)
        pyval_number(&shape->items[axis < 0 ? shape->count - 1 : 0], &size);
    return MAX(size, 1);
}

static double scalar_argument(const struct call_pair *call, double otherwise)
{
    double number;

    for (size_t i = 0; i < MIN(call->target->value_count, 3); i++)
        if (call->target->values[i].form->kind == VALUE_SCALAR &&
            pyval_number(LEAF_STATISTIC(&call->target->values[i], 0), &number))
            return number;
    return otherwise;
}

struct factors {
    const struct value_pair *left, *right;
    double terms;
};

static struct factors factors_of(const struct trace *trace, const struct call_pair *call, enum kind kind)
{
    size_t first = kind == KIND_ADD_PRODUCT;
    struct factors factors = {call_floats(trace, call, false, first), call_floats(trace, call, false, first + 1), 1};

    if (kind == KIND_CONVOLUTION)
        factors.terms = count(factors.right) / extent(factors.right, 0);
    else if (kind != KIND_MULTIPLY)
        factors.terms = extent(factors.left, -1);
    return factors;
}

static double columns_of(struct factors factors, enum kind kind)
{
    double fewer = MIN(count(factors.left), count(factors.right));

    if (!factors.right)
        return 0;
    /* The error of a single number is one of scale, which is accounted for apart. */
    return kind != KIND_MULTIPLY ? count(factors.right) / factors.terms : fewer > 1 ? fewer : 0;
}

static struct gain bounded(struct gain gain, const struct value_pair *result)
{
    /* Rounding leaves something over, so a result of nothing but zeros did not cancel. */
    if (rms(result) == 0 && count(result) > FEW_ELEMENTS)
        gain.factor = 1;
    gain.factor = gain.factor > 1 ? MIN(gain.factor, GAIN_MAX) : 1; /* NaN too. */
    return gain;
}

/* A divisor that takes both signs has elements as near to zero as chance will have it. */
static bool crosses_zero(const struct value_pair *divisor)
{
    return divisor && value_reference(divisor)->min < 0 && value_reference(divisor)->max > 0;
}

static const struct value_pair *divisor_of(const struct trace *trace, const struct call_pair *call)
{
    const struct value_pair *second = call_floats(trace, call, false, 1);
    bool inverts = str_contains(call->target->callee->label, STR("__r")) ||
                   str_contains(call->target->callee->label, STR("eciprocal"));

    return inverts ? call_floats(trace, call, false, 0) : second;
}

static double attention_exponent(const struct value_pair *query, const struct value_pair *key)
{
    /* Scaled scores have about the product of the two sizes, and the largest is a few times that. */
    return MAX(2 * rms(query) * rms(key), 1);
}

struct gain gain_forward(const struct flow *flow, const struct call_pair *call, const struct value_pair *output)
{
    const struct trace *trace = flow->trace;
    enum kind kind = flow->kinds[call - trace->calls];
    const struct value_pair *x = call_floats(trace, call, false, 0), *y = call_floats(trace, call, false, 1);
    struct gain gain = GAIN_NONE;

    if (output->is_mask)
        return gain;
    switch (kind) {
    case KIND_ADD:
        gain.factor = hypot(rms(x), y ? rms(y) * MIN(fabs(scalar_argument(call, 1)), 1) : 0) / rms(output);
        break;
    case KIND_MULTIPLY:
    case KIND_PRODUCT:
    case KIND_ADD_PRODUCT:
    case KIND_CONVOLUTION: {
        struct factors factors = factors_of(trace, call, kind);
        gain.terms = factors.terms;
        gain.columns = columns_of(factors, kind);
        gain.factor = rms(factors.left) * rms(factors.right) * sqrt(factors.terms) / rms(output);
        break;
    }
    case KIND_DIVIDE:
        gain.factor = crosses_zero(divisor_of(trace, call)) ? count(divisor_of(trace, call)) : 1;
        break;
    case KIND_POWER:
        gain.factor = gain.degree = MAX(fabs(scalar_argument(call, 2)), 1);
        if (str_contains(call->target->callee->label, STR("__r")))
            gain.factor = gain.degree = MAX(2 * exponent(x) * fabs(log(scalar_argument(call, 2))), 1);
        break;
    case KIND_SUM:
    case KIND_MEAN:
        gain.terms =
            MAX(count(x) / count(output), str_contains(call->target->callee->label, STR("cum")) ? extent(x, -1) : 1);
        gain.factor = rms(x) * (kind == KIND_SUM ? sqrt(gain.terms) : 1 / sqrt(gain.terms)) / rms(output);
        break;
    case KIND_COMMUNICATE:
        gain.factor = str_contains(call->target->callee->label, STR("all_reduce")) ? rms(x) / rms(output) : 1;
        break;
    case KIND_SPREAD:
        gain.degree = 2;
        gain.factor = 2 * MAX(rms(x) / deviation(x), y ? rms(x) / sqrt(rms(output)) : 1);
        break;
    case KIND_NORMALISE:
        gain.factor = rms(x) / deviation(x);
        gain.columns = y ? count(y) : 0;
        break;
    case KIND_SOFTMAX:
    case KIND_EXP:
        gain.factor = gain.degree = exponent(x) * (kind == KIND_EXP ? 2 : 1);
        break;
    case KIND_LOSS:
        gain.factor = exponent(x) / MAX(rms(output), 1e-3) / (count(output) > 1 ? 1 : sqrt(extent(x, 0)));
        break;
    case KIND_ATTENTION:
        gain.factor = attention_exponent(x, y);
        break;
    case KIND_RECURRENT:
        gain.factor = GAIN_FUSED;
        break;
    case KIND_LOG:
        gain.factor = 1 / rms(output);
        break;
    case KIND_PERIODIC:
        gain.factor = rms(x) / rms(output);
        break;
    case KIND_SATURATING:
        gain.factor = sqrt(rms(x));
        break;
    case KIND_SMOOTH: /* Far below zero it is an exponential. */
        gain.factor = MIN(rms(x) / 2 / rms(output), rms(x));
        break;
    case KIND_KINKED: /* What it cuts off takes its errors along. */
        gain.factor =
            x ? MIN(rms(x) / 2 / rms(output), 2 * value_top(value_reference(x)) / value_top(value_reference(output)))
              : 1;
        break;
    case KIND_STEPPED:
        gain.jumps = true;
        break;
    case KIND_SOLVE:
        gain.factor = GAIN_SOLVE;
        break;
    default:
        break;
    }
    return bounded(gain, output);
}

struct gain gain_backward(const struct flow *flow, const struct call_pair *forward, const struct value_pair *operand,
                          const struct value_pair *incoming, const struct value_pair *gradient)
{
    const struct trace *trace = flow->trace;
    enum kind kind = flow->kinds[forward - trace->calls];
    const struct value_pair *x = call_floats(trace, forward, false, 0), *result = call_floats(trace, forward, true, 0);
    double shrinkage = norm(incoming) / norm(gradient);
    struct gain gain = GAIN_NONE;

    gain.terms = MAX(count(incoming) / count(gradient), 1);
    switch (kind) {
    case KIND_ADD:
        gain.factor = gain.terms > 1 ? shrinkage : 1;
        break;
    case KIND_MULTIPLY:
    case KIND_PRODUCT:
    case KIND_ADD_PRODUCT:
    case KIND_CONVOLUTION: {
        struct factors factors = factors_of(trace, forward, kind);
        gain.terms = count(incoming) * factors.terms / count(gradient);
        gain.columns = kind == KIND_MULTIPLY ? columns_of(factors, kind) : 0;
        if (operand == factors.left || operand == factors.right)
            gain.factor = shrinkage * sqrt(factors.terms) * rms(operand == factors.left ? factors.right : factors.left);
        else if (operand) /* A bias. */
            gain.factor = shrinkage;
        break;
    }
    case KIND_DIVIDE: {
        const struct value_pair *divisor = divisor_of(trace, forward);
        gain.degree = 2;
        gain.factor = crosses_zero(divisor) ? count(divisor)
                      : divisor             ? shrinkage * (operand == divisor ? rms(result) : 1) / rms(divisor)
                                            : 1;
        break;
    }
    case KIND_NORMALISE:
        gain.factor = operand && operand != x ? shrinkage : shrinkage * deviation(result) / deviation(x);
        gain.factor = MAX(gain.factor, rms(x) / deviation(x));
        gain.sums_coarsely = operand != x;
        break;
    case KIND_GATHER: /* Some rows are taken far more often than others. */
        gain.terms = MAX(gain.terms, count(incoming) / extent(incoming, -1) / 4);
        gain.sums_coarsely = true;
        break;
    case KIND_SOFTMAX:
        gain.factor = MAX(shrinkage * rms(result), exponent(x));
        break;
    case KIND_LOSS:
        gain.factor = exponent(x);
        break;
    case KIND_ATTENTION:
        gain.factor = GAIN_FUSED_BACKWARD * attention_exponent(x, call_floats(trace, forward, false, 1));
        break;
    case KIND_RECURRENT:
        gain.factor = GAIN_FUSED_BACKWARD;
        break;
    case KIND_SATURATING:
        gain.factor = MAX(shrinkage * rms(result) / 2, rms(x));
        break;
    case KIND_SMOOTH:
        gain.factor = MAX(MIN(shrinkage / 2, 2 * rms(x)), sqrt(rms(x)));
        break;
    case KIND_KINKED:
    case KIND_SELECT:
    case KIND_STEPPED:
        gain.jumps = true;
        break;
    case KIND_POWER:
    case KIND_SPREAD:
    case KIND_EXP:
    case KIND_PERIODIC:
    case KIND_SOLVE:
        gain.factor = result ? gain_forward(flow, forward, result).factor : 1;
        break;
    case KIND_LOG:
    case KIND_ROOT: /* The slope is steepest at the smallest elements, which are the least sure. */
        gain.factor = gain.degree = 3;
        break;
    default:
        break;
    }
    /* Terms of random signs carry no sum much beyond four times the root of their number. */
    if (gain.sums_coarsely && rms(incoming) > 0)
        gain.drift = MAX(value_top(value_reference(gradient)) / rms(incoming) - 4 * sqrt(gain.terms), 0);
    return bounded(gain, gradient);
}
