#include "runner/kinds.h"

extern const struct job_kind compare_job;
extern const struct job_kind diagnose_job;
extern const struct job_kind graph_visualize_job;
extern const struct job_kind overflow_check_job;
extern const struct job_kind merge_result_job;
extern const struct job_kind perf_check_job;

static const struct job_kind *const kinds[] = {
    //
    &compare_job, &diagnose_job, &graph_visualize_job, &overflow_check_job, &merge_result_job, &perf_check_job, NULL,
};

const struct job_kind *job_kind_find(const Drift__JobRequest *request)
{
    const struct job_kind *const *kind = kinds;

    while (*kind && (*kind)->id != request->kind_case)
        kind++;
    return *kind;
}

const char *job_path(const struct job_call *call, ProtobufCBinaryData path)
{
    return path.len ? arena_str(call->arena, bytes_str(path)).data : NULL;
}

const char *job_mapping(const struct job_call *call, const Drift__Mapping *mapping)
{
    return mapping ? arena_str(call->arena, bytes_str(mapping->file)).data : NULL;
}

bool job_require(const char *path, const char *field, struct error *err)
{
    return path || error_set(err, "the request has no %s", field);
}
