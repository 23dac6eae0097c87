#include <stdlib.h>

#include "engine/formats/msprobe/stacks.h"
#include "engine/view/routes.h"

enum { VALUES_MAX = 2000, FRAMES_MAX = 500 };

static const char *const overflow_names[] = {
    [TREE_MEDIUM] = "medium", [TREE_HIGH] = "high", [TREE_CRITICAL] = "critical"};

json_t *graph_overview(struct view *view, struct query *query)
{
    static const char *const modes[] = {
        [MODE_STATISTICS] = "statistics", [MODE_MD5] = "md5", [MODE_TENSOR] = "tensor", [MODE_STRUCTURE] = "structure"};
    const struct vis_file *file = shelf_vis_file(view, query);

    if (!file)
        return NULL;
    json_t *steps = json_array();
    for (size_t i = 0; i < json_array_size(file->steps); i++)
        json_array_append_new(steps, json_pack("{sO sO}", "step", json_array_get(file->steps, i), "ranks",
                                               json_array_get(file->ranks, i)));
    return json_pack("{sb ss? sb sI so}", "comparison", file->is_comparison, "mode",
                     file->is_comparison ? modes[file->mode] : NULL, "overflow_check", file->checks_overflow,
                     "micro_steps", (json_int_t)file->micro_steps, "steps", steps);
}

static json_t *reference_to(const struct tree_node *node)
{
    return json_pack("{so ss}", "name", json_text(node->name), "side", node->side == TREE_TARGET ? "target" : "golden");
}

json_t *tree_node_to_json(const struct shown *tree, const struct tree_node *node)
{
    static const char *const types[] = {[TREE_MODULE] = "module", [TREE_API] = "api", [TREE_COLLECTION] = "collection"};
    const struct survey_op *op = node->op;
    json_t *json = reference_to(node);

    json_object_update_new(
        json,
        json_pack("{ss so? sb sb ss? ss? ss? si si ss? so? so? s{si si si}}", "type", types[node->type], "match",
                  node->match ? json_text(node->match->name) : NULL, "unmatched", tree_is_unmatched(tree, node),
                  "by_hand", node->by_hand, "verdict",
                  node->verdict == TREE_UNJUDGED ? NULL : verdict_name(node->verdict).data, "overflow",
                  overflow_names[node->overflow], "golden_overflow",
                  node->match ? overflow_names[node->match->overflow] : NULL, "micro_step", node->micro_step,
                  "children", (int)node->child_count, "role", op ? survey_role_name(op->role) : NULL, "error",
                  op ? json_measure(op->error) : NULL, "floor", op ? json_measure(op->floor) : NULL, "below", "causes",
                  (int)node->below.causes, "errors", (int)node->below.errors, "unmatched", (int)node->below.unmatched));
    return json;
}

/* Micro-steps page the root's children, and whatever is under one goes with it. */
static bool is_on_page(const struct shown *tree, const struct tree_node *node, int64_t micro_step)
{
    return micro_step < 0 || node->parent != tree->root || node->micro_step == micro_step;
}

static size_t offset_around(const struct shown *tree, const struct tree_node *parent, const struct tree_node *inner,
                            int64_t micro_step, size_t limit)
{
    size_t child = tree_child_holding(parent, inner), index = 0;

    for (size_t i = 0; child < parent->child_count && i < child; i++)
        index += is_on_page(tree, parent->children[i], micro_step);
    return index < limit ? 0 : index - limit / 2;
}

json_t *graph_children(struct view *view, struct query *query)
{
    const struct shown *tree = shelf_tree(view, query);
    const struct tree_node *parent = tree ? shelf_node(tree, query, "node", "side") : NULL;
    const struct tree_node *inner = parent ? shelf_node(tree, query, "around", "around_side") : NULL;
    int64_t micro_step = -1;
    struct page page;
    size_t total = 0;

    if (!inner || !query_page(query, &page) || !query_number(query, "micro_step", 0, INT32_MAX, &micro_step))
        return NULL;
    if (inner != tree->root)
        page.offset = offset_around(tree, parent, inner, micro_step, page.limit);
    json_t *nodes = json_array();
    for (size_t i = 0; i < parent->child_count; i++) {
        if (is_on_page(tree, parent->children[i], micro_step) && total++ >= page.offset &&
            json_array_size(nodes) < page.limit)
            json_array_append_new(nodes, tree_node_to_json(tree, parent->children[i]));
    }
    return json_pack("{so sI sI so}", "parent", tree_node_to_json(tree, parent), "total", (json_int_t)total, "offset",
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
static unsigned filters_of(const struct shown *tree, const struct tree_node *node)
{
    static const unsigned by_verdict[TREE_UNJUDGED + 1] = {[VERDICT_PASS] = BIT(FILTER_PASS),
                                                           [VERDICT_WARNING] = BIT(FILTER_WARNING),
                                                           [VERDICT_ERROR] = BIT(FILTER_ERROR)};
    static const unsigned by_role[ROLE_COUNT] = {
        [ROLE_CAUSE] = BIT(FILTER_CAUSE), [ROLE_INHERITS] = BIT(FILTER_INHERITS)};
    unsigned filters = BIT(FILTER_ALL);

    filters |= node->op ? by_role[node->op->role] : 0;
    filters |= node->type != TREE_COLLECTION ? by_verdict[node->verdict] : 0;
    filters |= node->overflow || (node->match && node->match->overflow) ? BIT(FILTER_OVERFLOW) : 0;
    filters |= node->by_hand ? BIT(FILTER_BY_HAND) : 0;
    if (tree_is_unmatched(tree, node))
        filters |= BIT(FILTER_UNMATCHED) | BIT(node->side == TREE_TARGET ? FILTER_TARGET_ONLY : FILTER_GOLDEN_ONLY);
    return filters;
}

struct search {
    const bool *has_words; /* By position. */
    unsigned filter;
    size_t counts[FILTER_COUNT]; /* Of the nodes that have the words. */
    VECTOR(const struct tree_node *) found;
};

static void search_under(const struct shown *tree, const struct tree_node *top, struct search *search)
{
    for (size_t i = top->first; i <= top->position; i++) {
        const struct tree_node *node = tree->order[i];
        unsigned filters = search->has_words[i] ? filters_of(tree, node) : 0;

        if (filters & BIT(search->filter))
            VECTOR_PUSH(search->found, node);
        for (; filters; filters &= filters - 1)
            search->counts[__builtin_ctz(filters)]++;
    }
}

/* The hit after or before `from`, going round at the ends. From the root, which is last, that is the first or last. */
static size_t step_from(const struct search *search, const struct tree_node *from, bool backwards)
{
    size_t before = 0, count = search->found.count;

    while (before < count && search->found.items[before]->position < from->position + !backwards)
        before++;
    return count ? (before + count - backwards) % count : 0;
}

json_t *graph_search(struct view *view, struct query *query)
{
    static const char *const moves[] = {"none", "next", "previous", NULL};
    struct shown *tree = shelf_tree(view, query);
    const struct tree_node *from = tree ? shelf_node(tree, query, "node", "side") : NULL;
    struct search search = {0};
    int64_t micro_step = -1;
    struct page page;
    unsigned move;

    if (!from || !query_page(query, &page) || !query_choice(query, "filter", filter_names, &search.filter) ||
        !query_choice(query, "move", moves, &move) || !query_number(query, "micro_step", 0, INT32_MAX, &micro_step))
        return NULL;
    search.has_words = tree_seek(tree, query_text(query, "q"));
    for (size_t i = 0; i < tree->root->child_count; i++) {
        if (is_on_page(tree, tree->root->children[i], micro_step))
            search_under(tree, tree->root->children[i], &search);
    }
    if (move)
        page.offset = step_from(&search, from, move == 2);
    json_t *nodes = json_array(), *counts = json_object();
    for (size_t i = page.offset; i < MIN(search.found.count, page.offset + page.limit); i++)
        json_array_append_new(nodes, tree_node_to_json(tree, search.found.items[i]));
    for (size_t filter = 0; filter < FILTER_COUNT; filter++)
        json_object_set_new(counts, filter_names[filter], json_integer((json_int_t)search.counts[filter]));
    free(search.found.items);
    return json_pack("{sI sI so so}", "total", (json_int_t)search.found.count, "offset", (json_int_t)page.offset,
                     "counts", counts, "nodes", nodes);
}

static void correct_result(json_t *fields)
{
    enum verdict least = stored_notes_verdict(json_str(json_object_get(fields, "Err_message")));

    if (least && !str_equal(json_str(json_object_get(fields, "Result")), verdict_name(VERDICT_ERROR)))
        json_object_set_new(fields, "Result", json_text(verdict_name(least)));
}

static json_t *values_to_json(const struct tree_node *const nodes[TREE_SIDES],
                              const struct vis_record records[TREE_SIDES], size_t *count)
{
    struct stored_value *pairs = vis_records_pair(nodes, records, count);
    json_t *values = json_array();

    for (const struct stored_value *pair = pairs; pair < pairs + MIN(*count, VALUES_MAX); pair++) {
        correct_result(pair->fields[TREE_TARGET]);
        json_array_append_new(values,
                              json_pack("{so ss? ss? sO? sO?}", "section", json_text(section_name(pair->section)),
                                        "name", pair->names[TREE_TARGET], "golden_name", pair->names[TREE_GOLDEN],
                                        "target", pair->fields[TREE_TARGET], "golden", pair->fields[TREE_GOLDEN]));
    }
    free(pairs);
    return values;
}

static json_t *stack_to_json(const json_t *stack)
{
    json_t *frames = json_array();

    for (size_t i = 0; i < MIN(json_array_size(stack), FRAMES_MAX); i++) {
        struct frame frame = frame_parse(json_str(json_array_get(stack, i)));

        json_array_append_new(frames,
                              json_pack("{so so so so}", "file", json_text(frame.file), "line", json_text(frame.line),
                                        "function", json_text(frame.function), "source", json_text(frame.source)));
    }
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

static json_t *side_to_json(const struct tree_node *node, const struct vis_record *record)
{
    json_t *merge = json_array();

    for (size_t i = 0; i < json_array_size(record->merge); i++)
        json_array_append_new(merge, json_text(json_str(json_array_get(record->merge, i))));
    json_t *json = json_pack("{so so so so}", "stack", stack_to_json(record->stack), "merge", merge, "communication",
                             json_text(json_str(json_object_get(record->links, "communications_type"))), "peers",
                             peers_to_json(record->links));
    if (node)
        return json;
    json_decref(json);
    return json_null();
}

static json_t *details_to_json(const struct shown *tree, const struct tree_node *node,
                               const struct tree_node *const nodes[TREE_SIDES],
                               const struct vis_record records[TREE_SIDES])
{
    json_t *path = json_array(), *answer = tree_node_to_json(tree, node);
    size_t value_count;

    for (const struct tree_node *above = node->parent; above; above = above->parent)
        json_array_insert_new(path, 0, tree_node_to_json(tree, above));
    json_object_set_new(answer, "path", path);
    json_object_set_new(answer, "values", values_to_json(nodes, records, &value_count));
    json_object_set_new(answer, "value_count", json_integer((json_int_t)value_count));
    json_object_set_new(answer, "target", side_to_json(nodes[TREE_TARGET], &records[TREE_TARGET]));
    json_object_set_new(answer, "golden", side_to_json(nodes[TREE_GOLDEN], &records[TREE_GOLDEN]));
    return answer;
}

json_t *graph_node(struct view *view, struct query *query)
{
    const struct shown *tree = shelf_tree(view, query);
    const struct tree_node *node = tree ? shelf_node(tree, query, "node", "side") : NULL;
    struct vis_record records[TREE_SIDES];

    if (!node)
        return NULL;
    const struct tree_node *const nodes[TREE_SIDES] = {node->side == TREE_TARGET ? node : NULL,
                                                       node->side == TREE_TARGET ? node->match : node};
    json_t *answer =
        vis_records_read(view->vis, nodes, records, &query->err) ? details_to_json(tree, node, nodes, records) : NULL;
    vis_records_free(records);
    return answer;
}
