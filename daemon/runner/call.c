#include "runner/call.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/arena.h"
#include "proto/runner_process.h"
#include "runner/placement.h"
#include "runner/result.h"
#include "runner/strict_alloc.h"

enum { DEFAULT_UMASK = 022 };

static void exit_without_memory(void)
{
    _exit(RUNNER_EXIT_NO_MEMORY);
}

void job_process_prepare(const char *name)
{
    /* A write past `ulimit -f` then fails like one to a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_NAME, name);
    arena_prepare_heap();
    alloc_on_failure(exit_without_memory);
    strict_alloc_enable();
}

static bool has_relative_path(const Drift__JobRequest *request)
{
    for (const struct flag *option = NULL; (option = option_next_set(request, option));) {
        struct field_values values = option_values(request, option);

        for (size_t i = 0; option->path && i < values.count; i++) {
            if (option_text(values, i).len && option_text(values, i).data[0] != '/')
                return true;
        }
    }
    return false;
}

bool job_call_enter(const struct job_call *call, struct error *err)
{
    const Drift__Environment *environment = call->request->environment;
    const char *folder = job_path(call, environment->working_dir);

    umask(environment->mask_case ? environment->umask : DEFAULT_UMASK);
    for (const char *const *name = job_variables; *name; name++)
        unsetenv(*name);
    for (size_t i = 0; i < environment->n_variables; i++) {
        char *name = (char *)job_path(call, environment->variables[i]), *value = strchr(name, '=');

        *value = '\0';
        setenv(name, value + 1, 1);
    }
    tzset();
    /* After sudo the folder may be closed to the user, which matters only to a relative path. */
    return chdir(folder) == 0 || !has_relative_path(call->request) ||
           error_errno(err, "cannot enter the working folder %s", folder);
}

void job_call_fail(const struct job_call *call, const struct error *err)
{
    call->result->error = result_string(call->arena, err->text[0] ? err->text : "the job failed");
}

void job_call_run(const struct job_handler *handler, const struct job_call *call)
{
    struct error err = {0};

    if (!placement_run(handler, call, &err))
        job_call_fail(call, &err);
    result_collect(call->result, call->env, call->arena);
}
