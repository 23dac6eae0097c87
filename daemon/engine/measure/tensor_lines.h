/* tensor_lines.h - fills the metrics of lines from their tensor files. */
#pragma once

#include <stdatomic.h>

#include "engine/job/env.h"
#include "engine/measure/line.h"
#include "engine/tensor/metrics.h"

/* One unit's tensor work. Zero it, then set the fields above `done_bytes`. */
struct tensor_work {
    struct job_env *env;
    const struct dump *target, *golden;
    bool log;       /* -tensor_log: one message for each line. */
    bool announces; /* And one before its tensors are read. */
    size_t unit;
    double progress_from, progress_to; /* The part of the unit's progress that its tensors make up. */
    uint64_t total_bytes;              /* The sum of tensor_line_bytes() over all the unit's lines. */
    atomic_uint_fast64_t done_bytes, reason_count;
};

/* The bytes that comparing two values will read, judged by their shapes and dtypes. `golden` may be NULL. */
uint64_t tensor_line_bytes(const struct value *target, const struct value *golden);

/* For a caller that has measured the tensors itself. It adds the notes about elements too. */
void line_set_tensor_metrics(struct line *line, const struct difference *difference);

enum line_outcome { LINE_FROM_OWN_FILES, LINE_MEASURED, LINE_SHAPES_DIFFER, LINE_RELATION_UNKNOWN, LINE_FAILED };

struct line_result {
    const struct dump *target, *golden; /* For LINE_FROM_OWN_FILES: the dumps that have them. */
    struct difference difference;       /* For LINE_MEASURED. */
};

/* For lines that are more than two files of the work's dumps. It is called for several at once. */
struct line_source {
    enum line_outcome (*measure)(void *context, size_t index, const struct meter *meter, struct line_result *result,
                                 struct error *err);
    void *context;
};

/* Sets the metrics, the notes about files and elements, and the reason, which goes in `arena`. `source` may be NULL.
 * The work is spread over the pool by tensor and by block, so pass many lines at once. Several threads may call it
 * for one unit, each with its own arena. A unit's first few reasons are also warnings. */
void lines_measure_tensors(struct tensor_work *work, const struct line_source *source, struct arena *arena,
                           struct line *lines, size_t count);
