/* content.h - pairs the tensors of two checkpoints, also where they are renamed, transposed, fused, split or padded.
 *
 * Names give the first guess. For a tensor that they do not explain, a few elements of the whole, or of each row and
 * column, are looked up among the golden tensors. Whatever is found is then measured to its last element, so the
 * search can miss a relation but never make one up. Time is about linear in the bytes and in the number of tensors.
 */
#pragma once

#include "engine/pair/content/paired.h"
#include "engine/pair/pairing.h"

/* The pairing has the partners that labels and mappings give. Adds `content`, and gives each call its first partner. */
bool pair_by_content(struct pairing *pairing, struct arena *arena, const struct content_options *options,
                     struct error *err);
