#include "client/job_command.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "client/job_text.h"
#include "client/output.h"
#include "proto/json.h"

const struct flag job_flags[] = {
    FAIL_ON_FLAG,
    {NULL, "--detach", .help = "print the job's id, and do not wait"},
    {0},
};

/* An enum's values end in the flag's choices. */
static int enum_value(const ProtobufCEnumDescriptor *type, const char *choice)
{
    for (unsigned i = 0; i < type->n_values; i++) {
        if (strcasecmp(strrchr(type->values[i].name, '_') + 1, choice) == 0)
            return type->values[i].value;
    }
    return 0;
}

static void set_field(ProtobufCMessage *message, const char *name, const char *value, struct arena *arena)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    void *member = (char *)message + field->offset;

    if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)member = true;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        *(ProtobufCBinaryData *)member = bytes_from(value);
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        *(int *)member = enum_value(field->descriptor, value);
    } else {
        Drift__Mapping *mapping = ARENA_NEW(arena, Drift__Mapping);

        assert(field->descriptor == &drift__mapping__descriptor);
        drift__mapping__init(mapping);
        mapping->file = bytes_from(value);
        *(Drift__Mapping **)member = mapping;
    }
}

static void set_kind(Drift__JobRequest *request, const struct command *command, const struct arguments *arguments,
                     struct arena *arena)
{
    const ProtobufCFieldDescriptor *kind =
        protobuf_c_message_descriptor_get_field_by_name(request->base.descriptor, command->name);
    const ProtobufCMessageDescriptor *type = kind->descriptor;
    ProtobufCMessage *options = arena_alloc(arena, type->sizeof_message);

    protobuf_c_message_init(type, options);
    for (const struct flag *flag = command->flags; flag->name; flag++) {
        const char *value = argument(arguments, flag->name);

        if (flag->usual && !(value && value[0]))
            value = flag->usual;
        if (value && flag->field)
            set_field(options, flag->field, value, arena);
    }
    request->kind_case = (Drift__JobRequest__KindCase)kind->id;
    *(ProtobufCMessage **)((char *)request + kind->offset) = options;
}

static bool describe_environment(Drift__Environment *environment, struct arena *arena, struct error *err)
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

static bool make_key(Drift__Submit *submit, struct arena *arena, struct error *err)
{
    uint64_t random[2];

    if (getentropy(random, sizeof random) != 0)
        return error_errno(err, "cannot get random numbers");
    submit->key = (char *)arena_printf(arena, "%" PRIx64 "-%" PRIx64, random[0], random[1]).data;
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

void job_command_report(const Drift__Job *job)
{
    const struct command *command = command_find(job->kind);

    if (output_is_json())
        output_json(message_to_json(&job->base));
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
    if (command && command->has_findings)
        return command->has_findings(job, fail_on) ? EXIT_FINDINGS : EXIT_OK;
    return fail_on && job_has_findings(job, fail_on) ? EXIT_FINDINGS : EXIT_OK;
}

int job_command_await(struct session *session, struct follow follow, const char *fail_on)
{
    struct error err;
    Drift__Job *job = follow_job(session, &follow, &err);

    if (!job)
        return output_failure(follow.interrupted ? EXIT_INTERRUPTED : EXIT_FAILED, &err);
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
    Drift__JobRequest request = DRIFT__JOB_REQUEST__INIT;
    Drift__Submit submit = DRIFT__SUBMIT__INIT;
    struct arena arena = {0};
    struct error err;
    int status;

    submit.request = &request;
    request.environment = &environment;
    set_kind(&request, command, arguments, &arena);
    if (!describe_environment(&environment, &arena, &err) || !make_key(&submit, &arena, &err))
        status = output_failure(EXIT_FAILED, &err);
    else if (argument(arguments, "--detach"))
        status = detach(session, &submit);
    else
        status = job_command_await(session, (struct follow){.submit = &submit}, argument(arguments, "--fail-on"));
    arena_free(&arena);
    return status;
}
