/* pairing.h - one pair of dumps, read and matched: what the table and -da are both made from. */
#pragma once

#include "engine/compare/match.h"
#include "engine/compare/settings.h"
#include "engine/formats/format.h"
#include "engine/measure/line.h"
#include "engine/plan/execute.h"

/* What all units of one compare job share. It does not change while they run. */
struct compare_job {
    struct job_env *env;
    struct compare_settings settings;
    struct plan plan;
    struct row_mapping *mapping; /* NULL without a mapping flag. */
};

struct pairing {
    const struct compare_job *job;
    size_t unit;
    const struct unit *files;
    struct arena *arena; /* For whatever else should last as long as the pairing. */
    double read_share;   /* The part of the unit's progress that reading took. */

    struct judging judging;
    struct rows target, golden;
    const struct stacks *stacks; /* The target's; NULL without a stack file. */
    struct match *matches;       /* For each target row. NULL, after a warning, when a side has no rows. */
};

bool pairing_load(const struct compare_job *job, const struct open_unit *open, struct pairing *pairing,
                  struct error *err);

/* The line of a target row, not yet measured or judged. */
struct line pairing_line(const struct pairing *pairing, size_t row);
