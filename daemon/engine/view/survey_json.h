/* survey_json.h - the parts of a survey that both its routes and a report's snapshot give. */
#pragma once

#include <math.h>

#include "engine/view/query.h"
#include "engine/view/trail.h"

enum { HEAT_COLUMNS_USUAL = 32, HEAT_COLUMNS_MAX = 256 };

/* From `first` to `last`, both included, in at most `limit` groups. */
struct step_window {
    int64_t first, last;
    size_t limit;
};

json_t *curve_to_json(const struct survey_unit *unit, size_t from, size_t to, size_t limit);
/* With its producers and consumers. */
json_t *op_with_neighbours(const struct survey_unit *unit, uint32_t position);
/* The op with its step and rank. NULL if the survey does not know it. */
json_t *place_to_json(struct survey *survey, struct trail_place place);

/* Of the steps of the unit's rank, or of the ranks of its step. These two give NULL on failure. */
json_t *heat_to_json(const struct survey *survey, struct unit_id id, bool by_step, struct step_window window,
                     struct error *err);
json_t *step_figures_to_json(const struct survey *survey, struct step_window window, struct error *err);

/* Which of two ops stands for both: the first cause, else the larger error. */
static inline bool outweighs(enum survey_role role, double error, enum survey_role other_role, double other_error)
{
    if (role == ROLE_CAUSE || other_role == ROLE_CAUSE)
        return other_role != ROLE_CAUSE;
    return error > other_error || (isnan(other_error) && !isnan(error));
}
