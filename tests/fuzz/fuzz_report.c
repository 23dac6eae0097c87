/* What a runner, which its user controls, may send: the job must stay its owner's, and fit to store and show. */
#include <assert.h>

#include "jobs/job.h"
#include "proto/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Drift__Report *report =
        message_unpack_within(&drift__report__descriptor, (struct str){(const char *)data, size}, 1 << 20);
    struct identity *owner = identity_unpack(STR("\0\0\0\7\0\0\0\7"));
    Drift__JobRequest request = DRIFT__JOB_REQUEST__INIT;
    Drift__Job record = DRIFT__JOB__INIT;
    struct error err;

    record.request = &request;
    struct job *job = job_create(&(struct stored_job){.record = &record, .owner = owner});
    for (int repeat = 0; report && repeat < 2 && job_apply_report(job, report, &err); repeat++)
        continue;
    Drift__Job view = job_view(job, DRIFT__JOB_STATE__JOB_STATE_FAILED);
    Drift__Job *stored = message_clone(&view.base);
    assert(stored->uid == 7 && stored->progress < 100 && message_strings_are_utf8(&stored->base));
    json_decref(message_to_json(&stored->base));
    message_free(stored);
    job_release(job);
    identity_release(owner);
    message_free(report);
    return 0;
}
