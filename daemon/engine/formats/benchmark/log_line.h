/* log_line.h - takes from a line of a log what launchers and NCCL itself have put there. */
#pragma once

#include "engine/formats/benchmark/benchmark_file.h"

/* For the lines of one log, in order. Starts zeroed. */
struct line_cleaner {
    struct str prefix; /* What stood before the first line of the present run, if no known launcher explains it. */
    struct buffer untagged, unlabelled;
};

/* The result lies in the line or in the cleaner. The line must last as long as the cleaner. The present run's hosts
 * tell a message from the number that it is glued to. */
struct str log_line_clean(struct line_cleaner *cleaner, struct str line, const struct benchmark_run *run);
void line_cleaner_fini(struct line_cleaner *cleaner);
