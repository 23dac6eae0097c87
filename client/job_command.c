#include "client/job_command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random_name.h"
#include "client/job_request.h"
#include "client/job_text.h"
#include "client/output.h"
#include "proto/json.h"
#include "proto/places.h"

const struct flag job_flags[] = {
    FAIL_ON_FLAG,
    {NULL, "--detach", .help = "print the job's id, and do not wait"},
    {0},
};

ProtobufCBinaryData describe_histories_dir(struct arena *arena)
{
    char *folder = place_histories();
    ProtobufCBinaryData copy = bytes_from(arena_str(arena, str_from(folder ? folder : "")).data);

    free(folder);
    return copy;
}

bool describe_environment(Drift__Environment *environment, struct arena *arena, struct error *err)
{
    char *folder = getcwd(NULL, 0);
    size_t count = 0;

    if (!folder)
        return error_errno(err, "cannot tell the working folder");
    environment->working_dir = bytes_from(arena_str(arena, str_from(folder)).data);
    free(folder);
    environment->mask_case = DRIFT__ENVIRONMENT__MASK_UMASK;
    environment->umask = umask(0);
    umask(environment->umask);
    while (job_variables[count])
        count++;
    environment->variables = ARENA_ARRAY(arena, ProtobufCBinaryData, count);
    for (size_t i = 0; i < count; i++) {
        const char *value = getenv(job_variables[i]);

        if (value)
            environment->variables[environment->n_variables++] =
                bytes_from(arena_printf(arena, "%s=%s", job_variables[i], value).data);
    }
    return true;
}

/* A job whose one error is also its reason for failing has said it already. */
static bool error_was_told(const Drift__Job *job)
{
    for (size_t i = 0; i < job->n_messages; i++) {
        if (job->messages[i]->level == DRIFT__LEVEL__LEVEL_ERROR && strcmp(job->messages[i]->text, job->error) == 0)
            return true;
    }
    return false;
}

json_t *job_json_led_by(const Drift__Job *job, const char *member)
{
    json_t *rest = message_to_json(&job->base), *document = json_object_get(rest, member);

    if (!json_is_object(document))
        return rest;
    json_incref(document);
    json_object_del(rest, member);
    json_object_update_missing_new(document, rest);
    return document;
}

void job_command_report(const Drift__Job *job)
{
    const struct command *command = command_find(job->kind);

    if (output_is_json())
        output_json(command && command->to_json ? command->to_json(job) : message_to_json(&job->base));
    else if (command && command->print_result && job->state == DRIFT__JOB_STATE__JOB_STATE_DONE)
        command->print_result(job);
    else
        job_text_print(job);
    if (job->error[0] && !error_was_told(job))
        notice_error(job->error);
}

static int exit_status_of(const Drift__Job *job, const char *fail_on)
{
    const struct command *command = command_find(job->kind);

    if (job->state != DRIFT__JOB_STATE__JOB_STATE_DONE)
        return EXIT_FAILED;
    if (command && command->exit_status)
        return command->exit_status(job);
    return fail_on && job_has_findings(job, fail_on) ? EXIT_FINDINGS : EXIT_OK;
}

int job_command_await(struct session *session, struct follow follow, const char *fail_on)
{
    struct error err;
    Drift__Job *job = follow_job(session, &follow, &err);

    if (!job)
        return output_failure(follow.interrupted ? EXIT_INTERRUPTED : EXIT_FAILED, &err);
    const struct command *command = follow.submit ? command_find(job->kind) : NULL;
    if (command && command->conclude) {
        int concluded = command->conclude(job);

        message_free(job);
        return follow.interrupted ? EXIT_INTERRUPTED : concluded;
    }
    job_command_report(job);
    if (job->state == DRIFT__JOB_STATE__JOB_STATE_CANCELLED)
        output_record_error("the job was cancelled");
    int status = follow.interrupted ? EXIT_INTERRUPTED : exit_status_of(job, fail_on);
    message_free(job);
    return status;
}

static int detach(struct session *session, Drift__Submit *submit)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    struct error err;

    request.call_case = DRIFT__REQUEST__CALL_SUBMIT;
    request.submit = submit;
    Drift__Response *response = session_call(session, &request, DRIFT__RESPONSE__ANSWER_JOB, &err);
    if (!response)
        return output_failure(EXIT_FAILED, &err);
    if (output_is_json())
        output_json(message_to_json(&response->job->base));
    else
        say_line(TONE_PLAIN, "%" PRIu64, response->job->id);
    message_free(response);
    return EXIT_OK;
}

int job_command_run(const struct command *command, const struct arguments *arguments, struct session *session)
{
    Drift__Environment environment = DRIFT__ENVIRONMENT__INIT;
    Drift__Submit submit = DRIFT__SUBMIT__INIT;
    const char *token = getenv("SLURM_JWT");
    char key[RANDOM_NAME_SIZE];
    struct arena arena = {0};
    struct error err;
    int status;

    submit.request = job_request_from(command->kind, arguments, &arena, &err);
    submit.key = key;
    submit.slurm_token = bytes_from(token ? token : "");
    if (submit.request)
        submit.request->environment = &environment;
    if (command->kind->uses_histories)
        environment.histories_dir = describe_histories_dir(&arena);
    if (!submit.request)
        status = command_refuse(command, &err);
    else if (!describe_environment(&environment, &arena, &err) || !random_name(key, &err))
        status = output_failure(EXIT_FAILED, &err);
    else if (argument(arguments, "--detach"))
        status = detach(session, &submit);
    else
        status = job_command_await(session, (struct follow){.submit = &submit}, argument(arguments, "--fail-on"));
    arena_free(&arena);
    return status;
}

const struct command usual_job_command = {.shared_flags = job_flags, .run = job_command_run};
