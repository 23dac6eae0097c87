/* Most gains are cancellation. Independent errors add up as the terms of a sum would if their signs were random,
 * so the gain is the size that such a sum would have, over the size that it has. */
#include "engine/model/op_gain.h"

#include "base/macros.h"

static double count(const struct magnitudes *tensor)
{
    return MAX(tensor->count, 1);
}

static double top(const struct magnitudes *tensor)
{
    return MAX(fabs(tensor->max), fabs(tensor->min));
}

/* The root mean square about the mean. Statistics are too coarse to show one below a hundredth of the size. */
static double deviation(const struct magnitudes *tensor)
{
    double square = tensor->rms * tensor->rms;

    return isfinite(tensor->mean) ? sqrt(MAX(square - tensor->mean * tensor->mean, square * 1e-4)) : tensor->rms;
}

/* An exponential turns the absolute error of its largest arguments into a relative one. */
static double exponent(const struct magnitudes *tensor)
{
    if (!tensor->count || tensor->max < -1e3)
        return 1;
    return MAX(fabs(tensor->max) / 2, tensor->has_mask_values ? 0 : MIN(tensor->rms, 8));
}

/* The norm of the incoming gradient over that of the outgoing one. */
static double shrinkage(const struct gain_facts *f)
{
    return f->incoming.rms * sqrt(count(&f->incoming)) / (f->gradient.rms * sqrt(count(&f->gradient)));
}

static double bounded(double factor, const struct magnitudes *result)
{
    /* Rounding leaves something over, so more than a few elements that are all zero did not cancel. */
    if (result->rms == 0 && result->count > 8)
        return 1;
    return factor > 1 ? MIN(factor, 1e9) : 1; /* NaN too. */
}

/* For an operation whose slope is as sensitive as its value. */
static struct gain both_ways(const struct gain_facts *f, double factor, double degree)
{
    if (f->is_backward)
        return (struct gain){.factor = f->result.count ? bounded(factor, &f->result) : 1};
    return (struct gain){.factor = factor, .degree = degree};
}

struct gain op_gain(const struct gain_facts *f)
{
    struct gain gain = f->op->gain ? f->op->gain(f) : (struct gain){0};

    gain.factor = bounded(gain.factor, f->is_backward ? &f->gradient : &f->result);
    if (gain.degree == 0)
        gain.degree = 1;
    if (gain.terms == 0) /* The gradient of a broadcast operand is a sum. */
        gain.terms = f->is_backward ? MAX(count(&f->incoming) / count(&f->gradient), 1) : 1;
    /* Terms of random signs carry no sum much beyond four times the root of their number. */
    if (gain.sums_coarsely && f->incoming.rms > 0)
        gain.drift = MAX(top(&f->gradient) / f->incoming.rms - 4 * sqrt(gain.terms), 0);
    return gain;
}

struct gain gain_of_addition(const struct gain_facts *f)
{
    if (f->is_backward)
        return (struct gain){.factor = count(&f->incoming) > count(&f->gradient) ? shrinkage(f) : 1};
    return (struct gain){.factor = hypot(f->x.rms, f->y.rms * fmin(fabs(f->scalar), 1)) / f->result.rms};
}

struct gain gain_of_product(const struct gain_facts *f)
{
    bool by_element = op_has(f->op, OP_MULTIPLIES);
    double terms = op_has(f->op, OP_CONVOLVES) ? count(&f->y) / MAX(f->y.first_size, 1)
                   : by_element                ? 1
                                               : MAX(f->x.last_size, 1);
    double fewer = MIN(f->x.count, f->y.count);
    /* The error of a single number is one of scale, which is accounted for apart. */
    double columns = !by_element ? f->y.count / terms : fewer > 1 ? fewer : 0;

    if (!f->is_backward)
        return (struct gain){
            .factor = f->x.rms * f->y.rms * sqrt(terms) / f->result.rms, .terms = terms, .columns = columns};
    double slopes[] = {[OF_UNKNOWN] = 0,
                       [OF_X] = sqrt(terms) * f->y.rms,
                       [OF_Y] = sqrt(terms) * f->x.rms,
                       [OF_OTHER] = 1 /* A bias. */};
    return (struct gain){.factor = shrinkage(f) * slopes[f->operand],
                         .terms = count(&f->incoming) * terms / count(&f->gradient),
                         .columns = by_element ? columns : 0};
}

static struct gain divided_by(const struct gain_facts *f, bool by_x)
{
    const struct magnitudes *divisor = by_x ? &f->x : &f->y;
    struct gain gain = {.degree = f->is_backward ? 2 : 1};

    /* A divisor that takes both signs has elements as near to zero as chance will have it. */
    if (divisor->min < 0 && divisor->max > 0)
        gain.factor = count(divisor);
    else if (f->is_backward && divisor->count)
        gain.factor = shrinkage(f) * (f->operand == (by_x ? OF_X : OF_Y) ? f->result.rms : 1) / divisor->rms;
    return gain;
}

struct gain gain_of_division(const struct gain_facts *f)
{
    return divided_by(f, f->is_reversed);
}

struct gain gain_of_reciprocal(const struct gain_facts *f)
{
    return divided_by(f, true);
}

struct gain gain_of_power(const struct gain_facts *f)
{
    double number = isnan(f->scalar) ? 2 : f->scalar;
    double degree = MAX(f->is_reversed ? 2 * exponent(&f->x) * fabs(log(number)) : fabs(number), 1);

    return both_ways(f, degree, degree);
}

/* Its slope is steepest at the smallest elements, which are the least sure. */
struct gain gain_of_root(const struct gain_facts *f)
{
    return f->is_backward ? (struct gain){.factor = 3, .degree = 3} : GAIN_NONE;
}

/* Its largest results come from the smallest elements, whose errors are small only beside the largest. */
struct gain gain_of_inverse_root(const struct gain_facts *f)
{
    return f->is_backward ? gain_of_root(f)
                          : (struct gain){.factor = f->x.min > 0 ? MIN(sqrt(f->x.max / f->x.min), 8) : 1};
}

struct gain gain_of_logarithm(const struct gain_facts *f)
{
    return f->is_backward ? gain_of_root(f) : (struct gain){.factor = 1 / f->result.rms};
}

static struct gain summed(const struct gain_facts *f, double least_terms, bool divides)
{
    double terms = MAX(count(&f->x) / count(&f->result), MAX(least_terms, 1));

    if (f->is_backward)
        return (struct gain){0};
    return (struct gain){.factor = f->x.rms * (divides ? 1 / sqrt(terms) : sqrt(terms)) / f->result.rms,
                         .terms = terms};
}

struct gain gain_of_sum(const struct gain_facts *f)
{
    return summed(f, 1, false);
}

struct gain gain_of_running_sum(const struct gain_facts *f)
{
    return summed(f, f->x.last_size, false);
}

struct gain gain_of_mean(const struct gain_facts *f)
{
    return summed(f, 1, true);
}

struct gain gain_of_all_reduce(const struct gain_facts *f)
{
    return (struct gain){.factor = f->is_backward ? 1 : f->x.rms / f->result.rms};
}

/* Some rows are taken far more often than others: up to a quarter of all lookups add to the gradient of one. */
struct gain gain_of_lookup(const struct gain_facts *f)
{
    double lookups = count(&f->incoming) / MAX(f->incoming.last_size, 1);

    if (!f->is_backward)
        return GAIN_NONE;
    return (struct gain){.terms = MAX(MAX(count(&f->incoming) / count(&f->gradient), lookups / 4), 1),
                         .sums_coarsely = true};
}

/* Squares of differences, from the mean or from a second tensor. */
struct gain gain_of_spread(const struct gain_facts *f)
{
    return both_ways(f, 2 * MAX(f->x.rms / deviation(&f->x), f->y.count ? f->x.rms / sqrt(f->result.rms) : 1), 2);
}

struct gain gain_of_normalisation(const struct gain_facts *f)
{
    double offset = f->x.rms / deviation(&f->x);

    if (!f->is_backward)
        return (struct gain){.factor = offset, .columns = f->y.count};
    /* A backward kernel is not given the result, whose deviation is about 1. */
    double scale = op_has(f->op, OP_GRADIENT) ? 1 : deviation(&f->result);
    double slope = f->operand == OF_X || f->operand == OF_UNKNOWN ? scale / deviation(&f->x) : 1;
    return (struct gain){.factor = MAX(shrinkage(f) * slope, offset), .sums_coarsely = f->operand != OF_X};
}

struct gain gain_of_softmax(const struct gain_facts *f)
{
    if (f->is_backward)
        return (struct gain){.factor = MAX(shrinkage(f) * f->result.rms, exponent(&f->x))};
    return (struct gain){.factor = exponent(&f->x), .degree = exponent(&f->x)};
}

struct gain gain_of_exponential(const struct gain_facts *f)
{
    return both_ways(f, 2 * exponent(&f->x), 2 * exponent(&f->x));
}

/* The logits' absolute error reaches the loss, and a mean over the rows averages it. */
struct gain gain_of_loss(const struct gain_facts *f)
{
    double rows = count(&f->result) > 1 ? 1 : MAX(f->x.first_size, 1);

    return (struct gain){.factor = f->is_backward ? exponent(&f->x)
                                                  : exponent(&f->x) / MAX(f->result.rms, 1e-3) / sqrt(rows)};
}

/* A fused kernel hides its steps, so this stands for what the steps of a recurrent cell typically give. */
struct gain gain_of_fused(const struct gain_facts *f)
{
    return (struct gain){.factor = f->is_backward ? 4 : 2};
}

/* Scaled scores have about the product of the sizes of query and key, and the largest is a few times that. The gradient
 * of either is a sum of terms that cancel where all values are alike, and its noise follows those terms. */
struct gain gain_of_attention(const struct gain_facts *f)
{
    double factor = MAX(2 * f->x.rms * f->y.rms, 1);
    double other = f->operand == OF_X ? f->y.rms : f->operand == OF_Y ? f->x.rms : 0;

    if (f->is_backward)
        factor = fmax(factor * gain_of_fused(f).factor, f->incoming.rms * f->result.rms * other / f->gradient.rms / 4);
    return (struct gain){.factor = factor};
}

/* Statistics do not tell a matrix's condition number, so a moderate one is assumed. */
struct gain gain_of_solver(const struct gain_facts *f)
{
    return both_ways(f, 30, 1);
}

struct gain gain_of_periodic(const struct gain_facts *f)
{
    return both_ways(f, f->x.rms / f->result.rms, 1);
}

/* The size of x times the slope of asin there. A rounded 1 may stand for the float32 below it, so this is finite. */
static double arcsine_reach(double size)
{
    double x = size > 1 - 0x1p-24 ? 1 - 0x1p-24 : size;

    return x / sqrt(1 - x * x);
}

/* And acos, whose slope differs only in sign. The element nearest to 1 or -1 decides the largest error, and a typical
 * one the error of scale. Backward, the slope's own condition number is the square of the reach. */
struct gain gain_of_arcsine(const struct gain_facts *f)
{
    const double edge = 1 - 0x1p-8; /* The last bfloat16 below 1. */
    double largest = top(&f->x), typical = arcsine_reach(MIN(f->x.rms, largest));

    if (f->is_backward)
        return (struct gain){.factor = pow(arcsine_reach(largest), 2),
                             .degree = bounded(typical * typical, &f->gradient)};
    /* However steep the slope, an error of e moves a result by no more than about the root of e, as a jump does.
     * So the slope of a few elements beyond the edge is not granted to the whole tensor, where it would hide faults. */
    bool jumps = largest > edge;
    return (struct gain){.factor = MAX(arcsine_reach(jumps ? edge : largest), typical) / f->result.rms,
                         .degree = bounded(typical / f->result.rms, &f->result),
                         .jumps = jumps};
}

/* Its slope is computed from a result near 1. */
struct gain gain_of_saturation(const struct gain_facts *f)
{
    return (struct gain){.factor = f->is_backward ? MAX(shrinkage(f) * f->result.rms / 2, f->x.rms) : sqrt(f->x.rms)};
}

/* An activation with a continuous slope. Far below zero it is an exponential. */
struct gain gain_of_smooth(const struct gain_facts *f)
{
    if (f->is_backward)
        return (struct gain){.factor = MAX(MIN(shrinkage(f) / 2, 2 * f->x.rms), sqrt(f->x.rms))};
    return (struct gain){.factor = MIN(f->x.rms / 2 / f->result.rms, f->x.rms)};
}

/* Continuous, but its slope jumps. What it cuts off takes its errors along. */
struct gain gain_of_kink(const struct gain_facts *f)
{
    if (f->is_backward)
        return (struct gain){.jumps = true};
    return (struct gain){.factor = MIN(f->x.rms / 2 / f->result.rms, 2 * top(&f->x) / top(&f->result))};
}

struct gain gain_of_step(const struct gain_facts *f)
{
    (void)f;
    return (struct gain){.jumps = true};
}

/* The values that it picks change little with the pick, but their gradients go to other elements. */
struct gain gain_of_selection(const struct gain_facts *f)
{
    return (struct gain){.jumps = f->is_backward};
}
