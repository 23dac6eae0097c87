/* calls.h - what the daemon does for each Request of drift.proto. Loop thread only. */
#pragma once

#include "server/connection.h"

/* Answers at once, or when the store has. The request need not outlive the call. */
void calls_handle(struct connection *connection, const Drift__Request *request);

/* What the daemon can check of a job without opening a path. ERROR_CODE_UNSPECIFIED if all is well. */
Drift__ErrorCode calls_check_submit(const Drift__Submit *submit, struct error *err);
