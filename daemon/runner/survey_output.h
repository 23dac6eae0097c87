/* survey_output.h - what a diagnose job writes for a browser: its survey for the dashboard, and a report in HTML.
 *
 * Every job keeps a survey. Unless the request asks for it or for a report, its size is limited, and the job does not
 * fail for want of it.
 */
#pragma once

#include "engine/diagnose/diagnose.h"
#include "runner/job_call.h"

struct survey_output {
    const char *path;             /* NULL if the job keeps none. */
    struct survey_writer *writer; /* Likewise. */
};

/* The folder in which it stages the report; NULL for none. */
const char *survey_output_folder(const struct job_call *call);

/* Sets `sink`. Call survey_output_end whether or not this succeeds. */
bool survey_output_begin(struct survey_output *output, const struct job_call *call, struct diagnose_sink *sink,
                         struct error *err);
/* Completes the files if the job's result has a diagnosis. `problem` is why that is partial, or empty. It sets `err`
 * only when it fails. */
bool survey_output_end(struct survey_output *output, const struct job_call *call, const struct diagnosis *diagnosis,
                       const char *problem, struct error *err);
