/* tree.h - one step and rank of a vis.db, with both runs merged into one tree in memory.
 *
 * The tree is the target's. A golden node that nothing matches joins it under its parent's match, behind the match of
 * the sibling before it. Loading is linear in the number of nodes, and parses no values or stacks.
 */
#pragma once

#include <sqlite3.h>

#include "base/alloc.h"
#include "base/map.h"
#include "base/parallel.h"
#include "engine/job/summary.h"
#include "engine/view/survey.h"

enum { TREE_SIDE_NODES_MAX = 1 << 24, TREE_DEPTH_MAX = 1000 };

enum tree_side { TREE_TARGET, TREE_GOLDEN, TREE_SIDES };
enum tree_type { TREE_MODULE, TREE_API, TREE_COLLECTION };
enum tree_overflow { TREE_FINITE, TREE_MEDIUM, TREE_HIGH, TREE_CRITICAL };
/* Stands beside an enum verdict. */
enum { TREE_UNJUDGED = VERDICT_COUNT };

struct tree_counts {
    uint32_t causes, errors, unmatched;
};

struct tree_node {
    struct str name;
    int64_t rowid;
    struct tree_node *own_parent; /* In its own run. */
    struct tree_node *match;
    const struct survey_op *op; /* NULL if no survey knows it. */
    uint8_t side, type, verdict, overflow;
    bool has_values;
    bool by_hand, is_renamed; /* The second: its match has another name. */
    int32_t micro_step;

    /* In the merged tree. */
    struct tree_node *parent, **children;
    uint32_t child_count;
    uint32_t first, position; /* It is order[position], and its descendants start at order[first]. */
    bool is_placed;
    struct tree_counts below; /* Among its descendants. */
};

struct shown {
    struct unit_id unit;
    bool is_comparison;
    struct tree_node *root;
    struct tree_node **order; /* Of execution: children, then their parent. */
    size_t count;
    struct tree_node **node_of_op; /* By the index in the survey that was joined; NULL for an op without a node. */

    /* The last search, by position. The page asks twice in a row, and again for each next hit. */
    char *sought;
    bool *has_sought;

    struct tree_run {
        struct arena arena;
        VECTOR(struct tree_node) nodes;
        struct map by_name;
    } runs[TREE_SIDES];
};

/* Each run is read through its own connection, so that both can be read at once. An absent step or rank fails with
 * errno_value ENOENT. */
struct shown *shown_load(sqlite3 *const db[TREE_SIDES], struct unit_id unit, bool is_comparison, bool compares_values,
                         struct parallel *parallel, struct error *err);
void tree_destroy(struct shown *tree);

/* Gives the target's nodes their ops, by name, and counts again. `survey` may be NULL, and must outlive its use. */
void tree_join(struct shown *tree, const struct survey_unit *survey);

/* The verdict that the notes in a stored text ask for. drift 0.1.0 wrote them as "note: <code>", beside a pass. */
enum verdict stored_notes_verdict(struct str text);

/* NULL if that run has no such node. */
struct tree_node *shown_find(const struct shown *tree, enum tree_side side, struct str name);

/* For each position, whether the node or its match has all the words. It lasts until other words are sought. */
const bool *tree_seek(struct shown *tree, const char *words);

static inline bool tree_is_unmatched(const struct shown *tree, const struct tree_node *node)
{
    return tree->is_comparison && !node->match;
}

/* The child of `parent` that is `node` or holds it, as an index; parent->child_count if there is none. */
size_t tree_child_holding(const struct tree_node *parent, const struct tree_node *node);
