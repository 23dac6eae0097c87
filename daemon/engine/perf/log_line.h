/* log_line.h - takes from a line of a log what launchers and NCCL itself have put there. */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

/* The hosts of the present run, by which a message is told from the number that it is glued to. */
struct known_hosts {
    const struct map *names; /* May be NULL if `longest` is 0. */
    size_t longest;
};

/* The result lies in the line, or in `scratch`. */
struct str log_line_clean(struct str line, struct known_hosts hosts, struct buffer *scratch);
