/* train_infer_keys.h - the keys by which --consistent_check matches a training run to an inference run.
 *
 * The two engines wrap, nest and name the modules of one model differently. A key keeps only what they
 * share: the call, the place in the op, the layer's number and the module's name inside the layer.
 */
#pragma once

#include "engine/compare/rows.h"
#include "engine/measure/line.h"

/* Also drops the rows of the backward passes, and numbers the forward calls that are left from 0. */
void rows_key_training(struct arena *arena, enum backend backend, struct rows *rows);
void rows_key_inference(struct arena *arena, enum backend backend, struct rows *rows);
