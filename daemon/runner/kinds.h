/* kinds.h - the kinds of job that a runner can do. Each has a file that turns its message into an engine call. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"
#include "proto/message.h"

struct cluster;
struct frame_reader;
struct user_file;

struct job_call {
    const Drift__Assignment *assignment;
    const Drift__JobRequest *request;
    struct job_env *env;
    struct arena *arena; /* Lasts until the result is sent. */
    Drift__Job *result;  /* For a kind with a result of its own. The runner adds outputs, summary and error. */
    /* Optional: read in place of the cluster file, which a compute node may not see. */
    const char *cluster_copy;
    const struct cluster *cluster;     /* Set by placement_run, if the job has one. */
    const struct user_file *histories; /* Set by perf-check, if it uses the user's own. */
};

struct job_kind {
    Drift__JobRequest__KindCase id;
    /* The share of the job's time that goes to LAST_PASS. */
    double last_pass_share;
    bool reports_ranks; /* Then it takes --cluster (placement.h). */
    /* The folder in which it stages files; empty if it writes none. */
    ProtobufCBinaryData (*output)(const Drift__JobRequest *request);
    /* Optional: comes before `run`, while the socket to the daemon is still free for questions. */
    bool (*prepare)(struct job_call *call, struct frame_reader *daemon, struct error *err);
    bool (*run)(const struct job_call *call, struct error *err);
    /* A kind whose message has an `execution` can run on Slurm, through engine/run/units.h. Optional: the flag of this
     * request that rules that out, or NULL. */
    const char *(*stays_local)(const Drift__JobRequest *request);
};

/* NULL if the request names none. */
const struct job_kind *job_kind_find(const Drift__JobRequest *request);

/* A path as a C string; NULL if it is empty. */
const char *job_path(const struct job_call *call, ProtobufCBinaryData path);
/* NULL for an absent option, and "" for one without a file. */
const char *job_mapping(const struct job_call *call, const Drift__Mapping *mapping);
/* Fails, naming the request's field, if the path is NULL. */
bool job_require(const char *path, const char *field, struct error *err);
