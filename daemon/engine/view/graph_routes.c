#include <stdlib.h>

#include "engine/formats/visdb/vis_peers.h"
#include "engine/formats/visdb/vis_record.h"
#include "engine/view/routes.h"

enum { VALUES_MAX = 2000, FRAMES_MAX = 500, FIRST_ERROR_REACH = 1000000 };
enum { FLOW_CALLS_MAX = 60, FLOW_SOURCES_MAX = 8, FLOW_NODES_MAX = FLOW_CALLS_MAX + FLOW_SOURCES_MAX };

json_t *graph_overview(struct view *view, struct query *query)
{
    static const char *const modes[] = {
        [MODE_STATISTICS] = "statistics", [MODE_MD5] = "md5", [MODE_TENSOR] = "tensor", [MODE_STRUCTURE] = "structure"};
    const struct vis_file *file = view->vis;
    bool has_own_matches = false;

    (void)query;
    for (size_t i = 0; !has_own_matches && i < file->units.count; i++)
        has_own_matches = vis_has_own_matches(file, file->units.items[i]);
    return json_pack("{sb ss? sb sI so sI sb}", "comparison", file->is_comparison, "mode",
                     file->is_comparison ? modes[file->mode] : NULL, "overflow_check", file->checks_overflow,
                     "micro_steps", (json_int_t)file->page_count, "steps",
                     steps_to_json(file->units.items, file->units.count), "first_nodes",
                     (json_int_t)vis_node_count(file, file->units.items[0]), "matched_by_hand", has_own_matches);
}

json_t *graph_first_error(struct view *view, struct query *query)
{
    struct unit_id unit = query_unit(query, view->vis->units.items[0]);
    struct buffer label = {0};
    json_t *answer = NULL;

    if (!query->fault && vis_add_first_error(&label, view->vis, unit, FIRST_ERROR_REACH, &query->err))
        answer = json_pack("{so?}", "node", label.len ? json_text(buffer_str(&label)) : NULL);
    buffer_free(&label);
    return answer;
}

static const char *overflow_of(const struct node *node)
{
    return node && node->overflow ? overflow_names[node->overflow].data : NULL;
}

static json_t *node_to_json(const struct graph *graph, const struct node *node)
{
    static const char *const types[] = {[NODE_MODULE] = "module", [NODE_API] = "api", [NODE_COLLECTION] = "collection"};
    const struct node_marks *marks = &graph->marks[node->order];
    const struct survey_op *op = marks->op;

    return json_pack("{so ss ss so? sb sb ss? ss? ss? sI si ss? so? so? s{si si si}}", "name", json_text(node->label),
                     "side", graph_side(graph, node) == SIDE_TARGET ? "target" : "golden", "type", types[node->type],
                     "match", node->match ? json_text(node->match->label) : NULL, "unmatched",
                     graph_is_unmatched(graph, node), "by_hand", node->is_edited, "verdict",
                     node->is_judged ? verdict_name(node->verdict).data : NULL, "overflow", overflow_of(node),
                     "golden_overflow", overflow_of(node->match), "micro_step", (json_int_t)node->page, "children",
                     (int)MAX(marks->children, marks->has_unread_children), "role",
                     op ? survey_role_names[op->role] : NULL, "error", op ? json_measure(op->error) : NULL, "floor",
                     op ? json_measure(op->floor) : NULL, "below", "causes", (int)marks->causes, "errors",
                     (int)marks->errors, "unmatched", (int)marks->unmatched);
}

/* Micro-steps page the root's children, and whatever is under one goes with it. */
static bool is_on_page(const struct node *node, int64_t page)
{
    return page < 0 || node->depth != 1 || node->page == page;
}

/* Among the parent's children on that page, or on all for -1: the place of the one that holds `inner`, or else 0. */
static size_t child_position(const struct graph *graph, const struct node *parent, const struct node *inner,
                             int64_t page)
{
    size_t position = 0;

    for (const struct node *child = parent->first_child; child; child = child->next) {
        if (graph_holds(graph, child, inner))
            return position;
        position += is_on_page(child, page);
    }
    return 0;
}

/* The node of the joint tree that the parameter names, in the run that `side_parameter` names. By default the root. */
static const struct node *query_node(struct query *query, const struct graph *graph, const char *parameter,
                                     const char *side_parameter)
{
    static const char *const sides[] = {[SIDE_TARGET] = "target", [SIDE_GOLDEN] = "golden", NULL};
    const char *name = query_text(query, parameter);
    enum side side = query_choice(query, side_parameter, sides);
    const struct node *node = *name ? graph_find(graph, side, str_from(name)) : graph->tree->root;

    if (node)
        return graph_side(graph, node) == SIDE_GOLDEN && node->match ? node->match : node;
    query_fail(query, FAULT_ABSENT, "this graph has no node %s", name);
    return graph->tree->root;
}

json_t *graph_children(struct view *view, struct query *query)
{
    const struct graph *graph = view->graph;
    const struct node *parent = query_node(query, graph, "node", "side");
    const struct node *inner = query_node(query, graph, "around", "around_side");
    struct page_range page = query_page(query);
    int64_t micro_step = query_number(query, "micro_step", 0, INT32_MAX, -1);
    size_t total = 0;

    if (inner != graph->tree->root) {
        size_t position = child_position(graph, parent, inner, micro_step);

        page.offset = position < page.limit ? 0 : position - page.limit / 2;
    }
    json_t *nodes = json_array();
    for (const struct node *child = parent->first_child; child; child = child->next)
        if (is_on_page(child, micro_step) && total++ >= page.offset && json_array_size(nodes) < page.limit)
            json_array_append_new(nodes, node_to_json(graph, child));
    return json_pack("{so sI sI so}", "parent", node_to_json(graph, parent), "total", (json_int_t)total, "offset",
                     (json_int_t)page.offset, "nodes", nodes);
}

enum node_filter {
    FILTER_ALL,
    FILTER_CAUSE,
    FILTER_INHERITS,
    FILTER_ERROR,
    FILTER_WARNING,
    FILTER_PASS,
    FILTER_OVERFLOW,
    FILTER_UNMATCHED,
    FILTER_TARGET_ONLY,
    FILTER_GOLDEN_ONLY,
    FILTER_BY_HAND,
    FILTER_COUNT
};

static const char *const filter_names[FILTER_COUNT + 1] = {
    "all",      "cause",     "inherits",    "error",       "warning", "pass",
    "overflow", "unmatched", "target_only", "golden_only", "by_hand",
};

/* BIT(filter) for each that takes the node. A collection's verdict only repeats its children's. */
static unsigned filters_of(const struct graph *graph, const struct node *node)
{
    static const enum node_filter by_verdict[VERDICT_COUNT] = {
        [VERDICT_PASS] = FILTER_PASS, [VERDICT_WARNING] = FILTER_WARNING, [VERDICT_ERROR] = FILTER_ERROR};
    static const enum node_filter by_role[ROLE_COUNT] = {
        [ROLE_CAUSE] = FILTER_CAUSE, [ROLE_INHERITS] = FILTER_INHERITS};
    const struct survey_op *op = graph->marks[node->order].op;
    unsigned filters = BIT(FILTER_ALL);

    filters |= op ? BIT(by_role[op->role]) : 0;
    filters |= node->is_judged && node->type != NODE_COLLECTION ? BIT(by_verdict[node->verdict]) : 0;
    filters |= node->overflow || (node->match && node->match->overflow) ? BIT(FILTER_OVERFLOW) : 0;
    filters |= node->is_edited ? BIT(FILTER_BY_HAND) : 0;
    if (graph_is_unmatched(graph, node))
        filters |= BIT(FILTER_UNMATCHED) | BIT(FILTER_TARGET_ONLY + graph_side(graph, node));
    return filters;
}

struct node_search {
    unsigned filter;
    size_t counts[FILTER_COUNT]; /* Of the nodes that have the words. */
    VECTOR(const struct node *) found;
};

static void search_under(const struct graph *graph, const struct node *top, struct node_search *search)
{
    for (size_t i = graph_first_under(graph, top); i <= top->order; i++) {
        unsigned filters = graph->marks[i].is_sought ? filters_of(graph, graph->tree->order[i]) : 0;

        if (filters & BIT(search->filter))
            VECTOR_PUSH(search->found, graph->tree->order[i]);
        for (; filters; filters &= filters - 1)
            search->counts[__builtin_ctz(filters)]++;
    }
}

/* The hit after or before `from`, going round at the ends. From the root, which is last, that is the first or last. */
static size_t step_from(const struct node_search *search, const struct node *from, bool backwards)
{
    size_t before = 0, count = search->found.count;

    while (before < count && search->found.items[before]->order < from->order + !backwards)
        before++;
    return count ? (before + count - backwards) % count : 0;
}

json_t *graph_search(struct view *view, struct query *query)
{
    static const char *const moves[] = {"none", "next", "previous", NULL};
    struct graph *graph = view->graph;
    const struct node *from = query_node(query, graph, "node", "side");
    struct page_range page = query_page(query);
    struct node_search search = {.filter = query_choice(query, "filter", filter_names)};
    unsigned move = query_choice(query, "move", moves);
    int64_t micro_step = query_number(query, "micro_step", 0, INT32_MAX, -1);

    graph_seek(graph, query_text(query, "q"));
    for (const struct node *top = graph->tree->root->first_child; top; top = top->next)
        if (is_on_page(top, micro_step))
            search_under(graph, top, &search);
    if (move)
        page.offset = step_from(&search, from, move == 2);
    json_t *nodes = json_array();
    for (size_t i = page.offset; i < MIN(search.found.count, page.offset + page.limit); i++)
        json_array_append_new(nodes, node_to_json(graph, search.found.items[i]));
    free(search.found.items);
    return json_pack("{sI sI so so}", "total", (json_int_t)search.found.count, "offset", (json_int_t)page.offset,
                     "counts", counts_to_json(filter_names, search.counts), "nodes", nodes);
}

static json_t *values_to_json(const struct vis_records *records)
{
    json_t *values = json_array();

    for (size_t i = 0; i < MIN(records->pair_count, VALUES_MAX); i++) {
        const struct vis_value *sides = records->pairs[i].sides;

        json_array_append_new(values, json_pack("{so ss? ss? sO? sO?}", "section",
                                                json_text(section_name(records->pairs[i].section)), "name",
                                                sides[SIDE_TARGET].key, "golden_name", sides[SIDE_GOLDEN].key, "target",
                                                sides[SIDE_TARGET].fields, "golden", sides[SIDE_GOLDEN].fields));
    }
    return values;
}

static json_t *stack_to_json(const struct stack *stack)
{
    json_t *frames = json_array();

    for (const struct frame *frame = stack->frames; frame < stack->frames + MIN(stack->count, FRAMES_MAX); frame++)
        json_array_append_new(frames,
                              json_pack("{so so so so}", "file", json_text(frame->file), "line", json_text(frame->line),
                                        "function", json_text(frame->function), "source", json_text(frame->source)));
    return frames;
}

static json_t *peers_to_json(const json_t *links)
{
    json_t *peers = json_array(), *info;
    const char *key;

    json_object_foreach(json_object_get(links, "nodes_info"), key, info)
    {
        uint64_t rank;

        if (str_to_u64(str_from(key), &rank) && rank <= INT64_MAX)
            json_array_append_new(peers, json_pack("{sI so so}", "rank", (json_int_t)rank, "name",
                                                   json_text(json_str(json_array_get(info, 1))), "state",
                                                   json_text(json_str(json_array_get(info, 0)))));
    }
    return peers;
}

static json_t *side_to_json(const struct vis_file *file, struct unit_id unit, struct vis_records *records,
                            enum side side)
{
    struct vis_record *record = &records->sides[side];

    if (!record->node.call)
        return json_null();
    if (!json_object_size(record->cells[CELL_LINKS])) {
        json_decref(record->cells[CELL_LINKS]);
        record->cells[CELL_LINKS] = vis_default_group_links(file, unit, side, &record->node);
    }
    json_t *merge = json_array(), *links = record->cells[CELL_LINKS];

    for (size_t i = 0; i < json_array_size(record->cells[CELL_MERGE]); i++)
        json_array_append_new(merge, json_text(json_str(json_array_get(record->cells[CELL_MERGE], i))));
    return json_pack("{so so so so}", "stack", stack_to_json(record->node.stack), "merge", merge, "communication",
                     json_text(json_str(json_object_get(links, "communications_type"))), "peers", peers_to_json(links));
}

/* The call of the survey that the node is, or in a merged graph stands for. */
static json_t *call_to_json(const struct graph *graph, const struct node *node)
{
    const struct survey_op *op = graph->marks[node->order].op;

    return !op ? json_null()
               : json_pack("{sI sI so}", "step", (json_int_t)graph->surveyed->id.step, "rank", (json_int_t)op->rank,
                           "name", json_text(graph->surveyed->is_merged ? op->other_name : op->name));
}

json_t *graph_node(struct view *view, struct query *query)
{
    const struct graph *graph = view->graph;
    const struct node *node = query_node(query, graph, "node", "side");
    struct vis_records records;
    json_t *answer = NULL;

    if (query->fault)
        return NULL;
    bool is_target = graph_side(graph, node) == SIDE_TARGET;
    if (vis_records_read(&records, view->vis, is_target ? node : NULL, is_target ? node->match : node, &query->err)) {
        json_t *path = json_array();

        for (const struct node *above = node->parent; above; above = above->parent)
            json_array_insert_new(path, 0, node_to_json(graph, above));
        answer = node_to_json(graph, node);
        json_object_update_new(answer,
                               json_pack("{so so sI so so so}", "path", path, "values", values_to_json(&records),
                                         "value_count", (json_int_t)records.pair_count, "target",
                                         side_to_json(view->vis, graph->unit, &records, SIDE_TARGET), "golden",
                                         side_to_json(view->vis, graph->unit, &records, SIDE_GOLDEN), "call",
                                         call_to_json(graph, node)));
    }
    vis_records_free(&records);
    return answer;
}

/* The dataflow among one module's calls. An edge between two ops anywhere below becomes one between the calls that hold
 * them, and a producer outside the window is drawn as a source. */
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
    const struct graph *graph = view->graph;
    const struct node *parent = query_node(query, graph, "node", "side");
    const struct node *inner = query_node(query, graph, "around", "around_side");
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
                                                       survey_role_names[flow.edges[from][to] - 1U]));
    }
    return json_pack("{so sI so so so}", "parent", node_to_json(graph, parent), "offset", (json_int_t)first, "calls",
                     calls, "sources", sources, "edges", edges);
}
