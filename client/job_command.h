/* job_command.h - what the commands that submit or await a job have in common. */
#pragma once

#include "base/arena.h"
#include "client/command.h"
#include "client/follow.h"

#define FAIL_ON_FLAG \
    { \
        NULL, "--fail-on", "error|warning|note", .help = "exit 3 if the job finds this, or worse" \
    }

extern const struct flag job_flags[];

/* A daemon may have been started with another home, and the shared service knows of no XDG_STATE_HOME. */
ProtobufCBinaryData describe_histories_dir(struct arena *arena);
/* This process's working folder, umask and variables. */
bool describe_environment(Drift__Environment *environment, struct arena *arena, struct error *err);

/* Fills the message of the command's kind from the flags that name a field, submits it, and waits or detaches. */
int job_command_run(const struct command *command, const struct arguments *arguments, struct session *session);

/* Follows a job to its end and reports it. Returns the exit status. */
int job_command_await(struct session *session, struct follow follow, const char *fail_on);

/* The keys of that member of the job, followed by the job's own. Without the member, the job as it is. */
json_t *job_json_led_by(const Drift__Job *job, const char *member);

/* The job as JSON or as text, and why it failed. */
void job_command_report(const Drift__Job *job);
