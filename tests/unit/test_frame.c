/* Frames, and the reports in them that a user's runner may forge. */
#include <stdlib.h>

#include "jobs/job.h"
#include "proto/frame.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

TEST(frames_come_out_whole_however_the_bytes_are_cut)
{
    uint64_t seed = 1;

    for (int round = 0; round < 200; round++) {
        struct frame_reader reader = {.limit = 64};
        Drift__JobId id = DRIFT__JOB_ID__INIT;
        struct buffer stream = {0};
        uint64_t ids[20];
        size_t found = 0;
        struct error err;
        struct str frame;

        for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
            id.id = ids[i] = i % 5 ? random_next(&seed) >> random_below(&seed, 64) : 0; /* 0 is an empty frame. */
            frame_pack(&stream, &id.base);
        }
        for (size_t at = 0, size; at < stream.len; at += size) {
            size = 1 + random_below(&seed, MIN(stream.len - at, 40));
            frame_reader_add(&reader, (struct str){stream.data + at, size});
            while (frame_reader_next(&reader, &frame, &err) == FRAME_READY) {
                Drift__JobId *read = message_unpack(&drift__job_id__descriptor, frame);

                REQUIRE(read && found < ARRAY_LEN(ids));
                assert_int_equal(read->id, ids[found++]);
                message_free(read);
            }
        }
        assert_int_equal(found, ARRAY_LEN(ids));
        frame_reader_free(&reader);
        buffer_free(&stream);
    }
}

TEST(a_length_meets_the_limit_before_it_costs_memory)
{
    struct frame_reader reader = {.limit = 1 << 20};
    struct error err;
    struct str frame;

    frame_reader_add(&reader, STR("\x00\x10\x00\x00"));
    assert_int_equal(frame_reader_next(&reader, &frame, &err), FRAME_INCOMPLETE);
    assert_in_range(reader.received.capacity, 4, 4096);
    frame_reader_free(&reader);
    frame_reader_add(&reader, STR("\x00\x10\x00\x01"));
    assert_int_equal(frame_reader_next(&reader, &frame, &err), FRAME_OVERSIZED);
    assert_contains(err.text, "1048577 bytes is over the limit of 1048576");
    frame_reader_free(&reader);
}

TEST(a_swarm_of_empty_messages_meets_the_budget)
{
    struct buffer bytes = {0};

    for (int i = 0; i < 1000; i++)
        buffer_add(&bytes, STR("\x12\x00"));
    assert_null(message_unpack_within(&drift__report__descriptor, buffer_str(&bytes), 10 * bytes.len));
    void *report = message_unpack_within(&drift__report__descriptor, buffer_str(&bytes), 1000 * bytes.len);
    assert_non_null(report);
    message_free(report);
    buffer_free(&bytes);
}

static struct job *make_job(void)
{
    Drift__JobRequest request = DRIFT__JOB_REQUEST__INIT;
    Drift__Job record = DRIFT__JOB__INIT;
    struct identity *owner = identity_unpack(STR("\0\0\0\7\0\0\0\7"));

    record.id = 3;
    record.request = &request;
    struct job *job = job_create(&(struct stored_job){.record = &record, .owner = owner});
    identity_release(owner);
    return job;
}

TEST(a_result_cannot_change_whose_job_it_is)
{
    struct job *job = make_job();
    Drift__Report report = DRIFT__REPORT__INIT;
    Drift__Job result = DRIFT__JOB__INIT;
    struct error err;

    result.id = result.uid = 99;
    result.kind = "forged";
    result.ended_ms = -1;
    report.result = &result;
    assert_true(job_apply_report(job, &report, &err));
    Drift__Job view = job_view(job, DRIFT__JOB_STATE__JOB_STATE_DONE);
    assert_true(view.id == 3 && view.uid == 7 && view.ended_ms == 0 && view.request == job->request);
    assert_string_not_equal(view.kind, "forged");
    job_release(job);
}

TEST(any_reports_leave_a_job_within_its_bounds)
{
    static char *const texts[] = {"", "read", "a stage whose name is far too long to be kept", "\xff"};
    struct job *job = make_job();
    uint64_t seed = 2;
    struct error err;

    for (int round = 0; round < 20000; round++) {
        Drift__Message message = DRIFT__MESSAGE__INIT;
        Drift__Progress progress = DRIFT__PROGRESS__INIT;
        Drift__Report report = DRIFT__REPORT__INIT;
        Drift__Unit unit = DRIFT__UNIT__INIT;
        size_t stage = random_below(&seed, ARRAY_LEN(texts)), known = job->units.count;
        uint32_t before = job->progress;

        unit.index = (uint32_t)random_below(&seed, known + 3);
        unit.progress = progress.progress = (uint32_t)(random_next(&seed) >> random_below(&seed, 64));
        unit.stage = texts[stage];
        message.level = (Drift__Level)random_below(&seed, 5);
        progress.units = (Drift__Unit *[]){&unit};
        report.messages = (Drift__Message *[]){&message};
        report.progress = &progress;
        progress.n_units = report.n_messages = 1;
        assert_int_equal(job_apply_report(job, &report, &err), stage < 2 && unit.index <= known);
        assert_in_range(job->progress, before, 99);
    }
    for (size_t i = 0; i < job->units.count; i++)
        assert_true(job->units.items[i]->index == i && job->units.items[i]->progress <= 100);
    assert_int_equal(job->messages.count, JOB_WARNINGS_MAX + JOB_ERRORS_MAX);
    assert_true(job->messages_dropped > 0);
    job_release(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_out_whole_however_the_bytes_are_cut),
        cmocka_unit_test(a_length_meets_the_limit_before_it_costs_memory),
        cmocka_unit_test(a_swarm_of_empty_messages_meets_the_budget),
        cmocka_unit_test(a_result_cannot_change_whose_job_it_is),
        cmocka_unit_test(any_reports_leave_a_job_within_its_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
