/* survey_output.h - what a diagnose job writes for a browser: a survey for the dashboard, or a report in HTML. */
#pragma once

#include "engine/diagnose/diagnose.h"
#include "runner/job_call.h"

struct survey_output {
    struct staged_file *file;
    struct survey_writer *writer; /* NULL if the request asks for neither. */
};

/* The folder in which it stages files; NULL for none. */
const char *survey_output_folder(const struct job_call *call);

/* Sets `sink` if the request asks for either. Call survey_output_end whether or not this succeeds. */
bool survey_output_begin(struct survey_output *output, const struct job_call *call, struct diagnose_sink *sink,
                         struct error *err);
/* Publishes the file if the job's result has a diagnosis. `problem` is why that is partial, or empty. It sets `err`
 * only when it fails. */
bool survey_output_end(struct survey_output *output, const struct job_call *call, const struct diagnosis *diagnosis,
                       const char *problem, struct error *err);
