/* read.h - benchmark files into samples. The content tells the format. Linear in the file's size. */
#pragma once

#include "engine/formats/benchmark/benchmark_run.h"

#define PERF_FILE_MAX (UINT64_C(4) << 30)

/* The path must outlive the set. An error names the file and the line. */
bool perf_read_file(struct sample_set *set, const char *path, const struct perf_hints *hints, struct job_env *env,
                    struct error *err);
/* A warning for each problem. */
void sample_set_warn(const struct sample_set *set, struct job_env *env);

/* The formats. They may change the text. */

/* mscclpp's JSON lines, and the JSON of nccl-tests, of which the environment is never looked at. */
bool perf_read_json(struct perf_file *file, struct buffer *text, struct error *err);
/* What nccl-tests, rccl-tests, mscclpp-test and hccl_test print. */
bool perf_read_log(struct perf_file *file, struct buffer *text, struct error *err);
