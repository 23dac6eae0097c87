#include "engine/diagnose/align.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "engine/diagnose/loss_scale.h"
#include "engine/diagnose/sequence.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/measure/value_pair.h"

/* How far from its own place a value's partner is looked for. */
enum { VALUE_REACH = 64 };

/* The forward API calls of one module call, or the forward calls of one module. */
struct group {
    struct op_list calls;
    size_t capacity;
    struct str name;
    struct group *next;
};

struct groups {
    struct map by_name;
    struct group *first;
};

/* How a side's API calls are put into groups. */
enum grouping { GROUP_NOTHING, GROUP_ALL, GROUP_BY_PARENT };

struct side {
    const struct dump *dump;
    const struct tree *tree;
    struct groups apis, modules;
    uint32_t *parent, *forward, *backward; /* By op. */
    uint32_t *twin;                        /* A module call's recomputation. */
};

struct aligner {
    struct arena *arena;
    struct side target, golden;
    const struct align_hints *hints;
    struct trace trace;
    bool *is_taken; /* By golden op. */
};

static uint32_t index_of(const struct dump *dump, const struct call *call)
{
    return call ? (uint32_t)(call - dump->calls) : NO_INDEX;
}

static uint32_t *no_indexes(struct arena *arena, size_t count)
{
    return memset(arena_alloc(arena, (count + 1) * sizeof(uint32_t)), 0xff, count * sizeof(uint32_t));
}

static void groups_add(struct arena *arena, struct groups *groups, struct str name, const struct call *call)
{
    struct map_entry *entry = map_put(&groups->by_name, name, NULL);
    struct group *group = entry->pointer;

    if (!group) {
        group = entry->pointer = ARENA_NEW(arena, struct group);
        group->name = name;
        group->next = groups->first;
        groups->first = group;
    }
    group->calls.items = arena_make_room(arena, group->calls.items, group->calls.count, &group->capacity, sizeof call);
    group->calls.items[group->calls.count++] = call;
}

static struct op_list groups_find(const struct groups *groups, struct str name)
{
    const struct group *group = map_get(&groups->by_name, name);

    return group ? group->calls : (struct op_list){0};
}

static struct side read_side(struct arena *arena, struct aligned_side given, enum grouping grouping)
{
    const struct dump *dump = given.dump;
    size_t count = dump->call_count;
    struct side side = {dump,
                        given.tree,
                        .parent = no_indexes(arena, count),
                        .forward = no_indexes(arena, count),
                        .backward = no_indexes(arena, count),
                        .twin = no_indexes(arena, count)};

    map_init(&side.apis.by_name, arena, grouping == GROUP_BY_PARENT ? count / 4 : 0);
    map_init(&side.modules.by_name, arena, 0);
    for (uint32_t i = 0; i < count; i++) {
        const struct call *call = &dump->calls[i];

        const struct node *node = &given.tree->nodes[i];

        side.forward[i] = node_call_index(node->forward);
        side.backward[i] = node_call_index(node->backward);
        if (call->phase == PHASE_FORWARD) {
            struct str parent = node->recorded_parent ? node->recorded_parent->label : STR("");

            side.parent[i] = node_call_index(node->recorded_parent);
            if (call_is_module(call))
                groups_add(arena, &side.modules, call->callee->label, call);
            else if (grouping != GROUP_NOTHING)
                groups_add(arena, &side.apis, grouping == GROUP_BY_PARENT ? parent : STR(""), call);
        }
    }
    return side;
}

static void pair(struct aligner *aligner, const struct call *target, const struct call *golden)
{
    aligner->trace.calls[index_of(aligner->target.dump, target)].golden = golden;
    if (golden)
        aligner->is_taken[index_of(aligner->golden.dump, golden)] = true;
}

/* Returns the calls that are no recomputations, and gives them their twins. */
static struct op_list drop_recomputed(struct arena *arena, struct side *side, struct op_list calls)
{
    struct op_list originals = {ARENA_ARRAY(arena, const struct call *, calls.count + 1), 0};

    for (size_t i = 0; i < calls.count; i++) {
        const struct node *node = &side->tree->nodes[index_of(side->dump, calls.items[i])];

        if (node->recomputes)
            side->twin[node->recomputes->index] = node->index;
        else
            originals.items[originals.count++] = calls.items[i];
    }
    return originals;
}

static void pair_module_calls(struct aligner *aligner, struct op_list target, struct op_list golden)
{
    if (target.count != golden.count) {
        target = drop_recomputed(aligner->arena, &aligner->target, target);
        golden = drop_recomputed(aligner->arena, &aligner->golden, golden);
    }
    for (size_t i = 0; i < MIN(target.count, golden.count); i++) {
        uint32_t twin = aligner->target.twin[index_of(aligner->target.dump, target.items[i])];
        uint32_t golden_twin = aligner->golden.twin[index_of(aligner->golden.dump, golden.items[i])];

        pair(aligner, target.items[i], golden.items[i]);
        if (twin != NO_INDEX)
            pair(aligner, &aligner->target.dump->calls[twin],
                 golden_twin == NO_INDEX ? golden.items[i] : &aligner->golden.dump->calls[golden_twin]);
    }
}

static const struct call *hint_for(const struct aligner *aligner, const struct call *call)
{
    return aligner->hints ? aligner->hints->ops[index_of(aligner->target.dump, call)] : NULL;
}

static void pair_modules(struct aligner *aligner)
{
    struct map by_path;

    /* A module keeps its place when its class is swapped, as for a fused one. */
    map_init(&by_path, aligner->arena, 0);
    for (struct group *group = aligner->golden.modules.first; group; group = group->next)
        map_put(&by_path, group->calls.items[0]->callee->path, NULL)->pointer = group;
    for (const struct group *group = aligner->target.modules.first; group; group = group->next) {
        const struct call *hint = hint_for(aligner, group->calls.items[0]);
        struct op_list golden = groups_find(&aligner->golden.modules, hint ? hint->callee->label : group->name);
        const struct group *in_place = map_get(&by_path, group->calls.items[0]->callee->path);

        pair_module_calls(aligner, group->calls, golden.count || !in_place ? golden : in_place->calls);
    }
}

static void pair_api_group(struct aligner *aligner, const struct group *group, const struct call **partners)
{
    const struct call *parent = dump_find(aligner->target.dump, group->name);
    const struct call *golden_parent =
        parent ? aligner->trace.calls[index_of(aligner->target.dump, parent)].golden : NULL;
    struct op_list golden = groups_find(&aligner->golden.apis, golden_parent ? golden_parent->label : group->name);
    size_t paired = 0;
    bool respelled = false;

    if (parent && parent->phase == PHASE_FORWARD && !golden_parent)
        return;
    sequences_pair(group->calls, golden, partners);
    for (size_t i = 0; i < group->calls.count; i++) {
        pair(aligner, group->calls.items[i], partners[i]);
        paired += partners[i] != NULL;
        respelled |= partners[i] && !str_equal(partners[i]->callee->label, group->calls.items[i]->callee->label);
    }
    for (size_t i = 0; (respelled || (paired < group->calls.count && paired < golden.count)) && i < group->calls.count;
         i++)
        aligner->trace.calls[index_of(aligner->target.dump, group->calls.items[i])].is_rewritten = true;
}

static void pair_apis(struct aligner *aligner)
{
    const struct dump *dump = aligner->target.dump;
    const struct call **partners = ARENA_ARRAY(aligner->arena, const struct call *, dump->call_count + 1);

    for (const struct group *group = aligner->target.apis.first; group; group = group->next)
        pair_api_group(aligner, group, partners);
    /* A hint that only repeats the API's name knows less than the order of calls does. */
    for (size_t i = 0; aligner->hints && i < dump->call_count; i++) {
        const struct call *call = &dump->calls[i], *hint = hint_for(aligner, call);

        if (hint && call->phase == PHASE_FORWARD && !call_is_module(call) &&
            !str_equal(hint->callee->label, call->callee->label) &&
            (!aligner->trace.calls[i].golden ||
             !str_equal(aligner->trace.calls[i].golden->callee->label, hint->callee->label)))
            pair(aligner, call, hint);
    }
}

static const struct call *golden_backward(const struct side *golden, const struct call *forward)
{
    uint32_t index = index_of(golden->dump, forward);

    if (index != NO_INDEX && golden->backward[index] == NO_INDEX)
        index = golden->twin[index];
    return index == NO_INDEX || golden->backward[index] == NO_INDEX ? NULL
                                                                    : &golden->dump->calls[golden->backward[index]];
}

static const struct call *golden_gradients(const struct aligner *aligner, const struct call *call,
                                           const struct call *forward)
{
    struct str name =
        arena_concat(aligner->arena, forward->callee->label, str_skip(call->label, call->callee->label.len));

    return dump_find(aligner->golden.dump, name);
}

static void pair_the_rest(struct aligner *aligner)
{
    for (struct call_pair *call = aligner->trace.calls; call < aligner->trace.calls + aligner->trace.call_count;
         call++) {
        const struct call *op = call->target, *hint = hint_for(aligner, op);
        const struct call_pair *forward = call->forward == NO_INDEX ? NULL : &aligner->trace.calls[call->forward];

        if (op->phase == PHASE_FORWARD)
            continue;
        if (!forward)
            pair(aligner, op, hint ? hint : dump_find(aligner->golden.dump, op->label));
        else if (op->phase == PHASE_BACKWARD)
            pair(aligner, op, golden_backward(&aligner->golden, forward->golden));
        else if (forward->golden)
            pair(aligner, op, golden_gradients(aligner, op, forward->golden));
        call->is_rewritten = forward && forward->is_rewritten;
    }
}

/* Tells each call which golden calls were passed over just before its partner. */
static void list_absent(struct aligner *aligner)
{
    const struct dump *golden = aligner->golden.dump;
    struct trace *trace = &aligner->trace;
    uint32_t *before = no_indexes(aligner->arena, golden->call_count),
             *run = no_indexes(aligner->arena, golden->call_count);
    uint32_t start = 0;

    trace->absent = ARENA_ARRAY(aligner->arena, const struct call *, golden->call_count + 1);
    for (size_t i = 0; i < golden->call_count; i++) {
        if (aligner->is_taken[i]) {
            before[i] = start;
            run[i] = trace->absent_count - start;
            start = trace->absent_count;
        } else if (golden->calls[i].phase == PHASE_FORWARD) {
            trace->absent[trace->absent_count++] = &golden->calls[i];
        }
    }
    for (struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        if (call->golden) {
            call->absent_count = run[index_of(golden, call->golden)];
            call->first_absent = before[index_of(golden, call->golden)];
        }
    }
}

/* `next` is where the search starts, and moves past each partner, so ops of one form take one step a value. */
static const struct value *find_partner(const struct call *golden, const struct value *value, size_t *next)
{
    size_t count = golden->value_count;

    for (size_t step = 0; step < MIN(count, 2 * (size_t)VALUE_REACH); step++) {
        size_t at = (*next + (step < VALUE_REACH ? step : count + VALUE_REACH - 1 - step)) % count;
        const struct place *place = golden->values[at].place;

        if (place->section == value->place->section && str_equal(place->suffix, value->place->suffix)) {
            *next = at + 1;
            return &golden->values[at];
        }
    }
    return NULL;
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

static void measure_call(const struct aligner *aligner, const struct call_pair *call)
{
    struct value_pair *values = aligner->trace.values + call->first_value;
    const struct call *hint = call->golden ? hint_for(aligner, call->target) : NULL;
    /* The order of calls may have found another call of the API that the hint names. */
    bool is_hinted =
        hint && hint->phase == call->golden->phase && str_equal(hint->callee->label, call->golden->callee->label);
    size_t next = 0;

    for (uint32_t i = 0; i < call->value_count; i++) {
        const struct value *value = &call->target->values[i];
        const struct value *partner = is_hinted ? aligner->hints->values[call->first_value + i] : value;

        if (partner && hint != call->golden)
            partner = find_partner(call->golden, partner, &next);
        value_pair_measure(&values[i], value, call->golden ? partner : NULL);
    }
    if (call->golden)
        try_swapping(call, values);
}

static bool has_parents(struct aligned_side side)
{
    return side.tree && side.tree->listed_count;
}

bool dumps_line_up(const struct dump *target, const struct dump *golden)
{
    for (size_t i = 0; target->call_count == golden->call_count && i < target->call_count; i++)
        if (!str_equal(target->calls[i].label, golden->calls[i].label))
            return false;
    return target->call_count == golden->call_count;
}

struct trace trace_align(struct arena *arena, struct aligned_side target, struct aligned_side golden,
                         const struct align_hints *hints)
{
    bool use_parents = has_parents(target) && has_parents(golden);
    bool is_plain = !golden.dump || (!hints && dumps_line_up(target.dump, golden.dump));
    enum grouping grouping = is_plain ? GROUP_NOTHING : use_parents ? GROUP_BY_PARENT : GROUP_ALL;
    struct aligner aligner = {.arena = arena, .target = read_side(arena, target, grouping), .hints = hints};
    struct trace *trace = &aligner.trace;

    *trace = (struct trace){
        .target = target.dump, .golden = golden.dump, .loss_scale = 1, .call_count = (uint32_t)target.dump->call_count};
    trace->calls = ARENA_ARRAY(arena, struct call_pair, trace->call_count + 1);
    trace->values = arena_alloc(arena, (target.dump->value_count + 1) * sizeof *trace->values);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        trace->calls[i] = (struct call_pair){.target = &target.dump->calls[i],
                                             .golden = is_plain && golden.dump ? &golden.dump->calls[i] : NULL,
                                             .first_value = trace->value_count,
                                             .value_count = (uint32_t)target.dump->calls[i].value_count,
                                             .forward = aligner.target.forward[i],
                                             .parent = aligner.target.parent[i]};
        trace->value_count += trace->calls[i].value_count;
    }
    if (!is_plain) {
        aligner.golden = read_side(arena, golden, grouping);
        aligner.is_taken = ARENA_ARRAY(arena, bool, golden.dump->call_count + 1);
        pair_modules(&aligner);
        pair_apis(&aligner);
        pair_the_rest(&aligner);
        list_absent(&aligner);
    }
    for (uint32_t i = 0; i < trace->call_count; i++)
        measure_call(&aligner, &trace->calls[i]);
    if (golden.dump)
        trace_remove_loss_scale(trace, arena);
    return *trace;
}
