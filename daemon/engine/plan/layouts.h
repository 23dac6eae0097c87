/* layouts.h - how the ranks of two runs meet: one by one, or merged, as their layouts require. For plan.c. */
#pragma once

#include "engine/assemble/discover.h"
#include "engine/plan/plan.h"

/* What the first step showed. It holds for the later ones. */
struct found_layouts {
    struct discovery runs[RUN_COUNT];
    bool merges, folds;
};

/* `runs` are that step of each run. It also sets what the plan says of the layouts. */
void layouts_find(struct found_layouts *found, struct plan *plan, struct arena *arena, struct job_env *env,
                  const struct run *runs, enum layout_search search);

/* The replicas of one run in one step: one if they are folded. NULL if the step has other ranks than the first. */
const struct replica *found_replicas(const struct found_layouts *found, struct arena *arena, const struct run *run,
                                     enum side side, struct error *err);

/* What to add to the number of the target's steps to get the golden run's, as after a resume that counts from 0 again.
 * It goes by the weights and the data that the target's first step starts with. `runs` are folders of steps. */
int64_t steps_find_shift(const struct run *runs);
