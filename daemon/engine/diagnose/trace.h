/* trace.h - one rank's calls beside their golden ones, with the error of every value.
 *
 * This is all that the judge sees. align.h makes one from two dumps; anything else that can pair calls and
 * measure values, such as a merge of parallel ranks, may make one too. It lives as long as its arena.
 */
#pragma once

#include "engine/measure/value_pair.h"
#include "engine/model/dump.h"

struct call_pair {
    const struct call *target, *golden; /* `golden` is NULL for a call without a partner. */
    uint32_t first_value, value_count;  /* One for each value of the target, in order. */
    uint32_t forward;                   /* Of a backward or gradients call. */
    uint32_t parent;                    /* The module call around a forward call. */
    /* Calls that only the golden run makes, between this one and the one before. */
    uint32_t first_absent, absent_count;
    bool is_rewritten; /* Both sides have calls here that the other lacks, so the pairing is a guess. */
};

struct trace {
    const struct dump *target, *golden; /* `golden` is NULL for a run on its own. */
    struct call_pair *calls;            /* One for each op of the target, in order. */
    struct value_pair *values;
    uint32_t call_count, value_count;
    const struct call **absent; /* The golden run's forward calls that have no partner, in order. */
    uint32_t absent_count;
    double loss_scale; /* The target's over the golden run's. */
};

/* Measures by their elements all pairs whose two files were saved. Returns how many could not be read, with the first
 * reason in `err`; those keep the errors of their statistics. */
size_t trace_measure_elements(struct trace *trace, const struct meter *meter, struct error *err);
