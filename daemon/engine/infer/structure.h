/* structure.h - fills in what a format did not record of a tree, in time near linear in its size. */
#pragma once

#include "engine/model/tree.h"

/* Reads the parents that lie beside the dump, if there are any, and calls tree_infer(). NULL if their file is bad.
 * `stacks` may be NULL; a recomputed call of PyTorch then keeps its recorded parent. */
struct tree *tree_load(struct arena *arena, const struct dump *dump, const struct stacks *stacks, struct error *err);

/* Links forward and backward calls, finds recomputations and gives every node a parent, free of cycles. The tree is
 * then arranged, and the root reaches all of it. */
void tree_infer(struct tree *tree);

/* Gives each dumped call its pass, micro-batch and chunk. A virtual pipeline has more chunks than 1. Returns the number
 * of micro-batches. */
size_t tree_find_passes(struct tree *tree, size_t chunk_count);
