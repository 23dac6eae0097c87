/* recompute.h - activation checkpointing runs a module again during the backward pass. */
#pragma once

#include "engine/model/tree.h"

/* Sets `recomputes`. A dumper records such a call at the top, so this also moves it, and its backward call, into the
 * backward call that asked for it. The tree is arranged, before and after. */
void tree_find_recomputed(struct tree *tree, struct arena *scratch);
