/* Matches made by hand. They are saved as msprobe's viewer saves them, so that it shows them too: both nodes get
 * their links and `modified`, and the target its new score. A call's backward twin follows it. */
#include <stdlib.h>

#include "engine/formats/yaml/yaml_file.h"
#include "engine/view/database.h"
#include "engine/view/hand_score.h"
#include "engine/view/routes.h"

struct node_pair {
    struct tree_node *target, *golden;
};

/* The tree in memory is changed as the work goes on, and dropped afterwards. */
struct edit {
    struct view *view;
    struct shown *tree;
    bool links, with_children;
    VECTOR(struct node_pair) pairs;
    struct arena arena;
};

static void add_pair(struct edit *edit, struct tree_node *target, struct tree_node *golden)
{
    target->match = edit->links ? golden : NULL;
    golden->match = edit->links ? target : NULL;
    VECTOR_PUSH(edit->pairs, (struct node_pair){target, golden});
}

static struct tree_node *twin_of(struct edit *edit, const struct tree_node *node)
{
    static const struct str words[] = {STR_INIT(".forward"), STR_INIT(".backward")};

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        size_t at = str_find_last(node->name, words[i]);

        if (at != STR_NOT_FOUND) {
            struct str name = arena_printf(&edit->arena, "%.*s%s%s", (int)at, node->name.data, words[!i].data,
                                           node->name.data + at + words[i].len);
            return shown_find(edit->tree, node->side, name);
        }
    }
    return NULL;
}

/* What makes two children alike: an API's name, or a module's own name within its parent, and the direction. */
static struct str likeness(struct arena *arena, const struct tree_node *node)
{
    struct str rest = node->name, last = str_pop_last(&rest), before = str_pop_last(&rest);

    if (node->type == TREE_API)
        return arena_printf(arena, "api %.*s %.*s", STR_ARG(str_segment(node->name, 1)), STR_ARG(last));
    str_pop_last(&rest); /* The class. */
    return arena_printf(arena, "%d %.*s %.*s", node->type, STR_ARG(str_pop_last(&rest)), STR_ARG(before));
}

/* The k-th free child of the target meets the k-th free golden child that is like it. */
static void pair_children(struct edit *edit, struct node_pair parents)
{
    struct map queues;

    map_init(&queues, &edit->arena, 0);
    for (size_t i = parents.golden->child_count; i--;) {
        struct tree_node *child = parents.golden->children[i];

        if (!child->match)
            map_push(&queues, likeness(&edit->arena, child), child);
    }
    for (size_t i = 0; i < parents.target->child_count; i++) {
        struct tree_node *child = parents.target->children[i];
        bool is_free = !child->match && child->side == TREE_TARGET;
        struct tree_node *partner = is_free ? map_pop(&queues, likeness(&edit->arena, child)) : NULL;

        if (partner)
            add_pair(edit, child, partner);
    }
}

static void part_children(struct edit *edit, struct node_pair parents)
{
    for (size_t i = 0; i < parents.target->child_count; i++) {
        struct tree_node *child = parents.target->children[i];

        if (child->side == TREE_TARGET && child->match)
            add_pair(edit, child, child->match);
    }
}

static void plan(struct edit *edit, struct tree_node *target, struct tree_node *golden)
{
    struct tree_node *target_twin = twin_of(edit, target), *golden_twin = twin_of(edit, golden);

    add_pair(edit, target, golden);
    if (target_twin && golden_twin &&
        (edit->links ? !target_twin->match && !golden_twin->match : target_twin->match == golden_twin))
        add_pair(edit, target_twin, golden_twin);
    for (size_t i = 0; edit->with_children && i < edit->pairs.count; i++)
        (edit->links ? pair_children : part_children)(edit, edit->pairs.items[i]);
}

static json_t *path_to(const struct tree_node *node)
{
    json_t *path = json_array();

    for (; node && json_array_size(path) < TREE_DEPTH_MAX; node = node->own_parent)
        json_array_insert_new(path, 0, json_text(node->name));
    return path;
}

static bool save_node(sqlite3_stmt *update, const struct tree_node *node, const struct vis_record *record,
                      unsigned verdict, struct error *err)
{
    json_t *link = path_to(node->match);
    const json_t *cells[] = {link, record->input, record->output};

    for (int i = 0; i < (int)ARRAY_LEN(cells); i++)
        sqlite3_bind_text(update, i + 1, json_dumps(cells[i], JSON_COMPACT), -1, free);
    if (verdict == TREE_UNJUDGED)
        sqlite3_bind_null(update, 4);
    else
        sqlite3_bind_double(update, 4, verdict / 2.0);
    sqlite3_bind_int64(update, 5, node->rowid);
    bool ok = database_run(update, err);

    json_decref(link);
    return ok;
}

static bool save_pair(const struct edit *edit, sqlite3_stmt *update, struct node_pair pair, struct error *err)
{
    const struct vis_file *file = edit->view->vis;
    const struct tree_node *const nodes[TREE_SIDES] = {pair.target, pair.golden};
    struct vis_record records[TREE_SIDES];
    bool ok = vis_records_read(file, nodes, records, err);

    if (ok) {
        record_forget_score(&records[TREE_TARGET]);
        unsigned verdict =
            edit->links ? records_score(file->mode, nodes, records, edit->view->parallel) : TREE_UNJUDGED;
        ok = save_node(update, pair.target, &records[TREE_TARGET], verdict, err) &&
             save_node(update, pair.golden, &records[TREE_GOLDEN], TREE_UNJUDGED, err);
    }
    vis_records_free(records);
    return ok;
}

static bool save(const struct edit *edit, struct error *err)
{
    static const char sql[] = "UPDATE tb_nodes SET matched_node_link = ?, input_data = ?, output_data = ?, "
                              "precision_index = ?, modified = 1 WHERE rowid = ?";
    sqlite3 *db = edit->view->vis->db[0];
    sqlite3_stmt *update = database_prepare(db, sql, err);
    bool ok = update && database_execute(db, "BEGIN IMMEDIATE", err);

    for (size_t i = 0; ok && i < edit->pairs.count; i++)
        ok = save_pair(edit, update, edit->pairs.items[i], err);
    sqlite3_finalize(update);
    if (ok && database_execute(db, "COMMIT", err))
        return true;
    sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return false;
}

static json_t *carry_out(struct view *view, struct query *query, struct node_pair pair, bool links)
{
    struct edit edit = {.view = view, .tree = view->tree, .links = links};

    if (!query_flag(query, "children", &edit.with_children))
        return NULL;
    plan(&edit, pair.target, pair.golden);
    json_t *answer = save(&edit, &query->err) ? json_pack("{sI}", "pairs", (json_int_t)edit.pairs.count) : NULL;
    shelf_drop_tree(view);
    free(edit.pairs.items);
    arena_free(&edit.arena);
    return answer;
}

static struct tree_node *named_node(const struct shown *tree, struct query *query, enum tree_side side)
{
    const char *parameter = side == TREE_TARGET ? "target" : "golden", *name = query_text(query, parameter);
    struct tree_node *node = shown_find(tree, side, str_from(name));

    if (!*name)
        query_refuse(query, "%s must name a node", parameter);
    else if (!node)
        query_absent(query, "the %s run has no node %s", parameter, name);
    return *name ? node : NULL;
}

json_t *graph_match_by_hand(struct view *view, struct query *query)
{
    const struct shown *tree = shelf_tree(view, query);
    struct tree_node *target = tree ? named_node(tree, query, TREE_TARGET) : NULL;
    struct tree_node *golden = target ? named_node(tree, query, TREE_GOLDEN) : NULL;

    if (!golden)
        return NULL;
    const struct tree_node *taken = target->match ? target : golden->match ? golden : NULL;
    if (taken)
        query_refuse(query, "%s is matched with %s; unmatch it first", taken->name.data, taken->match->name.data);
    else if (target->type != golden->type)
        query_refuse(query, "a module can only be matched with a module, and an API with an API");
    else
        return carry_out(view, query, (struct node_pair){target, golden}, true);
    return NULL;
}

json_t *graph_unmatch_by_hand(struct view *view, struct query *query)
{
    const struct shown *tree = shelf_tree(view, query);
    struct tree_node *target = tree ? named_node(tree, query, TREE_TARGET) : NULL;

    if (target && target->match)
        return carry_out(view, query, (struct node_pair){target, target->match}, false);
    if (target)
        query_refuse(query, "%s is not matched", target->name.data);
    return NULL;
}

static bool add_mapping(const struct vis_file *file, const struct tree_node *target, struct query *query)
{
    const struct tree_node *const nodes[TREE_SIDES] = {target, target->match};
    struct vis_record records[TREE_SIDES];
    size_t count;
    bool ok = vis_records_read(file, nodes, records, &query->err);
    struct stored_value *pairs = vis_records_pair(nodes, records, &count);

    for (const struct stored_value *pair = pairs; pair < pairs + count; pair++) {
        const char *golden = pair->names[TREE_GOLDEN];

        if (pair->names[TREE_TARGET])
            yaml_add_pair(&query->text, str_from(pair->names[TREE_TARGET]), str_from(golden ? golden : "N/A"));
    }
    free(pairs);
    vis_records_free(records);
    return ok;
}

json_t *graph_mapping(struct view *view, struct query *query)
{
    const struct shown *tree = shelf_tree(view, query);

    if (!tree)
        return NULL;
    buffer_add(&query->text, STR("# Matches made in drift's dashboard. Use them with: drift compare -dm FILE\n"));
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_node *node = tree->order[i];

        if (node->by_hand && node->side == TREE_TARGET && !add_mapping(view->vis, node, query))
            return NULL;
    }
    return json_null();
}
