/* checked_file.h - the files that a job's processes leave for each other.
 *
 * A file is a row of sections, each with its length and a checksum, so a reader can take the first alone and never
 * takes damage for data. It gets its name only when it is whole.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum write_mode {
    WRITE_IF_FIRST,  /* Synced. If the name is taken, that file stays and errno_value is EEXIST. */
    WRITE_REPLACING, /* Synced. */
    WRITE_UNSYNCED,  /* Replaces, and may be lost in a crash. */
};

void checked_file_add(struct buffer *file, struct str section);
/* Removes the next section from `file`. False if it is damaged. */
bool checked_file_take(struct str *file, struct str *section);

bool checked_file_write(const char *path, enum write_mode mode, const struct str *sections, size_t count,
                        struct error *err);
/* Reads the first `count` sections, which point into `room`. errno_value is ENOENT for a file that is not there. */
bool checked_file_read(const char *path, struct buffer *room, struct str *sections, size_t count, struct error *err);
