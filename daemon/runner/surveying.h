/* surveying.h - what a diagnose job writes for a browser: a survey for the dashboard, or a report in HTML. */
#pragma once

#include "engine/diagnose/diagnose.h"
#include "runner/kinds.h"

struct surveying {
    struct staged_file *file;
    struct survey_writer *writer; /* NULL if the request asks for neither. */
};

/* The folder in which it stages files; empty for none. It lasts as long as the process. */
ProtobufCBinaryData surveying_folder(const Drift__JobRequest *request);

/* Sets `sink` if the request asks for either. Call surveying_end whether or not this succeeds. */
bool surveying_begin(struct surveying *surveying, const struct job_call *call, struct diagnose_sink *sink,
                     struct error *err);
/* Publishes the file if the job's result has a diagnosis. `problem` is why that is partial, or empty. It sets `err`
 * only when it fails. */
bool surveying_end(struct surveying *surveying, const struct job_call *call, const struct diagnosis *diagnosis,
                   const char *problem, struct error *err);
