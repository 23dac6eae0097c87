/* perf-check and perf. They keep mscclpp's exit statuses: 0 for PASS, 1 for FAIL, and 2 for anything that is neither.
 */
#include <inttypes.h>

#include "client/direct.h"
#include "client/job_command.h"
#include "client/job_request.h"
#include "client/output.h"
#include "client/perf_text.h"
#include "client/verbs.h"
#include "proto/json.h"
#include "proto/kinds/rows.h"

enum { EXIT_GATE_FAILED = 1, EXIT_NO_VERDICT = 2 };

static void print_result(const Drift__Job *job)
{
    perf_text_print_result(job);
    if (job->perf)
        say_line(perf_result_passed(job->perf) ? TONE_GOOD : TONE_ERROR, "%s", job->perf->verdict);
}

static int exit_status(const Drift__Job *job)
{
    return job->perf && perf_result_passed(job->perf) ? EXIT_OK : EXIT_FINDINGS;
}

static int conclude(const Drift__Job *job)
{
    if (output_is_json())
        output_json_rounded(job_json_led_by(job, job->state == DRIFT__JOB_STATE__JOB_STATE_DONE ? "perf" : ""));
    if (job->state != DRIFT__JOB_STATE__JOB_STATE_DONE || !job->perf) {
        notice_error(job->error[0] ? job->error : "the job was cancelled");
        return EXIT_FAILED;
    }
    if (!output_is_json()) {
        perf_text_print_result(job);
        puts(perf_result_passed(job->perf) ? "PASS" : "FAIL");
    }
    return perf_result_passed(job->perf) ? EXIT_OK : EXIT_FINDINGS;
}

static int run_check(const struct command *command, const struct arguments *arguments, struct session *session)
{
    if (!output_is_json())
        output_set_mode(OUTPUT_VERDICT);
    int status = job_command_run(command, arguments, session);

    return status == EXIT_FINDINGS ? EXIT_GATE_FAILED : status == EXIT_FAILED ? EXIT_NO_VERDICT : status;
}

const struct command perf_check_command = {
    .kind = &perf_check_kind,
    .run = run_check,
    .print_result = print_result,
    .exit_status = exit_status,
    .conclude = conclude,
};

static const struct flag perf_flags[] = {
    BENCHMARK_LOG_OPTIONS,
    {NULL, "--history-file", "FILE", .help = "use the histories there, not those in your state folder"},
    {0},
};

static const struct verb verbs[] = {
    {"import", 1, SIZE_MAX, "files", "--name --ranks --ranks-per-node"},
    {"history", 0, 1, "", "--history-file"},
    {"accept", 1, 1, "the name of a history", "--history-file"},
    {"forget", 1, 1, "the name of a history", "--history-file"},
    {0},
};

static bool check_verb(const struct arguments *arguments, struct error *err)
{
    const char *const *words = arguments->operands.items;

    return verbs_check(verbs, perf_flags, arguments, err) &&
           (strcmp(words[0], "import") == 0 || arguments->operands.count == 1 ||
            perf_history_name_is_valid(words[1], err));
}

static bool import(const struct arguments *arguments, struct error *err)
{
    Drift__DirectRequest request = DRIFT__DIRECT_REQUEST__INIT;
    Drift__PerfImport files = DRIFT__PERF_IMPORT__INIT;
    struct arena arena = {0};

    request.command_case = DRIFT__DIRECT_REQUEST__COMMAND_PERF_IMPORT;
    request.perf_import = &files;
    files.files = verb_operands(arguments, &files.n_files, &arena);
    Drift__DirectAnswer *answer =
        message_fill(&files.base, perf_flags, arguments, &arena, err) ? direct_call(&request, err) : NULL;
    bool ok = answer != NULL;
    message_free(answer);
    arena_free(&arena);
    return ok;
}

static void print_history(const Drift__PerfHistoryCall *call, const Drift__PerfHistory *history)
{
    if (output_is_json())
        output_json_rounded(message_to_json(&history->base));
    else if (call->action == DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_ACCEPT)
        say_line(TONE_PLAIN, "Check %" PRIu64 " is now the baseline of '%s'.", history->total, call->name);
    else if (call->action == DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_FORGET)
        say_line(TONE_PLAIN, "The history '%s' is removed.", call->name);
    else if (call->name[0])
        perf_text_print_history(history);
    else
        perf_text_print_names(history);
}

static bool ask_file(Drift__PerfHistoryCall *call, const char *path, struct error *err)
{
    Drift__DirectRequest request = DRIFT__DIRECT_REQUEST__INIT;

    request.command_case = DRIFT__DIRECT_REQUEST__COMMAND_PERF_HISTORY;
    request.perf_history = call;
    request.history_file = bytes_from(path);
    Drift__DirectAnswer *answer = direct_call(&request, err);
    if (!answer)
        return false;
    print_history(call, answer->history);
    message_free(answer);
    return true;
}

static bool ask_daemon(Drift__PerfHistoryCall *call, struct session *session, struct error *err)
{
    Drift__Request request = DRIFT__REQUEST__INIT;
    struct arena arena = {0};

    call->histories_dir = describe_histories_dir(&arena);
    request.call_case = DRIFT__REQUEST__CALL_PERF_HISTORY;
    request.perf_history = call;
    Drift__Response *response = session_call(session, &request, DRIFT__RESPONSE__ANSWER_PERF_HISTORY, err);
    arena_free(&arena);
    if (!response)
        return false;
    print_history(call, response->perf_history);
    message_free(response);
    return true;
}

static int run_verb(const struct command *command, const struct arguments *arguments, struct session *session)
{
    const char *const *words = arguments->operands.items, *file = argument(arguments, "--history-file");
    Drift__PerfHistoryCall call = DRIFT__PERF_HISTORY_CALL__INIT;
    struct error err;
    bool ok;

    (void)command;
    call.name = (char *)(arguments->operands.count > 1 ? words[1] : "");
    if (strcmp(words[0], "accept") == 0)
        call.action = DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_ACCEPT;
    if (strcmp(words[0], "forget") == 0)
        call.action = DRIFT__PERF_HISTORY_ACTION__PERF_HISTORY_ACTION_FORGET;
    if (strcmp(words[0], "import") == 0)
        ok = import(arguments, &err);
    else
        ok = file ? ask_file(&call, file, &err) : ask_daemon(&call, session, &err);
    return ok ? EXIT_OK : output_failure(EXIT_NO_VERDICT, &err);
}

const struct command perf_command = {
    .name = "perf",
    .synopsis = "import FILE... | history [NAME] | accept NAME | forget NAME",
    .purpose = "Make a baseline from logs, or look after perf-check's histories",
    .examples = "  drift perf import run1.log run2.log run3.log > baseline.jsonl\n"
                "  drift perf history h100-nightly\n"
                "  drift perf accept h100-nightly --history-file .cache/perf.db\n",
    .flags = perf_flags,
    .operand = "import, history, accept or forget",
    .takes_more_operands = true,
    .check = check_verb,
    .run = run_verb,
};
