#include "client/command.h"
#include "client/format.h"
#include "client/output.h"
#include "proto/json.h"

static bool check(const struct arguments *arguments, struct error *err)
{
    const char *verb = arguments->operands.items[0];

    return strcmp(verb, "status") == 0 || strcmp(verb, "stop") == 0 ||
           error_set(err, "expected status or stop, not '%s'", verb);
}

static int report_absence(const char *text)
{
    if (output_is_json())
        output_json(json_pack("{sb}", "running", false));
    else
        say_line(TONE_PLAIN, "%s", text);
    return EXIT_OK;
}

static void print_users(const Drift__DaemonStatus *status)
{
    say_end();
    say_line(TONE_BOLD, "  %-16s %7s %7s %7s %7s %11s", "USER", "THREADS", "RUNNING", "WAITING", "QUEUED",
             "CONNECTIONS");
    for (size_t i = 0; i < status->n_users; i++) {
        const Drift__UserStatus *user = status->users[i];

        say_line(TONE_PLAIN, "  %-16s %7u %7u %7u %7u %11u", USER_TEXT(user->uid), user->threads, user->running_jobs,
                 user->waiting_jobs, user->queued_jobs, user->connections);
    }
}

static void print_status(const Drift__DaemonStatus *status)
{
    say_line(TONE_BOLD, "driftd %s is running%s (pid %u, since %s).", status->version,
             status->shared ? " as a shared service" : "", status->pid, TIME_TEXT(status->started_ms));
    say_line(TONE_PLAIN, "  Jobs      %u running, %u waiting, %u queued", status->running_jobs, status->waiting_jobs,
             status->queued_jobs);
    say_line(TONE_PLAIN, "  Threads   %u of %u in use", status->threads_in_use, status->threads);
    say_line(TONE_PLAIN, "  Socket    %.*s", STR_ARG(bytes_str(status->socket)));
    say_line(TONE_PLAIN, "  State     %.*s", STR_ARG(bytes_str(status->state_dir)));
    if (status->shared)
        print_users(status);
}

static int show_status(struct session *session)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    Drift__Empty empty = DRIFT__EMPTY__INIT;
    struct error err;

    request.call_case = DRIFT__REQUEST__CALL_DAEMON_STATUS;
    request.daemon_status = &empty;
    Drift__Response *response = session_call(session, &request, DRIFT__RESPONSE__ANSWER_DAEMON, &err);
    if (!response)
        return output_failure(EXIT_FAILED, &err);
    if (output_is_json()) {
        json_t *document = json_pack("{sb}", "running", true);

        json_object_update_new(document, message_to_json(&response->daemon->base));
        output_json(document);
    } else {
        print_status(response->daemon);
    }
    message_free(response);
    return EXIT_OK;
}

static int run(const struct command *command, const struct arguments *arguments, struct session *session)
{
    struct error err;

    (void)command;
    if (!session_connect_if_running(session, &err))
        return output_failure(EXIT_FAILED, &err);
    if (session->fd < 0)
        return report_absence("driftd is not running. It starts when it is needed.");
    if (strcmp(arguments->operands.items[0], "status") == 0)
        return show_status(session);
    if (!session_stop_daemon(session, false, &err))
        return output_failure(EXIT_FAILED, &err);
    return report_absence("driftd has stopped. Any unfinished jobs run when it next starts.");
}

const struct command daemon_command = {
    .name = "daemon",
    .synopsis = "status|stop",
    .purpose = "Show or stop the daemon that runs your jobs",
    .examples = "  drift daemon status\n"
                "  drift daemon stop\n",
    .operand = "status or stop",
    .check = check,
    .run = run,
};
