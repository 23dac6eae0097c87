/* The groups that are one module call in the whole model become one call, and every other group a call of its own. Then
 * the ranks' trees give the new calls their parents. */
#include "engine/assemble/assembly.h"

#include <assert.h>

#include "base/first_error.h"
#include "engine/assemble/layers.h"
#include "engine/formats/spelling.h"
#include "engine/infer/structure.h"

enum { TRANSFER_REACH = 4 };

struct builder {
    struct assembly *assembly;
    struct grouping *grouping;
    const struct assembly_options *options;
    struct first_error failure;
    struct arena *arena;
    const struct callee ***callees; /* By rank (layers.h). */
    size_t callee_count, clashes;
    struct map wrappers; /* By label. */
};

static void load_rank(void *context, size_t rank, unsigned worker)
{
    struct builder *builder = context;
    struct grouping *grouping = builder->grouping;
    struct error err;

    (void)worker;
    grouping->ranks[rank] = builder->options->load(builder->options->context, &grouping->arenas[rank],
                                                   &builder->assembly->replica->ranks[rank], &err);
    if (!grouping->ranks[rank]) {
        first_error_offer(&builder->failure, rank, &err);
        return;
    }
    grouping->ranks[rank]->rank = MAX(builder->assembly->replica->ranks[rank].number, 0);
    tree_find_passes(grouping->ranks[rank], grouping->chunk_count);
}

/* An optimizer visits its own rank's weights, and every stage prepares its own batch. Only the loss is common. */
static bool is_outside_the_model(const struct builder *builder, const struct call_group *group)
{
    const struct node *node = group->lead;
    bool is_backward = node->call->phase == PHASE_BACKWARD;
    const struct node *forward = is_backward ? node->forward : node;

    if (node->pass == PASS_AFTER)
        return !builder->options->keeps_optimizer;
    if (!builder->options->by_passes || call_is_module(node->call) || (forward && forward->recorded_parent))
        return false;
    return node->pass != (is_backward ? PASS_BACKWARD : PASS_FORWARD) ||
           group->stage + 1 < builder->grouping->stage_count || node->chunk + 1 < builder->grouping->chunk_count;
}

static bool is_in_dry_run(const struct node *node)
{
    while (node->source->dump->has_dry_run && node->parent && !node->call->is_dry_run)
        node = node->parent;
    return node->call->is_dry_run;
}

/* An API is tagged with its rank, unless the replica's first rank makes it. */
static struct str label_in_whole(struct builder *builder, const struct call_group *group, const struct callee *callee)
{
    const struct node *lead = group->lead;

    if (lead->type != NODE_API)
        return label_with_callee(builder->arena, lead->call, callee);
    return group->stage || !group->members[0].node ? label_with_rank(builder->arena, lead->label, lead->source->rank)
                                                   : lead->label;
}

static void join_call(struct builder *builder, struct call_group *group)
{
    const struct callee *callee = group->lead->call->callee;
    struct map_entry *wrapper = NULL;

    if (callee->index != NO_INDEX)
        callee = builder->callees[grouping_rank(builder->grouping, group->lead_slice, group->stage)][callee->index];
    if (builder->grouping->stage_count > 1 && group->lead->type == NODE_MODULE && group->members[0].node &&
        callee->layer == NO_INDEX)
        wrapper = map_put(&builder->wrappers, label_in_whole(builder, group, callee), NULL);
    group->whole = wrapper && wrapper->pointer ? wrapper->pointer : ARENA_NEW(builder->arena, struct assembled_call);
    group->whole->assembly = builder->assembly;
    group->whole->callee = callee;
    if (wrapper)
        wrapper->pointer = group->whole;

    struct call_group **link = &group->whole->groups;
    while (*link && call_groups_compare(*link, group) < 0)
        link = &(*link)->next;
    group->next = *link;
    *link = group;
}

static void join_calls(struct builder *builder)
{
    struct assembly *assembly = builder->assembly;
    size_t capacity = 0;

    map_init(&builder->wrappers, builder->arena, 0);
    for (size_t i = 0; i < builder->grouping->count; i++) {
        struct call_group *group = builder->grouping->groups[i];
        const struct node *lead = group->lead;
        bool is_transfer = lead->is_dumped && lead->call->callee->is_distributed;

        group->transfers_before = (uint32_t)assembly->transfer_count;
        group->reductions_before = (uint32_t)assembly->reduction_count;
        if (is_transfer) {
            assembly->transfers =
                arena_make_room(builder->arena, assembly->transfers, assembly->transfer_count, &capacity, sizeof group);
            assembly->transfers[assembly->transfer_count++] = group;
            assembly->reduction_count += op_is_reduction(lead->call->callee->op);
        }
        if (builder->options->model_only && is_in_dry_run(lead))
            continue;
        if (builder->options->model_only && lead->is_dumped && !lead->first_child &&
            (is_transfer || is_outside_the_model(builder, group)))
            assembly->left_out += !is_transfer;
        else
            join_call(builder, group);
    }
}

static bool is_output(const struct value *value)
{
    return value->place->section >= SECTION_OUTPUT;
}

static uint32_t count_values(const struct call_group *group, bool outputs)
{
    uint32_t count = 0;

    for (size_t i = 0; i < group->lead->call->value_count; i++)
        count += is_output(&group->lead->call->values[i]) == outputs;
    return count;
}

static bool overflows(const struct call_group *group, bool in_outputs)
{
    for (struct split split = {.group = group}; split.index < group->lead->call->value_count; split.index++)
        for (size_t i = 0; i < group->count && is_output(split_value(&split)) == in_outputs; i++)
            if (value_finiteness(split_part(&split, i)) > SOME_MINUS_INFINITY)
                return true;
    return false;
}

static bool runs_backward(const struct assembled_call *call)
{
    return call->groups->lead->call->phase == PHASE_BACKWARD || call->groups->lead->call->phase == PHASE_GRADIENTS;
}

static void choose_ends(struct assembled_call *call)
{
    const struct call_group *last = call->groups;

    while (last->next)
        last = last->next;
    call->inputs = runs_backward(call) ? last : call->groups;
    call->outputs = call->own = runs_backward(call) ? call->groups : last;
    if (!call->groups->next)
        return;
    /* A backward call without outputs is dumped before its children, and any other call after them. */
    if (runs_backward(call) && !count_values(call->own, true))
        call->own = call->inputs;
    for (const struct call_group *group = call->groups; group; group = group->next) {
        if (!call->own->lead->is_dumped)
            call->own = group;
        if (overflows(group, true) && !overflows(call->outputs, true))
            call->outputs = group;
    }
    /* Where the outputs overflow, the later stages' inputs merely pass that on. */
    for (const struct call_group *group = call->groups; group; group = group->next)
        if (overflows(group, false) && !overflows(call->inputs, false) && !overflows(call->outputs, true))
            call->inputs = group;
}

static struct call create_call(struct builder *builder, const struct assembled_call *whole)
{
    const struct call *first = whole->inputs->lead->call, *last = whole->outputs->lead->call;
    struct call call = *whole->own->lead->call;

    call.callee = whole->callee;
    call.label = label_in_whole(builder, whole->own, whole->callee);
    call.values = first->values;
    call.value_count = first->value_count;
    if (first == last)
        return call;

    uint32_t inputs = count_values(whole->inputs, false);
    call.value_count = inputs + count_values(whole->outputs, true);
    struct value *values = ARENA_ARRAY(builder->arena, struct value, call.value_count);
    for (size_t i = 0; i < call.value_count; i++)
        values[i] = i < inputs ? first->values[i] : last->values[last->value_count - (call.value_count - i)];
    call.values = values;
    return call;
}

/* For a label that another call has. The first try tags it with its rank, and later ones with a number that is new. */
static struct str relabel(struct builder *builder, struct str label, const struct call_group *group, size_t try)
{
    return label_with_rank(builder->arena, label, try ? (int64_t)builder->clashes++ : group->lead->source->rank);
}

static const struct dump *create_dump(struct builder *builder)
{
    const struct grouping *grouping = builder->grouping;
    struct dump *dump = arena_copy(builder->arena, grouping->ranks[0]->dump, sizeof *dump);
    struct call *calls = arena_alloc(builder->arena, grouping->count * sizeof *calls);

    dump->calls = calls;
    dump->call_count = dump->value_count = 0;
    dump->callee_count = builder->callee_count;
    map_init(&dump->call_index, builder->arena, grouping->count);
    for (struct call_group **group = grouping->groups; group < grouping->groups + grouping->count; group++) {
        struct assembled_call *whole = (*group)->whole;
        bool added = false;

        if (whole && !whole->own)
            choose_ends(whole);
        if (!whole || whole->own != *group || !(*group)->lead->is_dumped)
            continue;
        struct call *call = &calls[whole->index = (uint32_t)dump->call_count++];
        *call = create_call(builder, whole);
        dump->value_count += call->value_count;
        for (size_t try = 0; !added; try++) {
            struct map_entry *entry = map_put(&dump->call_index, call->label, &added);

            if (added)
                entry->number = whole->index;
            else
                call->label = relabel(builder, call->label, *group, try);
        }
    }
    return dump;
}

static struct node *create_node(struct builder *builder, struct assembled_call *whole)
{
    struct tree *tree = builder->assembly->tree;

    if (whole->own->lead->is_dumped)
        return &tree->nodes[whole->index];
    if (!whole->own->lead->parent)
        return tree->root;

    struct call call = create_call(builder, whole);
    for (size_t try = 0; tree_find(tree, call.label); try++)
        call.label = relabel(builder, call.label, whole->own, try);
    return tree_add(tree, &call);
}

static void create_nodes(struct builder *builder)
{
    struct assembly *assembly = builder->assembly;
    const struct grouping *grouping = builder->grouping;

    assembly->nodes = ARENA_ARRAY(builder->arena, struct node **, assembly->replica->rank_count);
    for (size_t i = 0; i < assembly->replica->rank_count; i++)
        assembly->nodes[i] = ARENA_ARRAY(builder->arena, struct node *, grouping->ranks[i]->node_count);
    for (size_t at = 0; at < grouping->count; at++) {
        const struct call_group *group = grouping->groups[at];
        struct assembled_call *whole = group->whole;

        if (whole && !whole->node) {
            whole->node = create_node(builder, whole);
            whole->node->assembled = whole;
        }
        for (size_t i = 0; whole && i < group->count; i++)
            if (group->members[i].node)
                assembly->nodes[grouping_rank(grouping, i, group->stage)][group->members[i].node->index] = whole->node;
    }
}

/* What the rank's own tree knows holds in the whole too. */
static void link_node(const struct assembly *assembly, const struct assembled_call *whole)
{
    size_t rank = grouping_rank(&assembly->grouping, whole->own->lead_slice, whole->own->stage);
    const struct node *own = whole->own->lead;
    struct node *node = whole->node;

    node->recorded_parent = assembly_node(assembly, rank, own->recorded_parent);
    node->forward = assembly_node(assembly, rank, own->forward);
    node->backward = assembly_node(assembly, rank, own->backward);
    node->recomputes = assembly_node(assembly, rank, own->recomputes);
    node->micro_batch = own->micro_batch;
    node->pass = own->pass;
    node->type = own->type;
    node->parent_evidence = own->parent_evidence;
    node->is_listed = own->is_listed;
}

/* Gives `parent` those children of one rank's node that have no parent yet. A later stage's come first in a backward
 * call, and at the top they stay beside the calls that all stages make, so that they fall on the right page. */
static void adopt_children(struct assembly *assembly, struct node *parent, size_t rank, const struct node *own)
{
    if (!own->first_child)
        return;

    bool come_first = runs_backward(parent->assembled) && rank < assembly->grouping.stage_count;
    struct node *root = assembly->tree->root, *following = come_first ? parent->first_child : NULL;

    for (const struct node *child = own->first_child; child; child = child->next) {
        struct node *node = assembly_node(assembly, rank, child);

        if (!node || node->parent) {
            following = node && parent == root && node->parent == root ? node->next : following;
            continue;
        }
        if (following)
            node_move_before(node, following);
        else
            node_move(node, parent);
        tree_enlist(assembly->tree, node);
    }
}

/* A node gets one parent, which the root reaches already, so ranks that disagree about nesting make no cycle. */
static void build_tree(struct builder *builder)
{
    struct assembly *assembly = builder->assembly;
    const struct grouping *grouping = builder->grouping;
    struct tree *tree = assembly->tree = tree_create(builder->arena, create_dump(builder));

    tree->rank = grouping->ranks[0]->rank;
    tree->listed_count = grouping->ranks[0]->listed_count;
    tree->page_count = grouping->ranks[0]->page_count;
    create_nodes(builder);
    for (size_t i = 0; i < grouping->count; i++)
        if (grouping->groups[i]->whole && grouping->groups[i]->whole->own == grouping->groups[i])
            link_node(assembly, grouping->groups[i]->whole);
    for (struct node *node = tree->root; node; node = node->next_listed)
        for (const struct call_group *group = node->assembled->groups; group; group = group->next)
            for (size_t i = 0; i < group->count; i++)
                if (group->members[i].node && (i == 0 || group->has_strays))
                    adopt_children(assembly, node, grouping_rank(grouping, i, group->stage), group->members[i].node);
    tree_arrange(tree);
    assert(tree->count == tree->node_count);
}

bool assembly_make(struct assembly *assembly, struct arena *arenas, const struct replica *replica,
                   const struct assembly_options *options, struct parallel *parallel, struct error *err)
{
    const struct layout *layout = replica->layout;
    struct grouping *grouping = &assembly->grouping;
    struct builder builder = {assembly, grouping, options, FIRST_ERROR(err), .arena = arenas};

    *assembly = (struct assembly){.replica = replica};
    *grouping =
        (struct grouping){layout->mesh.sizes[AXIS_TENSOR], layout->mesh.sizes[AXIS_PIPELINE], layout->chunk_count,
                          ARENA_ARRAY(arenas, struct tree *, replica->rank_count), .arenas = arenas};
    parallel_for(parallel, replica->rank_count, load_rank, &builder);
    if (builder.failure.count)
        return false;
    grouping_make(grouping, options->by_passes, !options->model_only, parallel);
    builder.callees = layers_number(grouping, &builder.callee_count);
    join_calls(&builder);
    build_tree(&builder);
    return true;
}

void assembly_use_own_names(struct assembly *assembly)
{
    struct tree *tree = assembly->tree;
    struct callee **copies = ARENA_ARRAY(tree->arena, struct callee *, tree->callee_count);

    for (struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        const struct call *own = node->assembled->own->lead->call;
        struct call *call = (struct call *)node->call;
        struct callee **copy = &copies[call->callee->index];

        if (!*copy || !str_equal((*copy)->label, own->callee->label)) {
            *copy = arena_copy(tree->arena, own->callee, sizeof **copy);
            (*copy)->index = call->callee->index;
        }
        call->callee = *copy;
        call->label = node->label = own->label;
    }
}

struct split assembled_split(const struct assembled_call *call, size_t index)
{
    const struct call *whole = call->node->call;

    if (!is_output(&whole->values[index]))
        return (struct split){call->inputs, .index = (uint32_t)index};
    return (struct split){call->outputs,
                          .index = (uint32_t)(call->outputs->lead->call->value_count - (whole->value_count - index))};
}

/* The call's first tensor among its inputs or its outputs; with `like`, the first that agrees with that. */
static const struct value *find_tensor(const struct node *node, bool output, const struct value *like)
{
    for (size_t i = 0; node && i < node->call->value_count; i++) {
        const struct value *value = &node->call->values[i];

        if (value->form->kind == VALUE_TENSOR && is_output(value) == output && (!like || values_agree(value, like)))
            return value;
    }
    return NULL;
}

static bool reduces(const struct call_group *transfer, const struct split *terms)
{
    for (size_t i = 0; i < transfer->count; i++)
        if (!find_tensor(transfer->members[i].node, false, split_part(terms, i)))
            return false;
    return op_is_reduction(transfer->lead->call->callee->op);
}

bool assembly_reduce(const struct assembly *assembly, struct split *split)
{
    size_t at = split->group->transfers_before, end = MIN(at + TRANSFER_REACH, assembly->transfer_count);

    while (at < end && !reduces(assembly->transfers[at], split))
        at++;
    const struct value *output = at < end ? find_tensor(assembly->transfers[at]->lead, true, NULL) : NULL;
    if (!output)
        return false;

    struct split result = {assembly->transfers[at],
                           .index = (uint32_t)(output - assembly->transfers[at]->lead->call->values)};
    /* The dumper may record the result of an asynchronous call before there is one. */
    for (size_t i = 0; i < result.group->count; i++)
        if (!split_part(&result, i) || values_agree(split_part(&result, i), split_part(split, i)))
            return false;
    *split = result;
    return split_is_all(split, VALUE_TENSOR);
}

const struct node *assembly_find_transfer(const struct assembly *assembly, const struct split *split, size_t slice)
{
    const struct value *part = split_part(split, slice);
    size_t before = split->group->transfers_before;

    for (size_t i = 1; i <= MIN(before, TRANSFER_REACH); i++) {
        const struct node *transfer = assembly->transfers[before - i]->members[slice].node;

        if (find_tensor(transfer, true, part) && !find_tensor(transfer, false, part))
            return transfer;
    }
    return NULL;
}
