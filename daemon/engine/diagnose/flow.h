/* flow.h - dataflow, which dumps do not record, recovered from the values themselves.
 *
 * A tensor is known by its element count and its extremes, which survive reshapes, transposes and widening
 * casts. The golden side's are used where there are any, so a fault does not hide where a tensor came from.
 * Linear in the number of values; it lives as long as the arena.
 */
#pragma once

#include "engine/diagnose/trace.h"

/* For one value pair. Indexes are those of value pairs, or NO_INDEX. */
struct link {
    uint32_t call;   /* The index of its own call. */
    uint32_t source; /* Where the same tensor was last made, or else first seen. */
    /* The forward API inputs that take a source, latest first. */
    uint32_t last_use, previous_use;
    bool is_part;      /* It only shares an extreme with its source: a slice, a copy or a concatenation. */
    bool is_arrival;   /* Its source is the buffer of a receive that had not ended. */
    bool is_parameter; /* Some module lists it as one. */
};

struct flow {
    const struct trace *trace;
    struct link *links;
    uint32_t *backward; /* For each forward call, its backward call. */
    bool has_apis;
};

/* The row of a call. In a dump without APIs, a module such as ReLU has that of the API of its name. */
static inline const struct op *flow_op(const struct flow *flow, size_t call)
{
    const struct callee *callee = flow->trace->calls[call].target->callee;

    return flow->has_apis ? callee->op : callee->class_op;
}

struct flow flow_find(struct arena *arena, const struct trace *trace);

/* The call that made an input, or NO_INDEX. */
uint32_t flow_producer(const struct flow *flow, uint32_t value);

/* Whether an input is a buffer that its call is about to fill. */
bool flow_may_hold_garbage(const struct flow *flow, uint32_t value);

/* The call's n-th tensor of floats among its outputs, or among its other values. NULL if it has fewer. */
const struct value_pair *call_floats(const struct trace *trace, const struct call_pair *call, bool output, size_t n);

/* Whether the target has the same tensor in both. */
bool values_repeat(const struct value_pair *a, const struct value_pair *b);
