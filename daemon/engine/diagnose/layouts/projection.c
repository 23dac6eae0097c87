#include "engine/diagnose/layouts/projection.h"

/* For each call of the whole, its place among the rank's ops or NO_INDEX. */
static uint32_t *find_positions(struct arena *arena, const struct trace *whole, const struct model *model, size_t index)
{
    const struct rank_dump *rank = &model->ranks[index];
    uint32_t *positions = ARENA_ARRAY(arena, uint32_t, whole->call_count + 1);

    for (uint32_t i = 0; i < whole->call_count; i++) {
        const struct provenance *member = model_member(model, whole->calls[i].target, index / model->stage_count);

        positions[i] =
            member && member->own.rank == rank ? (uint32_t)(member->own.op - rank->files.dump->calls) : NO_INDEX;
    }
    return positions;
}

static uint32_t moved(const uint32_t *positions, uint32_t call)
{
    return call == NO_INDEX ? NO_INDEX : positions[call];
}

const struct judgement *judgement_project(struct arena *arena, const struct judgement *whole, const struct model *model,
                                          size_t index, bool blamed)
{
    const struct dump *dump = model->ranks[index].files.dump;
    const uint32_t *positions = find_positions(arena, whole->trace, model, index);
    struct trace *trace = arena_copy(arena, whole->trace, sizeof *trace);
    struct judgement *own = ARENA_NEW(arena, struct judgement);
    struct flow *flow = &own->flow;

    trace->target = dump;
    trace->call_count = (uint32_t)dump->call_count;
    trace->calls = ARENA_ARRAY(arena, struct call_pair, dump->call_count);
    *own = (struct judgement){.trace = trace,
                              .flow = whole->flow,
                              .outcomes = ARENA_ARRAY(arena, struct outcome, dump->call_count),
                              .first_flip = NO_INDEX};
    flow->trace = trace;
    flow->links = arena_copy(arena, flow->links, (trace->value_count + 1) * sizeof *flow->links);
    flow->backward = ARENA_ARRAY(arena, uint32_t, dump->call_count);
    for (uint32_t i = 0; i < trace->value_count; i++)
        flow->links[i].call = positions[flow->links[i].call];
    for (uint32_t i = 0; i < trace->call_count; i++) {
        trace->calls[i] = (struct call_pair){.target = &dump->calls[i], .forward = NO_INDEX, .parent = NO_INDEX};
        own->outcomes[i].status = CALL_UNMATCHED;
        flow->backward[i] = NO_INDEX;
    }
    for (uint32_t i = 0; i < whole->trace->call_count; i++) {
        uint32_t at = positions[i];
        struct call_pair call = whole->trace->calls[i];

        if (at == NO_INDEX)
            continue;
        call.target = &dump->calls[at];
        call.forward = moved(positions, call.forward);
        call.parent = moved(positions, call.parent);
        trace->calls[at] = call;
        flow->backward[at] = moved(positions, whole->flow.backward[i]);
        own->outcomes[at] = whole->outcomes[i];
        if (!blamed && own->outcomes[at].status == CALL_CAUSE)
            own->outcomes[at].status = CALL_INHERITS;
    }
    return own;
}
