#include "server/http/diagnosis.h"

#include <inttypes.h>

#include "proto/json_read.h"

static bool has_dumps(const Drift__JobRequest *request)
{
    switch (request->kind_case) {
    case DRIFT__JOB_REQUEST__KIND_COMPARE:
        return request->compare->golden_path.len;
    case DRIFT__JOB_REQUEST__KIND_GRAPH_VISUALIZE:
        return request->graph_visualize->golden_path.len;
    default:
        return request->kind_case == DRIFT__JOB_REQUEST__KIND_DIAGNOSE;
    }
}

/* Those that say how to read and pair the dumps. The others, such as following a live run, are the job's own. */
static const char *const shared_options[] = {"target_path", "golden_path",   "noise_path",
                                             "accept_path", "data_mapping",  "cell_mapping",
                                             "api_mapping", "layer_mapping", "layouts"};

static void copy_option(Drift__Diagnose *to, const ProtobufCMessage *from, const char *name)
{
    const ProtobufCFieldDescriptor *own = protobuf_c_message_descriptor_get_field_by_name(to->base.descriptor, name);
    const ProtobufCFieldDescriptor *its = protobuf_c_message_descriptor_get_field_by_name(from->descriptor, name);

    if (its && own->type == its->type && own->descriptor == its->descriptor && !own->quantifier_offset &&
        !its->quantifier_offset)
        memcpy((char *)to + own->offset, (const char *)from + its->offset, field_value_size(own->type));
}

Drift__Submit *diagnosis_for(const Drift__Job *job, uint64_t after, struct arena *arena, struct error *err)
{
    if (!job->request || !has_dumps(job->request)) {
        error_set(err, "job %" PRIu64 " does not compare two dumps, so it has no verdict", job->id);
        return NULL;
    }
    if (job->request->kind_case == DRIFT__JOB_REQUEST__KIND_COMPARE && job->request->compare->consistent_check) {
        error_set(err, "job %" PRIu64 " pairs its dumps by --consistent_check, which diagnose cannot do", job->id);
        return NULL;
    }
    Drift__Submit *submit = ARENA_NEW(arena, Drift__Submit);
    Drift__JobRequest *request = ARENA_NEW(arena, Drift__JobRequest);
    Drift__Diagnose *diagnose = ARENA_NEW(arena, Drift__Diagnose);

    drift__diagnose__init(diagnose);
    for (size_t i = 0; i < ARRAY_LEN(shared_options); i++)
        copy_option(diagnose, job_request_options(job->request), shared_options[i]);
    if (diagnose->layouts && !diagnose->layouts->n_rank_size)
        diagnose->layouts = NULL;
    diagnose->survey = ARENA_NEW(arena, Drift__Survey);
    drift__survey__init(diagnose->survey);
    diagnose->survey->of_job = job->id;

    drift__job_request__init(request);
    request->environment = job->request->environment;
    request->cluster_case = job->request->cluster_case;
    request->cluster_path = job->request->cluster_path;
    request->kind_case = DRIFT__JOB_REQUEST__KIND_DIAGNOSE;
    request->diagnose = diagnose;

    drift__submit__init(submit);
    submit->request = request;
    submit->key = (char *)arena_printf(arena, "survey-%" PRIu64 "-%" PRIu64, job->id, after).data;
    return submit;
}
