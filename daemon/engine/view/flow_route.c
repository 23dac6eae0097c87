/* The dataflow among one module's calls. An edge between two ops anywhere below becomes one between the calls that hold
 * them, and a producer outside the window is drawn as a source. */
#include "engine/view/routes.h"

enum { FLOW_CALLS_MAX = 60, FLOW_SOURCES_MAX = 8, FLOW_NODES_MAX = FLOW_CALLS_MAX + FLOW_SOURCES_MAX };

struct flow_window {
    const struct graph *graph;
    const struct node *nodes[FLOW_NODES_MAX]; /* The calls, then the sources. */
    size_t call_count, count;
    /* From a node to a call: 1 + the weightiest role among the producers, or 0 for no edge. */
    uint8_t edges[FLOW_NODES_MAX][FLOW_CALLS_MAX];
};

/* FLOW_NODES_MAX if there is no room for it. */
static size_t index_of(struct flow_window *flow, const struct node *producer)
{
    for (size_t i = 0; i < flow->count; i++)
        if (i < flow->call_count ? graph_holds(flow->graph, flow->nodes[i], producer) : flow->nodes[i] == producer)
            return i;
    if (flow->count == flow->call_count + FLOW_SOURCES_MAX)
        return FLOW_NODES_MAX;
    flow->nodes[flow->count] = producer;
    return flow->count++;
}

static void add_edges_into(struct flow_window *flow, size_t call)
{
    const struct graph *graph = flow->graph;
    const struct node *top = flow->nodes[call];

    for (size_t position = graph_first_under(graph, top); position <= top->order; position++) {
        const struct survey_op *op = graph->marks[position].op;

        for (size_t i = 0; op && i < op->input_count; i++) {
            const struct node *producer = graph->node_of_op[op->inputs[i].producer];
            size_t from = producer && !graph_holds(graph, top, producer) ? index_of(flow, producer) : FLOW_NODES_MAX;

            if (from != FLOW_NODES_MAX)
                flow->edges[from][call] =
                    (uint8_t)MAX(flow->edges[from][call], 1 + graph->marks[producer->order].op->role);
        }
    }
}

json_t *graph_flow(struct view *view, struct query *query)
{
    const struct graph *graph = shelf_graph(view, query);
    const struct node *parent = graph ? shelf_node(graph, query, "node", "side") : NULL;
    const struct node *inner = parent ? shelf_node(graph, query, "around", "around_side") : NULL;

    if (!inner)
        return NULL;
    size_t total = graph->marks[parent->order].children, middle = child_position(graph, parent, inner, -1), skipped = 0;
    struct flow_window flow = {.graph = graph, .call_count = MIN(total, FLOW_CALLS_MAX)};
    size_t first = middle > FLOW_CALLS_MAX / 2 ? MIN(middle - FLOW_CALLS_MAX / 2, total - flow.call_count) : 0;
    json_t *calls = json_array(), *sources = json_array(), *edges = json_array();

    for (const struct node *child = parent->first_child; flow.count < flow.call_count; child = child->next)
        if (skipped++ >= first)
            flow.nodes[flow.count++] = child;
    for (size_t call = 0; call < flow.call_count; call++)
        add_edges_into(&flow, call);
    for (size_t from = 0; from < flow.count; from++) {
        json_array_append_new(from < flow.call_count ? calls : sources, node_to_json(graph, flow.nodes[from]));
        for (int to = 0; to < FLOW_CALLS_MAX; to++)
            if (flow.edges[from][to])
                json_array_append_new(edges, json_pack("{si si ss}", "from", (int)from, "to", to, "role",
                                                       survey_role_name(flow.edges[from][to] - 1U)));
    }
    return json_pack("{so sI so so so}", "parent", node_to_json(graph, parent), "offset", (json_int_t)first, "calls",
                     calls, "sources", sources, "edges", edges);
}
