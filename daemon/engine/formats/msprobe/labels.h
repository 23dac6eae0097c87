/* labels.h - what a call's label tells.
 *
 * An API is named as in Functional.gelu.3.forward, and a module as in Module.layers.0.mlp.MLP.forward.3.
 */
#pragma once

#include "engine/model/tree.h"

/* Sets the callee, the number and the phase from the label. `callees` keeps each callee once, in its arena. */
void call_read_label(struct call *call, struct map *callees);
/* The node of that label, which is added if the tree has none. */
struct node *tree_node_labelled(struct tree *tree, struct map *callees, struct str label);
/* Sets the chunk and the layer from the path. */
void callee_read_path_numbers(struct callee *callee);

/* A call of torch.distributed, or of either of MindSpore's counterparts. */
bool name_is_distributed(struct str name);
