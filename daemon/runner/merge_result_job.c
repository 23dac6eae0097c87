#include "engine/merge_result/merge_result.h"
#include "runner/kinds.h"

static ProtobufCBinaryData output(const Drift__JobRequest *request)
{
    return request->merge_result->output_dir;
}

static bool run(const struct job_call *call, struct error *err)
{
    struct merge_result_options options = {
        .input = job_path(call, call->request->merge_result->input_dir),
        .output = job_path(call, output(call->request)),
        .config = job_path(call, call->request->merge_result->config_path),
    };

    return job_require(options.input, "input_dir", err) && job_require(options.output, "output_dir", err) &&
           job_require(options.config, "config_path", err) && merge_result_run(&options, call->env, err);
}

const struct job_kind merge_result_job = {
    .id = DRIFT__JOB_REQUEST__KIND_MERGE_RESULT,
    .output = output,
    .run = run,
};
