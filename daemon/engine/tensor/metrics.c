#include "engine/tensor/metrics.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/first_error.h"
#include "engine/tensor/kernel_loops.h"
#include "engine/tensor/reader.h"

/* Both are in elements, and both decide the order of summation. */
enum {
    BLOCK = 1 << 20, /* One turn of a worker: about a millisecond. */
    STRIP = 2048,    /* One call of a kernel, on decoded elements that stay in the L1 cache. */
};

enum { TARGET, GOLDEN, SIDES };

struct strip {
    union {
        _Alignas(64) float floats[SIDES][STRIP];
        double doubles[SIDES][STRIP];
    };
    bool in_float;
    uint64_t first;
    size_t count;
};

struct tensor_pass {
    const struct meter *meter;
    const struct block_progress *progress;
    struct tensor sides[SIDES];
    uint64_t count;
    struct difference *blocks;
    element_visitor *visit; /* Or NULL. */
    void *context;
    const struct tolerance *tolerance; /* Or NULL. */

    struct first_error failures;
};

void meter_init(struct meter *meter, struct parallel *parallel)
{
    *meter = (struct meter){parallel, kernel_fastest(), xcalloc(parallel_workers(parallel), sizeof *meter->scratch)};
}

void meter_fini(struct meter *meter)
{
    for (unsigned i = 0; i < parallel_workers(meter->parallel); i++)
        arena_free(&meter->scratch[i]);
    free(meter->scratch);
}

static void difference_add(struct difference *total, const struct difference *part)
{
    struct sums *sums = &total->sums;

    element_counts_add(&total->elements, &part->elements, total->count == 0);
    total->shares_nan |= part->shares_nan;
    total->count += part->count;
    sums->product += part->sums.product;
    sums->target_square += part->sums.target_square;
    sums->golden_square += part->sums.golden_square;
    sums->error_square += part->sums.error_square;
    sums->max_error = MAX(sums->max_error, part->sums.max_error);
    sums->max_relative = MAX(sums->max_relative, part->sums.max_relative);
    sums->past_one_thousandth += part->sums.past_one_thousandth;
    sums->past_five_thousandths += part->sums.past_five_thousandths;
    total->nonfinite_moved |= part->nonfinite_moved;
    total->nonfinite_differs |= part->nonfinite_differs;
    total->imaginary_differs |= part->imaginary_differs;
}

double difference_cosine(const struct difference *difference)
{
    double target = sqrt(difference->sums.target_square), golden = sqrt(difference->sums.golden_square);

    if (target <= DBL_EPSILON || golden <= DBL_EPSILON)
        return target <= DBL_EPSILON && golden <= DBL_EPSILON ? 1 : NAN;
    return difference->sums.product / (target * golden);
}

static bool same_value(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

/* Notes how the sides differ where one is not finite, and puts zeros there. Written without branches, so
 * that it vectorises: attention masks are half infinite. */
#define DEFINE_CLEAR_NONFINITE(name, real, absolute) \
    static void name(real target[restrict], real golden[restrict], size_t count, struct difference *difference) \
    { \
        int moved = 0, differs = 0, shared = 0; \
        for (size_t i = 0; i < count; i++) { \
            real t = target[i], g = golden[i]; \
            int t_nan = t != t, g_nan = g != g, t_inf = absolute(t) == INFINITY, g_inf = absolute(g) == INFINITY; \
            int clear = t_nan | g_nan | t_inf | g_inf; \
            moved |= (t_nan ^ g_nan) | (t_inf ^ g_inf); \
            shared |= t_nan & g_nan; \
            differs |= t_inf & (t != g); \
            target[i] = clear ? 0 : t; \
            golden[i] = clear ? 0 : g; \
        } \
        difference->shares_nan = shared; \
        difference->nonfinite_moved = moved; \
        difference->nonfinite_differs = moved | differs; \
    }

DEFINE_CLEAR_NONFINITE(clear_nonfinite_floats, float, fabsf)
DEFINE_CLEAR_NONFINITE(clear_nonfinite_doubles, double, fabs)

static struct sums sum_strip(const struct kernel *kernel, struct strip *strip)
{
    size_t padded = strip->count;

    for (; padded % KERNEL_STEP; padded++) {
        if (strip->in_float)
            strip->floats[TARGET][padded] = strip->floats[GOLDEN][padded] = 0;
        else
            strip->doubles[TARGET][padded] = strip->doubles[GOLDEN][padded] = 0;
    }
    if (!strip->in_float)
        return kernel->sum_doubles(strip->doubles[TARGET], strip->doubles[GOLDEN], padded);
    return kernel->sum_floats(strip->floats[TARGET], strip->floats[GOLDEN], padded);
}

/* Nearly all strips are finite, so the kernel does not look: its sums tell. */
static bool all_finite(const struct sums *sums)
{
    return isfinite(sums->target_square) && isfinite(sums->golden_square);
}

static struct difference measure_nonfinite(const struct kernel *kernel, struct strip *strip)
{
    struct difference difference = {.count = strip->count};

    if (strip->in_float)
        clear_nonfinite_floats(strip->floats[TARGET], strip->floats[GOLDEN], strip->count, &difference);
    else
        clear_nonfinite_doubles(strip->doubles[TARGET], strip->doubles[GOLDEN], strip->count, &difference);
    difference.sums = sum_strip(kernel, strip);
    return difference;
}

static struct difference measure_strip(const struct kernel *kernel, struct strip *strip)
{
    struct difference difference = {.count = strip->count, .sums = sum_strip(kernel, strip)};

    return all_finite(&difference.sums) ? difference : measure_nonfinite(kernel, strip);
}

/* A lone element keeps its NaN or infinity, and has its relative error in float whatever its dtype, as long
 * as a float can hold it. Both are as in msprobe. */
static struct difference measure_lone(const struct kernel *kernel, struct strip *strip)
{
    double target = strip->doubles[TARGET][0], golden = strip->doubles[GOLDEN][0];
    struct difference difference = measure_strip(kernel, strip);
    bool too_large = isfinite(target) && isfinite(golden) && MAX(fabs(target), fabs(golden)) > FLT_MAX;
    bool too_small = golden != 0 && (float)golden == 0;

    difference.sums.max_error = fabs(target - golden);
    if (!too_large && !too_small) {
        float shift = golden == 0 ? FLT_EPSILON : 0, base = (float)golden + shift;
        difference.sums.max_relative = fabsf(((float)target + shift - base) / base);
    }
    return difference;
}

static bool read_strip(struct tensor_reader **readers, enum reading reading, struct strip *strip, struct error *err)
{
    for (int side = 0; side < SIDES; side++) {
        void *out = reading == READ_FLOATS ? (void *)strip->floats[side] : strip->doubles[side];
        if (!tensor_read(readers[side], reading, strip->first, strip->count, out, err))
            return false;
    }
    return true;
}

static const float *as_floats(const struct tensor_pass *pass, int side, const void *raw, struct strip *strip)
{
    if (pass->sides[side].dtype == DTYPE_FLOAT32)
        return raw;
    dtype_to_floats(pass->sides[side].dtype, pass->meter->kernel, strip->floats[side], raw, strip->count);
    return strip->floats[side];
}

static struct element_counts count_floats(const struct tensor_pass *pass, const float *target, const float *golden,
                                          size_t count)
{
    struct element_counts counts = tolerance_count_floats(pass->tolerance, target, golden, count);

    if (pass->tolerance->wants_ranges) {
        counts.ranges[TARGET] = pass->meter->kernel->range_floats(target, count);
        counts.ranges[GOLDEN] =
            target == golden ? counts.ranges[TARGET] : pass->meter->kernel->range_floats(golden, count);
    }
    return counts;
}

/* What sum_strip() gives, from the elements where they were read. False if they do not lie ready. */
static bool sum_in_place(const struct tensor_pass *pass, struct tensor_reader **readers, struct strip *strip,
                         struct difference *part)
{
    const struct kernel *kernel = pass->meter->kernel;
    enum dtype dtype = pass->sides[TARGET].dtype;

    if (!strip->in_float || strip->count % KERNEL_STEP)
        return false;
    const void *target = tensor_peek(readers[TARGET], strip->first, strip->count);
    const void *golden = tensor_peek(readers[GOLDEN], strip->first, strip->count);
    if (!target || !golden)
        return false;
    const float *floats = as_floats(pass, TARGET, target, strip);
    /* Weights, and all that comes before a fault, are often the same to the bit. */
    bool is_same = dtype == pass->sides[GOLDEN].dtype && memcmp(target, golden, strip->count * dtypes[dtype].size) == 0;
    const float *theirs = is_same ? floats : as_floats(pass, GOLDEN, golden, strip);
    part->sums =
        is_same ? kernel->sum_equal_floats(floats, strip->count) : kernel->sum_floats(floats, theirs, strip->count);
    if (pass->tolerance)
        part->elements = count_floats(pass, floats, theirs, strip->count);
    return true;
}

static struct element_counts count_elements(const struct tensor_pass *pass, struct tensor_reader **readers,
                                            const struct strip *strip)
{
    if (strip->in_float)
        return count_floats(pass, strip->floats[TARGET], strip->floats[GOLDEN], strip->count);
    struct element_counts counts =
        tolerance_count_doubles(pass->tolerance, strip->doubles[TARGET], strip->doubles[GOLDEN], strip->count);
    const struct dtype_info *ours = &dtypes[pass->sides[TARGET].dtype], *theirs = &dtypes[pass->sides[GOLDEN].dtype];

    for (int side = 0; pass->tolerance->wants_ranges && side < SIDES; side++)
        counts.ranges[side] = plain_range_doubles(strip->doubles[side], strip->count);
    /* A double has dropped the last bits of a large integer. */
    if (!counts.unequal && ours->family == FAMILY_INTEGER && theirs->family == FAMILY_INTEGER &&
        ours->size == theirs->size) {
        const void *target = tensor_peek(readers[TARGET], strip->first, strip->count);
        const void *golden = tensor_peek(readers[GOLDEN], strip->first, strip->count);

        counts.unequal = counts.intolerable =
            target && golden && memcmp(target, golden, strip->count * ours->size) != 0;
    }
    return counts;
}

static bool read_and_measure(const struct tensor_pass *pass, struct tensor_reader **readers, struct strip *strip,
                             struct difference *part, struct error *err)
{
    const struct kernel *kernel = pass->meter->kernel;

    *part = (struct difference){.count = strip->count};
    bool was_summed = sum_in_place(pass, readers, strip, part);
    if (was_summed && all_finite(&part->sums))
        return true;
    if (!read_strip(readers, strip->in_float ? READ_FLOATS : READ_REAL, strip, err))
        return false;
    if (pass->visit)
        pass->visit(pass->context, strip->doubles[TARGET], strip->doubles[GOLDEN], strip->count);
    if (pass->count == 1)
        *part = measure_lone(kernel, strip);
    else
        *part = was_summed ? measure_nonfinite(kernel, strip) : measure_strip(kernel, strip);
    if (pass->tolerance)
        part->elements = count_elements(pass, readers, strip);
    return true;
}

static bool read_block(const struct tensor_pass *pass, struct arena *scratch, uint64_t first, uint64_t end,
                       struct difference *total, struct error *err)
{
    const struct kernel *kernel = pass->meter->kernel;
    enum dtype_family target = dtypes[pass->sides[TARGET].dtype].family,
                      golden = dtypes[pass->sides[GOLDEN].dtype].family;
    struct tensor_reader *readers[SIDES];
    struct strip strip;

    for (int side = 0; side < SIDES; side++)
        readers[side] = tensor_reader_create(scratch, &pass->sides[side], end, kernel);
    strip.in_float = target == FAMILY_FLOAT && golden == FAMILY_FLOAT && pass->count > 1 && !pass->visit;
    for (strip.first = first; strip.first < end; strip.first += STRIP) {
        strip.count = MIN(end - strip.first, STRIP);
        struct difference part;
        if (!read_and_measure(pass, readers, &strip, &part, err))
            return false;
        if (target == FAMILY_COMPLEX || golden == FAMILY_COMPLEX) {
            if (!read_strip(readers, READ_IMAGINARY, &strip, err))
                return false;
            for (size_t i = 0; i < strip.count; i++)
                part.imaginary_differs |= !same_value(strip.doubles[TARGET][i], strip.doubles[GOLDEN][i]);
        }
        difference_add(total, &part);
    }
    return true;
}

static void measure_block(void *context, size_t block, unsigned worker)
{
    struct tensor_pass *pass = context;
    struct arena *scratch = &pass->meter->scratch[worker];
    uint64_t first = (uint64_t)block * BLOCK, end = MIN(first + BLOCK, pass->count);
    struct difference total = {0};
    struct error err;

    if (!read_block(pass, scratch, first, end, &total, &err))
        first_error_offer(&pass->failures, block, &err);
    arena_reset(scratch);
    pass->blocks[block] = total;
    if (pass->progress)
        pass->progress->report(pass->progress->context, (double)(end - first) / (double)pass->count);
}

/* The elements that pass, in the given order of dimensions, between two neighbours in the file. */
static uint64_t scatter_of(const struct tensor *tensor, const unsigned *order)
{
    uint64_t passed = 1, scatter = 1, least_stride = UINT64_MAX;

    for (unsigned i = tensor->dims; i-- > 0; passed *= tensor->sizes[order[i]]) {
        uint64_t stride = tensor->strides[order[i]];
        if (stride && stride < least_stride) {
            least_stride = stride;
            scatter = passed;
        }
    }
    return scatter;
}

static void order_as_stored(const struct tensor *tensor, unsigned *order)
{
    for (unsigned dim = 0; dim < tensor->dims; dim++) {
        unsigned at = dim;
        for (; at > 0 && tensor->strides[order[at - 1]] < tensor->strides[dim]; at--)
            order[at] = order[at - 1];
        order[at] = dim;
    }
}

/* No metric depends on the order of the pairs, so both sides may be walked as one of them is stored. Two
 * transposed tensors then cost no more than two plain ones. */
static void choose_order(struct tensor *sides)
{
    unsigned orders[SIDES][TENSOR_DIMS_MAX] = {0};
    uint64_t costs[SIDES];

    for (int side = 0; side < SIDES; side++)
        tensor_squeeze(&sides[side]);
    for (int side = 0; side < SIDES; side++) {
        order_as_stored(&sides[side], orders[side]);
        costs[side] = scatter_of(&sides[TARGET], orders[side]) + scatter_of(&sides[GOLDEN], orders[side]);
    }
    for (int side = 0; side < SIDES; side++)
        tensor_permute(&sides[side], orders[costs[TARGET] < costs[GOLDEN] ? TARGET : GOLDEN]);
}

static bool run_pass(struct tensor_pass *pass, struct difference *difference)
{
    size_t block_count = (pass->count - 1) / BLOCK + 1;

    assert(pass->count > 0 && tensor_shapes_agree(&pass->sides[TARGET], &pass->sides[GOLDEN]));
    if (pass->sides[TARGET].kind == TENSOR_FILE && pass->sides[GOLDEN].kind == TENSOR_FILE)
        choose_order(pass->sides);
    pass->blocks = xcalloc(block_count, sizeof *pass->blocks);
    parallel_for(pass->meter->parallel, block_count, measure_block, pass);
    *difference = pass->blocks[0];
    for (size_t i = 1; i < block_count; i++)
        difference_add(difference, &pass->blocks[i]);
    free(pass->blocks);
    return pass->failures.count == 0;
}

bool tensors_measure(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                     const struct block_progress *progress, struct difference *difference, struct error *err)
{
    struct tensor_pass pass = {meter, progress, {*target, *golden}, tensor_count(target), .failures = FIRST_ERROR(err)};

    return run_pass(&pass, difference);
}

bool tensors_check(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                   const struct tolerance *tolerance, struct difference *difference, struct error *err)
{
    struct tensor_pass pass = {
        meter, NULL, {*target, *golden}, tensor_count(target), .tolerance = tolerance, .failures = FIRST_ERROR(err)};

    return run_pass(&pass, difference);
}

bool tensors_visit(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                   element_visitor *visit, void *context, struct difference *difference, struct error *err)
{
    struct tensor_pass pass = {
        meter, NULL, {*target, *golden}, tensor_count(target), .visit = visit, .context = context};
    struct arena scratch = {0};

    assert(pass.count > 0 && tensor_shapes_agree(target, golden));
    *difference = (struct difference){0};
    bool ok = read_block(&pass, &scratch, 0, pass.count, difference, err);
    arena_free(&scratch);
    return ok;
}
