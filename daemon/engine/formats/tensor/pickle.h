/* pickle.h - a data-only interpreter for the pickles that PyTorch writes.
 *
 * A global is only a tag that is looked up in a table: nothing is imported, called or executed. Each opcode costs a
 * bounded amount of memory.
 */
#pragma once

#include "engine/formats/tensor/pickled.h"

/* NULL on failure. The error names the byte and, in a checkpoint, the last key before it. */
const struct pickled *pickle_load(struct arena *arena, struct str pickle, enum pickle_kind kind, struct error *err);
