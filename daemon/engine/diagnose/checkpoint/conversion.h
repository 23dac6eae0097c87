/* conversion.h - the rules that look at all layers together. A relation that they share is the conversion. */
#pragma once

#include "engine/diagnose/checkpoint/finding.h"

/* Finds the tensors that are laid out in another way than their like, and applies the next two rules. */
bool conversion_check_layouts(struct judged_checkpoints *judged, struct error *err);

/* What every layer does may still be a mistake that the converter makes in each. These find the usual ones: in one
 * link, and among the links that stand for each family. */
void conversion_check_link(struct judged_checkpoints *judged, const struct tensor_link *link);
void conversion_check_families(struct judged_checkpoints *judged, const struct tensor_link *const *usual, size_t count);

/* Finds renamed tensors that hold another layer's elements, or another role's. */
void conversion_check_places(struct judged_checkpoints *judged);
