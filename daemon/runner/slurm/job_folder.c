#include "runner/slurm/job_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"

#define TEXT_OF(number) #number
#define TEXT_OF_VALUE(macro) TEXT_OF(macro)
#define NO_FOLDER_TEXT TEXT_OF_VALUE(TASK_EXIT_NO_FOLDER)

enum { REMOVE_ATTEMPTS = 20, REMOVE_PAUSE_US = 100000 };

/* The same for every job. The program and the folder are its arguments, so the shell never reads them as commands.
 * Before Slurm 24.05 the token comes along with the job. */
static const char script[] = "#!/bin/sh\n"
                             "unset SLURM_JWT\n"
                             "[ -r \"$2/job\" ] && [ -w \"$2\" ] || exit " NO_FOLDER_TEXT "\n"
                             "exec \"$1\" " TASK_FLAG " \"$2\" 2>\"$2/$SLURM_ARRAY_TASK_ID.log\"\n";

const char *job_folder_entry(struct job_folder *place, const char *format, ...)
{
    char name[64];
    va_list args;

    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    place->scratch.len = 0;
    buffer_printf(&place->scratch, "%s/%s", place->path, name);
    return buffer_cstr(&place->scratch);
}

static const char *beside(struct job_folder *place, const char *suffix)
{
    place->scratch.len = 0;
    buffer_printf(&place->scratch, "%s-%s", place->path, suffix);
    return buffer_cstr(&place->scratch);
}

static const char *closed_path(struct job_folder *place)
{
    return beside(place, "closed");
}

const char *job_folder_receipt(struct job_folder *place)
{
    return beside(place, "receipt");
}

void job_folder_fini(struct job_folder *place)
{
    buffer_free(&place->scratch);
}

bool job_folder_create(struct job_folder *place, struct error *err)
{
    bool ok = mkdir(place->path, 0700) == 0 && mkdir(job_folder_entry(place, "files"), 0700) == 0;
    int fd = ok ? open(job_folder_entry(place, "task.sh"), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;

    ok = fd >= 0 && file_write_all(fd, script, strlen(script));
    ok = (fd < 0 || close(fd) == 0) && ok;
    return ok || error_errno(err, "cannot make %s (--slurm-dir names another place for it)", place->path);
}

bool job_folder_refresh(const struct job_folder *place)
{
    int fd = open(place->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return errno != ENOENT && errno != ESTALE;
    close(fd);
    return true;
}

bool job_folder_exists(struct job_folder *place)
{
    return path_exists(place->path) || path_exists(closed_path(place)) || path_exists(job_folder_receipt(place));
}

void job_folder_close(struct job_folder *place)
{
    rename(place->path, closed_path(place));
}

/* Follows no link. With `is_wanted` it leaves the folders too. */
static void remove_under(const char *path, bool (*is_wanted)(void *context, const char *path), void *context)
{
    char *const roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);

    for (const FTSENT *entry; walk && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP && !is_wanted)
            rmdir(entry->fts_path);
        else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP &&
                 !(is_wanted && is_wanted(context, entry->fts_path)))
            unlink(entry->fts_path);
    }
    if (walk)
        fts_close(walk);
}

/* On NFS a file that a dying task has open lingers for a moment under another name. */
bool job_folder_remove(struct job_folder *place, struct error *err)
{
    for (int attempt = 0; attempt < REMOVE_ATTEMPTS; attempt++) {
        job_folder_close(place);
        remove_under(closed_path(place), NULL, NULL);
        unlink(job_folder_receipt(place));
        if (!job_folder_exists(place))
            return true;
        usleep(REMOVE_PAUSE_US);
    }
    return error_set(err, "cannot remove %s, which is no longer needed",
                     path_exists(place->path) ? place->path : closed_path(place));
}

void job_folder_sweep(struct job_folder *place, bool (*is_wanted)(void *context, const char *path), void *context)
{
    remove_under(job_folder_entry(place, "files"), is_wanted, context);
}
