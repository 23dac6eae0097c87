#include "runner/perf_result.h"

#include <math.h>

/* For a oneof with that one member. */
#define SET_OPTIONAL(message, field, CASE, value) ((message)->has_##field##_case = (CASE), (message)->field = (value))
#define SET_NUMBER(row, field, CASE, number) \
    (isnan(number) ? 0 : SET_OPTIONAL(row, field, DRIFT__PERF_ROW__HAS_##CASE##_##CASE, number))

static char *copy_text(struct arena *arena, struct str text)
{
    return (char *)arena_str(arena, text).data;
}

static Drift__PerfRow *row_from(const struct gate_row *source, struct arena *arena)
{
    Drift__PerfRow *row = message_new(&drift__perf_row__descriptor, arena);
    double bus_factor = perf_bus_factor(&source->key);

    row->name = copy_text(arena, source->key.name);
    row->kernel = (uint64_t)source->key.kernel;
    row->ranks = (uint64_t)source->key.ranks;
    row->rankspernode = (uint64_t)source->key.ranks_per_node;
    row->type = copy_text(arena, source->key.type);
    row->redop = copy_text(arena, source->key.redop);
    row->place = copy_text(arena, source->key.place);
    row->size = (uint64_t)source->key.size;
    row->status = (char *)perf_status_name(source->status);
    SET_OPTIONAL(row, fails, DRIFT__PERF_ROW__HAS_FAILS_FAILS, source->fails);
    row->target = (char *)perf_target_name(source->target);
    row->n_times = row->samples = (uint32_t)source->samples;
    row->times = arena_copy(arena, source->times, source->samples * sizeof *row->times);
    row->baseline_samples = (uint32_t)source->baseline_samples;
    SET_NUMBER(row, time, TIME, source->time);
    SET_NUMBER(row, baseline, BASELINE, source->baseline);
    SET_NUMBER(row, change, CHANGE, source->change);
    SET_NUMBER(row, threshold, THRESHOLD, source->threshold);
    SET_NUMBER(row, efficiency, EFFICIENCY, source->efficiency);
    SET_NUMBER(row, bound, BOUND, source->bound);
    if (bus_factor > 0)
        SET_NUMBER(row, bus_factor, BUS_FACTOR, bus_factor);
    if (source->status == STATUS_OK || !source->slowest)
        return row;
    SET_OPTIONAL(row, slowest_file, DRIFT__PERF_ROW__HAS_SLOWEST_FILE_SLOWEST_FILE,
                 bytes_from(copy_text(arena, str_from(source->slowest->file))));
    if (source->slowest->hosts)
        SET_OPTIONAL(row, slowest_hosts, DRIFT__PERF_ROW__HAS_SLOWEST_HOSTS_SLOWEST_HOSTS,
                     copy_text(arena, str_from(source->slowest->hosts)));
    return row;
}

static Drift__PerfProblem *problem_from(const struct perf_problem *source, struct arena *arena)
{
    Drift__PerfProblem *problem = message_new(&drift__perf_problem__descriptor, arena);

    problem->problem = (char *)perf_problem_name(source->kind);
    if (source->file) {
        SET_OPTIONAL(problem, file, DRIFT__PERF_PROBLEM__HAS_FILE_FILE,
                     bytes_from(copy_text(arena, str_from(source->file))));
        SET_OPTIONAL(problem, run, DRIFT__PERF_PROBLEM__HAS_RUN_RUN, (uint32_t)source->run);
    }
    return problem;
}

static void set_statuses(Drift__PerfResult *result, const struct gate_result *gate, struct arena *arena)
{
    result->counts = ARENA_ARRAY(arena, Drift__PerfResult__CountsEntry *, PERF_STATUS_COUNT);
    result->failing = ARENA_ARRAY(arena, char *, PERF_STATUS_COUNT);
    for (enum perf_status status = 0; status < PERF_STATUS_COUNT; status++) {
        Drift__PerfResult__CountsEntry *entry = message_new(&drift__perf_result__counts_entry__descriptor, arena);

        entry->key = (char *)perf_status_name(status);
        entry->value = gate->counts[status];
        result->counts[result->n_counts++] = entry;
        if ((gate->failing & BIT(status)) || gate->failures[status])
            result->failing[result->n_failing++] = entry->key;
    }
}

Drift__PerfResult *perf_result_from(const struct gate_result *gate, const struct sample_set *results,
                                    struct arena *arena)
{
    Drift__PerfResult *result = message_new(&drift__perf_result__descriptor, arena);

    result->verdict = gate->passed ? "PASS" : "FAIL";
    set_statuses(result, gate, arena);
    result->problems = ARENA_ARRAY(arena, Drift__PerfProblem *, gate->problem_count);
    for (size_t i = 0; i < gate->problem_count; i++)
        result->problems[result->n_problems++] = problem_from(&gate->problems[i], arena);
    result->rows = ARENA_ARRAY(arena, Drift__PerfRow *, gate->row_count);
    for (size_t i = 0; i < gate->row_count; i++)
        result->rows[result->n_rows++] = row_from(&gate->rows[i], arena);
    result->hosts = ARENA_ARRAY(arena, char *, results->hosts.count);
    for (size_t i = 0; i < results->hosts.count; i++)
        result->hosts[result->n_hosts++] = copy_text(arena, results->hosts.items[i]);
    return result;
}
