#include "engine/diagnose/step_watch.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"

static void glance_at_file(struct step_glance *glance, const char *path)
{
    struct error ignored;
    struct stat status;
    uint64_t size;
    /* Opening makes an NFS client fetch the attributes anew. */
    int fd = file_open(path, &size, &ignored);

    if (fd >= 0 && fstat(fd, &status) == 0) {
        int64_t written_ns = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        uint64_t facts[] = {glance->signature, size, status.st_ino, (uint64_t)written_ns};

        glance->signature = str_hash(STR_BYTES(facts));
        glance->newest_ns = MAX(glance->newest_ns, written_ns);
        glance->is_locked |= flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    }
    if (fd >= 0)
        close(fd);
}

bool step_glance(struct step_glance *glance, struct arena *arena, const char *root, int64_t least, struct error *err)
{
    static const char *const files[] = {"dump.json", "debug.json", "construct.json", "stack.json"};
    struct dump_folder run, step, next;

    *glance = (struct step_glance){0};
    if (!path_exists(root))
        return true;
    if (!dump_folder_scan(arena, root, &run, err))
        return false;
    if (!run.steps.count && (run.has_dump || run.ranks.count))
        return error_set(
            err, "%s is one step or one rank; --follow needs the dump_path, which holds the step<N> folders", root);
    const struct subfolder *at = run.steps.items, *end = at + run.steps.count;
    while (at < end && at->number < least)
        at++;
    /* A trainer that starts again may remove its steps at any moment. */
    if (at == end || !dump_folder_scan(arena, at->path, &step, err))
        return at == end || !path_exists(at->path);
    *glance = (struct step_glance){at->path, at->number, step.ranks.count, .signature = step.ranks.count};
    for (size_t i = 0; i < step.ranks.count; i++)
        for (size_t k = 0; k < ARRAY_LEN(files); k++)
            glance_at_file(glance, path_join(arena, step.ranks.items[i].path, files[k]));
    glance->has_moved_on = at + 1 < end && dump_folder_scan(arena, at[1].path, &next, err) &&
                           (next.ranks.count >= step.ranks.count || at + 2 < end);
    return true;
}
