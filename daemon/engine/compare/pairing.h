/* pairing.h - one pair of dumps, read and matched: what the table and -da are both made from. */
#pragma once

#include "engine/compare/match.h"
#include "engine/compare/plan.h"
#include "engine/compare/settings.h"
#include "engine/formats/msprobe/stacks.h"
#include "engine/measure/line.h"

/* What all units of one compare job share. It does not change while they run. */
struct compare_job {
    struct job_env *env;
    struct compare_settings settings;
    struct plan plan;
    struct row_mapping *mapping; /* NULL without a mapping flag. */
};

enum pairing_part { PART_TARGET, PART_GOLDEN, PART_STACKS, PART_COUNT };

/* A worker's memory, used again for each of its units. The parts are read side by side, so each has an arena. */
struct pairing_memory {
    struct arena arenas[PART_COUNT];
};

void pairing_memory_free(struct pairing_memory *memory);

struct pairing {
    const struct compare_job *job;
    size_t unit;
    const struct planned_pair *files;
    struct arena *arena; /* For whatever else should last as long as the pairing. */
    double read_share;   /* The part of the unit's progress that reading took. */

    struct judging judging;
    struct rows target, golden;
    const struct stacks *stacks; /* The target's; NULL without a stack file. */
    struct match *matches;       /* For each target row. NULL, after a warning, when a side has no rows. */
};

/* The pairing lasts until `memory` is used again. */
bool pairing_load(const struct compare_job *job, size_t unit, struct pairing_memory *memory, struct pairing *pairing,
                  struct error *err);

/* The line of a target row, not yet measured or judged. */
struct line pairing_line(const struct pairing *pairing, size_t row);
