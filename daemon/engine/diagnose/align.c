#include "engine/diagnose/align.h"

#include <assert.h>

#include "engine/diagnose/loss_scale.h"

/* Tells each call which golden calls were passed over just before its partner. */
static void list_absent(struct trace *trace, struct arena *arena, const bool *is_paired)
{
    const struct dump *golden = trace->golden;
    uint32_t *before = ARENA_ARRAY(arena, uint32_t, golden->call_count + 1); /* Counted up to the last paired call. */

    trace->absent = arena_alloc(arena, golden->call_count * sizeof(const struct call *));
    for (size_t i = 0; i < golden->call_count; i++) {
        if (!is_paired[i] && golden->calls[i].phase == PHASE_FORWARD && !golden->calls[i].is_dry_run)
            trace->absent[trace->absent_count++] = &golden->calls[i];
        before[i + 1] = is_paired[i] ? trace->absent_count : before[i];
    }
    for (struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        if (pair->golden) {
            pair->first_absent = before[pair->golden - golden->calls];
            pair->absent_count = before[pair->golden - golden->calls + 1] - pair->first_absent;
        }
    }
}

static float misfit(const struct value_pair *value)
{
    return value->gap == GAP_COUNT || !value->golden ? 1 : value->error;
}

/* a + b against b + a. */
static void try_swapping(const struct call_pair *pair, struct value_pair *values)
{
    struct value_pair first, second;

    if (pair->value_count < 3 || pair->golden->value_count < 3 || pair->target->phase != PHASE_FORWARD ||
        MIN(misfit(&values[0]), misfit(&values[1])) < method.swap_error || values[1].is_output ||
        !call_has(pair->target, OP_COMMUTES))
        return;
    value_pair_measure(&first, values[0].target, &pair->golden->values[1]);
    value_pair_measure(&second, values[1].target, &pair->golden->values[0]);
    if (method.swap_gain * (misfit(&first) + misfit(&second)) < misfit(&values[0]) + misfit(&values[1])) {
        values[0] = first;
        values[1] = second;
    }
}

/* FSDP and ZeRO give each rank's optimizer a part of each weight. If only one run does, the next step's weights tell.
 */
static void set_aside_sharded_updates(struct trace *trace)
{
    const struct call_pair *first = trace->calls + trace->call_count;
    bool is_sharded = false;

    while (first > trace->calls && first[-1].target->phase == PHASE_FORWARD && !call_is_module(first[-1].target))
        first--;
    if (first == trace->calls || first == trace->calls + trace->call_count || first[-1].target->phase == PHASE_FORWARD)
        return;
    struct value_pair *values = trace->values + first->first_value, *end = trace->values + trace->value_count;
    for (const struct value_pair *value = values; value < end; value++)
        is_sharded |= value->gap == GAP_COUNT && value->content == CONTENT_FLOATS;
    for (struct value_pair *value = values; is_sharded && value < end; value++)
        if (value->content == CONTENT_FLOATS && value->gap != GAP_NONFINITE)
            value_pair_set_aside(value);
}

struct trace trace_align(struct arena *arena, struct pair_side target, struct pair_side golden, struct mapping *mapping,
                         struct arena *reused)
{
    struct trace trace = {target.dump, golden.dump, ARENA_ARRAY(arena, struct call_pair, target.dump->call_count + 1),
                          .call_count = (uint32_t)target.dump->call_count, .loss_scale = 1};
    struct pair_policy policy = {PAIR_BY_STRUCTURE, .mapping = mapping};
    bool is_assembled = target.tree->root->assembled != NULL;
    struct pairing pairing = {0};
    struct arena scratch = {0};

    if (golden.dump)
        pairing_make(&pairing, &scratch, target, golden, &policy, NULL);
    for (uint32_t i = 0; i < trace.call_count; i++) {
        const struct call *call = &target.dump->calls[i];
        const struct node *node = &target.tree->nodes[i];

        trace.calls[i] = (struct call_pair){
            .target = call,
            .golden = golden.dump && !call->is_dry_run ? pairing.calls[i].golden : NULL,
            .first_value = trace.value_count,
            .value_count = call->value_count,
            .forward = node_call_index(node->forward),
            .recomputes = node_call_index(node->recomputes),
            .parent = call->phase == PHASE_FORWARD ? node_call_index(node->recorded_parent) : NO_INDEX,
            .is_rewritten = golden.dump && pairing.calls[i].is_guess,
        };
        trace.value_count += call->value_count;
    }
    assert(trace.value_count == target.dump->value_count);
    if (reused)
        arena_reset(arena = reused);
    trace.values = arena_alloc(arena, (trace.value_count + 1) * sizeof *trace.values);
    for (uint32_t i = 0; i < trace.call_count; i++) {
        const struct call_pair *pair = &trace.calls[i];

        for (uint32_t k = 0; k < pair->value_count; k++)
            value_pair_measure(&trace.values[pair->first_value + k], &pair->target->values[k],
                               golden.dump && !pair->target->is_dry_run ? pairing_value(&pairing, i, k).golden.value
                                                                        : NULL);
        if (pair->golden)
            try_swapping(pair, &trace.values[pair->first_value]);
        for (const struct value_pair *value = call_values(&trace, pair); value < call_end(&trace, pair); value++)
            trace.names_files |= value->golden && (value_file(value->target).len || value_file(value->golden).len);
    }
    if (golden.dump) {
        list_absent(&trace, arena, pairing.golden_is_paired);
        trace_remove_loss_scale(&trace, arena);
        if (!is_assembled)
            set_aside_sharded_updates(&trace);
    }
    arena_free(&scratch);
    return trace;
}
