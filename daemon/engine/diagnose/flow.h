/* flow.h - the dataflow of a trace, and what else the judge asks about its calls. It lives as long as the arena. */
#pragma once

#include "engine/diagnose/trace.h"
#include "engine/infer/dataflow.h"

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

/* Whether nothing may have written the value yet, as a buffer that its call is about to fill. */
bool flow_may_hold_garbage(const struct flow *flow, uint32_t value);

/* The call's n-th tensor of floats among its outputs, or among its other values. NULL if it has fewer. */
const struct value_pair *call_floats(const struct trace *trace, const struct call_pair *pair, bool output, size_t n);

/* Whether the target has the same tensor in both. */
static inline bool values_repeat(const struct value_pair *a, const struct value_pair *b)
{
    return values_are_same_tensor(a->target, b->target);
}
