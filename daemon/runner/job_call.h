/* job_call.h - what the handler of a kind of job is given, and how it reads the job's options. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"
#include "proto/job_kind.h"

struct cluster;
struct frame_reader;
struct user_file;

struct job_call {
    const Drift__Assignment *assignment;
    const Drift__JobRequest *request;
    struct job_env *env;
    struct arena *arena;     /* Lasts until the result is sent. */
    Drift__Job *result;      /* For a kind with a result of its own. The runner adds outputs, summary and error. */
    const Drift__Kept *kept; /* NULL in a Slurm task, and for a job that keeps nothing. */
    /* Optional: read in place of the cluster file, which a compute node may not see. */
    const char *cluster_copy;
    const struct cluster *cluster;     /* Set by placement_run, if the job has one. */
    const struct user_file *histories; /* Set by perf-check, if it uses the user's own. */
};

struct job_handler {
    const struct job_kind *kind;
    /* The request has passed job_check(). */
    bool (*run)(const struct job_call *call, struct error *err);
    /* The share of the job's time that goes to LAST_PASS. */
    double last_pass_share;
    /* Optional: in place of the option that is PATH_OUTPUT_FOLDER, the folder in which it stages files, or NULL. */
    const char *(*output_folder)(const struct job_call *call);
    /* Optional: comes before `run`, while the socket to the daemon is still free for questions. */
    bool (*prepare)(struct job_call *call, struct frame_reader *daemon, struct error *err);
};

/* Sets the members of the engine's options that the kind's rows name, for the options that are given. */
void job_fill_options(const struct job_call *call, void *engine_options);
/* The folder in which the job stages files; NULL if it writes none. */
const char *job_output_folder(const struct job_handler *handler, const struct job_call *call);
/* A path as a C string; NULL if it is empty. */
const char *job_path(const struct job_call *call, ProtobufCBinaryData path);
