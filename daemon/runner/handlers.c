#include "runner/handlers.h"

#include "engine/compare/compare.h"
#include "engine/graph/visualize.h"
#include "engine/merge_result/merge_result.h"
#include "engine/overflow/overflow_check.h"

static bool run_compare(const struct job_call *call, struct error *err)
{
    static const enum backend backends[] = {
        [DRIFT__BACKEND__BACKEND_FSDP] = BACKEND_FSDP, [DRIFT__BACKEND__BACKEND_MEGATRON] = BACKEND_MEGATRON};
    struct compare_options options = {.consistent_check = backends[call->request->compare->backend]};

    job_fill_options(call, &options);
    return compare_run(&options, call->env, err);
}

static bool run_graph_visualize(const struct job_call *call, struct error *err)
{
    Drift__FileType file_type = call->request->graph_visualize->file_type;
    struct visualize_options options = {.writes_dumps = file_type == DRIFT__FILE_TYPE__FILE_TYPE_JSON};

    job_fill_options(call, &options);
    return visualize_run(&options, call->env, err);
}

static bool run_overflow_check(const struct job_call *call, struct error *err)
{
    struct overflow_check_options options = {0};

    job_fill_options(call, &options);
    return overflow_check_run(&options, call->env, err);
}

static bool run_merge_result(const struct job_call *call, struct error *err)
{
    struct merge_result_options options = {0};

    job_fill_options(call, &options);
    return merge_result_run(&options, call->env, err);
}

/* A kind with a result of its own has a file of its own. */
extern const struct job_handler diagnose_job, perf_check_job;

static const struct job_handler *const handlers[] = {
    &diagnose_job,
    &(const struct job_handler){&compare_kind, .run = run_compare},
    &(const struct job_handler){&graph_visualize_kind, .run = run_graph_visualize, .last_pass_share = 0.15},
    &(const struct job_handler){&overflow_check_kind, .run = run_overflow_check},
    &(const struct job_handler){&merge_result_kind, .run = run_merge_result},
    &perf_check_job,
};

const struct job_handler *job_handler_find(const Drift__JobRequest *request)
{
    for (size_t i = 0; i < ARRAY_LEN(handlers); i++) {
        if (handlers[i]->kind->id == request->kind_case)
            return handlers[i];
    }
    return NULL;
}
