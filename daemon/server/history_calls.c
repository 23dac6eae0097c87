#include "server/history_calls.h"

#include <stdlib.h>

#include "jobs/old_check_lookup.h"

enum { USER_HISTORY_CALLS_MAX = 4, ANSWER_TIMEOUT_MS = 120 * 1000 };

struct history_call {
    LIST_ENTRY(history_call) link;
    struct caller *caller;
    uint64_t request_id;
    struct child *child;
    struct old_check_lookup *lookup;
};

static bool on_report(void *context, const Drift__Report *report, struct error *err)
{
    struct history_call *call = context;
    struct caller *caller = call->caller;
    const Drift__ReadAnswer *answer = report->answer;

    if (!report->result)
        return old_check_lookup_answer(&call->lookup, report, caller->server->store, caller->identity->uid, call->child,
                                       err);
    if (!answer || !(answer->history || answer->error) || !message_strings_are_utf8(&answer->base))
        return error_set(err, "it has no answer, or text that is not UTF-8");
    if (answer->error)
        caller_refuse(caller, call->request_id, answer->error->code, answer->error->text);
    else
        caller_answer(caller, call->request_id, DRIFT__RESPONSE__ANSWER_PERF_HISTORY, &answer->history->base);
    return true;
}

static void on_ended(void *context, const char *problem)
{
    struct history_call *call = context;
    struct caller *caller = call->caller;
    struct error err;

    if (problem) {
        error_set(&err, "reading your histories: %s", problem);
        caller_refuse(caller, call->request_id, DRIFT__ERROR_CODE__ERROR_CODE_STORAGE, err.text);
    }
    old_check_lookup_cancel(&call->lookup);
    LIST_REMOVE(call, link);
    free(call);
    caller->account->history_calls--;
    caller_end_call(caller);
}

static void start_call(struct caller *caller, const Drift__Request *request)
{
    static const struct child_handlers handlers = {on_report, on_ended};
    Drift__Assignment assignment = DRIFT__ASSIGNMENT__INIT;
    struct history_call *call = xmalloc(sizeof *call);
    struct error err;

    assignment.history_call = request->perf_history;
    *call = (struct history_call){.caller = caller, .request_id = request->id};
    call->child = caller_start_runner(caller, &assignment, ANSWER_TIMEOUT_MS, &handlers, call, &err);
    if (!call->child) {
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_DENIED, err.text);
        free(call);
        return;
    }
    LIST_INSERT_HEAD(&caller->server->history_calls, call, link);
    caller->account->history_calls++;
    caller_begin_call(caller);
}

void handle_perf_history(struct caller *caller, const Drift__Request *request)
{
    struct error err;

    if (!message_strings_are_utf8(&request->perf_history->base)) {
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_INVALID, "the history's name is not UTF-8");
    } else if (caller->account->history_calls >= USER_HISTORY_CALLS_MAX) {
        error_set(&err, "you have %d calls about histories under way, which is the limit", USER_HISTORY_CALLS_MAX);
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
    } else {
        start_call(caller, request);
    }
}

void history_calls_stop(struct server *server)
{
    struct history_call *call;

    LIST_FOREACH (call, &server->history_calls, link)
        child_kill(call->child, NULL);
}
