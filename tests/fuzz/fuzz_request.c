/* A client's bytes: cut into frames, unpacked, checked, stored and shown as the daemon and the CLI would. */
#include <assert.h>

#include "proto/frame.h"
#include "proto/job_check.h"
#include "proto/json.h"
#include "proto/verdict_request.h"
#include "server/submit_check.h"

static void take_request(struct str frame)
{
    Drift__Request *request = message_unpack(&drift__request__descriptor, frame);
    struct error err;

    if (request && request->call_case == DRIFT__REQUEST__CALL_SUBMIT && !submit_check(request->submit, &err)) {
        Drift__JobRequest *stored = message_clone(&request->submit->request->base);
        json_t *document = message_to_json(&stored->base);
        struct arena arena = {0};

        assert(document && job_request_options(stored) && stored->environment);
        if (job_check(stored, &err))
            verdict_request(stored, &arena, &err);
        arena_free(&arena);
        json_decref(document);
        message_free(stored);
    }
    message_free(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frame_reader reader = {.limit = FRAME_REQUEST_MAX};
    enum frame_status status = FRAME_INCOMPLETE;
    size_t piece = 1 + size % 23;
    struct error err;
    struct str frame;

    for (size_t at = 0; at < size && status == FRAME_INCOMPLETE; at += piece) {
        frame_reader_add(&reader, (struct str){(const char *)data + at, MIN(piece, size - at)});
        while ((status = frame_reader_next(&reader, &frame, &err)) == FRAME_READY)
            take_request(frame);
    }
    frame_reader_free(&reader);
    /* Unframed too, since a mutation rarely keeps a length right. */
    take_request(str_skip((struct str){(const char *)data, size}, MIN(size, 4)));
    return 0;
}
