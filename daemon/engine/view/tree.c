#include "engine/view/tree.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "engine/formats/msprobe/labels.h"
#include "engine/view/database.h"
#include "engine/view/query.h"
#include "engine/view/words.h"

enum { LOOK_AHEAD = 6 };
enum {
    AT_ROWID,
    AT_NAME,
    AT_TYPE,
    AT_PARENT,
    AT_VERDICT,
    AT_OVERFLOW,
    AT_MICRO_STEP,
    AT_LINK,
    AT_MODIFIED,
    AT_INPUT,
    AT_OUTPUT
};

static const char select_nodes[] =
    "SELECT rowid, node_name, node_type, up_node, precision_index, overflow_level, micro_step_id, matched_node_link, "
    "modified, input_data, output_data FROM tb_nodes WHERE step = ? AND rank = ? AND data_source = ? ORDER BY "
    "node_order";

/* What a row names, until all rows are there. */
struct names {
    struct str parent, match;
};

struct loading {
    struct shown *tree;
    sqlite3 *const *db;
    struct {
        VECTOR(struct names) names;
        bool ok;
        struct error err;
    } runs[TREE_SIDES];
};

enum verdict stored_notes_verdict(struct str text)
{
    const struct str mark = STR("\"note: ");
    unsigned notes = 0;

    for (size_t at; (at = str_find(text, mark)) != STR_NOT_FOUND;) {
        text = str_skip(text, at + mark.len);
        notes |= notes_named_in(str_slice(text, 0, MIN(str_find(text, STR("\"")), text.len)));
    }
    return notes_verdict(notes);
}

/* As a blob, the text is not copied to end it with a NUL. */
static struct str read_values(sqlite3_stmt *row, int column)
{
    const char *text = sqlite3_column_blob(row, column);

    return (struct str){text, (size_t)sqlite3_column_bytes(row, column)};
}

static uint8_t read_verdict(sqlite3_stmt *row)
{
    if (sqlite3_column_type(row, AT_VERDICT) == SQLITE_NULL)
        return TREE_UNJUDGED;
    double index = sqlite3_column_double(row, AT_VERDICT);
    enum verdict verdict = index < 0.3 ? VERDICT_PASS : index < 0.6 ? VERDICT_WARNING : VERDICT_ERROR;
    for (int column = AT_INPUT; verdict != VERDICT_ERROR && column <= AT_OUTPUT; column++) {
        struct str text = read_values(row, column);
        /* A message's quotes are escaped, and nearly all cells have no backslash, which is quick to see. */
        bool has_message = text.len && memchr(text.data, '\\', text.len);
        enum verdict least = has_message ? stored_notes_verdict(text) : VERDICT_PASS;

        verdict = MAX(verdict, least);
    }
    return (uint8_t)verdict;
}

static uint8_t read_overflow(struct str level)
{
    return !level.len                          ? TREE_FINITE
           : str_equal(level, STR("critical")) ? TREE_CRITICAL
           : str_equal(level, STR("high"))     ? TREE_HIGH
                                               : TREE_MEDIUM;
}

/* The last name in matched_node_link. Without escapes it needs no parser, which would be most of the loading time. */
static struct str read_match(struct arena *arena, sqlite3_stmt *row, struct str own_name)
{
    struct str text = column_str(row, AT_LINK), name;

    if (!text.len)
        return text;
    if (memchr(text.data, '\\', text.len)) {
        json_t *path = column_json(row, AT_LINK, JSON_ARRAY);

        name = arena_str(arena, json_str(json_array_get(path, json_array_size(path) - 1)));
        json_decref(path);
        return name;
    }
    const char *end = memrchr(text.data, '"', text.len);
    const char *start = end ? memrchr(text.data, '"', (size_t)(end - text.data)) : NULL;
    if (!start)
        return (struct str){0};
    name = (struct str){start + 1, (size_t)(end - start - 1)};
    return str_equal(name, own_name) ? own_name : arena_str(arena, name);
}

static void read_node(struct loading *loading, enum tree_side side, sqlite3_stmt *row)
{
    struct tree_run *run = &loading->tree->runs[side];
    int type = sqlite3_column_int(row, AT_TYPE);
    struct tree_node node = {
        .name = arena_str(&run->arena, column_str(row, AT_NAME)),
        .rowid = sqlite3_column_int64(row, AT_ROWID),
        .side = (uint8_t)side,
        .type = type == 1   ? TREE_API
                : type == 9 ? TREE_COLLECTION
                            : TREE_MODULE,
        .verdict = side == TREE_TARGET ? read_verdict(row) : TREE_UNJUDGED,
        .overflow = read_overflow(column_str(row, AT_OVERFLOW)),
        .has_values = MAX(read_values(row, AT_INPUT).len, read_values(row, AT_OUTPUT).len) > strlen("null"),
        .by_hand = sqlite3_column_int(row, AT_MODIFIED) != 0,
        .micro_step = sqlite3_column_int(row, AT_MICRO_STEP),
    };
    struct names names = {.parent = column_str(row, AT_PARENT)};
    const struct names *last = run->nodes.count ? &loading->runs[side].names.items[run->nodes.count - 1] : NULL;

    names.parent = last && str_equal(last->parent, names.parent) ? last->parent : arena_str(&run->arena, names.parent);
    if (side == TREE_TARGET)
        names.match = read_match(&run->arena, row, node.name);
    VECTOR_PUSH(run->nodes, node);
    VECTOR_PUSH(loading->runs[side].names, names);
}

static void index_run(struct loading *loading, enum tree_side side)
{
    struct tree_run *run = &loading->tree->runs[side];
    const struct names *names = loading->runs[side].names.items;

    map_init(&run->by_name, &run->arena, run->nodes.count);
    for (size_t i = 0; i < run->nodes.count; i++)
        map_put(&run->by_name, run->nodes.items[i].name, NULL)->pointer = &run->nodes.items[i];
    for (size_t i = 0; i < run->nodes.count; i++) {
        bool same = i && names[i].parent.data == names[i - 1].parent.data;

        run->nodes.items[i].own_parent = !names[i].parent.len ? NULL
                                         : same               ? run->nodes.items[i - 1].own_parent
                                                              : map_get(&run->by_name, names[i].parent);
    }
}

static void load_run(void *context, size_t side, unsigned worker)
{
    struct loading *loading = context;
    struct error *err = &loading->runs[side].err;
    sqlite3_stmt *rows = database_prepare(loading->db[side], select_nodes, err);
    int code;

    (void)worker;
    if (!rows)
        return;
    sqlite3_bind_int64(rows, 1, loading->tree->unit.step);
    sqlite3_bind_int64(rows, 2, loading->tree->unit.rank);
    bind_str(rows, 3, side == TREE_TARGET ? STR("NPU") : STR("Bench"));
    while ((code = sqlite3_step(rows)) == SQLITE_ROW && loading->runs[side].names.count < TREE_SIDE_NODES_MAX)
        read_node(loading, side, rows);
    if (code == SQLITE_ROW)
        error_set(err, "a graph has more than %d nodes", TREE_SIDE_NODES_MAX);
    else if (code != SQLITE_DONE)
        database_error(loading->db[side], err);
    loading->runs[side].ok = code == SQLITE_DONE;
    sqlite3_finalize(rows);
    index_run(loading, side);
}

static void link_matches(struct shown *tree, const struct names *names)
{
    struct tree_run *target = &tree->runs[TREE_TARGET], *golden = &tree->runs[TREE_GOLDEN];
    size_t expected = 0; /* Runs mostly agree in order, which saves a look-up. */

    for (size_t i = 0; i < target->nodes.count; i++) {
        struct tree_node *node = &target->nodes.items[i];

        if (!names[i].match.len)
            continue;
        node->match = expected < golden->nodes.count && str_equal(golden->nodes.items[expected].name, names[i].match)
                          ? &golden->nodes.items[expected]
                          : shown_find(tree, TREE_GOLDEN, names[i].match);
        if (node->match) {
            node->match->match = node;
            node->is_renamed = names[i].match.data != node->name.data;
            expected = (size_t)(node->match - golden->nodes.items) + 1;
        }
    }
}

/* A golden node that is alone, and the target's node that it goes behind: NULL to go first. */
struct stray {
    struct tree_node *node;
    const struct tree_node *anchor;
};

static int compare_strays(const void *first, const void *second)
{
    const struct stray *a = first, *b = second;

    if (a->anchor != b->anchor)
        return (uintptr_t)a->anchor < (uintptr_t)b->anchor ? -1 : 1;
    return a->node < b->node ? -1 : a->node > b->node;
}

static size_t find_strays(struct shown *tree, struct stray *strays)
{
    struct tree_run *golden = &tree->runs[TREE_GOLDEN];
    const struct tree_node **anchors = xcalloc(golden->nodes.count + 1, sizeof *anchors);
    size_t count = 0;

    for (size_t i = 0; i < golden->nodes.count; i++) {
        struct tree_node *node = &golden->nodes.items[i], *above = node->own_parent;
        size_t slot = above ? (size_t)(above - golden->nodes.items) : golden->nodes.count;

        if (!node->match) {
            node->parent = !above ? tree->root : above->match ? above->match : above;
            strays[count++] = (struct stray){node, anchors[slot]};
        } else if (above && node->match->own_parent == above->match) {
            anchors[slot] = node->match;
        }
    }
    free(anchors);
    qsort(strays, count, sizeof *strays, compare_strays);
    return count;
}

static void adopt(struct arena *arena, struct tree_node *node)
{
    struct tree_node *parent = node->parent;

    if (!parent)
        return;
    if (!parent->children) {
        parent->children = ARENA_ARRAY(arena, struct tree_node *, parent->child_count);
        parent->child_count = 0;
    }
    parent->children[parent->child_count++] = node;
}

static void merge_runs(struct shown *tree)
{
    struct tree_run *target = &tree->runs[TREE_TARGET];
    struct tree_node *nodes = target->nodes.items;
    struct stray *strays = xcalloc(tree->runs[TREE_GOLDEN].nodes.count + 1, sizeof *strays);
    size_t stray_count = tree->is_comparison ? find_strays(tree, strays) : 0, next = 0;

    for (size_t i = 0; i < target->nodes.count; i++) {
        nodes[i].parent = &nodes[i] == tree->root ? NULL : nodes[i].own_parent;
        if (nodes[i].parent)
            nodes[i].parent->child_count++;
    }
    for (size_t i = 0; i < stray_count; i++)
        strays[i].node->parent->child_count++;
    for (size_t i = 0; i <= target->nodes.count; i++) {
        for (; next < stray_count && strays[next].anchor == (i ? &nodes[i - 1] : NULL); next++)
            adopt(&target->arena, strays[next].node);
        if (i < target->nodes.count)
            adopt(&target->arena, &nodes[i]);
    }
    free(strays);
}

/* Each node has one parent and the root has none, so no cycle can be reached. */
static bool put_in_order(struct shown *tree, struct error *err)
{
    uint32_t next_child[TREE_DEPTH_MAX] = {0};
    size_t depth = 0;

    tree->order =
        xcalloc(tree->runs[TREE_TARGET].nodes.count + tree->runs[TREE_GOLDEN].nodes.count, sizeof *tree->order);
    for (struct tree_node *node = tree->root; node;) {
        if (next_child[depth] == node->child_count) {
            node->position = (uint32_t)tree->count;
            node->is_placed = true;
            tree->order[tree->count++] = node;
            node = node->parent;
            depth--;
        } else if (depth + 1 == TREE_DEPTH_MAX) {
            return error_set(err, "its modules are nested more than %d deep", TREE_DEPTH_MAX);
        } else {
            node = node->children[next_child[depth]++];
            node->first = (uint32_t)tree->count;
            next_child[++depth] = 0;
        }
    }
    return true;
}

/* A node whose parent is missing, or is its own descendant, would be left out in silence with all that it holds. */
static bool check_placed(const struct shown *tree, struct error *err)
{
    for (const struct tree_run *run = tree->runs; run < tree->runs + TREE_SIDES; run++) {
        for (size_t i = 0; i < run->nodes.count; i++) {
            const struct tree_node *node = &run->nodes.items[i];

            if (!node->is_placed && (node->side == TREE_TARGET || !node->match))
                return error_set(err, "its graph is damaged: %.*s is not under the root; run its job again",
                                 STR_ARG(node->name));
        }
    }
    return true;
}

/* The file has no verdict for a node that was not compared, unless a merge found it wrong by itself. A collection's is
 * that of its judged children. */
static void judge_uncompared(struct shown *tree)
{
    for (size_t i = 0; i + 1 < tree->count; i++) {
        struct tree_node *node = tree->order[i], *parent = node->parent;

        if (node->side == TREE_GOLDEN)
            continue;
        if (node->type != TREE_COLLECTION && (!node->match || (node->verdict == TREE_UNJUDGED &&
                                                               name_needs_values(node->name, node->match->has_values))))
            node->verdict = node->verdict == VERDICT_ERROR ? VERDICT_ERROR : VERDICT_WARNING;
        if (parent->type == TREE_COLLECTION && node->verdict != TREE_UNJUDGED)
            parent->verdict = parent->verdict == TREE_UNJUDGED ? node->verdict : MAX(parent->verdict, node->verdict);
    }
}

static bool build(struct loading *loading, struct error *err)
{
    struct shown *tree = loading->tree;
    struct tree_run *target = &tree->runs[TREE_TARGET];
    const struct names *names = loading->runs[TREE_TARGET].names.items;

    for (size_t i = 0; i < target->nodes.count; i++) {
        if (!names[i].parent.len)
            tree->root = &target->nodes.items[i];
    }
    if (!tree->root) {
        error_set(err, target->nodes.count ? "its graph has no root" : "there is no such graph");
        err->errno_value = target->nodes.count ? 0 : ENOENT;
        return false;
    }
    link_matches(tree, names);
    merge_runs(tree);
    return put_in_order(tree, err) && check_placed(tree, err);
}

struct shown *shown_load(sqlite3 *const db[TREE_SIDES], struct unit_id unit, bool is_comparison, bool compares_values,
                         struct parallel *parallel, struct error *err)
{
    struct shown *tree = xcalloc(1, sizeof *tree);
    struct loading loading = {.tree = tree, .db = db};
    size_t sides = is_comparison ? TREE_SIDES : 1;
    bool ok = true;

    tree->unit = unit;
    tree->is_comparison = is_comparison;
    parallel_for(parallel, sides, load_run, &loading);
    for (size_t side = 0; ok && side < sides; side++) {
        ok = loading.runs[side].ok;
        *err = loading.runs[side].err;
    }
    ok = ok && (build(&loading, err) || error_prefix(err, "%s: step %" PRId64 ", rank %" PRId64,
                                                     sqlite3_db_filename(db[0], "main"), unit.step, unit.rank));
    for (size_t side = 0; side < TREE_SIDES; side++)
        free(loading.runs[side].names.items);
    if (ok && compares_values)
        judge_uncompared(tree);
    if (ok)
        return tree;
    tree_destroy(tree);
    return NULL;
}

void tree_destroy(struct shown *tree)
{
    if (!tree)
        return;
    for (size_t side = 0; side < TREE_SIDES; side++) {
        arena_free(&tree->runs[side].arena);
        free(tree->runs[side].nodes.items);
    }
    free(tree->order);
    free(tree->sought);
    free(tree->has_sought);
    free(tree->node_of_op);
    free(tree);
}

/* A dump's order is nearly the tree's, and a look at the next few nodes is faster than the map's misses in the cache.
 */
static struct tree_node *find_from(const struct shown *tree, size_t position, struct str name)
{
    for (size_t i = position; i < MIN(position + LOOK_AHEAD, tree->count); i++) {
        if (tree->order[i]->side == TREE_TARGET && str_equal(tree->order[i]->name, name))
            return tree->order[i];
    }
    return shown_find(tree, TREE_TARGET, name);
}

void tree_join(struct shown *tree, const struct survey_unit *survey)
{
    for (size_t i = 0; i < tree->count; i++) {
        tree->order[i]->op = NULL;
        tree->order[i]->below = (struct tree_counts){0};
    }
    free(tree->node_of_op);
    tree->node_of_op = xcalloc(survey ? survey->op_count + 1 : 1, sizeof *tree->node_of_op);
    for (size_t i = 0, next = 0; survey && i < survey->op_count; i++) {
        struct tree_node *node = find_from(tree, next, survey->ops[i].name);

        if (node && node->is_placed) {
            node->op = &survey->ops[i];
            tree->node_of_op[i] = node;
            next = node->position + 1;
        }
    }
    for (size_t i = 0; i + 1 < tree->count; i++) {
        const struct tree_node *node = tree->order[i];
        struct tree_counts *sum = &node->parent->below;

        sum->causes += node->below.causes + (node->op && node->op->role == ROLE_CAUSE);
        sum->errors += node->below.errors + (node->verdict == VERDICT_ERROR && node->type != TREE_COLLECTION);
        sum->unmatched += node->below.unmatched + tree_is_unmatched(tree, node);
    }
}

struct tree_node *shown_find(const struct shown *tree, enum tree_side side, struct str name)
{
    return map_get(&tree->runs[side].by_name, name);
}

const bool *tree_seek(struct shown *tree, const char *words)
{
    struct str text = str_from(words);

    if (tree->sought && strcmp(tree->sought, words) == 0)
        return tree->has_sought;
    free(tree->sought);
    tree->sought = xstrdup(words);
    tree->has_sought = xreallocarray(tree->has_sought, tree->count, sizeof *tree->has_sought);
    for (size_t i = 0; i < tree->count; i++) {
        const struct tree_node *node = tree->order[i], *other = node->is_renamed ? node->match : NULL;

        tree->has_sought[i] = text_has_words(node->name, text) || (other && text_has_words(other->name, text));
    }
    return tree->has_sought;
}

size_t tree_child_holding(const struct tree_node *parent, const struct tree_node *node)
{
    size_t low = 0, high = parent->child_count;

    if (node->position < parent->first)
        return high;
    while (low < high) {
        size_t middle = (low + high) / 2;

        if (parent->children[middle]->position < node->position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
