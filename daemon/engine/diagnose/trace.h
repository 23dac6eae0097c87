/* trace.h - one rank's calls beside their golden ones, with the error of every value.
 *
 * This is all that the judge sees. align.h makes one from two dumps, each of which may be that of a whole
 * replica. It lives as long as its arena.
 */
#pragma once

#include "engine/diagnose/method.h"
#include "engine/measure/value_pair.h"
#include "engine/model/run.h"
#include "engine/model/tree.h"

struct call_pair {
    const struct call *target, *golden; /* `golden` is NULL for a call without a partner. */
    uint32_t first_value, value_count;  /* One for each value of the target, in order. */
    uint32_t forward;                   /* Of a backward or gradients call. */
    uint32_t recomputes;                /* The module call that it repeats. */
    uint32_t parent;                    /* The module call around a forward call. */
    /* Calls that only the golden run makes, between this one and the one before. */
    uint32_t first_absent, absent_count;
    bool is_rewritten; /* Both sides have calls here that the other lacks, so the pairing is a guess. */
};

/* What layouts/batches.h found, where the runs cut the batch in different ways. Otherwise all zeros. */
struct batch_facts {
    bool is_folded, skips_experts;
    bool is_ragged; /* Its parts differ in size, as a prefill and the decoding steps do. */
    bool is_padded; /* One run has more rows, so their tensors were not compared. */
    const struct value_pair
        *first_outside;            /* Then: the first result of a module that leaves the range of the padded run's. */
    const struct call *far_module; /* Then: the first module whose result reaches much further in one run, or NULL. */
    const struct value_pair *far_result;
    const struct value_pair *loss; /* Of the whole batch, or NULL. */
    /* A weight's gradient whose ranks' terms cannot add up to the other run's, or NULL; and how near the Norms can
     * come. */
    const struct value_pair *odd_gradient;
    double odd_norms[SIDE_COUNT];
    double gradient_scale; /* By which the target's backward pass is rightly larger. */
    size_t pass_counts[SIDE_COUNT];
    /* One run's batch is smaller by a whole number of its parts: how many it has, and how many would fit. Else 0. */
    uint32_t parts_seen, parts_wanted;
    enum side smaller_side;
};

struct trace {
    const struct dump *target, *golden; /* `golden` is NULL for a run on its own. */
    struct call_pair *calls;            /* One for each call of the target, in order. */
    struct value_pair *values;
    uint32_t call_count, value_count;
    const struct call **absent; /* The golden run's forward calls that have no partner, in order. */
    uint32_t absent_count;
    bool names_files;      /* Some pair has a saved tensor. */
    double loss_scale;     /* The target's over the golden run's. */
    float quantised_noise; /* The most that a quantised module brings, or 0. */
    struct batch_facts batch;
};

/* A call's value pairs, and the end of them. */
static inline const struct value_pair *call_values(const struct trace *trace, const struct call_pair *pair)
{
    return trace->values + pair->first_value;
}

static inline const struct value_pair *call_end(const struct trace *trace, const struct call_pair *pair)
{
    return trace->values + pair->first_value + pair->value_count;
}

static inline uint32_t value_index(const struct trace *trace, const struct value_pair *value)
{
    return (uint32_t)(value - trace->values);
}

/* Gradients have no stack, and a backward call has that of its forward call. */
static inline const struct call_pair *call_caller(const struct trace *trace, const struct call_pair *pair)
{
    return pair->forward == NO_INDEX ? pair : &trace->calls[pair->forward];
}

/* The module call that a call is, or lies in. NULL at the top. */
const struct call_pair *call_module(const struct trace *trace, const struct call_pair *pair);

/* Whether it was held against a golden value or, in a run on its own, could be checked. */
bool value_is_compared(const struct trace *trace, const struct value_pair *value);

/* The roundoff that a pair's dtypes bring to all later calls. That of 8 bits goes only where their tensors go. */
static inline float shared_roundoff(const struct value_pair *value)
{
    float roundoff = value_pair_roundoff(value);

    return roundoff > method.roundoff_most ? method.roundoff_least : MAX(roundoff, method.roundoff_least);
}

/* What many rules ask of a whole trace, counted in one pass. */
struct census {
    uint32_t compared_calls, compared_values, exact_values;
    uint32_t floats, unlike_dtypes, first_unlike; /* Of the tensors of floats with a partner. */
    uint32_t blank_floats;                        /* They lack extremes on either side, or elements. */
    /* The largest of each. `healthy_error` is negative without a healthy run. */
    float roundoff, golden_roundoff, shared_roundoff, healthy_error;
    bool has_modules, has_backward;
    bool both_go_backward, both_update; /* A backward call has a partner; and so has one that changes a weight. */
};

struct census trace_census(const struct trace *trace);

/* Measures by their elements all pairs whose two files were saved. Returns how many could not be read, with the first
 * reason in `err`; those keep the errors of their statistics. */
size_t trace_measure_elements(struct trace *trace, const struct meter *meter, struct error *err);
