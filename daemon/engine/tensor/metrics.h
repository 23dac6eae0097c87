/* metrics.h - how far one tensor is from another, in one pass over both.
 *
 * The pass is cut into blocks of a fixed number of elements, whose results are added in order. So the
 * digits depend on neither the number of threads nor the kernel.
 */
#pragma once

#include "base/arena.h"
#include "base/parallel.h"
#include "engine/tensor/tensor.h"
#include "engine/tensor/tolerance.h"

/* Threads and their scratch memory. Any of the pool's workers may measure with it at the same time. */
struct meter {
    struct parallel *parallel;
    const struct kernel *kernel;
    struct arena *scratch; /* One for each worker. */
};

/* Chooses the fastest kernel. */
void meter_init(struct meter *meter, struct parallel *parallel);
void meter_fini(struct meter *meter);

/* Of the real parts. A position that is not finite counts as 0 on both sides, unless it is the only one. */
struct difference {
    uint64_t count;
    struct sums sums;
    bool nonfinite_moved;   /* The NaNs, or the infinities, are not at the same positions. */
    bool nonfinite_differs; /* That, or two infinities have different signs. */
    bool imaginary_differs;
    bool shares_nan;
    struct element_counts elements; /* Only from tensors_check(). */
};

/* Is told of each block, on the worker that read it, as a share of the whole pass. */
struct block_progress {
    void (*report)(void *context, double share);
    void *context;
};

/* The shapes must agree and have elements. `progress` may be NULL. */
bool tensors_measure(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                     const struct block_progress *progress, struct difference *difference, struct error *err);

/* The same pass, which also holds each element to the tolerance. */
bool tensors_check(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                   const struct tolerance *tolerance, struct difference *difference, struct error *err);

/* Sees the real parts of the next `count` elements. What it changes is measured as changed. */
typedef void element_visitor(void *context, double *target, double *golden, size_t count);

/* The same pass, but in row-major order and on the calling thread, and `visit` sees every element first. */
bool tensors_visit(const struct meter *meter, const struct tensor *target, const struct tensor *golden,
                   element_visitor *visit, void *context, struct difference *difference, struct error *err);

/* 1 if both sides are all but zero, and NaN if only one is. */
double difference_cosine(const struct difference *difference);
