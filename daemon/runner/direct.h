/* direct.h - `driftd --direct`: one command that needs no daemon, for the drift that started it (proto/direct.proto).
 */
#pragma once

#include "engine/run/run.h"
#include "proto/direct.h"

int direct_main(void);

/* Appends to `out` what is to be printed. */
bool topo_command_run(const Drift__Topo *topo, struct buffer *out, struct run *run, struct error *err);
