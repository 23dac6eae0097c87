/* result.h - what the engine leaves in a run, as the result fields of a Job message. */
#pragma once

#include "base/arena.h"
#include "engine/job/env.h"
#include "proto/message.h"

/* Any text as a `string` field that lives in the arena. */
char *result_string(struct arena *arena, const char *text);

/* Sets the outputs and the summary, as copies in the arena. */
void result_collect(Drift__Job *result, const struct job_env *env, struct arena *arena);
void result_collect_outputs(Drift__Job *result, const struct job_env *env, struct arena *arena);
