/* tree.h - the structure of a run: each call under the module call that made it.
 *
 * A format records what its files say, and infer/structure.h fills in the rest. The logical run of an assembly and a
 * stored graph are trees too. One thread changes a tree at a time. It lives as long as its
 * arena and its dumps.
 */
#pragma once

#include "engine/model/dump.h"
#include "engine/model/stack.h"

enum node_type { NODE_MODULE, NODE_API, NODE_COLLECTION /* A run of APIs that a graph shows as one. */ };

/* How a fact is known. */
enum evidence { EVIDENCE_ABSENT, EVIDENCE_RECORDED, EVIDENCE_INFERRED };

/* The parts of a training step. */
enum pass { PASS_BEFORE, PASS_FORWARD, PASS_BACKWARD, PASS_AFTER };

enum overflow_level { OVERFLOW_NONE, OVERFLOW_MEDIUM, OVERFLOW_HIGH, OVERFLOW_CRITICAL };
/* "", "medium", "high", "critical". */
extern const struct str overflow_names[OVERFLOW_CRITICAL + 1];

enum { PAGE_NONE = -1 };

struct node {
    struct str label;          /* The call's, unless a merge has renamed it. */
    const struct call *call;   /* Never NULL. It has no values unless `is_dumped`. */
    const struct tree *source; /* The tree that it was made for. */
    struct node *parent, *first_child, *last_child, *previous, *next;
    struct node *recorded_parent; /* As the files say: NULL at the top, and possibly part of a cycle. */
    struct node *next_listed;     /* From the root through every node: first as the files list them, then by index. */

    struct node *forward;    /* Of a backward call; of gradients, their module's latest call. Or NULL. */
    struct node *backward;   /* Of a forward call, or NULL. */
    struct node *recomputes; /* The module call that this one repeats for activation checkpointing, or NULL. */

    uint32_t index;              /* Below its source's node_count. That of a dumped call is its index in the dump. */
    uint32_t order, depth;       /* These and `in_tree` are set by tree_arrange(). */
    uint32_t micro_batch, chunk; /* These and `pass` are set by tree_find_passes(). */
    enum pass pass : 8;
    enum node_type type : 8;
    enum evidence parent_evidence : 8; /* A call whose parent is absent stands at the top. */
    bool is_dumped, is_listed, in_tree;
    bool is_outermost; /* No module made it, whatever its parent is. Set with `pass`. */

    /* The rest serves graphs. */
    uint8_t verdict, overflow; /* An enum verdict, and an enum overflow_level. */
    bool is_judged, is_edited; /* The second: its match was changed by hand. */
    bool is_apart;             /* A collection whose calls pair only with those of its namesake. */
    uint32_t value_count;
    int32_t page;               /* The micro-step that shows it, or PAGE_NONE. */
    const struct value *values; /* Those that it shows. */
    const struct stack *stack;
    struct node *match;               /* In the other graph. */
    struct assembled_call *assembled; /* The ranks' calls that it stands for, or NULL. */
    union {
        struct linked_call *link; /* What links it to other ranks, or NULL. */
        int64_t row;              /* If it was read from a vis.db. */
    };
};

struct tree {
    struct arena *arena;
    const struct dump *dump;
    const struct stacks *stacks;   /* NULL if they are absent, or were not asked for. */
    const struct folding *folding; /* NULL unless it stands for several passes or ranks (assemble/fold.h). */
    int64_t rank;

    struct node *nodes; /* One for each call of the dump, in its order. */
    struct node *root, *last_listed;
    size_t node_count, callee_count; /* With those that are not in the dump. */
    size_t listed_count;             /* Of the calls whose parent is recorded. 0 in a dump without modules. */
    int64_t page_count;              /* As recorded, or 0. */
    bool is_final;                   /* The files hold a finished tree, as a merge writes it. */
    struct map labels;               /* Those that the dump's own index does not lead to. */

    struct node **order; /* The nodes that the root reaches, children before their parent. */
    size_t count;
};

/* Has a root, and a node without a parent for each call of the dump. */
struct tree *tree_create(struct arena *arena, const struct dump *dump);

/* A node without a parent for a call that the dump lacks. The call is copied, but not its label, which must be new. */
struct node *tree_add(struct tree *tree, const struct call *call);
/* The same for a node that is no call. `number` counts its kind, or is NO_INDEX. */
struct node *tree_add_group(struct tree *tree, struct str label, enum node_type type, uint32_t number);

/* Appends the node to the chain of next_listed, unless it is there. */
void tree_enlist(struct tree *tree, struct node *node);

/* NULL if no node has the label. The node need not be under the root. */
struct node *tree_find(const struct tree *tree, struct str label);
/* From now on the tree finds the node under this label only. */
void tree_relabel(struct tree *tree, struct node *node, struct str label);

/* The index of its call in its dump. NO_INDEX if the node is NULL, or its call was not dumped. */
static inline uint32_t node_call_index(const struct node *node)
{
    return node && node->is_dumped ? node->index : NO_INDEX;
}

/* The dumped module call that a node is, or whose forward call lies right inside. NULL if there is none. */
static inline const struct node *node_module(const struct node *node)
{
    if (!call_is_module(node->call) && node_call_index(node->forward) != NO_INDEX)
        node = node->forward;
    if (!call_is_module(node->call) && node->call->phase == PHASE_FORWARD && node->recorded_parent)
        node = node->recorded_parent;
    return node->is_dumped && call_is_module(node->call) ? node : NULL;
}

/* For each dumped call, the index of its node_module(), or NO_INDEX. */
const uint32_t *tree_list_modules(struct arena *arena, const struct tree *tree);

/* Takes it, with all below it, out of the tree. */
void node_detach(struct node *node);
/* Makes it the last child of `parent`, taking it from where it was. */
void node_move(struct node *node, struct node *parent);
/* The same, in front of `sibling`. */
void node_move_before(struct node *node, struct node *sibling);

/* Fills `order` from the tree as it now stands. */
void tree_arrange(struct tree *tree);
