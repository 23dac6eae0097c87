#include "runner/result_reader.h"

#include <stdlib.h>

#include "engine/view/view.h"
#include "proto/runner_process.h"
#include "runner/memory_limit.h"
#include "runner/pool.h"

static bool answer(struct view *view, const Drift__Read *read)
{
    static const Drift__ErrorCode codes[] = {[FAULT_FILE] = DRIFT__ERROR_CODE__ERROR_CODE_STORAGE,
                                             [FAULT_QUERY] = DRIFT__ERROR_CODE__ERROR_CODE_INVALID,
                                             [FAULT_ABSENT] = DRIFT__ERROR_CODE__ERROR_CODE_NOT_FOUND};
    Drift__Report report = DRIFT__REPORT__INIT;
    Drift__ReadAnswer reply = DRIFT__READ_ANSWER__INIT;
    Drift__Error error = DRIFT__ERROR__INIT;
    json_t *parameters = json_loads(read->parameters, 0, NULL);
    struct query query = {.parameters = parameters};
    char *problem = NULL;

    if (view_answer(view, read->route, &query) && query.text.len > READ_ANSWER_MAX)
        query_fail(&query, FAULT_QUERY, "the answer is over %d MiB; ask with a smaller limit", READ_ANSWER_MAX >> 20);
    if (!query.fault) {
        reply.body = (ProtobufCBinaryData){query.text.len, (uint8_t *)query.text.data};
    } else {
        error.code = codes[query.fault];
        error.text = problem = message_string(query.err.text, ERROR_TEXT_MAX);
        reply.error = &error;
    }
    report.answer = &reply;
    bool sent = frame_send(RUNNER_SOCKET_FD, &report.base);
    free(problem);
    buffer_free(&query.text);
    json_decref(parameters);
    return sent;
}

void result_reader_serve(const Drift__Assignment *assignment, struct frame_reader *frames)
{
    struct parallel *pool = pool_create(MAX(assignment->threads, 1));
    struct view *view = view_create(pool);
    Drift__Read *read;

    memory_limit_watch(assignment->memory_limit_mb);
    for (bool open = true; open && (read = frame_receive(frames, RUNNER_SOCKET_FD, &drift__read__descriptor));
         message_free(read))
        open = answer(view, read);
    view_destroy(view);
    pool_destroy(pool);
}
