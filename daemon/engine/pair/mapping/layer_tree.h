/* layer_tree.h - one dump's ops, arranged by their paths in the model. It lives as long as the arena.
 *
 * Building takes time linear in the length of all the ops' names and their parents' names.
 */
#pragma once

#include "base/buffer.h"
#include "engine/model/tree.h"

enum { LAYER_STATE_COUNT = PHASE_GRADIENTS + 1 };

/* A list, in file order, of the ops of one kind at one node. */
struct layer_op {
    const struct call *op;
    struct layer_op *next;
};

struct layer_node {
    struct layer_node *parent;
    struct layer_node *next; /* In order of creation, so a parent comes before its children. */
    size_t depth;            /* 0 at the root. */
    struct str name, type;
    struct layer_op *first[LAYER_STATE_COUNT], *last[LAYER_STATE_COUNT];

    /* Used while pipeline stages are renumbered. */
    bool is_pipeline;
    uint64_t least_child_number;
    struct layer_node *renumbered;
};

struct layer_tree {
    struct layer_node *root, *last;
    struct map children; /* By the parent's address and the child's name. */
    struct buffer key;
};

/* Whether the op's name has the parts that give it a path. Other ops are not in the tree. */
bool layer_op_has_path(const struct call *call);

void layer_tree_build(struct layer_tree *tree, struct arena *arena, const struct tree *dump);
void layer_tree_fini(struct layer_tree *tree);

/* The node at a dotted path below `node`, or NULL. `node` may be NULL. */
const struct layer_node *layer_tree_descend(struct layer_tree *tree, const struct layer_node *node, struct str path);
