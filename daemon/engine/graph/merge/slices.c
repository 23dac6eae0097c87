/* The tensor-parallel merge. It goes by statistics alone: a parameter that differs among the ranks is taken
 * for slices of one tensor, and any other for a replica. Megatron's class names tell the exceptions. */
#include <stdlib.h>

#include "engine/formats/msprobe/labels.h"
#include "engine/graph/merge/statistics.h"
#include "engine/report/parameters.h"

enum { REDUCTIONS_TRIED_MAX = 256 }; /* For one matmul. Its own comes right after it. */

/* Which of a node's parameters to combine. */
enum selection {
    SELECT_ALL = 0,
    SELECT_DIFFERING = BIT(0),
    SELECT_INPUTS = BIT(1),
    /* Between a column-parallel and a row-parallel layer all is sliced, but for what enters and leaves. */
    SPARE_FIRST_INPUT = BIT(2),
    SPARE_OUTPUTS_AND_BIAS = BIT(3),
};

static struct tree *slice_graph(const struct merger *merger, size_t slice, size_t stage)
{
    return merger->graphs[slice * merger->stage_count + stage];
}

static struct node *find_peer(struct merger *merger, const struct node *node, size_t slice)
{
    const struct merge_record *record = node->merge;
    struct str name = node->label;

    if (record->untagged.len) {
        merger->name.len = 0;
        name_add_tagged(&merger->name, record->untagged, slice_graph(merger, slice, record->stage)->rank);
        name = buffer_str(&merger->name);
    }
    struct node *peer = tree_find(slice_graph(merger, slice, 0), name);
    return peer && peer->parent == node->parent->merge->peers[slice - 1] ? peer : NULL;
}

static bool find_peers(struct merger *merger, struct node *node)
{
    size_t count = merger->slice_count - 1;
    struct node **peers = arena_alloc(merger->arena, count * sizeof *peers);

    for (size_t slice = 1; slice <= count; slice++) {
        peers[slice - 1] = node->parent ? find_peer(merger, node, slice) : slice_graph(merger, slice, 0)->root;
        if (!peers[slice - 1])
            return false;
    }
    for (size_t i = 0; i < count; i++)
        peers[i]->merge->absorber = node;
    node->merge->peers = peers;
    node->merge->peer_count = count;
    return true;
}

static struct buffer *open_lines(struct merger *merger, const struct node *node)
{
    struct str lines = node->merge->lines;

    merger->text.len = 0;
    buffer_add(&merger->text, str_slice(lines, 0, lines.len ? lines.len - 1 : 0));
    return &merger->text;
}

static void close_lines(struct merger *merger, struct node *node)
{
    node->merge->lines = arena_concat(merger->arena, buffer_str(&merger->text), STR("]"));
}

static void add_ranks(struct buffer *lines, const struct node *node)
{
    merge_line_begin(lines);
    for (size_t i = 0; i < node_member_count(node); i++) {
        buffer_add(lines, i ? STR(", ") : STR("TP merge of ranks ["));
        buffer_add_int(lines, node_member(node, i)->source->rank);
    }
    buffer_add_char(lines, ']');
    merge_line_end(lines);
}

static bool is_spared(const struct place *place, unsigned selection)
{
    return (selection & SPARE_FIRST_INPUT && str_equal(place->suffix, STR(".input.0"))) ||
           (selection & SPARE_OUTPUTS_AND_BIAS &&
            (place->section == SECTION_OUTPUT || str_equal(place->suffix, STR(".parameters.bias"))));
}

static void combine(struct merger *merger, struct node *node, unsigned selection)
{
    size_t members = node_member_count(node);
    struct buffer *lines = NULL;

    if (members == 1)
        return;
    arena_reset(&merger->scratch);
    const struct shard *shards = node_shards(&merger->scratch, node);
    for (size_t i = 0; i < node->value_count; i++, shards += members) {
        const struct place *place = node->values[i].place;
        size_t count = shards_mergeable(shards, members);

        if (count == 0 || (selection & SELECT_INPUTS && place->section == SECTION_OUTPUT) ||
            (selection & SELECT_DIFFERING && !shards_differ(shards, count)))
            continue;
        if (!lines) {
            lines = open_lines(merger, node);
            add_ranks(lines, node);
        }
        if (!is_spared(place, selection))
            shards_combine(merger, node, i, shards, count, lines);
    }
    if (lines)
        close_lines(merger, node);
}

static bool is_call_of_class(const struct node *node, struct str direction, struct str class)
{
    struct str stem;

    return node->type == NODE_MODULE && name_split_call(node->label, direction, &stem) &&
           str_contains(str_pop_last(&stem), class) && stem.len;
}

static bool is_matmul(const struct node *node)
{
    return str_contains(node->label, STR("matmul"));
}

/* The value count if there is none. */
static size_t first_output(const struct node *node)
{
    size_t index = 0;

    while (index < node->value_count && node->values[index].place->section != SECTION_OUTPUT)
        index++;
    return index;
}

/* What a reduction with an output takes in. NULL for any other node. */
static const struct value *reduced_operand(const struct node *node)
{
    size_t operand = 0, output = first_output(node);

    if (!str_contains(node->label, STR("all_reduce"))) {
        if (!str_contains(node->label, STR("reduce_scatter_tensor")) &&
            !str_contains(node->label, STR("_reduce_scatter_base")))
            return NULL;
        operand = 1;
    }
    return operand < output && output < node->value_count ? &node->values[operand] : NULL;
}

static void take_reduced_output(struct merger *merger, struct node *matmul, const struct node *reduction)
{
    const struct value *reduced = &reduction->values[first_output(reduction)];

    combine(merger, matmul, SELECT_DIFFERING | SELECT_INPUTS);
    value_copy_statistics(merger->arena, &merger_own_values(merger, matmul)[first_output(matmul)], reduced);
    matmul->merge->reduction = reduction;

    struct buffer *lines = open_lines(merger, matmul);
    merge_line_begin(lines);
    buffer_add(lines, STR("output taken from "));
    buffer_add_json_escaped(lines, parameter_key(&merger->scratch, reduction, reduced));
    merge_line_end(lines);
    close_lines(merger, matmul);
}

/* These layers' matmuls give partial sums, which mean nothing until they are reduced. */
static void resolve_partial_sums(struct merger *merger, const struct node *module)
{
    VECTOR(const struct node *) reductions = {0};
    size_t used = 0;

    if (!is_call_of_class(module, FORWARD, STR("RowParallelLinear")) &&
        !is_call_of_class(module, BACKWARD, STR("ColumnParallelLinear")))
        return;
    for (const struct node *child = module->first_child; child; child = child->next) {
        if (reduced_operand(child))
            VECTOR_PUSH(reductions, child);
    }
    for (struct node *child = module->first_child; child; child = child->next) {
        size_t output = is_matmul(child) ? first_output(child) : child->value_count;
        size_t at = used, end = output < child->value_count ? MIN(reductions.count, used + REDUCTIONS_TRIED_MAX) : 0;

        while (at < end && !statistics_equal(&child->values[output], reduced_operand(reductions.items[at])))
            at++;
        if (at >= end)
            continue;
        take_reduced_output(merger, child, reductions.items[at]);
        memmove(&reductions.items[used + 1], &reductions.items[used], (at - used) * sizeof *reductions.items);
        used++;
    }
    free(reductions.items);
}

/* Partial sums go first, or they would be taken for slices. */
static void combine_what_differs(struct merger *merger, struct node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        resolve_partial_sums(merger, nodes[i]);
    for (size_t i = 0; i < count; i++) {
        struct node *node = nodes[i];

        if (node->parent && node->parent->type == NODE_MODULE && !node_is_distributed(node) && !node->merge->lines.len)
            combine(merger, node, SELECT_DIFFERING);
    }
}

/* A node is visited once: a second visit would find its lines, or nothing to combine again. */
static void combine_block(struct merger *merger, struct node *first, const struct node *last)
{
    for (struct node *sibling = first; sibling != last->next && !sibling->merge->is_visited; sibling = sibling->next) {
        unsigned spared = sibling == first ? SPARE_FIRST_INPUT : sibling == last ? SPARE_OUTPUTS_AND_BIAS : 0;

        for (struct node *node = sibling; node;) {
            bool is_new = !node->merge->is_visited;
            bool is_edge = node == sibling || (node->parent == sibling && is_matmul(node));

            node->merge->is_visited = true;
            if (is_new && !node->merge->lines.len && !node_is_distributed(node))
                combine(merger, node, is_edge ? spared : SELECT_ALL);
            node = subtree_next(sibling, node, is_new);
        }
    }
}

/* Slices may happen to have equal statistics. */
static void combine_blocks(struct merger *merger, struct node *const *nodes, size_t count)
{
    const struct node **last_rows = xcalloc(count, sizeof *last_rows); /* By the order of their parent. */

    for (size_t i = 0; i < count; i++) {
        const struct node *child = nodes[i]->last_child;

        while (child && !str_contains(child->label, STR("RowParallelLinear")))
            child = child->previous;
        last_rows[nodes[i]->order] = child;
    }
    for (size_t i = 0; i < count; i++) {
        const struct node *last = nodes[i]->parent ? last_rows[nodes[i]->parent->order] : NULL;

        if (last && last->order > nodes[i]->order && !nodes[i]->merge->lines.len &&
            is_call_of_class(nodes[i], FORWARD, STR("ColumnParallelLinear")))
            combine_block(merger, nodes[i], last);
    }
    free(last_rows);
}

static int order_by_position(const void *first, const void *second)
{
    return (*(struct node *const *)first)->merge->position < (*(struct node *const *)second)->merge->position ? -1 : 1;
}

void slices_merge(struct merger *merger)
{
    struct tree *graph = merger->graphs[0];

    for (struct node *node = graph->root; node;)
        node = subtree_next(graph->root, node, node->type != NODE_COLLECTION && find_peers(merger, node));
    tree_arrange(graph);

    struct node **nodes = xcalloc(graph->count, sizeof *nodes);
    memcpy(nodes, graph->order, graph->count * sizeof *nodes);
    qsort(nodes, graph->count, sizeof *nodes, order_by_position);
    combine_what_differs(merger, nodes, graph->count);
    combine_blocks(merger, nodes, graph->count);
    for (size_t i = 0; i < graph->count; i++)
        shards_show_alarms(merger, nodes[i]);
    free(nodes);
    for (size_t slice = merger->slice_count; --slice > 0;)
        merger_adopt_leftovers(merger, graph, slice_graph(merger, slice, 0));
}
