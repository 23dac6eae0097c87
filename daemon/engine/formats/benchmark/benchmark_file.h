/* benchmark_file.h - benchmark files into samples, and back. The content tells the format. Linear in the file's size.
 */
#pragma once

#include "base/buffer.h"
#include "engine/job/env.h"
#include "engine/model/samples.h"

#define PERF_FILE_MAX (UINT64_C(4) << 30)

/* The path must outlive the set. An error names the file and the line. */
bool perf_read_file(struct sample_set *set, const char *path, const struct perf_hints *hints, struct job_env *env,
                    struct error *err);
/* A warning for each problem. */
void sample_set_warn(const struct sample_set *set, struct job_env *env);
/* Appends a line of JSON for each sample: a baseline that mscclpp's script reads too. */
void sample_set_write(struct buffer *out, const struct sample_set *set);

/* The rest is for the readers of the formats, which may change the text. */

struct perf_file {
    struct sample_set *set;
    const char *path;
    const struct perf_hints *hints;
    struct job_env *env; /* For warnings. */
    size_t run_count;
};

/* mscclpp's JSON lines, and the JSON of nccl-tests, of which the environment is never looked at. */
bool perf_read_json(struct perf_file *file, struct buffer *text, struct error *err);
/* What nccl-tests, rccl-tests, mscclpp-test and hccl_test print. */
bool perf_read_log(struct perf_file *file, struct buffer *text, struct error *err);

/* One run of a benchmark while its file is read: what every format has to settle. */
struct benchmark_run {
    struct perf_file *file;
    struct perf_source *source;
    struct str name;
    size_t first_sample, rows;
    bool wrong, ended;

    int64_t ranks, ranks_per_node; /* 0 while unknown. */
    int64_t first_group;
    struct arena arena;
    struct map hosts;
    size_t longest_host;
    struct str first_host;
    struct buffer host_list;
};

/* With an empty `name`, the hints or the file's name tell. Call benchmark_run_end whether or not it succeeds. */
bool benchmark_run_begin(struct benchmark_run *run, struct perf_file *file, struct str name, struct error *err);
/* A process that drives `devices` devices. Only those of the first one's group count as ranks. */
bool benchmark_run_add_process(struct benchmark_run *run, int64_t group, struct str host, int64_t devices,
                               struct error *err);
/* Fills in the sample's name and source. Its ranks follow at the end. */
bool benchmark_run_add_sample(struct benchmark_run *run, struct perf_sample sample, struct error *err);
/* Records the run's problem, if it has one, and releases it. */
void benchmark_run_end(struct benchmark_run *run);
