#include "engine/overflow/overflow_check.h"
#include "runner/kinds.h"

static ProtobufCBinaryData output(const Drift__JobRequest *request)
{
    return request->overflow_check->output_path;
}

static bool run(const struct job_call *call, struct error *err)
{
    struct overflow_check_options options = {
        .input = job_path(call, call->request->overflow_check->input_path),
        .output = job_path(call, output(call->request)),
    };

    return job_require(options.input, "input_path", err) && job_require(options.output, "output_path", err) &&
           overflow_check_run(&options, call->env, err);
}

const struct job_kind overflow_check_job = {
    .id = DRIFT__JOB_REQUEST__KIND_OVERFLOW_CHECK,
    .reports_ranks = true,
    .output = output,
    .run = run,
};
