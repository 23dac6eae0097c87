#include "client/diagnosis_text.h"
#include "client/job_command.h"
#include "client/output.h"

static int exit_status(const Drift__Job *job)
{
    if (!job->diagnosis || job->diagnosis->n_missing)
        return EXIT_FAILED;
    return job->diagnosis->n_suspects ? EXIT_FINDINGS : EXIT_OK;
}

static json_t *to_json(const Drift__Job *job)
{
    return job_json_led_by(job, "diagnosis");
}

const struct command diagnose_command = {
    .kind = &diagnose_kind,
    .shared_flags = job_flags,
    .run = job_command_run,
    .print_result = diagnosis_print,
    .exit_status = exit_status,
    .to_json = to_json,
};
