#include "server/history_calls.h"

#include <stdlib.h>

#include "jobs/histories.h"

/* Each may keep the store's thread for a while, and its answer may be large. */
enum { USER_HISTORY_CALLS_MAX = 4 };

struct call {
    struct caller *caller;
    uint64_t request_id;
};

static void on_answered(void *context, const struct histories_answer *answer)
{
    struct call call = *(struct call *)context;

    free(context);
    call.caller->account->history_calls--;
    if (answer->problem)
        caller_refuse(call.caller, call.request_id, answer->code, answer->problem);
    else
        caller_answer(call.caller, call.request_id, DRIFT__RESPONSE__ANSWER_PERF_HISTORY,
                      (ProtobufCMessage *)&answer->history->base);
    caller_end_call(call.caller);
}

void handle_perf_history(struct caller *caller, const Drift__Request *request)
{
    if (!message_strings_are_utf8(&request->perf_history->base)) {
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_INVALID, "the history's name is not UTF-8");
    } else if (caller->account->history_calls >= USER_HISTORY_CALLS_MAX) {
        struct error err;

        error_set(&err, "you have %d calls about histories under way, which is the limit", USER_HISTORY_CALLS_MAX);
        caller_refuse(caller, request->id, DRIFT__ERROR_CODE__ERROR_CODE_BUSY, err.text);
    } else {
        struct call *call = xmalloc(sizeof *call);

        *call = (struct call){caller, request->id};
        caller->account->history_calls++;
        caller_begin_call(caller);
        histories_call(caller->server->store, caller->identity->uid, request->perf_history, on_answered, call);
    }
}
