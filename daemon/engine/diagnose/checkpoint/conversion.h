/* conversion.h - the rules that look at all layers together. A relation that they share is the conversion. */
#pragma once

#include "engine/diagnose/checkpoint/finding.h"

/* Finds the tensors that are laid out in another way than their like, and conversions that contradict themselves. */
bool conversion_check_layouts(struct judged_checkpoints *judged, struct error *err);

/* Finds renamed tensors that hold another layer's elements, or another role's. */
void conversion_check_places(struct judged_checkpoints *judged);
