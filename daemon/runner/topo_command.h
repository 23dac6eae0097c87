/* topo_command.h - the verbs of `drift topo`. */
#pragma once

#include "engine/job/env.h"
#include "proto/direct.h"

/* Appends to `out` what is to be printed. */
bool topo_command_run(const Drift__Topo *topo, struct buffer *out, struct job_env *env, struct error *err);
