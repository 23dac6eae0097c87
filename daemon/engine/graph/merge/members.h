/* members.h - the calls on the ranks that a node of a merged graph stands for. */
#pragma once

#include "engine/assemble/split.h"
#include "engine/graph/graph.h"

/* Every node of a merged graph has one. The other ranks' nodes last as long as that graph. */
struct merge_record {
    struct str own_name; /* On its own rank, which is node->source->rank. */
    /* Itself, or the later stage's or chunk's call from which a module that wraps the pipeline took them. */
    const struct node *inputs_from, *outputs_from;
    struct node **peers; /* The same call on the other ranks of its tensor-parallel group, in their order. */
    size_t peer_count;
    const struct node *reduction; /* For a matmul that gave partial sums: the call whose output it shows. */
    /* Every call that it stands for, itself too, in the order of calls_compare(). A collection may have none. */
    const struct node *first_call, *next_call;
    size_t call_count;
    struct str lines; /* The JSON of parallel_merge_info; empty for none. */

    /* The rest serves the merge itself. */
    struct node *absorber; /* The node that stands for this one, if it is left out of the tree. */
    struct value *values;  /* The node's own copy, once it has changed any. */
    struct str untagged;   /* Its name before the rank was added; empty if it was not. */
    uint64_t position;     /* In the graph's index. */
    uint32_t stage, slice;
    bool is_split, is_moved, is_visited;
};

/* Member 0 is the node itself and the others are its peers. A member's rank is source->rank, its op on
 * that rank is `op`, and its name there is node_own_name(). These take the nodes of any graph. */
static inline size_t node_member_count(const struct node *node)
{
    return node->merge ? 1 + node->merge->peer_count : 1;
}

static inline const struct node *node_member(const struct node *node, size_t index)
{
    return index ? node->merge->peers[index - 1] : node;
}

static inline struct str node_own_name(const struct node *node)
{
    return node->merge ? node->merge->own_name : node->label;
}

/* The call that dumped the node's values of one section. Its source has their tensor files. */
static inline const struct node *node_origin(const struct node *node, enum section section)
{
    return !node->merge ? node : section == SECTION_OUTPUT ? node->merge->outputs_from : node->merge->inputs_from;
}

/* One rank's part of a parameter. */
struct shard {
    const struct node *origin;
    const struct value *value; /* As dumped, with no statistic combined. NULL if that member lacks it. */
};

/* Those of value v are at [v * node_member_count(node)] and on. Linear in their number. */
const struct shard *node_shards(struct arena *arena, const struct node *node);

/* The same for each value of the first call's op, from the ops of `count` calls. */
struct piece *calls_pieces(struct arena *arena, const struct node *const *calls, size_t count);

/* By stage, then by chunk, then by the place in the tensor-parallel group. The calls may be of two merged graphs. */
int calls_compare(const struct node *a, const struct node *b);
/* Whether they are of one stage and chunk. */
bool calls_share_group(const struct node *a, const struct node *b);

/* Whether a reduction follows it or its parent closely, so that it may hold partial sums. */
bool node_is_reduced_later(const struct node *node);
