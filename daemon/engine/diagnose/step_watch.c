#include "engine/diagnose/step_watch.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/format.h"

static void glance_at_file(struct step_glance *glance, uint64_t *signature, const char *path)
{
    struct error ignored;
    struct stat status;
    uint64_t size;
    /* Opening makes an NFS client fetch the attributes anew. */
    int fd = file_open(path, &size, &ignored);

    if (fd >= 0 && fstat(fd, &status) == 0) {
        int64_t written_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        uint64_t facts[] = {*signature, size, status.st_ino, (uint64_t)written_ns};

        *signature = str_hash(STR_BYTES(facts));
        glance->newest_ns = MAX(glance->newest_ns, written_ns);
        glance->is_locked |= flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    }
    if (fd >= 0)
        close(fd);
}

static void glance_at_rank(struct step_glance *glance, struct arena *arena, const struct run *step, const char *path)
{
    for (const struct rank_file *file = step->format->files; file->name; file++)
        glance_at_file(glance, file->holds_values ? &glance->values_signature : &glance->signature,
                       path_join(arena, path, file->name));
    glance->signature ^= glance->values_signature;
    glance->lone_rank = glance->rank_count++ ? NULL : path;
}

static bool glance_at_step(struct step_glance *glance, struct arena *arena, const struct run_part *folder,
                           struct error *err)
{
    struct run step;

    if (!run_open(arena, folder->path, NULL, &step, err))
        return false;
    *glance =
        (struct step_glance){.path = folder->path, .step = folder->number, .is_recording = step.format->is_recording};
    for (size_t i = 0; step.extent == EXTENT_STEP && i < step.parts.count; i++)
        glance_at_rank(glance, arena, &step, step.parts.items[i].path);
    for (size_t i = 0; !step.extent && i < step.processes.count; i++) {
        struct step_glance process = {folder->path, folder->number, .was_restarted = true};

        glance_at_rank(&process, arena, &step, step.processes.items[i].path);
        /* One without files has only just begun. */
        if (i == 0 || !process.newest_ns || (glance->newest_ns && process.newest_ns >= glance->newest_ns))
            *glance = process;
    }
    return true;
}

bool step_glance(struct step_glance *glance, struct arena *arena, struct step_search search, struct error *err)
{
    struct step_glance next;
    struct run run;

    *glance = (struct step_glance){0};
    if (!path_exists(search.root))
        return true;
    if (!run_open(arena, search.root, NULL, &run, err))
        return !path_exists(search.root);
    if (run.extent != EXTENT_NONE && run.extent != EXTENT_STEPS)
        return error_set(err,
                         "%s is one step or one rank; --follow needs the dump_path, which holds the step<N> folders",
                         search.root);
    const struct run_part *at = run.parts.items, *end = at + run.parts.count;
    while (at < end && at->number < search.least)
        at++;
    /* A trainer that starts again may remove its steps at any moment. */
    if (at == end || !glance_at_step(glance, arena, at, err))
        return at == end || !path_exists(at->path);
    glance->has_moved_on =
        at + 1 < end && glance_at_step(&next, arena, at + 1, err) &&
        (next.rank_count >= glance->rank_count || at + 2 < end) &&
        (!next.newest_ns || next.newest_ns >= glance->newest_ns || glance->newest_ns < search.settled_ns);
    return true;
}
