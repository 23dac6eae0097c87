/* compared_pair.h - one pair of dumps, read and paired: what the table and -da are both made from. */
#pragma once

#include "engine/compare/settings.h"
#include "engine/measure/line.h"
#include "engine/pair/policy.h"
#include "engine/plan/execute.h"

/* What all units of one compare job share. It does not change while they run. */
struct compare_job {
    struct job_env *env;
    struct compare_settings settings;
    struct plan plan;
    struct pair_policy policy;
};

struct compared_pair {
    const struct compare_job *job;
    const struct unit *unit;
    struct arena *arena; /* For whatever else should last as long as the pair. */
    double read_share;   /* The part of the unit's progress that reading took. */

    struct judging judging;
    const struct dump *dumps[SIDE_COUNT];
    const struct stacks *stacks; /* The target's; NULL without a stack file. */
    struct pairing pairing;      /* Its `calls` are NULL, after a warning, when a side has no values. */
};

bool compare_policy_load(struct pair_policy *policy, struct arena *arena, const struct compare_options *options,
                         struct job_env *env, struct error *err);

bool compared_pair_load(struct compared_pair *pair, const struct compare_job *job, const struct open_unit *open,
                        struct error *err);

/* How many lines the table has for a target call. */
static inline size_t pair_line_count(const struct compared_pair *pair, size_t call)
{
    return pair->pairing.target->calls[call].phase == PHASE_OTHER ? 0 : pair->pairing.calls[call].value_count;
}

typedef VECTOR(struct line) line_vector;

/* Appends those lines, not yet measured or judged. Their names go in `arena`. */
void pair_add_lines(const struct compared_pair *pair, size_t call, struct arena *arena, line_vector *lines);

/* What the table does not list: the golden values that nothing meets, and the calls that have only such. */
struct golden_only {
    size_t values, calls;
};
struct golden_only pair_count_golden_only(const struct compared_pair *pair);
