/* benchmark_run.h - one run of a benchmark while its file is read: what every format has to settle. */
#pragma once

#include "base/buffer.h"
#include "engine/job/env.h"
#include "engine/model/samples.h"

struct perf_file {
    struct sample_set *set;
    const char *path;
    const struct perf_hints *hints;
    struct job_env *env; /* For warnings. */
    size_t run_count;
};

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
bool benchmark_run_add_sample(struct benchmark_run *run, struct sample sample, struct error *err);
/* Records the run's problem, if it has one, and releases it. */
void benchmark_run_end(struct benchmark_run *run);
