#include "engine/pair/train_infer.h"

#include "engine/formats/spelling.h"

enum { FUSED_VALUES_MAX = 256 }; /* Each line that shows them repeats all their names, and opens all their files. */

/* A module's name in training, and in the inference engine. */
static const struct {
    enum backend backend;
    struct str from, to;
} renames[] = {
    {BACKEND_FSDP, STR_INIT("q_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("k_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("v_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("gate_proj"), STR_INIT("gate_up_proj")},
    {BACKEND_FSDP, STR_INIT("up_proj"), STR_INIT("gate_up_proj")},
    {BACKEND_MEGATRON, STR_INIT("word_embeddings"), STR_INIT("embed_tokens")},
    {BACKEND_MEGATRON, STR_INIT("self_attention"), STR_INIT("self_attn")},
    {BACKEND_MEGATRON, STR_INIT("linear_qkv"), STR_INIT("qkv_proj")},
    {BACKEND_MEGATRON, STR_INIT("q_layernorm"), STR_INIT("q_norm")},
    {BACKEND_MEGATRON, STR_INIT("k_layernorm"), STR_INIT("k_norm")},
    {BACKEND_MEGATRON, STR_INIT("core_attention"), STR_INIT("attn")},
    {BACKEND_MEGATRON, STR_INIT("linear_proj"), STR_INIT("o_proj")},
    {BACKEND_MEGATRON, STR_INIT("router"), STR_INIT("gate")},
    {BACKEND_MEGATRON, STR_INIT("linear_fc1"), STR_INIT("gate_up_proj")},
    {BACKEND_MEGATRON, STR_INIT("linear_fc2"), STR_INIT("down_proj")},
};

/* The classes of module with whose calls a backward pass starts, and the next forward pass. */
static const struct {
    enum backend backend;
    struct str class_name;
    enum phase phase;
} pass_starts[] = {
    {BACKEND_FSDP, STR_INIT("Qwen2Model"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Qwen3Model"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Qwen3MoeModel"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Embedding"), PHASE_FORWARD},
    {BACKEND_MEGATRON, STR_INIT("GPTModel"), PHASE_BACKWARD},
    {BACKEND_MEGATRON, STR_INIT("Embedding"), PHASE_FORWARD},
    {BACKEND_MEGATRON, STR_INIT("VocabParallelEmbedding"), PHASE_FORWARD},
};

/* The values that have one key. Those of the side that splits its projections are chained. */
struct group {
    struct dumped_value *first_part, *last_part;
    size_t part_count, fused_count, fused_met;
};

struct value_list {
    const struct dump *dump;
    bool is_split;
    struct dumped_value *values; /* Those that take part, in order. */
    struct group **groups;       /* For each of them. */
    size_t count, at;
};

static struct module_name shared_name(enum backend backend, const struct callee *callee, bool is_training)
{
    struct module_name name = module_name_of(callee, !is_training              ? NESTED_FOR_INFERENCE
                                                     : backend == BACKEND_FSDP ? NESTED_BY_FSDP
                                                                               : NESTED_BY_MEGATRON);

    if (backend == BACKEND_FSDP && !is_training)
        return (struct module_name){name.layer, str_pop_last(&name.path)};
    for (size_t i = 0; i < ARRAY_LEN(renames); i++)
        if (renames[i].backend == backend && str_equal(renames[i].from, name.path))
            return (struct module_name){name.layer, renames[i].to};
    return name;
}

static void add_values(struct value_list *side, struct map *groups, const struct call *call, struct module_name name,
                       uint32_t number)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        struct str key = arena_printf(groups->arena, "%.*s\n%.*s\n%u %u%.*s", STR_ARG(name.layer), STR_ARG(name.path),
                                      call->phase, number, STR_ARG(value->place->suffix));
        struct map_entry *entry = map_put(groups, key, NULL);
        struct group *group = entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(groups->arena, struct group);
        struct dumped_value *added = &side->values[side->count];

        *added = (struct dumped_value){call, value, NULL};
        side->groups[side->count++] = group;
        group->fused_count += !side->is_split;
        if (!side->is_split)
            continue;
        if (group->part_count++)
            group->last_part->next = added;
        else
            group->first_part = added;
        group->last_part = added;
    }
}

/* The backward passes of the training run are left out, and the forward calls that remain are counted from 0. */
static struct value_list list_values(struct map *groups, const struct dump *dump, enum backend backend,
                                     bool is_training)
{
    struct value_list side = {dump, is_training == (backend == BACKEND_FSDP),
                              ARENA_ARRAY(groups->arena, struct dumped_value, dump->value_count),
                              .groups = ARENA_ARRAY(groups->arena, struct group *, dump->value_count)};
    uint32_t *turns = ARENA_ARRAY(groups->arena, uint32_t, dump->callee_count);
    enum phase pass = PHASE_FORWARD;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        for (size_t i = 0; is_training && i < ARRAY_LEN(pass_starts); i++)
            if (pass_starts[i].backend == backend && pass_starts[i].phase == call->phase &&
                str_equal(pass_starts[i].class_name, call->callee->name))
                pass = call->phase;
        if (pass == PHASE_FORWARD && call->phase != PHASE_OTHER && call->value_count)
            add_values(&side, groups, call, shared_name(backend, call->callee, is_training),
                       is_training && call->phase == PHASE_FORWARD ? turns[call->callee->index]++ : call->number);
    }
    return side;
}

/* The group of the side's next value, or NULL at its end. Parts are passed over once all their partners have come. */
static struct group *next_group(struct value_list *side)
{
    for (; side->at < side->count; side->at++) {
        struct group *group = side->groups[side->at];

        if (!group->fused_met || group->fused_met < group->fused_count)
            return group;
    }
    return NULL;
}

static bool is_alone(const struct group *group)
{
    return group && !(group->part_count && group->fused_count);
}

static struct dumped_value take(struct value_list *side, const struct group *group)
{
    struct dumped_value value = side->values[side->at];

    side->at += is_alone(group) || !side->is_split;
    value.next = is_alone(group) ? NULL : value.next;
    return value;
}

static struct str name_of_next(struct arena *arena, const struct value_list *side, const struct group *group)
{
    size_t at = side->at;

    while (side->groups[at] != group)
        at++;
    return value_name(arena, side->values[at].call->label, side->values[at].value);
}

/* Where either run's next value could come first, the target's does. */
static bool take_next(struct arena *arena, struct value_list *target, struct value_list *golden,
                      struct value_match *match, struct error *err)
{
    struct group *ours = next_group(target), *theirs = next_group(golden);

    if (is_alone(ours)) {
        match->target = take(target, ours);
    } else if (is_alone(theirs)) {
        match->golden = take(golden, theirs);
    } else if (ours != theirs) {
        return error_set(err,
                         "%s has %.*s before %.*s, but %s has their matches the other way round; --consistent_check "
                         "needs two dumps of one model at level L0",
                         target->dump->path, STR_ARG(name_of_next(arena, target, ours)),
                         STR_ARG(name_of_next(arena, target, theirs)), golden->dump->path);
    } else if (ours->part_count > FUSED_VALUES_MAX) {
        return error_set(err, "%s: %zu rows would be joined to meet %.*s, and the limit is %d",
                         (target->is_split ? target : golden)->dump->path, ours->part_count,
                         STR_ARG(name_of_next(arena, target->is_split ? golden : target, ours)), FUSED_VALUES_MAX);
    } else {
        *match = (struct value_match){take(target, ours), .golden = take(golden, ours)};
        ours->fused_met++;
    }
    return true;
}

bool pair_with_inference(struct pairing *pairing, struct arena *arena, enum backend backend, struct error *err)
{
    struct map groups;

    map_init(&groups, arena, pairing->target->value_count);
    struct value_list target = list_values(&groups, pairing->target, backend, true);
    struct value_list golden = list_values(&groups, pairing->golden, backend, false);
    struct value_match *next = ARENA_ARRAY(arena, struct value_match, target.count + golden.count);
    /* A value that only the golden run has goes with the target call before it. */
    struct call_match *match = &pairing->calls[target.count ? target.values->call - target.dump->calls : 0];

    for (; next_group(&target) || next_group(&golden); next++) {
        if (!take_next(arena, &target, &golden, next, err))
            return false;
        if (next->target.value) {
            match = &pairing->calls[next->target.call - target.dump->calls];
            match->golden = match->golden ? match->golden : next->golden.call;
        }
        match->values = match->value_count++ ? match->values : next;
    }
    return true;
}
