/* survey_layers.h - sorts a unit's calls into the layers of the heat map. */
#pragma once

#include "engine/diagnose/sink.h"
#include "engine/view/survey.h"

/* One direction through a numbered layer, through a module with none inside it, or through
 * the calls that lie between two of those. */
struct layer {
    struct str key, name;
    bool backward;
    uint32_t worst; /* The call with the largest error, or NO_INDEX. */
};

struct layering {
    const struct judged_rank *rank;
    struct arena arena;
    struct map containers, by_key;
    VECTOR(struct layer) layers;
    uint32_t *of_call;
};

/* Set `rank`, and leave the rest zero. */
void layering_find(struct layering *layering);
void layering_fini(struct layering *layering);

/* Before the pass over all ranks, which alone names causes. */
enum survey_role outcome_role(const struct outcome *outcome);
