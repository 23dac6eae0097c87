#include "engine/compare/compare.h"
#include "runner/kinds.h"

static ProtobufCBinaryData output(const Drift__JobRequest *request)
{
    return request->compare->output_path;
}

static bool read_backend(const Drift__Compare *request, enum backend *backend, struct error *err)
{
    *backend = request->backend == DRIFT__BACKEND__BACKEND_FSDP       ? BACKEND_FSDP
               : request->backend == DRIFT__BACKEND__BACKEND_MEGATRON ? BACKEND_MEGATRON
                                                                      : BACKEND_NONE;
    return (*backend != BACKEND_NONE) == !!request->consistent_check ||
           error_set(err, "consistent_check and a known backend must be given together");
}

static bool check_dumps(const struct compare_options *options, struct error *err)
{
    if (!options->input)
        return job_require(options->target, "target_path", err) && job_require(options->golden, "golden_path", err);
    return (!options->target && !options->golden) ||
           error_set(err, "input_path cannot be given with target_path or golden_path");
}

static bool run(const struct job_call *call, struct error *err)
{
    const Drift__Compare *request = call->request->compare;
    struct compare_options options = {
        .target = job_path(call, request->target_path),
        .golden = job_path(call, request->golden_path),
        .output = job_path(call, request->output_path),
        .xlsx = request->xlsx,
        .fuzzy_match = request->fuzzy_match,
        .diff_analyze = request->diff_analyze,
        .tensor_log = request->tensor_log,
        .data_mapping = job_mapping(call, request->data_mapping),
        .cell_mapping = job_mapping(call, request->cell_mapping),
        .api_mapping = job_mapping(call, request->api_mapping),
        .layer_mapping = job_mapping(call, request->layer_mapping),
        .input = job_path(call, request->input_path),
        .stack_mode = request->stack_mode,
        .compare_only = request->compare_only,
        .highlight = request->highlight,
    };

    return check_dumps(&options, err) && job_require(options.output, "output_path", err) &&
           read_backend(request, &options.consistent_check, err) && compare_run(&options, call->env, err);
}

const struct job_kind compare_job = {
    .id = DRIFT__JOB_REQUEST__KIND_COMPARE, .reports_ranks = true, .output = output, .run = run};
