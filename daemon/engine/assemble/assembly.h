/* assembly.h - the ranks of one data-parallel replica as one run, as a single device would have made it.
 *
 * The result is a dump and a tree like any other. Each of its calls remembers the calls on the ranks that it stands
 * for, and each value its parts. Time is n log n in the ranks' calls, and memory holds all their dumps.
 */
#pragma once

#include "engine/assemble/groups.h"
#include "engine/assemble/replicas.h"

/* What a node of the assembled tree stands for. A module that wraps the pipeline has a group in each stage and chunk,
 * and every other call has one. */
struct assembled_call {
    const struct assembly *assembly;
    struct node *node;
    const struct callee *callee; /* In the whole model. */
    struct call_group *groups;   /* By chunk, then by stage. */
    /* The inputs are those of the group that ran first and the outputs those of the last, unless another overflows. */
    const struct call_group *inputs, *outputs;
    const struct call_group *own; /* Gives it its place in the order of the run. */
    uint32_t index;               /* In the dump, if it is there. */
    uint8_t block;                /* For combine.c. */
    /* For a graph: what its comparison found on single ranks, while that node is written. */
    const struct str *remarks;
    size_t remark_count;
};

struct assembly {
    const struct replica *replica;
    struct grouping grouping;
    struct tree *tree;    /* Its values are the leads' parts, so their forms' indexes are those of several dumps. */
    struct node ***nodes; /* By rank, then by the index of its own node: see assembly_node(). */
    const struct call_group **transfers; /* The communication calls, in order. */
    size_t transfer_count, reduction_count;
    size_t left_out; /* Calls outside the model. */
};

struct assembly_options {
    /* Called for several ranks at once. A call that the root of this tree does not reach is not assembled. */
    struct tree *(*load)(void *context, struct arena *arena, const struct run_part *rank, struct error *err);
    void *context;
    bool by_passes; /* Orders the calls by micro-batch. That is needed if this run or the other has a pipeline. */
    /* Leaves out what another layout has no counterpart for: communication, the optimizer, the preparation of a batch,
     * and calls that the first tensor-parallel rank does not make. */
    bool model_only;
    bool keeps_optimizer; /* Even so. Where no run splits the model, each rank's optimizer visits all of it. */
};

/* It lives in `arenas`, one for each rank. Fails if a rank's files are bad. */
bool assembly_make(struct assembly *assembly, struct arena *arenas, const struct replica *replica,
                   const struct assembly_options *options, struct parallel *parallel, struct error *err);

/* Gives each dumped call the label and the path that it has on its own rank, for those who report to the user. The run
 * can then no longer be searched by label, or paired. */
void assembly_use_own_names(struct assembly *assembly);

/* The node that stands for a node of the rank at that index. NULL if none does, or `own` is NULL. */
static inline struct node *assembly_node(const struct assembly *assembly, size_t rank, const struct node *own)
{
    return own ? assembly->nodes[rank][own->index] : NULL;
}

static inline const struct assembled_call *assembly_call(const struct assembly *assembly, const struct call *call)
{
    return assembly->tree->nodes[call - assembly->tree->dump->calls].assembled;
}

/* The rank's node whose values of that section the node has. Takes the nodes of any tree. */
static inline const struct node *node_origin(const struct node *node, enum section section)
{
    const struct assembled_call *call = node->assembled;

    return !call ? node : section < SECTION_OUTPUT ? call->inputs->lead : call->outputs->lead;
}

/* The parts of the call's value at that index. */
struct split assembled_split(const struct assembled_call *call, size_t index);

/* Turns partial sums into the result of the reduction that takes them in. False unless every rank recorded one. */
bool assembly_reduce(const struct assembly *assembly, struct split *split);

/* The communication call, just before the split's own, that gave that rank its part. NULL if none did. */
const struct node *assembly_find_transfer(const struct assembly *assembly, const struct split *split, size_t slice);
