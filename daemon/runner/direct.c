#include "runner/direct.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/formats/benchmark/benchmark_file.h"
#include "runner/history/file.h"
#include "runner/result.h"
#include "runner/topo_command.h"

enum { WARNINGS_MAX = 100 };

struct direct {
    Drift__DirectAnswer answer;
    struct arena arena;
    struct buffer out;
    struct job_env env;
};

static void on_message(void *context, enum message_level level, const char *text)
{
    struct direct *direct = context;
    Drift__DirectAnswer *answer = &direct->answer;

    (void)level;
    if (answer->n_warnings < WARNINGS_MAX)
        answer->warnings[answer->n_warnings++] = result_string(&direct->arena, text);
    else
        answer->warnings[WARNINGS_MAX - 1] = "and more, which are not shown";
}

static bool import(struct direct *direct, const Drift__PerfImport *request, struct error *err)
{
    struct perf_hints hints = {request->name[0] ? request->name : NULL, request->ranks, request->ranks_per_node};
    struct sample_set set;
    bool ok = true;

    sample_set_init(&set);
    for (size_t i = 0; ok && i < request->n_files; i++)
        ok = perf_read_file(&set, arena_str(&set.arena, bytes_str(request->files[i])).data, &hints, &direct->env, err);
    if (ok) {
        sample_set_warn(&set, &direct->env);
        sample_set_write(&direct->out, &set);
    }
    sample_set_fini(&set);
    return ok;
}

static bool consult_file(struct direct *direct, const Drift__DirectRequest *request, struct error *err)
{
    const char *path = arena_str(&direct->arena, bytes_str(request->history_file)).data;
    Drift__ErrorCode ignored;

    if (!path_exists(path))
        return error_errno(err, "%s", path);
    direct->answer.history = history_file_answer(path, request->perf_history, &direct->arena, &ignored, err);
    return direct->answer.history != NULL;
}

static bool carry_out(struct direct *direct, const Drift__DirectRequest *request, struct error *err)
{
    switch (request->command_case) {
    case DRIFT__DIRECT_REQUEST__COMMAND_TOPO:
        return topo_command_run(request->topo, &direct->out, &direct->env, err);
    case DRIFT__DIRECT_REQUEST__COMMAND_PERF_IMPORT:
        return import(direct, request->perf_import, err);
    case DRIFT__DIRECT_REQUEST__COMMAND_PERF_HISTORY:
        return consult_file(direct, request, err);
    default:
        return error_set(err, "driftd " DRIFT_VERSION " does not know this command");
    }
}

/* A reader that has seen enough, as `head` does, is no failure. */
static bool print(const struct buffer *out, struct error *err)
{
    return file_write_all(STDOUT_FILENO, out->data, out->len) || errno == EPIPE ||
           error_errno(err, "cannot write to standard output");
}

int direct_main(void)
{
    Drift__DirectRequest *request = direct_receive(STDIN_FILENO, &drift__direct_request__descriptor);
    struct direct direct = {.answer = DRIFT__DIRECT_ANSWER__INIT};
    struct error err;

    if (!request) {
        fputs("driftd: " DIRECT_FLAG " is for drift's own use, and no command came from it\n", stderr);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    direct.answer.warnings = ARENA_ARRAY(&direct.arena, char *, WARNINGS_MAX);
    env_init(&direct.env, NULL, (struct job_observer){.context = &direct, .message = on_message}, "direct");
    if (!carry_out(&direct, request, &err) || !print(&direct.out, &err))
        direct.answer.error = result_string(&direct.arena, err.text);
    bool sent = frame_send(STDIN_FILENO, &direct.answer.base);

    env_fini(&direct.env);
    buffer_free(&direct.out);
    arena_free(&direct.arena);
    message_free(request);
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
