#include "engine/view/graph.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/first_error.h"
#include "engine/view/search.h"

struct graph_loading {
    struct graph *graph;
    const struct vis_file *file;
    struct first_error failure;
};

static void load_run(void *context, size_t side, unsigned worker)
{
    struct graph_loading *loading = context;
    struct error err;

    (void)worker;
    if (!vis_tree_read(loading->file, loading->graph->unit, side, &loading->graph->runs[side], &err))
        first_error_offer(&loading->failure, side, &err);
}

struct node *graph_find(const struct graph *graph, enum side side, struct str label)
{
    struct node *node = graph->runs[side].tree ? tree_find(graph->runs[side].tree, label) : NULL;

    return node && node->is_listed ? node : NULL;
}

static void link_target(struct graph *graph)
{
    const struct vis_tree *target = &graph->runs[SIDE_TARGET], *golden = &graph->runs[SIDE_GOLDEN];

    for (size_t i = 0; i < target->rows.count; i++) {
        struct node *node = target->rows.items[i].node;
        struct str label = target->rows.items[i].match;
        struct node *beside = i < golden->rows.count ? golden->rows.items[i].node : NULL; /* Mostly its match. */

        if (node != graph->tree->root && node->recorded_parent && node->recorded_parent != node)
            node_move(node, node->recorded_parent);
        if (label.len)
            node->match = beside && str_equal(beside->label, label) ? beside : graph_find(graph, SIDE_GOLDEN, label);
        if (node->match)
            node->match->match = node;
    }
}

static void place_golden_only(struct graph *graph)
{
    const struct vis_tree *golden = &graph->runs[SIDE_GOLDEN];
    /* By 1 + a golden parent's index, and at 0 for none: the node that its next child goes behind. */
    struct node **latest = ARENA_ARRAY(graph->tree->arena, struct node *, golden->tree->node_count + 1);

    for (size_t i = 0; i < golden->rows.count; i++) {
        struct node *node = golden->rows.items[i].node, *above = node->recorded_parent;
        struct node *parent = !above ? graph->tree->root : above->match ? above->match : above;
        struct node **anchor = &latest[above ? above->index + 1 : 0];

        if (node->match && node->match->parent == parent)
            *anchor = node->match;
        if (node->match || node->parent || node == parent)
            continue;
        struct node *following = *anchor ? (*anchor)->next : parent->first_child;
        if (following)
            node_move_before(node, following);
        else
            node_move(node, parent);
        *anchor = node;
    }
}

/* A node whose parent is missing, or is its own descendant, would be left out in silence with all that it holds. */
static bool check_placed(const struct graph *graph, struct error *err)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; i < graph->runs[side].rows.count; i++) {
            const struct node *node = graph->runs[side].rows.items[i].node;

            if (!node->in_tree && (side == SIDE_TARGET || !node->match))
                return error_set(err, "its graph is damaged: %.*s is not under the root; run its job again",
                                 STR_ARG(node->label));
            if (node->depth >= GRAPH_DEPTH_MAX)
                return error_set(err, "its modules are nested more than %d deep", GRAPH_DEPTH_MAX);
        }
    }
    return true;
}

static bool build(struct graph *graph, struct error *err)
{
    bool has_rows = graph->runs[SIDE_TARGET].rows.count > 0;

    graph->tree = graph->runs[SIDE_TARGET].tree;
    if (!graph->tree->root->is_listed || graph->tree->root->recorded_parent) {
        error_set(err, has_rows ? "its graph has no root" : "there is no such graph");
        err->errno_value = has_rows ? 0 : ENOENT;
        return false;
    }
    link_target(graph);
    if (graph->is_comparison)
        place_golden_only(graph);
    tree_arrange(graph->tree);
    graph->marks = ARENA_ARRAY(graph->tree->arena, struct node_marks, graph->tree->count);
    return check_placed(graph, err);
}

/* The file has no verdict for a node that was not compared, unless a merge found it wrong by itself. A collection's is
 * that of its judged children. */
static void judge_uncompared(struct graph *graph)
{
    for (size_t i = 0; i + 1 < graph->tree->count; i++) {
        struct node *node = graph->tree->order[i], *parent = node->parent;

        if (graph_side(graph, node) == SIDE_GOLDEN)
            continue;
        if (node->type != NODE_COLLECTION &&
            (!node->match || (!node->is_judged && (call_is_module(node->call) || node->match->is_dumped)))) {
            node->verdict = MAX(node->verdict, VERDICT_WARNING);
            node->is_judged = true;
        }
        if (parent->type == NODE_COLLECTION && node->is_judged) {
            parent->verdict = MAX(parent->verdict, node->verdict);
            parent->is_judged = true;
        }
    }
}

static struct graph *finish(struct graph *graph, const struct vis_file *file, bool is_read, struct error *err)
{
    if (!is_read || !(build(graph, err) || error_prefix(err, "%s: step %" PRId64 ", rank %" PRId64, file->path,
                                                        graph->unit.step, graph->unit.rank)))
        graph_close(&graph);
    else if (file->is_comparison && file->mode != MODE_STRUCTURE)
        judge_uncompared(graph);
    return graph;
}

struct graph *graph_open(const struct vis_file *file, struct unit_id unit, struct parallel *parallel, struct error *err)
{
    struct graph *graph = xcalloc(1, sizeof *graph);
    struct graph_loading loading = {graph, file, FIRST_ERROR(err)};

    *graph = (struct graph){.unit = unit, .is_comparison = file->is_comparison};
    parallel_for(parallel, file->is_comparison ? SIDE_COUNT : 1, load_run, &loading);
    return finish(graph, file, !loading.failure.count, err);
}

static const struct node *joint_node(const struct graph *graph, const struct node *node)
{
    return graph_side(graph, node) == SIDE_GOLDEN && node->match ? node->match : node;
}

struct graph *graph_open_part(const struct vis_file *file, struct unit_id unit, enum side side, struct str label,
                              struct error *err)
{
    struct graph *graph = xcalloc(1, sizeof *graph);

    *graph = (struct graph){.unit = unit, .is_comparison = file->is_comparison, .is_part = true};
    graph = finish(graph, file, vis_trees_read_part(file, unit, side, label, graph->runs, err), err);
    for (enum side each = 0; graph && each < SIDE_COUNT; each++) {
        for (size_t i = 0; i < graph->runs[each].rows.count; i++) {
            const struct vis_row *row = &graph->runs[each].rows.items[i];

            graph->marks[joint_node(graph, row->node)->order].has_unread_children |= row->has_unread_children;
            /* Its children may raise it. */
            row->node->is_judged &=
                !(row->has_unread_children && row->node->type == NODE_COLLECTION && row->node->verdict == VERDICT_PASS);
        }
    }
    return graph;
}

bool graph_shows(const struct graph *graph, enum side side, struct str label)
{
    const struct node *node = label.len ? graph_find(graph, side, label) : graph->tree->root;

    return !graph->is_part || (node && !graph->marks[joint_node(graph, node)->order].has_unread_children);
}

void graph_close(struct graph **graph)
{
    if (!*graph)
        return;
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        arena_free(&(*graph)->runs[side].arena);
        free((*graph)->runs[side].rows.items);
    }
    free((*graph)->sought);
    free((*graph)->node_of_op);
    free(*graph);
    *graph = NULL;
}

void graph_join(struct graph *graph, const struct survey_unit *unit)
{
    if (graph->node_of_op && graph->joined == (unit ? unit->serial : 0))
        return;
    graph->surveyed = unit;
    graph->joined = unit ? unit->serial : 0;
    for (struct node_marks *marks = graph->marks; marks < graph->marks + graph->tree->count; marks++)
        *marks = (struct node_marks){.is_sought = marks->is_sought, .has_unread_children = marks->has_unread_children};
    free(graph->node_of_op);
    graph->node_of_op = xcalloc(unit ? unit->count + 1 : 1, sizeof *graph->node_of_op);
    for (size_t i = 0; unit && i < unit->count; i++)
        if ((graph->node_of_op[i] = graph_find(graph, SIDE_TARGET, unit->ops[i].name)))
            graph->marks[graph->node_of_op[i]->order].op = &unit->ops[i];
    for (size_t i = 0; i + 1 < graph->tree->count; i++) {
        const struct node *node = graph->tree->order[i];
        struct node_marks *own = &graph->marks[i], *sum = &graph->marks[node->parent->order];

        sum->children++;
        sum->descendants += own->descendants + 1;
        sum->causes += own->causes + (own->op && own->op->role == ROLE_CAUSE);
        sum->errors += own->errors + (node->verdict == VERDICT_ERROR && node->type != NODE_COLLECTION);
        sum->unmatched += own->unmatched + graph_is_unmatched(graph, node);
    }
}

void graph_seek(struct graph *graph, const char *words)
{
    if (graph->sought && strcmp(graph->sought, words) == 0)
        return;
    free(graph->sought);
    graph->sought = xstrdup(words);
    struct name_search search = search_for(words);
    for (size_t i = 0; i < graph->tree->count; i++) {
        const struct node *node = graph->tree->order[i], *match = node->match;

        graph->marks[i].is_sought =
            search_finds(&search, node->label) ||
            (match && !str_equal(match->label, node->label) && search_finds(&search, match->label));
    }
    search_fini(&search);
}
