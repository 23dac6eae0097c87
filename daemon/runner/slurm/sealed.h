/* sealed.h - the files that a job's processes leave for each other.
 *
 * A file is a row of sections, each with its length and a checksum, so a reader can take the first alone and never
 * takes damage for data. It gets its name only when it is whole.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum sealing {
    SEAL_FIRST,    /* Synced. If the name is taken, that file stays and errno_value is EEXIST. */
    SEAL_REPLACE,  /* Synced. */
    SEAL_FLEETING, /* Replaces, and may be lost in a crash. */
};

void sealed_add(struct buffer *file, struct str section);
/* Removes the next section from `file`. False if it is damaged. */
bool sealed_take(struct str *file, struct str *section);

bool sealed_write(const char *path, enum sealing sealing, const struct str *sections, size_t count, struct error *err);
/* Reads the first `count` sections, which point into `room`. errno_value is ENOENT for a file that is not there. */
bool sealed_read(const char *path, struct buffer *room, struct str *sections, size_t count, struct error *err);
