/* labels.h - what an op's name tells.
 *
 * An API is named as in Functional.gelu.3.forward, and a module as in Module.layers.0.mlp.MLP.forward.3.
 */
#pragma once

#include "base/buffer.h"
#include "engine/model/tree.h"

#define FORWARD STR("forward")
#define BACKWARD STR("backward")

static inline bool name_is_module(struct str name)
{
    return str_starts_with(name, STR("Module.")) || str_starts_with(name, STR("Cell."));
}

/* Sets the callee, the number and the phase from the label. `callees` keeps each callee once, in its arena. */
void call_read_label(struct call *call, struct map *callees);
/* The node of that label, which is added if the tree has none. */
struct node *tree_node_labelled(struct tree *tree, struct map *callees, struct str label);
/* Sets the chunk and the layer from the path. */
void callee_read_path_numbers(struct callee *callee);

/* Without its direction and its number, as an op's `stem`. */
struct str name_stem(struct str name);
/* The same, also for the gradients of older dumps, which have no number. */
struct str name_module_stem(struct str name);

/* Replaces `out` with the name of the forward op that a backward op belongs to. False for any other name. */
bool op_forward_name(struct buffer *out, struct str name);

/* A call of torch.distributed, or of either of MindSpore's counterparts. */
bool name_is_distributed(struct str name);

/* For a name's second segment, such as "empty_like". */
bool api_returns_uninitialised_memory(struct str api);
