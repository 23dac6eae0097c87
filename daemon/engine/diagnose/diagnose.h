/* diagnose.h - the diagnose job: do two runs differ by more than rounding, and at which call does that begin? */
#pragma once

#include "base/arena.h"
#include "engine/assemble/layout.h"
#include "engine/diagnose/diagnosis.h"
#include "engine/job/env.h"

struct judged_rank;

/* Sees every call of every rank (sink.h). */
struct diagnose_sink {
    void *context;
    /* NULL for none. It runs on the worker that judged the unit, for several at once, and all that it is given is
     * gone afterwards. Returning false fails the unit. */
    bool (*take_rank)(void *context, const struct judged_rank *rank, struct error *err);
};

struct diagnose_options {
    const char *target;
    const char *golden, *noise, *accept; /* Each may be NULL. */
    /* As in compare: NULL when the flag is absent, and "" for the flag without a file. */
    const char *data_mapping, *cell_mapping, *api_mapping, *layer_mapping;
    bool follow;                 /* It takes no sink, and cannot be split. */
    struct layout_flags layouts; /* If any is given, the ranks of each run are merged. */
    struct diagnose_sink sink;
};

/* The diagnosis lives in `arena`. It may have suspects although the job fails, as when another rank is damaged;
 * without suspects, that of a failed job means nothing. */
bool diagnose_run(const struct diagnose_options *options, struct job_env *env, struct arena *arena,
                  struct diagnosis *diagnosis, struct error *err);
