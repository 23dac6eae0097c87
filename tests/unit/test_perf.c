#include <math.h>

#include "engine/formats/benchmark/benchmark_file.h"
#include "engine/perf/gate.h"
#include "runner/history/file.h"
#include "runner/perf_result.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static const struct gate_options usual = {.time_threshold = 0.15, .bandwidth_threshold = 0.05, .min_efficiency = -1};

static void add_times(struct sample_set *set, const double *times, size_t count)
{
    struct error err;

    sample_set_init(set);
    for (size_t i = 0; i < count; i++)
        REQUIRE(sample_set_add(set, (struct perf_sample){.key = {STR("x"), .size = 1 << 30}, .time = times[i]}, &err));
}

static enum perf_status by_definition(double *ours, size_t p, double *theirs, size_t b)
{
    double pairs = 0, all = (double)(p * b);

    sort_numbers(ours, p);
    sort_numbers(theirs, b);
    double change = (sorted_median(ours, p) - sorted_median(theirs, b)) / sorted_median(theirs, b);
    for (size_t i = 0; i < p * b; i++)
        pairs += ours[i / b] == theirs[i % b] ? 0.5 : (ours[i / b] > theirs[i % b]) == (change > 0);
    if (fabs(change) <= 0.05)
        return STATUS_OK;
    if (pairs < fmin(all, all / 2 + 0.5 + 1.645 * sqrt(all * (double)(p + b + 1) / 12)))
        return STATUS_NOISY;
    return change > 0 ? STATUS_SLOWER : STATUS_FASTER;
}

TEST(the_rank_test_agrees_with_counting_every_pair)
{
    size_t seen[PERF_STATUS_COUNT] = {0};

    for (uint64_t round = 0, seed = 3; round < 1000; round++) {
        size_t p = 1 + random_below(&seed, 9), b = 1 + random_below(&seed, 9);
        double ours[9], theirs[9], shift = 4 * (double)random_below(&seed, 7);
        struct sample_set results, baseline;
        struct gate_result gate;
        struct arena arena = {0};
        struct error err;

        for (size_t i = 0; i < 9; i++) {
            ours[i] = 88 + shift + 4 * (double)random_below(&seed, 6);
            theirs[i] = 100 + 4 * (double)random_below(&seed, 6);
        }
        add_times(&results, ours, p);
        add_times(&baseline, theirs, b);
        REQUIRE(gate_judge(&gate, &arena, &results, &baseline, &usual, NULL, &err) && gate.row_count == 1);
        assert_int_equal(gate.rows[0].status, by_definition(ours, p, theirs, b));
        seen[gate.rows[0].status]++;
        sample_set_fini(&results);
        sample_set_fini(&baseline);
        arena_free(&arena);
    }
    assert_true(seen[STATUS_OK] && seen[STATUS_SLOWER] && seen[STATUS_FASTER] && seen[STATUS_NOISY]);
}

static const struct layout {
    const char *header, *after_type, *after_time;
} layouts[] = {
    {"redop time algbw busbw error time algbw busbw error", " sum", " 1.0 2.0 5e-07"},
    {"redop time algbw busbw error time algbw busbw error", "", " 1.0 2.0 N/A"},
    {"root time algbw busbw error time algbw busbw error", " 0", " 1.0 2.0 0e+00"},
    {"redop root cputime algbw busbw #wrong cputime algbw busbw #wrong algo proto", " none -1", " 1.0 2.0 0"},
    {"redop root time algbw busbw #wrong i_min i_max time algbw busbw #wrong i_min i_max", " sum -1", " 1.0 2.0 0 7 9"},
};

enum { ROWS = 6 };

static void maybe_interrupt(struct buffer *log, uint64_t *seed)
{
    for (uint64_t count = random_below(seed, 3); count > 0; count--)
        buffer_printf(log, "%s:31:%d [0] NCCL INFO 1 2 all_gather_perf\n", random_below(seed, 2) ? "7n" : "n",
                      (int)random_below(seed, 99));
}

static void write_log(struct buffer *log, uint64_t *seed)
{
    const struct layout *layout = &layouts[random_below(seed, ARRAY_LEN(layouts))];

    maybe_interrupt(log, seed);
    buffer_printf(log,
                  "# nThread 1\n# Rank 0 Pid 1 on n device 0\n# Rank 1 Pid 2 on 7n device 0\n# size count type %s\n",
                  layout->header);
    for (int row = 1; row <= ROWS; row++) {
        buffer_printf(log, "%d %d int8%s", row, row, layout->after_type);
        for (int place = 0; place < 2; place++) {
            maybe_interrupt(log, seed);
            buffer_printf(log, " %d.5e+0%s", 2 * row + place, layout->after_time);
        }
        buffer_add_char(log, '\n');
    }
    buffer_add(log, STR("# Out of bounds values : 0"));
}

static bool read_log(struct sample_set *set, struct buffer *log)
{
    struct job_env env;
    struct error err;

    env_init(&env, NULL, (struct job_observer){0}, "test");
    sample_set_init(set);
    bool ok = perf_read_log(&(struct perf_file){set, "log", &(struct perf_hints){0}, &env, 0}, log, &err);
    env_fini(&env);
    return ok;
}

TEST(messages_inside_rows_change_nothing_and_a_cut_log_never_looks_whole)
{
    for (uint64_t round = 0, seed = 4; round < 300; round++) {
        struct sample_set set;
        struct buffer log = {0};

        write_log(&log, &seed);
        REQUIRE(read_log(&set, &log) && set.samples.count == 2 * ROWS && !set.problems.count);
        for (size_t i = 0; i < set.samples.count; i++) {
            const struct perf_sample *sample = &set.samples.items[i];

            assert_true(sample->time == (double)i + 2.5 && sample->key.ranks == 2 && !sample->wrong);
            assert_str(sample->key.name, "unknown");
            assert_str(sample->key.type, "int8");
        }
        sample_set_fini(&set);
        log.len = random_below(&seed, log.len);
        assert_true(!read_log(&set, &log) || set.problems.count == 1);
        sample_set_fini(&set);
        buffer_free(&log);
    }
}

static uint64_t record(struct history *history, const char *tag, struct arena *arena)
{
    struct gate_options options = usual;
    struct sample_set results, none;
    struct gate_result gate;
    struct error err;
    uint64_t number = 0;

    options.begins_history = true;
    add_times(&results, (double[]){100}, 1);
    add_times(&none, NULL, 0);
    REQUIRE(gate_judge(&gate, arena, &results, &none, &options, NULL, &err));
    REQUIRE(history_record(history, (struct history_entry){perf_result_from(&gate, &results, arena), "", tag, 1},
                           &number, &err));
    sample_set_fini(&results);
    sample_set_fini(&none);
    return number;
}

TEST(a_job_that_runs_again_is_recorded_once)
{
    struct arena arena = {0};
    struct error err;
    sqlite3 *db = history_file_open(scratch_path("history.db"), HISTORY_CREATE, &err);
    struct history mine = {db, .name = "h"};

    REQUIRE(db);
    assert_int_equal(record(&mine, "first", &arena), 1);
    assert_int_equal(record(&mine, "second", &arena), 2);
    assert_int_equal(record(&mine, "first", &arena), 1);
    assert_int_equal(mine.checks, 2);
    assert_true(history_file_close(db, true, &err));
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rank_test_agrees_with_counting_every_pair),
        cmocka_unit_test(messages_inside_rows_change_nothing_and_a_cut_log_never_looks_whole),
        cmocka_unit_test(a_job_that_runs_again_is_recorded_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
