/* whole_values.h - turns a trace of two assembled runs, which has one rank's part of each value, into one of whole
 * tensors. What cannot be told is not compared, and a later call answers for it. */
#pragma once

#include "engine/assemble/relation.h"
#include "engine/diagnose/trace.h"

enum whole_state {
    WHOLE_NONE, /* No pair of tensors. */
    WHOLE_UNTOLD,
    WHOLE_TOLD,
    WHOLE_REDUCED,   /* Partial sums, for which the result of their reduction stands. */
    WHOLE_UNREDUCED, /* Judged as copies, although they add up to the other run's tensor. */
};

struct whole_value {
    struct relation relation;   /* Its groups are NULL for a value without a partner. */
    const struct value *golden; /* In the golden run's dump, before a whole takes its place in the trace. */
    uint8_t state;
};

/* All zeros is an empty one. */
struct whole_values {
    struct whole_value *items; /* For each value pair. */
    bool has_tied_weights;
    struct arena *arenas; /* For each worker. They hold the trace's new values. */
    size_t arena_count;
};

/* Returns what trace_measure_elements() does. */
size_t whole_values_measure(struct whole_values *values, struct trace *trace, const struct assembly *target,
                            const struct assembly *golden, const struct meter *meter, struct error *err);
void whole_values_fini(struct whole_values *values);

/* Measures one turn (split_pair_turns()) by statistics. Neither side may be terms. */
void value_pair_measure_turn(struct value_pair *value, struct arena *arena, const struct split_pair *parts, size_t turn,
                             double scale);
/* Orders value pairs, with those that have no degree of error last. */
float value_pair_badness(const struct value_pair *value);
