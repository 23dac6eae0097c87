/* merger.h - the state of one replica's merge, and the edits that its steps share. Private to this folder. */
#pragma once

#include "base/alloc.h"
#include "engine/assemble/replicas.h"
#include "engine/graph/merge/members.h"

struct merger {
    struct arena *arena;  /* Lasts as long as the merged graph. */
    struct arena scratch; /* For one node's work. */
    struct buffer name, text;
    struct tree **graphs; /* In the order of the replica's ranks. */
    size_t slice_count, stage_count, chunk_count;
    uint64_t next_position;
};

/* Gives the node a record, at the end of the index. */
void merger_enrol(struct merger *merger, struct node *node, size_t stage);

/* Enters the node at the end of the graph's index under `name`, or under a tagged form of it if another
 * node has that name. `name` may be temporary. */
void merger_rename(struct merger *merger, struct tree *graph, struct node *node, struct str name);
/* The same with the node's rank added to its name, unless that was done before. */
void merger_tag(struct merger *merger, struct tree *graph, struct node *node);
/* Enters a node of another graph and all below it: APIs are tagged, and modules keep their names. */
void merger_adopt(struct merger *merger, struct tree *graph, struct node *top);

/* Moves what `member` still holds, and nothing in `graph` stands for, under the nodes that stand for its parents. */
void merger_adopt_leftovers(struct merger *merger, struct tree *graph, struct tree *member);

/* The node takes the outputs of `from`, or all its other values, unless it would give up an overflow for that. */
void merger_take_values(struct merger *merger, struct node *node, const struct node *from, bool outputs);
/* The node shows an overflow, and the overflow level, of another stage's or chunk's call that it stands for. */
void merger_take_alarms(struct merger *merger, struct node *node, const struct node *from);

/* From the least to the most alarming. A Min of -inf may be a healthy mask. */
enum alarm { ALARM_NONE, ALARM_MASK, ALARM_INFINITY, ALARM_NAN };
/* By a tensor's Max and Min. Takes NULL. */
enum alarm value_alarm(const struct value *value);
/* The worst among the node's outputs, or among all its other values. */
enum alarm node_alarm(const struct node *node, bool outputs);
/* The node's values, to be changed. */
struct value *merger_own_values(struct merger *merger, struct node *node);

/* The node after `node` in a walk of `top` and all below it, parents first. NULL at the end. */
struct node *subtree_next(const struct node *top, const struct node *node, bool descend);

bool node_is_layer(const struct node *node);

/* Where the digits of the first "layers.<digits>." or "layer.<digits>." lie. Empty if there is none. */
struct str name_layer_digits(struct str name);
/* Appends the name with `number` in its first layer. */
void name_add_renumbered(struct buffer *out, struct str name, size_t number);
/* Appends the name with "_rank<rank>" after its second segment. */
void name_add_tagged(struct buffer *out, struct str name, int64_t rank);

/* Counts layers from one end of a parent's children. All zeros to start. */
struct layer_counter {
    size_t count;
    struct map numbers;
};

/* The number of the next child, which is a layer. All calls of one layer get the same. */
size_t layer_counter_next(struct merger *merger, struct layer_counter *counter, const struct node *layer);

/* The steps. Each changes the first graph that it is given, or the merger's first. */
void collections_join(struct merger *merger);
void collections_sort(struct tree *graph);
void stages_merge(struct merger *merger, struct tree *const *stages);
void chunks_merge(struct merger *merger, struct tree *graph);
void slices_merge(struct merger *merger);
