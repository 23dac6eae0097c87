#include "runner/runner.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/frame.h"
#include "proto/job_check.h"
#include "proto/runner_process.h"
#include "runner/call.h"
#include "runner/handlers.h"
#include "runner/history/serve.h"
#include "runner/kept.h"
#include "runner/pool.h"
#include "runner/reporter.h"
#include "runner/result_reader.h"
#include "runner/slurm/head.h"

static void prepare_process(void)
{
    job_process_prepare("drift-runner");
    /* A logout or a shutdown signals every process. The daemon answers it, so the job runs again and does not fail. */
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    fcntl(RUNNER_SOCKET_FD, F_SETFD, FD_CLOEXEC);
    /* The socket's closing ends the process too, but not while it is suspended. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Before the reporter's thread has the socket. */
static const Drift__Kept *tell_kept(const struct job_handler *handler, const struct job_call *call)
{
    Drift__Report report = DRIFT__REPORT__INIT;

    report.kept = kept_prepare(handler, call);
    if (report.kept)
        frame_send(RUNNER_SOCKET_FD, &report.base);
    return report.kept;
}

static void run_job(const struct job_handler *handler, const Drift__Assignment *assignment, struct frame_reader *reader,
                    struct job_call call)
{
    call.kept = tell_kept(handler, &call);
    struct parallel *pool = pool_create_elastic(assignment->most_threads, assignment->threads);
    struct reporter_setup setup = {RUNNER_SOCKET_FD, reader, pool, handler->last_pass_share,
                                   assignment->memory_limit_mb};
    struct error err = {0};
    struct reporter *reporter = reporter_create(setup, &err);
    struct job_env env;

    if (!reporter) {
        job_call_fail(&call, &err);
        pool_destroy(pool);
        return;
    }
    env_init(&env, pool, reporter_observer(reporter), assignment->tag);
    call.env = &env;
    slurm_or_local_run(handler, &call, reporter);
    env_fini(&env);
    reporter_destroy(reporter);
    pool_destroy(pool);
}

static void carry_out(const Drift__Assignment *assignment, struct frame_reader *reader, struct job_call call)
{
    const struct job_handler *handler = job_handler_find(call.request);
    struct error err;

    if (!job_call_enter(&call, &err)) {
        job_call_fail(&call, &err);
        /* Its tasks must not stay in Slurm's queue because the working folder has gone. */
        if (assignment->clean && (assignment->run || assignment->abandon))
            slurm_clean(handler, &call, &err);
        return;
    }
    const char *output = job_output_folder(handler, &call);
    /* If a job cannot clean its output folder, it will say what is wrong when it comes to write there. */
    if (assignment->clean && output && !staging_clean(output, assignment->tag, &err) && !assignment->run)
        job_call_fail(&call, &err);
    if (assignment->abandon && !slurm_clean(handler, &call, &err))
        job_call_fail(&call, &err);
    if (assignment->run &&
        (!job_check(call.request, &err) || (handler->prepare && !handler->prepare(&call, reader, &err))))
        job_call_fail(&call, &err);
    else if (assignment->run)
        run_job(handler, assignment, reader, call);
}

int runner_main(void)
{
    Drift__Report report = DRIFT__REPORT__INIT;
    Drift__Job result = DRIFT__JOB__INIT;
    struct frame_reader reader = {.limit = FRAME_REPORT_MAX};
    struct arena arena = {0};

    prepare_process();
    Drift__Assignment *assignment = frame_receive(&reader, RUNNER_SOCKET_FD, &drift__assignment__descriptor);
    /* Before any thread, since each has its own. A daemon that is nicer already keeps its niceness. */
    if (assignment && (int)assignment->nice > MAX(getpriority(PRIO_PROCESS, 0), 0))
        setpriority(PRIO_PROCESS, 0, (int)assignment->nice);
    if (assignment && (assignment->read || assignment->history_call)) {
        if (assignment->read)
            result_reader_serve(assignment, &reader);
        else
            history_serve(assignment->history_call, &reader);
        message_free(assignment);
        frame_reader_free(&reader);
        return EXIT_SUCCESS;
    }
    if (!assignment || !assignment->request || !job_handler_find(assignment->request) ||
        !assignment->request->environment) {
        fputs("driftd: " RUNNER_FLAG " is for the daemon's own use, and no job came from it\n", stderr);
        message_free(assignment);
        frame_reader_free(&reader);
        return EXIT_FAILURE;
    }
    carry_out(assignment, &reader,
              (struct job_call){
                  .assignment = assignment, .request = assignment->request, .arena = &arena, .result = &result});
    report.result = &result;
    bool sent = frame_send(RUNNER_SOCKET_FD, &report.base);
    arena_free(&arena);
    frame_reader_free(&reader);
    message_free(assignment);
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
