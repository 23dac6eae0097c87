#include "engine/diagnose/flow.h"

#include <assert.h>

#include "engine/infer/garbage.h"

static struct value_sides sides_of(const void *pairs, uint32_t value)
{
    const struct value_pair *pair = (const struct value_pair *)pairs + value;

    return (struct value_sides){pair->target, pair->golden};
}

struct flow flow_find(struct arena *arena, const struct trace *trace)
{
    struct dataflow_input input = {trace->target, sides_of, trace->values, .is_fully_paired = true};
    uint32_t *backward = ARENA_ARRAY(arena, uint32_t, trace->call_count + 1);

    assert(trace->call_count == trace->target->call_count);
    memset(backward, 0xff, trace->call_count * sizeof *backward);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *pair = &trace->calls[i];

        input.has_apis |= !call_is_module(pair->target);
        input.is_fully_paired &= pair->golden != NULL;
        if (pair->target->phase == PHASE_BACKWARD && pair->forward != NO_INDEX)
            backward[pair->forward] = i;
    }
    return (struct flow){trace, dataflow_infer(arena, &input), backward, input.has_apis};
}

uint32_t flow_producer(const struct flow *flow, uint32_t value)
{
    enum { STEPS_MAX = 8 };

    /* A cast or a slice is first seen as an input, which in turn has a source. */
    for (size_t i = 0; i < STEPS_MAX && (value = flow->links[value].source) != NO_INDEX; i++)
        if (flow->trace->values[value].is_output)
            return flow->links[value].call;
    return NO_INDEX;
}

bool flow_may_hold_garbage(const struct flow *flow, uint32_t value)
{
    return value_garbage(flow->trace->calls[flow->links[value].call].target, flow->trace->values[value].target) !=
           GARBAGE_NO;
}

const struct value_pair *call_floats(const struct trace *trace, const struct call_pair *pair, bool output, size_t n)
{
    /* Operands come first and results last, so a call with a long list of tensors costs no more than another. */
    enum { REACH = 24 };
    const struct value_pair *value = trace->values + pair->first_value, *end = value + pair->value_count;

    if (pair->value_count > REACH && output)
        value = end - REACH;
    else if (pair->value_count > REACH)
        end = value + REACH;
    for (; value < end; value++)
        if (value->content == CONTENT_FLOATS && value->is_output == output && n-- == 0)
            return value;
    return NULL;
}
