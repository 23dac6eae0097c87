/* log_line.h - takes from a line of a log what launchers and NCCL itself have put there. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

/* The hosts of the present run, by which a message is told from the number that it is glued to. */
struct known_hosts {
    const struct map *names; /* May be NULL if `longest` is 0. */
    size_t longest;
};

/* For the lines of one log, in order. Starts zeroed. */
struct line_cleaner {
    struct str prefix; /* What stood before the first line of the present run, if no known launcher explains it. */
    struct buffer untagged, unlabelled;
};

/* The result lies in the line or in the cleaner. The line must last as long as the cleaner. */
struct str log_line_clean(struct line_cleaner *cleaner, struct str line, struct known_hosts hosts);
void line_cleaner_fini(struct line_cleaner *cleaner);
