/* job_words.h - the sentences that sum a job up. The CLI, the dashboard and the HTML report all take them from here. */
#pragma once

#include <jansson.h>

#include "proto/message.h"

enum standing { STANDING_GOOD, STANDING_WARNING, STANDING_ERROR };

struct summary_counts {
    uint64_t pass, warning, error, total;
    uint64_t notes, spelling_notes; /* The second kind does not keep a row from passing. */
};

struct summary_counts summary_count(const Drift__Summary *summary);
/* These two are for a job with a summary. What keeps one whose rows all pass from being called clean: */
bool job_has_reservations(const Drift__Job *job);
/* "Errors in 3 of 42 nodes." */
enum standing job_add_tally(struct buffer *out, const Drift__Job *job);

/* What follows the verdict: "the runs differ by more than rounding". */
const char *diagnosis_meaning(const Drift__Diagnosis *diagnosis, bool has_golden);
/* Each adds whole sentences, or nothing: how the runs are split, how much was compared, and how much a match shows. */
void diagnosis_add_layouts(struct buffer *out, const Drift__Diagnosis *diagnosis);
void diagnosis_add_extent(struct buffer *out, const Drift__Diagnosis *diagnosis, bool has_golden);
void diagnosis_add_reach(struct buffer *out, const Drift__Diagnosis *diagnosis, bool has_golden);
/* The command that records the first suspect's tensors. */
void diagnosis_add_tensors_command(struct buffer *out, const Drift__Diagnosis *diagnosis);

/* All that apply, as `words` of docs/http-api.md; and the job with them. */
json_t *job_words_to_json(const Drift__Job *job);
json_t *job_to_worded_json(const Drift__Job *job);
