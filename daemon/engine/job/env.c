#include "engine/job/env.h"

#include <stdlib.h>

void env_init(struct job_env *env, struct parallel *parallel, struct job_observer observer, const char *tag)
{
    *env = (struct job_env){.parallel = parallel, .observer = observer, .tag = tag};
    summary_init(&env->summary);
}

void env_fini(struct job_env *env)
{
    staging_destroy(env->staging);
    env->staging = NULL;
    summary_fini(&env->summary);
}

bool env_open_output(struct job_env *env, const char *folder, mode_t mode, struct error *err)
{
    const char *held_folder = env->split ? env->split->held_folder : NULL;

    env->staging =
        held_folder ? staging_create_held(folder, held_folder, mode, err) : staging_create(folder, env->tag, mode, err);
    return env->staging != NULL;
}

void env_declare_units(struct job_env *env, const struct unit_id *units, size_t count)
{
    for (size_t i = 0; i < count; i++)
        VECTOR_PUSH(env->summary.blame.units, units[i]);
    if (env->observer.units)
        env->observer.units(env->observer.context, units, count);
}

void env_progress(struct job_env *env, size_t unit, const char *stage, double fraction)
{
    if (env->observer.progress)
        env->observer.progress(env->observer.context, unit, stage, fraction);
}

void env_message(struct job_env *env, enum message_level level, const char *format, ...)
{
    va_list args;

    if (!env->observer.message)
        return;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    if (level == MESSAGE_WARNING)
        summary_keep_warning(&env->summary, text);
    env->observer.message(env->observer.context, level, text);
    free(text);
}

void env_wait(struct job_env *env)
{
    if (env->observer.waiting)
        env->observer.waiting(env->observer.context, true);
}

void env_resume(struct job_env *env)
{
    if (env->observer.waiting)
        env->observer.waiting(env->observer.context, false);
}
