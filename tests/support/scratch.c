#include "tests/support/scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"

static struct arena arena;
static struct map paths;
static char *root;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_root(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    arena_free(&arena);
}

const char *scratch_path(const char *name)
{
    if (!root) {
        const char *parent = getenv("TMPDIR");
        root = mkdtemp((char *)arena_printf(&arena, "%s/drift-test-XXXXXX", parent ? parent : "/tmp").data);
        if (!root)
            abort();
        map_init(&paths, &arena, 0);
        atexit(remove_root);
    }
    struct map_entry *entry = map_put_copy(&paths, str_from(name), NULL);
    if (!entry->pointer)
        entry->pointer = (char *)arena_printf(&arena, "%s/%s", root, name).data;
    return entry->pointer;
}

const char *scratch_write(const char *name, struct str content)
{
    const char *path = scratch_path(name);
    char *folder = strndup(path, (size_t)(strrchr(path, '/') - path));
    struct error err;
    int fd = folder && folder_create(folder, 0700, &err) ? open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600) : -1;

    if (fd < 0 || !file_write_all(fd, content.data, content.len))
        abort();
    close(fd);
    free(folder);
    return path;
}
