/* env.h - what an analysis has from whoever runs it: threads, someone to tell, a place for results.
 *
 * Every analysis has the form `bool NAME_run(const struct NAME_options *, struct job_env *, struct error *)`.
 * It may publish results and still fail, as compare does when one rank is damaged. Paths are taken
 * from the working directory, which is the user's.
 */
#pragma once

#include "base/error.h"
#include "base/parallel.h"
#include "base/staging.h"
#include "engine/job/summary.h"

enum message_level {
    MESSAGE_LOG,     /* A line that the user asked for, as with -tensor_log. */
    MESSAGE_RUNNING, /* A warning of how the job ran, such as a second try, that says nothing of its result. */
    MESSAGE_WARNING, /* The job goes on. */
    MESSAGE_ERROR,   /* A part of the job failed, and so will the job. */
};

/* Called from any worker, concurrently and often: the observer thins them out. Any may be NULL.
 * Texts may hold any bytes but NUL. */
struct job_observer {
    void *context;
    void (*units)(void *context, const struct unit_id *units, size_t count);
    void (*progress)(void *context, size_t unit, const char *stage, double fraction);
    void (*message)(void *context, enum message_level level, const char *text);
    void (*waiting)(void *context, bool waiting);
};

/* In place of a unit's index: the pass over all ranks that ends some jobs (links, indexes). */
#define LAST_PASS SIZE_MAX

struct job_env;
struct unit_work;

/* How other processes share the job (units.h). */
struct job_split {
    bool (*run_units)(struct job_split *split, struct job_env *env, const struct unit_work *work, struct error *err);
    const char *held_folder; /* In a task: where its files wait for the process that publishes them. */
};

struct job_env {
    struct parallel *parallel; /* NULL for one thread. */
    struct job_observer observer;
    const char *tag; /* Unique to the job, and the same when it runs again (base/staging.h). */
    struct staging *staging;
    struct summary summary;
    struct job_split *split; /* NULL for a job of one process. */
};

void env_init(struct job_env *env, struct parallel *parallel, struct job_observer observer, const char *tag);
/* Removes what was not published. */
void env_fini(struct job_env *env);

/* Sets up env->staging. The analysis ends with staging_publish(), which is where its outputs are read. */
bool env_open_output(struct job_env *env, const char *folder, mode_t mode, struct error *err);

/* Once, before any progress. */
void env_declare_units(struct job_env *env, const struct unit_id *units, size_t count);
/* `stage` is a string constant such as "read". `fraction` is of the whole unit, and 1 when it has ended. */
void env_progress(struct job_env *env, size_t unit, const char *stage, double fraction);
void env_message(struct job_env *env, enum message_level level, const char *format, ...) PRINTF_LIKE(3, 4);
#define env_warn(env, ...) env_message(env, MESSAGE_WARNING, __VA_ARGS__)

/* For a job that has nothing to do for a long while. Between the two it has no threads but its own, and no share of the
 * daemon's budget; progress and messages still work. env_resume returns once it has a share again. Call them on the
 * job's own thread, outside any parallel loop. Repeating either does nothing. */
void env_wait(struct job_env *env);
void env_resume(struct job_env *env);
