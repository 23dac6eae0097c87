/* train_infer.h - --consistent_check: a training run as the target, an inference run of the same model as the golden.
 *
 * The two engines wrap, nest, name and fuse the modules of one model differently. Values meet by what they share: the
 * layer's number, the module's name inside the layer, the call and the place in it.
 */
#pragma once

#include "engine/pair/pairing.h"

/* Fills the matches, whose values keep the orders of both runs. Fails if those conflict. */
bool pair_with_inference(struct pairing *pairing, struct arena *arena, enum backend backend, struct error *err);
