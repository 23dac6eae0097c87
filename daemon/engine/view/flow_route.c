/* The dataflow among one module's calls. An edge between two ops anywhere below becomes one between the calls that hold
 * them, and a producer outside the window is drawn as a source. */
#include "engine/view/routes.h"

enum { FLOW_CALLS_MAX = 60, FLOW_SOURCES_MAX = 8, FLOW_NODES_MAX = FLOW_CALLS_MAX + FLOW_SOURCES_MAX };

struct flow {
    const struct shown *tree;
    const struct tree_node *parent;
    size_t first, call_count; /* The window among the parent's children. */
    const struct tree_node *sources[FLOW_SOURCES_MAX];
    size_t source_count;
    /* From a call or source to a call: 1 + the weightiest role among the producers, or 0 for no edge. */
    uint8_t edges[FLOW_NODES_MAX][FLOW_CALLS_MAX];
};

/* FLOW_NODES_MAX if there is no room for it. */
static size_t index_of(struct flow *flow, const struct tree_node *producer)
{
    size_t child = tree_child_holding(flow->parent, producer), source = 0;

    if (child >= flow->first && child < flow->first + flow->call_count)
        return child - flow->first;
    while (source < flow->source_count && flow->sources[source] != producer)
        source++;
    if (source == FLOW_SOURCES_MAX)
        return FLOW_NODES_MAX;
    flow->sources[source] = producer;
    flow->source_count = MAX(flow->source_count, source + 1);
    return flow->call_count + source;
}

static void add_edges_into(struct flow *flow, size_t call)
{
    const struct tree_node *top = flow->parent->children[flow->first + call];

    for (size_t position = top->first; position <= top->position; position++) {
        const struct survey_op *op = flow->tree->order[position]->op;

        for (size_t i = 0; op && i < op->input_count; i++) {
            const struct tree_node *producer = flow->tree->node_of_op[op->inputs[i].producer];
            bool is_inside = producer && producer->position >= top->first && producer->position <= top->position;
            size_t from = producer && !is_inside ? index_of(flow, producer) : FLOW_NODES_MAX;

            if (from != FLOW_NODES_MAX)
                flow->edges[from][call] = (uint8_t)MAX(flow->edges[from][call], 1 + producer->op->role);
        }
    }
}

static json_t *flow_to_json(const struct flow *flow)
{
    json_t *calls = json_array(), *sources = json_array(), *edges = json_array();

    for (size_t i = 0; i < flow->call_count; i++)
        json_array_append_new(calls, tree_node_to_json(flow->tree, flow->parent->children[flow->first + i]));
    for (size_t i = 0; i < flow->source_count; i++)
        json_array_append_new(sources, tree_node_to_json(flow->tree, flow->sources[i]));
    for (int from = 0; from < FLOW_NODES_MAX; from++) {
        for (int to = 0; to < FLOW_CALLS_MAX; to++) {
            if (flow->edges[from][to])
                json_array_append_new(edges, json_pack("{si si ss}", "from", from, "to", to, "role",
                                                       survey_role_name(flow->edges[from][to] - 1U)));
        }
    }
    return json_pack("{so sI so so so}", "parent", tree_node_to_json(flow->tree, flow->parent), "offset",
                     (json_int_t)flow->first, "calls", calls, "sources", sources, "edges", edges);
}

json_t *graph_flow(struct view *view, struct query *query)
{
    struct flow flow = {.tree = shelf_tree(view, query)};

    flow.parent = flow.tree ? shelf_node(flow.tree, query, "node", "side") : NULL;
    const struct tree_node *inner = flow.parent ? shelf_node(flow.tree, query, "around", "around_side") : NULL;
    if (!inner)
        return NULL;
    size_t total = flow.parent->child_count, child = tree_child_holding(flow.parent, inner);
    flow.call_count = MIN(total, FLOW_CALLS_MAX);
    if (child < total && child > FLOW_CALLS_MAX / 2)
        flow.first = MIN(child - FLOW_CALLS_MAX / 2, total - flow.call_count);
    for (size_t call = 0; call < flow.call_count; call++)
        add_edges_into(&flow, call);
    return flow_to_json(&flow);
}
