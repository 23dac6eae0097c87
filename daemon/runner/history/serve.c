#include "runner/history/serve.h"

#include "proto/runner_process.h"
#include "runner/history/user_file.h"
#include "runner/result.h"

void history_serve(const Drift__PerfHistoryCall *call, struct frame_reader *daemon)
{
    Drift__Report report = DRIFT__REPORT__INIT;
    Drift__ReadAnswer answer = DRIFT__READ_ANSWER__INIT;
    Drift__Error error = DRIFT__ERROR__INIT;
    Drift__Job end = DRIFT__JOB__INIT;
    struct arena arena = {0};
    struct user_file file;
    struct error err;

    error.code = DRIFT__ERROR_CODE__ERROR_CODE_STORAGE;
    if (user_file_prepare(&file, bytes_str(call->histories_dir), daemon, &arena, &err))
        answer.history = history_file_answer(file.path, call, &arena, &error.code, &err);
    if (!answer.history) {
        error.text = result_string(&arena, err.text);
        answer.error = &error;
    }
    report.answer = &answer;
    report.result = &end;
    frame_send(RUNNER_SOCKET_FD, &report.base);
    arena_free(&arena);
}
