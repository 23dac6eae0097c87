/* history_calls.h - the call about perf-check's histories. Not even an administrator reaches another user's. */
#pragma once

#include "server/caller.h"

void handle_perf_history(struct caller *caller, const Drift__Request *request);
