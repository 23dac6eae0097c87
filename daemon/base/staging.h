/* staging.h - a job's results appear whole or not at all, and replace no file unasked.
 *
 * Files are written in a hidden folder, <output>/.drift-<tag>/, and get their names only once all
 * are on disk. The tag is unique to the job, so after a crash another process can take away what is
 * left, including the files of a publication that was cut short. (O_TMPFILE does not work on NFS.)
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

struct staging;
struct staged_file;

/* Creates the output folder with its parents and checks that it can be written. `mode` is that of
 * new files before the umask, such as 0666; folders get the matching search bits. `tag` holds
 * letters, digits and dashes. The results' timestamp is the time of this call. */
struct staging *staging_create(const char *output, const char *tag, mode_t mode, struct error *err);
/* Removes whatever was not published. Takes NULL. */
void staging_destroy(struct staging *staging);

/* The hidden folder's absolute path, for libraries that want a place for temporary files. */
const char *staging_folder(const struct staging *staging);

enum stamp {
    STAMP_SECONDS,     /* Local time, YYYYmmddHHMMSS. */
    STAMP_NANOSECONDS, /* Since the epoch. */
    STAMP_NONE,        /* The publication fails if the name is taken. */
    STAMP_REPLACING,   /* None either, but it takes the place of an old file in one step. For a job's only file. */
};

/* A new empty file that will be named <output>/<prefix><timestamp><suffix>. The prefix may start
 * with sub-folders. Any thread may call this; the file then belongs to that thread, and lives as
 * long as the staging. */
struct staged_file *staged_file_create(struct staging *staging, const char *prefix, enum stamp stamp,
                                       const char *suffix, struct error *err);
/* Its temporary path, for libraries that open files by name. */
const char *staged_file_path(const struct staged_file *file);
int staged_file_fd(const struct staged_file *file);
bool staged_file_write(struct staged_file *file, struct str data, struct error *err);
/* Fails with the file's name and `cause`, or errno's text if that is NULL. */
bool staged_file_fail(const struct staged_file *file, const char *cause, struct error *err);
/* Only finished files are published. Unless it is held, it is synced later, and a failure then fails the publication.
 */
bool staged_file_finish(struct staged_file *file, struct error *err);
/* Gives its space back and keeps it from being published, finished or not. Takes NULL. */
void staged_file_discard(struct staged_file *file);

/* Names all finished files. If one name is taken, the timestamp advances for all of them alike. */
bool staging_publish(struct staging *staging, struct error *err);
/* The absolute paths of the published files, in natural order (rank2 before rank10). */
size_t staging_output_count(const struct staging *staging);
const char *staging_output(const struct staging *staging, size_t index);

/* Removes what a killed job with this tag left under `output`. True if nothing is left. */
bool staging_clean(const char *output, const char *tag, struct error *err);

/* When several processes make a job's files, all but one hold them: they write to `folder`, which this call creates,
 * publishing moves nothing, and the files stay when the staging is destroyed. `output` is only for messages. */
struct staging *staging_create_held(const char *output, const char *folder, mode_t mode, struct error *err);
bool staging_is_held(const struct staging *staging);

/* A finished file on its way from one staging to another. */
struct held_file {
    const char *path, *prefix, *suffix;
    enum stamp stamp;
    uint64_t size;
};

/* Gives the next finished file from `*cursor` on, which starts at 0. While no other thread uses the staging. */
bool staging_next_held(const struct staging *staging, size_t *cursor, struct held_file *file);
/* Makes the file one of this staging's, by a link or else a copy. It is moved only if its file system has no links.
 * A staging that publishes refuses a file whose size has changed. */
bool staging_adopt(struct staging *staging, const struct held_file *file, struct error *err);
