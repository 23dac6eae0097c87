/* tool.h - running a vendor's tool or one of Slurm's, which on a sick machine may fail, babble or never return. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum tool_outcome { TOOL_DONE, TOOL_ABSENT, TOOL_FAILED, TOOL_HUNG };

/* Runs `command`, which ends with NULL, from PATH, without a shell and with LC_ALL=C. `output` gets what it prints if
 * it succeeds, and is empty otherwise. Whatever it started is killed, and one that is stuck in the kernel is left
 * behind. For a process with one thread. */
enum tool_outcome tool_run(const char *const *command, int limit_ms, size_t output_max, struct buffer *output,
                           struct error *err);
/* The same, and `errors` gets all of its standard error however it ends. */
enum tool_outcome tool_capture(const char *const *command, int limit_ms, size_t output_max, struct buffer *output,
                               struct buffer *errors, struct error *err);
