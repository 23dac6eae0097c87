#include "engine/graph/visualize.h"
#include "runner/kinds.h"
#include "runner/layout_flags.h"

static ProtobufCBinaryData output(const Drift__JobRequest *request)
{
    return request->graph_visualize->output_path;
}

static bool run(const struct job_call *call, struct error *err)
{
    const Drift__GraphVisualize *request = call->request->graph_visualize;
    struct visualize_options options = {
        .target = job_path(call, request->target_path),
        .golden = job_path(call, request->golden_path),
        .output = job_path(call, request->output_path),
        .layer_mapping = job_mapping(call, request->layer_mapping),
        .fuzzy_match = request->fuzzy_match,
        .overflow_check = request->overflow_check,
        .tensor_log = request->tensor_log,
        .layouts = job_layout_flags(request->layouts),
        .writes_dumps = request->file_type == DRIFT__FILE_TYPE__FILE_TYPE_JSON,
    };

    return job_require(options.target, "target_path", err) && job_require(options.output, "output_path", err) &&
           visualize_run(&options, call->env, err);
}

const struct job_kind graph_visualize_job = {
    .id = DRIFT__JOB_REQUEST__KIND_GRAPH_VISUALIZE,
    .last_pass_share = 0.15,
    .reports_ranks = true,
    .output = output,
    .run = run,
};
