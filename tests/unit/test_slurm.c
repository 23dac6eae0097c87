#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/scan.h"
#include "runner/slurm/answers.h"
#include "runner/slurm/batches.h"
#include "runner/slurm/checked_file.h"
#include "runner/slurm/node_reports.h"
#include "runner/slurm/reasons.h"
#include "runner/slurm/records.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

static struct str random_text(uint64_t *seed, struct arena *arena, size_t most)
{
    size_t size = random_below(seed, most + 1);
    char *text = arena_array(arena, size + 1, 1);

    for (size_t i = 0; i < size; i++)
        text[i] = (char)(1 + random_below(seed, 255));
    return (struct str){text, size};
}

TEST(a_job_id_is_found_among_a_sites_own_lines)
{
    static const char *const good[] = {"42\n", "42;west\n", "Charging 3 hours to physics\r\n42\r\n", " 42"};
    static const char *const bad[] = {"", "Submitted batch job 42\n", "0\n", "99999999999999999999999\n"};
    struct error err;
    uint64_t id;

    for (size_t i = 0; i < ARRAY_LEN(good); i++)
        assert_true(sbatch_answer_parse(str_from(good[i]), &id, &err) && id == 42);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(sbatch_answer_parse(str_from(bad[i]), &id, &err));
}

TEST(listings_of_old_and_new_releases_read_alike)
{
    static const struct {
        const char *name;
        enum task_phase phase;
    } states[] = {{"PENDING", TASK_WAITING},     {"SUSPENDED", TASK_WAITING}, {"EXPEDITING", TASK_WAITING},
                  {"COMPLETING", TASK_RUNNING},  {"RUNNING", TASK_RUNNING},   {"NODE_FAIL", TASK_ENDED},
                  {"OUT_OF_MEMORY", TASK_ENDED}, {"TIMEOUT", TASK_ENDED},     {"PREEMPTED", TASK_ENDED}};
    uint64_t seed = 1;

    for (int i = 0; i < 2000; i++) {
        uint64_t id = random_below(&seed, 1 << 26), index = random_below(&seed, 10000);
        unsigned signal = i % 2 ? (unsigned)random_below(&seed, 32) : 0,
                 status = signal ? 0 : (unsigned)random_below(&seed, 256);
        size_t which = random_below(&seed, ARRAY_LEN(states));
        struct buffer text = {0};
        task_list tasks = {0};
        struct error err;

        buffer_printf(&text, "CLUSTER: west\n%" PRIu64 "|%" PRIu64 "|%s|%u|n1|a | b\r\n", id, index, states[which].name,
                      status << 8 | signal);
        buffer_printf(&text, "\n%" PRIu64 " |%" PRIu64 "|%s|%u:%u|n1|a | b", id, index, states[which].name, status,
                      signal);
        REQUIRE(squeue_answer_parse(buffer_str(&text), &tasks, &err) && tasks.count == 2);
        for (const struct listed_task *task = tasks.items; task < tasks.items + 2; task++) {
            assert_true(task->job_id == id && task->index == index && task->phase == states[which].phase);
            assert_true(task->exit_status == status && task->signal == signal);
            assert_str(task->reason, "a | b");
        }
        free(tasks.items);
        buffer_free(&text);
    }
}

/* Passing over such a line would make its task look lost, and submit it twice. */
TEST(a_live_task_that_cannot_be_read_fails_the_listing)
{
    static const char *const lines[] = {"7|0-3|PENDING|0||Resources", "7|0|RUNNING", "x|0|RUNNING|0|n1|None",
                                        "7|0||0||"};
    task_list tasks = {0};
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        assert_false(squeue_answer_parse(str_from(lines[i]), &tasks, &err));
        assert_contains(err.text, lines[i]);
    }
    assert_true(squeue_answer_parse(STR("7|N/A|CANCELLED|0||None"), &tasks, &err) && tasks.count == 1);
    free(tasks.items);
}

TEST(only_a_reason_that_waiting_cannot_cure_is_a_dead_end)
{
    static const char *const reasons[] = {
        [DEAD_END_NEVER] =
            "|Priority|Resources|Dependency|BeginTime|JobHeldUser|JobHeldAdmin|PartitionDown|Reservation|"
            "Constraints|AccountingPolicy|QOSUsageThreshold|QOSGrpCpuLimit|AssocGrpCPUMinutesLimit|"
            "QOSMaxJobsPerUserLimit|QOSMaxSubmitJobPerUserLimit|QOSMaxNodePerUserLimit|QOSMaxGRESPerUser|"
            "AssocMaxJobsLimit|AssocMaxSubmitJobLimit|MaxCpuPerAccount|MaxCpuRunMinsPerUser|"
            "ReqNodeNotAvail, Reserved for maintenance|job requeued in held state|"
            "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
        [DEAD_END_ALWAYS] = "DependencyNeverSatisfied|launch failed requeued held|JobHoldMaxRequeue|"
                            "user env retrieval failed requeued held|Reservation night was deleted",
        [DEAD_END_IF_ONE_PLACE] = "QOSMaxCpuPerJobLimit|QOSMaxWallDurationPerJobLimit|QOSMaxGRESMinutesPerJob|"
                                  "QOSMaxMemoryPerNode|QOSMinGRES|QOSMinCpuNotSatisfied|AssocMaxNodePerJobLimit|"
                                  "AssocMaxMemPerJob|AssocMaxCpuPerNode|MaxMemPerLimit|PartitionTimeLimit|InvalidQOS|"
                                  "uid 7 not in group permitted to use this partition (a). groups allowed: b",
        [DEAD_END_IF_LASTING] = "PartitionConfig",
        [DEAD_END_IF_SEVERAL_NODES] = "PartitionNodeLimit",
        [DEAD_END_IF_ACCOUNTING] = "InvalidAccount",
    };

    for (enum dead_end dead_end = 0; dead_end < ARRAY_LEN(reasons); dead_end++) {
        for (struct str rest = str_from(reasons[dead_end]); rest.len;) {
            struct str reason = scan_until(&rest, '|');

            if (reason_dead_end(reason) != dead_end)
                fail_msg("%.*s", STR_ARG(reason));
        }
    }
}

TEST(batches_differ_by_at_most_one_unit)
{
    enum { UNITS_MAX = 200 };
    uint64_t seed = 2;

    for (int round = 0; round < 500; round++) {
        size_t count = 1 + random_below(&seed, UNITS_MAX), batches = 1 + random_below(&seed, count);
        uint64_t weights[UNITS_MAX], loads[UNITS_MAX] = {0}, heaviest = 1, least = UINT64_MAX, most = 0;
        uint32_t batch_of[UNITS_MAX];

        for (size_t i = 0; i < count; i++) {
            weights[i] = random_below(&seed, UINT64_C(1) << random_below(&seed, 40));
            heaviest = MAX(heaviest, weights[i]);
        }
        units_deal(weights, count, batches, batch_of);
        for (size_t i = 0; i < count; i++)
            loads[batch_of[i]] += MAX(weights[i], 1);
        for (size_t i = 0; i < batches; i++) {
            least = MIN(least, loads[i]);
            most = MAX(most, loads[i]);
        }
        assert_true(least > 0 && most - least <= heaviest);
    }
}

TEST(any_damage_to_a_checked_file_is_found)
{
    const struct str sections[] = {STR("first"), STR(""), STR("the third\0section")};
    const char *path = scratch_path("sealed");
    struct buffer file = {0}, room = {0};
    struct str read[ARRAY_LEN(sections)];
    struct error err;

    REQUIRE(checked_file_write(path, WRITE_IF_FIRST, sections, ARRAY_LEN(sections), &err));
    assert_true(!checked_file_write(path, WRITE_IF_FIRST, sections, 1, &err) && err.errno_value == EEXIST);
    assert_true(checked_file_read(path, &room, read, ARRAY_LEN(read), &err) && str_equal(read[2], sections[2]));
    REQUIRE(file_read(path, SIZE_MAX, &file, &err));
    for (size_t i = 0; i < file.len; i++) {
        assert_false(
            checked_file_read(scratch_write("bad", (struct str){file.data, i}), &room, read, ARRAY_LEN(read), &err));
        ((uint8_t *)file.data)[i] ^= 1U << i % 8;
        assert_false(checked_file_read(scratch_write("bad", buffer_str(&file)), &room, read, ARRAY_LEN(read), &err));
        ((uint8_t *)file.data)[i] ^= 1U << i % 8;
    }
    memset(file.data, 0, file.len);
    assert_false(checked_file_read(scratch_write("bad", buffer_str(&file)), &room, read, 1, &err));
    buffer_free(&file);
    buffer_free(&room);
}

static void make_news(struct news *news, uint64_t *seed)
{
    for (size_t i = random_below(seed, 4); i > 0; i--)
        VECTOR_PUSH(news->units, (struct saved_progress){random_next(seed) >> random_below(seed, 64),
                                                         random_text(seed, &news->arena, 8), 0.25});
    for (size_t i = random_below(seed, 4); i > 0; i--)
        VECTOR_PUSH(news->messages, (struct kept_message){random_below(seed, 3), random_text(seed, &news->arena, 200)});
    for (size_t i = random_below(seed, 4); i > 0; i--)
        VECTOR_PUSH(news->files, (struct held_file){random_text(seed, &news->arena, 40).data, "a/", "",
                                                    random_below(seed, 3), random_next(seed)});
}

TEST(news_load_as_they_were_saved_and_never_from_a_piece)
{
    uint64_t seed = 3;

    for (int round = 0; round < 100; round++) {
        struct news news = {0};
        struct part first = {0}, second = {0};

        make_news(&news, &seed);
        news_pass(&news, &first);
        for (size_t size = 0; size <= first.saved.len; size++) {
            struct part part = part_to_load((struct str){first.saved.data, size});

            news_clear(&news);
            news_pass(&news, &part);
            assert_int_equal(part.damaged, size < first.saved.len);
        }
        news_pass(&news, &second);
        assert_true(str_equal(buffer_str(&first.saved), buffer_str(&second.saved)));
        news_clear(&news);
        buffer_free(&first.saved);
        buffer_free(&second.saved);
    }
}

static uint64_t first_ranks_of(const struct summary *summary)
{
    uint64_t ranks = 0;

    for (size_t i = 0; i < summary->blame.first_ranks.count; i++)
        ranks |= UINT64_C(1) << summary->blame.first_ranks.items[i];
    return ranks;
}

TEST(summaries_of_rounds_add_up_to_that_of_the_whole)
{
    enum { ROUNDS = 3, RANKS = 64 };
    uint64_t seed = 4;

    for (int attempt = 0; attempt < 300; attempt++) {
        struct summary whole, joined, rounds[ROUNDS];

        summary_init(&whole);
        summary_init(&joined);
        for (size_t i = 0; i < ROUNDS; i++)
            summary_init(&rounds[i]);
        for (int64_t rank = (int64_t)random_below(&seed, RANKS); rank < RANKS; rank++) {
            struct summary *const both[] = {&whole, &rounds[random_below(&seed, ROUNDS)]};
            enum verdict verdict = random_below(&seed, 8) ? VERDICT_ERROR : VERDICT_WARNING;
            uint64_t position = random_below(&seed, 1 + attempt % 4);

            for (size_t i = 0; i < ARRAY_LEN(both); i++) {
                summary_add_finding(both[i], (struct unit_id){0, rank}, position, verdict, STR("op"), STR("why"));
                summary_add_tally(both[i], &(struct tally){.golden_only = (uint64_t)rank});
            }
        }
        for (size_t i = 0; i < ROUNDS; i++) {
            struct part saving = {0};

            summary_pass(&rounds[i], &saving);
            summary_pass(&joined, &(struct part){.loading = true, .rest = buffer_str(&saving.saved)});
            buffer_free(&saving.saved);
            summary_fini(&rounds[i]);
        }
        assert_memory_equal(&joined.tally, &whole.tally, sizeof whole.tally);
        assert_int_equal(first_ranks_of(&joined), first_ranks_of(&whole));
        assert_int_equal(joined.finding_count, whole.finding_count);
        for (size_t i = 0; i < whole.finding_count; i++)
            assert_int_equal(joined.findings[i].unit.rank, whole.findings[i].unit.rank);
        summary_fini(&whole);
        summary_fini(&joined);
    }
}

static bool parse_and_forget(struct str text, const struct node_report *sent, size_t count)
{
    struct node_report *reports = xcalloc(count, sizeof *reports);
    struct error err;
    bool ok = node_reports_parse(text, reports, count, &err);

    for (size_t i = 0; i < count; i++) {
        if (ok)
            assert_true(str_equal(buffer_str(&reports[i].captures.texts[CAPTURE_LSCPU]),
                                  buffer_str(&sent[i].captures.texts[CAPTURE_LSCPU])));
        node_report_fini(&reports[i]);
    }
    free(reports);
    return ok;
}

TEST(the_nodes_reports_survive_being_mixed_but_not_a_lost_line)
{
    enum { NODES = 3 };
    uint64_t seed = 5;

    for (int round = 0; round < 100; round++) {
        struct node_report sent[NODES] = {0};
        struct buffer printed[NODES] = {0}, mixed = {0};
        struct str rests[NODES];
        struct arena arena = {0};

        for (size_t i = 0; i < NODES; i++) {
            sent[i].name = xasprintf("n%zu", i);
            buffer_add(&sent[i].captures.texts[CAPTURE_LSCPU], random_text(&seed, &arena, 2000));
            node_report_print(&printed[i], &sent[i], i);
            rests[i] = buffer_str(&printed[i]);
        }
        while (rests[0].len + rests[1].len + rests[2].len) {
            struct str *rest = &rests[random_below(&seed, NODES)];

            buffer_add(&mixed, rest->len ? scan_until(rest, '\n') : STR("Welcome to the cluster"));
            buffer_add_char(&mixed, '\n');
        }
        struct str text = buffer_str(&mixed);
        assert_true(parse_and_forget(text, sent, NODES));
        assert_false(parse_and_forget(str_slice(text, 0, str_find_last(text, STR("drift-node"))), sent, NODES));
        for (size_t i = 0; i < NODES; i++) {
            node_report_fini(&sent[i]);
            buffer_free(&printed[i]);
        }
        buffer_free(&mixed);
        arena_free(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_id_is_found_among_a_sites_own_lines),
        cmocka_unit_test(listings_of_old_and_new_releases_read_alike),
        cmocka_unit_test(a_live_task_that_cannot_be_read_fails_the_listing),
        cmocka_unit_test(only_a_reason_that_waiting_cannot_cure_is_a_dead_end),
        cmocka_unit_test(batches_differ_by_at_most_one_unit),
        cmocka_unit_test(any_damage_to_a_checked_file_is_found),
        cmocka_unit_test(news_load_as_they_were_saved_and_never_from_a_piece),
        cmocka_unit_test(summaries_of_rounds_add_up_to_that_of_the_whole),
        cmocka_unit_test(the_nodes_reports_survive_being_mixed_but_not_a_lost_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
