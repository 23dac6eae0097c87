/* merger.h - the state of one replica's merge, and the edits that its steps share. Private to this folder. */
#pragma once

#include "base/alloc.h"
#include "engine/graph/merge/members.h"
#include "engine/graph/merge/replicas.h"

struct merger {
    struct arena *arena;  /* Lasts as long as the merged graph. */
    struct arena scratch; /* For one node's work. */
    struct buffer name, text;
    struct graph **graphs; /* In the order of the replica's ranks. */
    size_t slice_count, stage_count, chunk_count;
    bool is_complete;
    uint64_t next_position;
};

/* Gives the node a record, at the end of the index. */
void merger_enrol(struct merger *merger, struct node *node, size_t stage);

/* Enters the node at the end of the graph's index under `name`, or under a tagged form of it if another
 * node has that name. `name` may be temporary. */
void merger_rename(struct merger *merger, struct graph *graph, struct node *node, struct str name);
/* The same with the node's rank added to its name, unless that was done before. */
void merger_tag(struct merger *merger, struct graph *graph, struct node *node);
/* Enters a node of another graph and all below it: APIs are tagged, and modules keep their names. */
void merger_adopt(struct merger *merger, struct graph *graph, struct node *top);

/* Moves what `member` still holds, and nothing in `graph` stands for, under the nodes that stand for its parents. */
void merger_adopt_leftovers(struct merger *merger, struct graph *graph, struct graph *member);

/* The node takes the outputs of `from`, or all its other values. A complete merge gives up no NaN for that. */
void merger_take_values(struct merger *merger, struct node *node, const struct node *from, bool outputs);
/* In a complete merge, the node shows a NaN and the overflow level of another stage's or chunk's call that it
 * stands for. */
void merger_take_alarms(struct merger *merger, struct node *node, const struct node *from);
/* Whether it is a tensor with a NaN for its Max or Min. Takes NULL. */
bool value_has_nan_bound(const struct value *value);
/* The same for any of the node's outputs, or of all its other values. */
bool node_has_nan(const struct node *node, bool outputs);
/* The node's values, to be changed. */
struct value *merger_own_values(struct merger *merger, struct node *node);

/* The node after `node` in a walk of `top` and all below it, parents first. NULL at the end. */
struct node *subtree_next(const struct node *top, const struct node *node, bool descend);

/* optimizer or clip_grad, whose calls are not part of the model. */
bool node_is_phase(const struct node *node);
bool node_is_layer(const struct node *node);

/* Where the digits of the first "layers.<digits>." or "layer.<digits>." lie. Empty if there is none. */
struct str name_layer_digits(struct str name);
/* Appends the name with `number` in its first layer, or in all. */
void name_add_renumbered(struct buffer *out, struct str name, size_t number, bool all);
/* Appends the name with "_rank<rank>" after its second segment. */
void name_add_tagged(struct buffer *out, struct str name, int64_t rank);

/* Counts layers from one end of a parent's children. All zeros to start. */
struct layer_counter {
    size_t count;
    struct map numbers;
};

/* The number of the next child, which is a layer. With `by_module`, all calls of one layer get the same. */
size_t layer_counter_next(struct merger *merger, struct layer_counter *counter, const struct node *layer,
                          bool by_module);

/* The steps. Each changes the first graph that it is given. */
void collections_join(struct merger *merger, struct graph *const *members, size_t count);
void collections_sort(struct graph *graph);
void stages_merge(struct merger *merger, struct graph *const *stages);
void chunks_merge(struct merger *merger, struct graph *graph);
void slices_merge(struct merger *merger);
