#include "engine/perf/gate.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "engine/topo/cost.h"

/* The normal distribution's one-sided 5% point. */
static const double z_five_percent = 1.645;
/* One slow run in the baseline makes any slowdown noisy, so past this many thresholds a noisy key fails too. */
static const double noisy_thresholds_max = 3;

/* One side's samples by key, and within a key in the order of the input. */
struct gate_side {
    const struct perf_sample **next, **end;
};

/* One key's samples on one side. */
struct key_samples {
    double *times; /* Ascending. */
    size_t count;
    const struct perf_sample *last, *slowest;
    bool wrong, is_stored;
};

const char *perf_status_name(enum perf_status status)
{
    static const char *const names[PERF_STATUS_COUNT] = {"ok",  "slower",  "faster", "noisy",
                                                         "new", "missing", "wrong",  "inefficient"};

    return names[status];
}

static int compare_doubles(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return COMPARE(a, b);
}

void sort_numbers(double *numbers, size_t count)
{
    if (count > 1)
        qsort(numbers, count, sizeof *numbers, compare_doubles);
}

double sorted_median(const double *numbers, size_t count)
{
    return count % 2 ? numbers[count / 2] : numbers[count / 2 - 1] / 2 + numbers[count / 2] / 2;
}

static int compare_samples(const void *first, const void *second)
{
    const struct perf_sample *a = *(const struct perf_sample *const *)first,
                             *b = *(const struct perf_sample *const *)second;
    int order = perf_key_compare(&a->key, &b->key);

    return order ? order : COMPARE(a, b);
}

static struct gate_side sort_side(struct arena *arena, const struct sample_set *set)
{
    const struct perf_sample **order = ARENA_ARRAY(arena, const struct perf_sample *, set->samples.count);

    for (size_t i = 0; i < set->samples.count; i++)
        order[i] = &set->samples.items[i];
    qsort(order, set->samples.count, sizeof *order, compare_samples);
    return (struct gate_side){order, order + set->samples.count};
}

static struct key_samples take_samples(struct arena *arena, struct gate_side *side, const struct perf_key *key,
                                       bool only_last)
{
    const struct perf_sample **first = side->next;

    while (side->next < side->end && perf_key_compare(&(*side->next)->key, key) == 0)
        side->next++;
    if (only_last && side->next > first)
        first = side->next - 1;
    struct key_samples taken = {.times = ARENA_ARRAY(arena, double, (size_t)(side->next - first))};
    for (; first < side->next; first++) {
        taken.last = *first;
        taken.times[taken.count++] = taken.last->time;
        taken.wrong |= taken.last->wrong;
        taken.is_stored |= taken.last->is_stored;
        if (!taken.slowest || taken.last->time > taken.slowest->time)
            taken.slowest = taken.last;
    }
    sort_numbers(taken.times, taken.count);
    return taken;
}

/* Mann and Whitney's U: the pairs in which `high` has the larger time, a tie counting half. */
static double pairs_above(const struct key_samples *high, const struct key_samples *low)
{
    double pairs = 0;

    for (size_t i = 0, below = 0, not_above = 0; i < high->count; i++) {
        while (below < low->count && low->times[below] < high->times[i])
            below++;
        while (not_above < low->count && low->times[not_above] <= high->times[i])
            not_above++;
        pairs += (double)(below + not_above) / 2;
    }
    return pairs;
}

/* With too few samples to reach 5%, it asks that the sides do not overlap. */
static bool is_beyond_noise(const struct key_samples *high, const struct key_samples *low)
{
    double p = (double)high->count, b = (double)low->count;

    return pairs_above(high, low) >= fmin(p * b, p * b / 2 + 0.5 + z_five_percent * sqrt(p * b * (p + b + 1) / 12));
}

static enum perf_status compare_sides(struct gate_row *row, const struct key_samples *result,
                                      const struct key_samples *baseline, const struct gate_options *options)
{
    if (!result->count || !baseline->count)
        return result->count ? STATUS_NEW : STATUS_MISSING;
    row->change = (row->time - row->baseline) / row->baseline;
    row->threshold = row->target == TARGET_LATENCY ? options->time_threshold : options->bandwidth_threshold;
    if (fabs(row->change) <= row->threshold)
        return STATUS_OK;
    if (row->change > 0)
        return is_beyond_noise(result, baseline) ? STATUS_SLOWER : STATUS_NOISY;
    return is_beyond_noise(baseline, result) ? STATUS_FASTER : STATUS_NOISY;
}

/* Takes the lowest key that is left on either side. */
static struct gate_row judge_next(struct arena *arena, struct gate_side *results, struct gate_side *baselines,
                                  const struct gate_options *options)
{
    bool from_results =
        results->next < results->end &&
        (baselines->next == baselines->end || perf_key_compare(&(*results->next)->key, &(*baselines->next)->key) < 0);
    const struct perf_sample *lowest = from_results ? *results->next : *baselines->next;
    struct key_samples result = take_samples(arena, results, &lowest->key, options->strict);
    struct key_samples baseline = take_samples(arena, baselines, &lowest->key, options->strict);

    assert(baseline.count ? baseline.last : result.last);
    struct gate_row row = {
        .key = lowest->key,
        .target = (baseline.count ? baseline.last : result.last)->target,
        .times = result.times,
        .samples = result.count,
        .baseline_samples = baseline.count,
        .baseline_is_stored = baseline.is_stored,
        .time = result.count ? sorted_median(result.times, result.count) : NAN,
        .baseline = baseline.count ? sorted_median(baseline.times, baseline.count) : NAN,
        .slowest = result.slowest ? result.slowest->source : NULL,
    };

    row.change = row.threshold = row.bound = row.efficiency = NAN;
    row.status = compare_sides(&row, &result, &baseline, options);
    if (result.wrong)
        row.status = STATUS_WRONG;
    return row;
}

/* The first ranks_per_node accelerators of each of the first machines. NULL if the cluster has too few. */
static struct device_group *choose_group(struct arena *arena, const struct cluster *cluster, const struct perf_key *key)
{
    size_t count = (size_t)key->ranks, per_node = (size_t)key->ranks_per_node;

    if (!per_node || count % per_node || count / per_node > cluster->machine_count)
        return NULL;
    for (size_t i = 0; i < count / per_node; i++) {
        if (cluster->machines[i].rank_count < per_node)
            return NULL;
    }
    struct device_group *group = ARENA_NEW(arena, struct device_group);
    struct rank_set members = {ARENA_ARRAY(arena, size_t, count), count};

    for (size_t i = 0; i < count; i++)
        members.ranks[i] = cluster->machines[i / per_node].first_rank + i % per_node;
    *group = group_survey(arena, cluster, members);
    return group;
}

static struct map_entry *job_size_entry(struct map *sizes, const struct perf_key *key, bool *added)
{
    const int64_t size[] = {key->ranks, key->ranks_per_node};

    return map_put_copy(sizes, STR_BYTES(size), added);
}

static const struct device_group *find_group(struct map *groups, const struct cluster *cluster,
                                             const struct perf_key *key, struct job_env *env)
{
    bool added;
    struct map_entry *entry = job_size_entry(groups, key, &added);

    if (added && !(entry->pointer = choose_group(groups->arena, cluster, key)))
        env_warn(env,
                 "the cluster has no room for %" PRId64 " ranks with %" PRId64
                 " on each machine, so those keys have no efficiency",
                 key->ranks, key->ranks_per_node);
    return entry->pointer;
}

/* Sets `bound` and `efficiency` in the rows that can have them, and warns of those that the cluster does not fit. */
static void measure_efficiency(struct gate_row *rows, size_t count, const struct cluster *cluster, struct job_env *env)
{
    struct arena arena = {0};
    struct map groups;
    const struct device_group *group = NULL;
    struct cost cost = {0};
    size_t unknown = 0;

    map_init(&groups, &arena, 0);
    for (struct gate_row *row = rows; row < rows + count; row++) {
        const struct collective *collective = collective_find(row->key.name);

        unknown += !row->key.ranks || str_equal(row->key.name, STR("unknown"));
        if (!collective_has_model(collective) || row->key.ranks < 2)
            continue;
        if (row == rows || perf_series_compare(&row[-1].key, &row->key) != 0) {
            group = find_group(&groups, cluster, &row->key, env);
            cost = group ? cost_of(cluster, group, collective, ALGORITHM_RING) : cost;
        }
        if (group)
            row->bound = estimate_time(cost.bound, (double)row->key.size);
        if (row->target == TARGET_THROUGHPUT)
            row->efficiency = row->bound / row->time;
    }
    if (unknown)
        env_warn(env, "%zu keys have no efficiency, as their collective or ranks are unknown: give --name and --ranks",
                 unknown);
    arena_free(&arena);
}

/* At the largest size that each series has in the results. */
static void judge_efficiency(struct gate_result *result, double least)
{
    const struct gate_row *larger = NULL;

    result->lowest_efficiency = INFINITY;
    for (size_t i = result->row_count; i-- > 0;) {
        struct gate_row *row = &result->rows[i];

        if (!row->samples || (larger && perf_series_compare(&row->key, &larger->key) == 0))
            continue;
        larger = row;
        result->series_judged += !isnan(row->efficiency);
        result->lowest_efficiency = fmin(result->lowest_efficiency, row->efficiency);
        if (row->efficiency < least && row->status != STATUS_SLOWER && row->status != STATUS_WRONG)
            row->status = STATUS_INEFFICIENT;
    }
}

/* A baseline may hold the keys of larger or smaller jobs, which other checks run. */
static void mark_failures(struct gate_result *result, struct arena *arena, const struct gate_options *options)
{
    struct gate_row *end = result->rows + result->row_count;
    struct map samples_by_size;

    map_init(&samples_by_size, arena, 0);
    for (const struct gate_row *row = result->rows; row < end; row++)
        job_size_entry(&samples_by_size, &row->key, NULL)->number += row->samples;
    result->failing = BIT(STATUS_SLOWER) | BIT(STATUS_WRONG) | BIT(STATUS_INEFFICIENT) | options->fail_on |
                      (options->strict ? BIT(STATUS_FASTER) : 0);
    for (struct gate_row *row = result->rows; row < end; row++) {
        row->fails = (result->failing & BIT(row->status)) != 0;
        if (row->status == STATUS_NOISY)
            row->fails |= row->change > noisy_thresholds_max * row->threshold;
        if (row->status == STATUS_MISSING && !options->strict)
            row->fails |= job_size_entry(&samples_by_size, &row->key, NULL)->number > 0;
    }
}

static struct map_entry *any_type_entry(struct map *keys, const struct perf_key *key, struct arena *arena)
{
    struct str text =
        arena_printf(arena, "%" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %zu %.*s%.*s", key->kernel, key->ranks,
                     key->ranks_per_node, key->size, key->name.len, STR_ARG(key->name), STR_ARG(key->place));

    return map_put(keys, text, NULL);
}

/* A stored baseline that never tells types apart may hold the samples of several under one key. Nothing says which
 * are whose, so a key with a type can be neither judged against them nor passed as new. */
static void fail_pooled_keys(struct gate_result *result, struct arena *arena)
{
    enum { UNTYPED = 1, TYPED = 2 };
    struct gate_row *end = result->rows + result->row_count;
    struct map baselines;

    map_init(&baselines, arena, 0);
    for (const struct gate_row *row = result->rows; row < end; row++) {
        bool is_typed = row->key.type.len || row->key.redop.len;

        if (row->baseline_samples && (is_typed || row->baseline_is_stored))
            any_type_entry(&baselines, &row->key, arena)->number |= is_typed ? TYPED : UNTYPED;
    }
    for (struct gate_row *row = result->rows; row < end; row++) {
        if (row->status == STATUS_NEW && any_type_entry(&baselines, &row->key, arena)->number == UNTYPED) {
            row->fails = true;
            result->pooled++;
        }
    }
}

static void conclude(struct gate_result *result, struct arena *arena, const struct sample_set *results,
                     const struct gate_options *options)
{
    size_t compared = result->series_judged;

    result->passed = true;
    for (const struct gate_row *row = result->rows; row < result->rows + result->row_count; row++) {
        result->counts[row->status]++;
        result->failures[row->status] += row->fails;
        result->passed &= !row->fails;
        compared += row->samples && (row->baseline_samples || options->begins_history);
    }
    result->problems = ARENA_ARRAY(arena, struct perf_problem, results->problems.count + 1);
    for (size_t i = 0; i < results->problems.count; i++)
        result->problems[result->problem_count++] = results->problems.items[i];
    if (!compared)
        result->problems[result->problem_count++] = (struct perf_problem){.kind = PROBLEM_NOTHING_COMPARED};
    result->passed &= !result->problem_count;
}

bool gate_judge(struct gate_result *result, struct arena *arena, const struct sample_set *results,
                const struct sample_set *baseline, const struct gate_options *options, struct job_env *env,
                struct error *err)
{
    struct gate_side ours = sort_side(arena, results), theirs = sort_side(arena, baseline);
    size_t room = MIN(results->samples.count + baseline->samples.count, PERF_KEYS_MAX);

    *result = (struct gate_result){.rows = arena_alloc(arena, room * sizeof *result->rows)};
    while (ours.next < ours.end || theirs.next < theirs.end) {
        if (result->row_count == room)
            return error_set(err, "the files hold more than the limit of %d keys", PERF_KEYS_MAX);
        result->rows[result->row_count++] = judge_next(arena, &ours, &theirs, options);
    }
    if (options->cluster)
        measure_efficiency(result->rows, result->row_count, options->cluster, env);
    if (options->min_efficiency >= 0)
        judge_efficiency(result, options->min_efficiency);
    if (options->min_efficiency >= 0 && !result->series_judged)
        env_warn(env, "--min-efficiency judged nothing: no series has an efficiency at its largest size");
    mark_failures(result, arena, options);
    fail_pooled_keys(result, arena);
    conclude(result, arena, results, options);
    return true;
}
