#include "engine/diagnose/align.h"

#include "engine/diagnose/loss_scale.h"
#include "engine/measure/value_pair.h"

/* Tells each call which golden calls were passed over just before its partner. */
static void list_absent(struct trace *trace, struct arena *arena, const bool *is_paired)
{
    const struct dump *golden = trace->golden;
    uint32_t *before = ARENA_ARRAY(arena, uint32_t, golden->call_count);
    uint32_t *run = ARENA_ARRAY(arena, uint32_t, golden->call_count);
    uint32_t start = 0;

    trace->absent = ARENA_ARRAY(arena, const struct call *, golden->call_count + 1);
    for (size_t i = 0; i < golden->call_count; i++) {
        if (is_paired[i]) {
            before[i] = start;
            run[i] = trace->absent_count - start;
            start = trace->absent_count;
        } else if (golden->calls[i].phase == PHASE_FORWARD) {
            trace->absent[trace->absent_count++] = &golden->calls[i];
        }
    }
    for (struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        if (pair->golden) {
            pair->absent_count = run[pair->golden - golden->calls];
            pair->first_absent = before[pair->golden - golden->calls];
        }
    }
}

static float misfit(const struct value_pair *value)
{
    return value->gap == GAP_COUNT || !value->golden ? 1 : value->error;
}

/* a + b against b + a. */
static void try_swapping(const struct call_pair *call, struct value_pair *values)
{
    struct value_pair first, second;

    if (call->value_count < 3 || call->golden->value_count < 3 || call->target->phase != PHASE_FORWARD ||
        MIN(misfit(&values[0]), misfit(&values[1])) < 0.02F || value_is_output(&values[1]) ||
        !call_has(call->target, OP_COMMUTES))
        return;
    value_pair_measure(&first, values[0].target, &call->golden->values[1]);
    value_pair_measure(&second, values[1].target, &call->golden->values[0]);
    if (4 * (misfit(&first) + misfit(&second)) < misfit(&values[0]) + misfit(&values[1])) {
        values[0] = first;
        values[1] = second;
    }
}

struct trace trace_align(struct arena *arena, struct pair_side target, struct pair_side golden, struct mapping *mapping)
{
    struct trace trace = {.target = target.dump,
                          .tree = target.tree,
                          .golden = golden.dump,
                          .loss_scale = 1,
                          .call_count = (uint32_t)target.dump->call_count};
    struct pairing pairing = {0};
    struct arena scratch = {0};

    if (golden.dump)
        pairing_make(&pairing, &scratch, target, golden, &(struct pair_policy){PAIR_BY_STRUCTURE, .mapping = mapping},
                     NULL);
    trace.calls = ARENA_ARRAY(arena, struct call_pair, trace.call_count + 1);
    trace.values = arena_alloc(arena, (target.dump->value_count + 1) * sizeof *trace.values);
    for (uint32_t i = 0; i < trace.call_count; i++) {
        const struct call *call = &target.dump->calls[i];
        const struct node *node = &target.tree->nodes[i];

        trace.calls[i] = (struct call_pair){
            .target = call,
            .golden = golden.dump ? pairing.calls[i].golden : NULL,
            .first_value = trace.value_count,
            .value_count = call->value_count,
            .forward = node_call_index(node->forward),
            .parent = call->phase == PHASE_FORWARD ? node_call_index(node->recorded_parent) : NO_INDEX,
            .is_rewritten = golden.dump && pairing.calls[i].is_guess,
        };
        for (uint32_t k = 0; k < call->value_count; k++)
            value_pair_measure(&trace.values[trace.value_count++], &call->values[k],
                               golden.dump ? pairing_value(&pairing, i, k).golden.value : NULL);
        if (trace.calls[i].golden)
            try_swapping(&trace.calls[i], &trace.values[trace.calls[i].first_value]);
    }
    if (golden.dump) {
        list_absent(&trace, arena, pairing.golden_is_paired);
        trace_remove_loss_scale(&trace, arena);
    }
    arena_free(&scratch);
    return trace;
}
