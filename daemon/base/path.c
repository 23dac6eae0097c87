#include "base/path.h"

const char *path_join(struct arena *arena, const char *folder, const char *name)
{
    return arena_printf(arena, "%s%s%s", folder, str_ends_with(str_from(folder), STR("/")) ? "" : "/", name).data;
}

struct str path_folder(struct str path)
{
    while (path.len && path.data[path.len - 1] != '/')
        path.len--;
    return path;
}

struct str path_name(struct str path)
{
    return str_skip(path, path_folder(path).len);
}
