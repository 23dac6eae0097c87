/* Matches made by hand. The target gets a new score, by the rules of graph_visualize. A call's twin in the other
 * direction follows it. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/printable.h"
#include "engine/formats/yaml/yaml_file.h"
#include "engine/graph/verdicts.h"
#include "engine/report/vis_edit.h"
#include "engine/view/routes.h"

struct node_pair {
    struct node *target, *golden;
};

/* The graph in memory is changed as the work goes on, and dropped afterwards. */
struct match_edit {
    const struct graph *graph;
    bool links;
    VECTOR(struct node_pair) pairs;
    struct job_env env;
    struct arena arena;
};

static void add_pair(struct match_edit *edit, struct node *target, struct node *golden)
{
    target->match = edit->links ? golden : NULL;
    golden->match = edit->links ? target : NULL;
    VECTOR_PUSH(edit->pairs, (struct node_pair){target, golden});
}

static struct node *twin_of(const struct vis_tree *run, const struct call *call)
{
    for (size_t i = 0; call->phase <= PHASE_BACKWARD && i < run->rows.count; i++) {
        const struct call *other = run->rows.items[i].node->call;

        if (other->callee == call->callee && other->number == call->number && other->phase <= PHASE_BACKWARD &&
            other->phase != call->phase)
            return run->rows.items[i].node;
    }
    return NULL;
}

/* What makes two children alike: an API's name, or a module's own name within its parent, and the direction. */
static struct str likeness(struct arena *arena, const struct node *node)
{
    const struct call *call = node->call;
    struct str path = call->callee->path, name = call_is_module(call) ? str_pop_last(&path) : call->callee->name;

    return arena_printf(arena, "%d %d %.*s", node->type, call->phase, STR_ARG(name));
}

/* The k-th free child of the target meets the k-th free golden child that is like it. */
static void pair_children(struct match_edit *edit, struct node_pair parents)
{
    struct map queues;

    map_init(&queues, &edit->arena, 0);
    for (struct node *child = parents.golden->last_child; child; child = child->previous)
        if (!child->match)
            map_push(&queues, likeness(&edit->arena, child), child);
    for (struct node *child = parents.target->first_child; child; child = child->next) {
        bool is_free = !child->match && graph_side(edit->graph, child) == SIDE_TARGET;
        struct node *partner = is_free ? map_pop(&queues, likeness(&edit->arena, child)) : NULL;

        if (partner)
            add_pair(edit, child, partner);
    }
}

static void part_children(struct match_edit *edit, struct node_pair parents)
{
    for (struct node *child = parents.target->first_child; child; child = child->next)
        if (graph_side(edit->graph, child) == SIDE_TARGET && child->match)
            add_pair(edit, child, child->match);
}

static void plan(struct match_edit *edit, struct node_pair pair, bool with_children)
{
    struct node *target = twin_of(&edit->graph->runs[SIDE_TARGET], pair.target->call);
    struct node *golden = twin_of(&edit->graph->runs[SIDE_GOLDEN], pair.golden->call);

    add_pair(edit, pair.target, pair.golden);
    if (target && golden && (edit->links ? !target->match && !golden->match : target->match == golden))
        add_pair(edit, target, golden);
    for (size_t i = 0; with_children && i < edit->pairs.count; i++)
        (edit->links ? pair_children : part_children)(edit, edit->pairs.items[i]);
}

/* The file keeps a tensor without statistics as a null, so nulls alone show no agreement. */
static bool is_partly_compared(const struct vis_records *records)
{
    const struct node *node = &records->sides[SIDE_TARGET].node;
    unsigned kinds = 0;

    for (size_t i = 0; i < node->value_count; i++)
        kinds |= BIT(node->values[i].form->kind);
    return records->pair_count > node->value_count || (kinds & BIT(VALUE_NULL) && !(kinds & BIT(VALUE_TENSOR)));
}

static const struct line *score(struct match_edit *edit, enum dump_mode mode, struct vis_records *records)
{
    struct vis_record *target = &records->sides[SIDE_TARGET], *golden = &records->sides[SIDE_GOLDEN];
    struct tensor_work tensors = {
        .env = &edit->env, .target = &target->dump, .golden = &golden->dump, .total_bytes = 1};
    struct comparison comparison = {
        .how = {.mode = mode, .dialect = DIALECT_GRAPH}, .summary = &edit->env.summary, .tensors = &tensors};
    struct node *node = &target->node;

    node->match = &golden->node;
    const struct line *lines = nodes_judge(&comparison, &records->arena, &node, 1, &(struct verdict_counts){0});
    if (is_partly_compared(records))
        node->verdict = MAX(node->verdict, VERDICT_WARNING);
    return lines;
}

static bool save_pair(struct match_edit *edit, const struct vis_file *file, struct node_pair pair, struct error *err)
{
    struct vis_records records;
    struct vis_record *target = &records.sides[SIDE_TARGET];
    bool ok = vis_records_read(&records, file, pair.target, pair.golden, err);
    bool is_scored = ok && edit->links && file->mode != MODE_STRUCTURE && target->node.value_count;

    target->node.is_judged = false;
    target->node.verdict = VERDICT_PASS;
    ok = ok && vis_record_save(file, target, is_scored ? score(edit, file->mode, &records) : NULL, err) &&
         vis_record_save(file, &records.sides[SIDE_GOLDEN], NULL, err);
    vis_records_free(&records);
    return ok;
}

static json_t *carry_out(struct view *view, struct query *query, struct node_pair pair, bool links)
{
    struct match_edit edit = {.graph = view->graph, .links = links};
    sqlite3 *db = view->vis->db[0];
    bool with_children = query_flag(query, "children");

    if (query->fault)
        return NULL;
    env_init(&edit.env, view->parallel, (struct job_observer){0}, "match");
    plan(&edit, pair, with_children);
    bool ok = database_execute(db, "BEGIN IMMEDIATE", &query->err);
    for (size_t i = 0; ok && i < edit.pairs.count; i++)
        ok = save_pair(&edit, view->vis, edit.pairs.items[i], &query->err);
    for (size_t i = 0; ok && view->vis->mode != MODE_STRUCTURE && i < edit.pairs.count; i++)
        if (i == 0 || edit.pairs.items[i].target->parent != edit.pairs.items[i - 1].target->parent)
            ok = vis_collections_rejudge(view->vis, edit.pairs.items[i].target, &query->err);
    ok = ok && database_execute(db, "COMMIT", &query->err);
    if (!ok)
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    graph_close(&view->graph);
    env_fini(&edit.env);
    free(edit.pairs.items);
    arena_free(&edit.arena);
    return ok ? json_pack("{sI}", "pairs", (json_int_t)edit.pairs.count) : NULL;
}

static struct node *named_node(const struct graph *graph, struct query *query, enum side side)
{
    const char *parameter = side == SIDE_TARGET ? "target" : "golden", *name = query_text(query, parameter);
    struct node *node = graph_find(graph, side, str_from(name));

    if (!*name)
        return query_fail(query, FAULT_QUERY, "%s must name a node", parameter);
    return node ? node : query_fail(query, FAULT_ABSENT, "the %s run has no node %s", parameter, name);
}

json_t *graph_match_by_hand(struct view *view, struct query *query)
{
    struct node *target = named_node(view->graph, query, SIDE_TARGET);
    struct node *golden = named_node(view->graph, query, SIDE_GOLDEN);

    if (!target || !golden)
        return NULL;
    const struct node *taken = target->match ? target : golden;
    if (taken->match)
        return query_fail(query, FAULT_QUERY, "%s is matched with %s; unmatch it first", taken->label.data,
                          taken->match->label.data);
    if (target->type != golden->type)
        return query_fail(query, FAULT_QUERY, "a module can only be matched with a module, and an API with an API");
    return carry_out(view, query, (struct node_pair){target, golden}, true);
}

json_t *graph_unmatch_by_hand(struct view *view, struct query *query)
{
    struct node *target = named_node(view->graph, query, SIDE_TARGET);

    if (target && !target->match)
        return query_fail(query, FAULT_QUERY, "%s is not matched", target->label.data);
    return target ? carry_out(view, query, (struct node_pair){target, target->match}, false) : NULL;
}

/* A row without a partner gets no entry. N/A would keep compare from pairing it by its name, and hide its error. */
static void add_entry(struct buffer *out, struct map *written, struct unit_id unit, const struct vis_value *sides)
{
    if (!sides[SIDE_TARGET].key || !sides[SIDE_GOLDEN].key)
        return;
    struct str target = str_from(sides[SIDE_TARGET].key), golden = str_from(sides[SIDE_GOLDEN].key);
    struct map_entry *entry = map_put_copy(written, target, NULL);

    if (!entry->pointer) {
        entry->pointer = (void *)arena_str(written->arena, golden).data;
        yaml_add_pair(out, target, golden);
    } else if (!str_equal(golden, str_from(entry->pointer))) {
        buffer_printf(out, "# Left out: step %" PRId64 ", rank %" PRId64 " has another match for ", unit.step,
                      unit.rank);
        printable_add(out, target);
        buffer_add_char(out, '\n');
    }
}

static bool add_matches(const struct view *view, struct unit_id unit, struct map *written, struct query *query)
{
    struct graph *graph = graph_open(view->vis, unit, view->parallel, &query->err);
    bool ok = graph != NULL;

    for (size_t i = 0; ok && i < graph->tree->count; i++) {
        const struct node *node = graph->tree->order[i];
        struct vis_records records;

        if (!node->is_edited || !node->match || graph_side(graph, node) != SIDE_TARGET)
            continue;
        ok = vis_records_read(&records, view->vis, node, node->match, &query->err);
        for (size_t k = 0; k < records.pair_count; k++)
            add_entry(&query->text, written, unit, records.pairs[k].sides);
        vis_records_free(&records);
    }
    graph_close(&graph);
    return ok;
}

/* A mapping applies to all steps and ranks, so it has the matches of all. */
json_t *graph_mapping(struct view *view, struct query *query)
{
    struct arena arena = {0};
    struct map written;
    bool ok = true;

    map_init(&written, &arena, 0);
    buffer_add(&query->text, STR("# Matches made in drift's dashboard. Use them with: drift compare -dm FILE\n"));
    for (size_t i = 0; ok && i < view->vis->units.count; i++)
        if (vis_has_own_matches(view->vis, view->vis->units.items[i]))
            ok = add_matches(view, view->vis->units.items[i], &written, query);
    if (!written.count)
        buffer_add(&query->text, STR("{}\n"));
    arena_free(&arena);
    return ok ? json_null() : NULL;
}
