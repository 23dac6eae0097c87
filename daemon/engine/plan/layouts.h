/* layouts.h - how the ranks of two runs meet: one by one, or merged, as their layouts require. */
#pragma once

#include "engine/assemble/discover.h"

/* What is done, where no flags state them, about runs whose layouts differ. */
enum layout_search {
    LAYOUTS_IGNORE,
    LAYOUTS_WARN,
    LAYOUTS_MERGE, /* A unit is a data-parallel replica, if both runs cut the batch alike. Else it warns. */
    LAYOUTS_FOLD,  /* Else a unit is a whole step. Steps also meet if their numbers differ. */
};

/* All zeros if they were not looked for. */
struct layout_report {
    const char *texts[SIDE_COUNT];
    const char *misfit;   /* Why the runs cannot be compared, as a sentence; or NULL. */
    bool spreads_experts; /* In either run. */
};

/* What the first step showed. It holds for the later ones. */
struct found_layouts {
    struct discovery runs[RUN_COUNT];
    size_t rank_counts[SIDE_COUNT], pass_counts[RUN_COUNT]; /* The latter are 0 unless they were needed. */
    bool merges, folds;
};

/* `runs` are that step of each run. */
void layouts_find(struct found_layouts *found, struct layout_report *report, struct arena *arena, struct job_env *env,
                  const struct run *runs, enum layout_search search);

/* Whether the ranks of a later step would have to meet in another way. `report` then describes them. */
bool layouts_have_changed(const struct found_layouts *found, struct layout_report *report, struct arena *arena,
                          struct job_env *env, const struct run *runs);

/* The replicas of one run in one step: one if they are folded. NULL if the step has other ranks than the first. */
const struct replica *found_replicas(const struct found_layouts *found, struct arena *arena, const struct run *run,
                                     enum side side, struct error *err);

/* What to add to the number of the target's steps to get the golden run's, as after a resume that counts from 0 again.
 * It goes by the weights and the data that the target's first step starts with. `runs` are folders of steps. */
int64_t steps_find_shift(const struct run *runs);
