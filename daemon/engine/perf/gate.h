/* gate.h - decides whether a benchmark got slower.
 *
 * A key is slower if its median moved by more than the threshold and a rank test puts that beyond the noise.
 * docs/perf-check.md has the rule. It takes n log n in the samples.
 */
#pragma once

#include "engine/job/env.h"
#include "engine/model/cluster.h"
#include "engine/model/samples.h"

enum { PERF_KEYS_MAX = 100000 };

#define PERF_USUAL_TIME_THRESHOLD 0.15
#define PERF_USUAL_BANDWIDTH_THRESHOLD 0.05

enum perf_status {
    STATUS_OK,
    STATUS_SLOWER,
    STATUS_FASTER,
    STATUS_NOISY,
    STATUS_NEW,
    STATUS_MISSING,
    STATUS_WRONG,
    STATUS_INEFFICIENT,
    PERF_STATUS_COUNT
};

const char *perf_status_name(enum perf_status status);

struct gate_options {
    double time_threshold, bandwidth_threshold;
    bool strict;         /* mscclpp's verdict: the last sample alone counts, faster fails and missing passes. */
    unsigned fail_on;    /* BIT(status) for each that fails besides the usual ones. */
    bool begins_history; /* Then there is no fault in having nothing to compare with. */
    const struct cluster *cluster; /* May be NULL. */
    double min_efficiency;         /* Negative for none. */
};

/* A number that does not exist is NaN. */
struct gate_row {
    struct perf_key key;
    enum perf_status status;
    bool fails, baseline_is_stored;
    enum perf_target target;
    const double *times; /* The result's, ascending. */
    size_t samples, baseline_samples;
    double time, baseline, change, threshold, bound, efficiency;
    const struct perf_source *slowest; /* Where the slowest sample came from; NULL without one. */
};

struct gate_result {
    bool passed;
    unsigned failing; /* BIT(status) for each that always fails this gate. */
    size_t counts[PERF_STATUS_COUNT], failures[PERF_STATUS_COUNT]; /* The rows of each status, and those that fail. */
    struct gate_row *rows;                                         /* By key. */
    struct perf_problem *problems;
    size_t row_count, problem_count;
    size_t pooled;            /* New keys that fail because their baseline may be among samples without a type. */
    size_t series_judged;     /* By their efficiency. */
    double lowest_efficiency; /* Of those. */
};

/* The result lives in the arena, and borrows from both sets. It fails only for too many keys. */
bool gate_judge(struct gate_result *result, struct arena *arena, const struct sample_set *results,
                const struct sample_set *baseline, const struct gate_options *options, struct job_env *env,
                struct error *err);

/* Of ascending numbers, at least one. */
double sorted_median(const double *numbers, size_t count);
void sort_numbers(double *numbers, size_t count);
