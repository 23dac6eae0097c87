/* projection.h - the judgement of a whole model, as one of its ranks sees it. */
#pragma once

#include "engine/diagnose/judgement.h"
#include "engine/diagnose/layouts/model.h"

/* A judgement with a call for each op of the model's rank at `index`, for a sink: it has no candidates, and its value
 * pairs are those of the whole. A rank that is not `blamed` only inherits its peers' errors. Linear in the whole's
 * values. */
const struct judgement *judgement_project(struct arena *arena, const struct judgement *whole, const struct model *model,
                                          size_t index, bool blamed);
