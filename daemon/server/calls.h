/* calls.h - what the daemon does for each Request of drift.proto. Loop thread only. */
#pragma once

#include "server/caller.h"

/* Checks the caller's rights, and answers at once or when the store has. The request need not outlive the call. */
void calls_handle(struct caller *caller, const Drift__Request *request);
