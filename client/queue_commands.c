/* queue_commands.c - jobs, status, wait and cancel. */
#include <inttypes.h>

#include "client/job_command.h"
#include "client/job_text.h"
#include "client/output.h"
#include "proto/json.h"

enum { LIMIT_MAX = 1000 };

/* 0 if the text is absent or not a number. */
static uint64_t number_in(const char *text)
{
    uint64_t number;

    return text && str_to_u64(str_from(text), &number) ? number : 0;
}

static uint64_t job_id(const struct arguments *arguments)
{
    return number_in(arguments->operands.items[0]);
}

static bool check_job_id(const struct arguments *arguments, struct error *err)
{
    return job_id(arguments) ||
           error_set(err, "'%s' is not a job's id; `drift jobs` lists them", arguments->operands.items[0]);
}

static bool check_jobs(const struct arguments *arguments, struct error *err)
{
    const char *limit = argument(arguments, "--limit"), *before = argument(arguments, "--before");

    if (limit && (number_in(limit) < 1 || number_in(limit) > LIMIT_MAX))
        return error_set(err, "--limit must be a number from 1 to %d", LIMIT_MAX);
    return !before || number_in(before) || error_set(err, "--before must be a job's id");
}

static int run_jobs(const struct command *command, const struct arguments *arguments, struct session *session)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__List list = DRIFT__LIST__INIT;
    struct error err;

    (void)command;
    list.limit = (uint32_t)number_in(argument(arguments, "--limit"));
    list.before_id = number_in(argument(arguments, "--before"));
    list.only_mine = argument(arguments, "--mine") != NULL;
    request.call_case = DRIFT__REQUEST__CALL_LIST;
    request.list = &list;
    Drift__Response *response = session_call(session, &request, DRIFT__RESPONSE__ANSWER_JOBS, &err);
    if (!response)
        return output_failure(EXIT_FAILED, &err);
    if (output_is_json())
        output_json(message_to_json(&response->jobs->base));
    else
        job_text_print_list(response->jobs);
    message_free(response);
    return EXIT_OK;
}

static int run_status(const struct command *command, const struct arguments *arguments, struct session *session)
{
    struct error err;
    Drift__Response *response = session_ask_about(session, DRIFT__REQUEST__CALL_STATUS, job_id(arguments), &err);

    (void)command;
    if (!response)
        return output_failure(EXIT_FAILED, &err);
    if (!output_is_json())
        follow_print_messages(response->job, 0);
    job_command_report(response->job);
    message_free(response);
    return EXIT_OK;
}

static int env_wait(const struct command *command, const struct arguments *arguments, struct session *session)
{
    (void)command;
    return job_command_await(session, (struct follow){.job_id = job_id(arguments)}, argument(arguments, "--fail-on"));
}

static int run_cancel(const struct command *command, const struct arguments *arguments, struct session *session)
{
    struct follow follow = {.job_id = job_id(arguments), .quiet = true};
    struct error err;
    Drift__Response *response = session_ask_about(session, DRIFT__REQUEST__CALL_CANCEL, follow.job_id, &err);
    Drift__Job *job = response ? follow_job(session, &follow, &err) : NULL;

    (void)command;
    message_free(response);
    if (!job)
        return output_failure(follow.interrupted ? EXIT_INTERRUPTED : EXIT_FAILED, &err);
    if (output_is_json())
        output_json(message_to_json(&job->base));
    else if (job->state == DRIFT__JOB_STATE__JOB_STATE_CANCELLED)
        say_line(TONE_PLAIN, "Job %" PRIu64 " (%s) was cancelled.", job->id, job->kind);
    else
        say_line(TONE_PLAIN, "Job %" PRIu64 " (%s) had already ended: %s.", job->id, job->kind,
                 job_state_name(job->state));
    message_free(job);
    return EXIT_OK;
}

const struct command jobs_command = {
    .name = "jobs",
    .synopsis = "[FLAGS]",
    .purpose = "List your jobs, newest first",
    .examples = "  drift jobs\n"
                "  drift jobs --limit 1000 --json\n",
    .flags =
        (const struct flag[]){
            {NULL, "--limit", "N", .help = "show at most this many (default: 50)"},
            {NULL, "--before", "ID", .help = "show only jobs older than this one"},
            {NULL, "--mine", .help = "for an administrator: leave out other users' jobs"},
            {0},
        },
    .check = check_jobs,
    .run = run_jobs,
};

const struct command status_command = {
    .name = "status",
    .synopsis = "ID",
    .purpose = "Show how far a job has got, or what it found",
    .examples = "  drift status 12\n"
                "  drift status 12 --json\n",
    .operand = "a job's id",
    .check = check_job_id,
    .run = run_status,
};

const struct command wait_command = {
    .name = "wait",
    .synopsis = "ID",
    .purpose = "Wait for a job, and exit as it did",
    .examples = "  id=$(drift compare -tp npu_dump -gp gpu_dump --detach)\n"
                "  drift wait \"$id\" --fail-on error\n",
    .flags = (const struct flag[]){FAIL_ON_FLAG, {0}},
    .operand = "a job's id",
    .check = check_job_id,
    .run = env_wait,
};

const struct command cancel_command = {
    .name = "cancel",
    .synopsis = "ID",
    .purpose = "Stop a job, and remove its unfinished files",
    .examples = "  drift cancel 12\n",
    .operand = "a job's id",
    .check = check_job_id,
    .run = run_cancel,
};
