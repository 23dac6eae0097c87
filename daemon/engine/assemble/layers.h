/* layers.h - what the modules of a pipeline's stages and chunks are called in the whole model.
 *
 * Megatron numbers the layers of each stage and chunk from 0, and others keep the numbers of the whole model. Either
 * way they are numbered through, and every chunk takes the name of chunk 0. It looks at no value.
 */
#pragma once

#include "engine/assemble/groups.h"

/* For each rank, a table from the index of a callee of its own to that of the whole model. Equal callees of two ranks
 * become one, and `*count` tells how many there are. */
const struct callee ***layers_number(const struct grouping *grouping, size_t *count);
