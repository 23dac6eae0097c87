#include "engine/formats/msprobe/folders.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/path.h"
#include "base/scan.h"

enum { NAMES_SHOWN = 8, UNITS_MAX = 1 << 20 };

enum folder_kind { FOLDER_STEP, FOLDER_RANK, FOLDER_PROC, FOLDER_OTHER };

/* Whether the name is the prefix and then a number as Python prints one. */
static bool is_numbered(struct str name, struct str prefix, int64_t *number)
{
    uint64_t parsed;

    if (!scan_prefix(&name, prefix) || !str_to_u64(name, &parsed) || parsed > INT64_MAX ||
        (name.len > 1 && name.data[0] == '0'))
        return false;
    *number = (int64_t)parsed;
    return true;
}

bool folder_is_named_by_pid(struct str name)
{
    int64_t pid;

    return is_numbered(name, STR("proc"), &pid) || is_numbered(name, STR("pid"), &pid);
}

static enum folder_kind classify(struct str name, int64_t *number)
{
    *number = 0;
    if (is_numbered(name, STR("step"), number))
        return FOLDER_STEP;
    if (is_numbered(name, STR("rank"), number) || str_equal(name, STR("rank")))
        return FOLDER_RANK;
    return folder_is_named_by_pid(name) ? FOLDER_PROC : FOLDER_OTHER;
}

static int order_subfolders(const void *first, const void *second)
{
    const struct subfolder *a = first, *b = second;

    return a->number != b->number ? COMPARE(a->number, b->number) : strcmp(a->name, b->name);
}

static struct subfolders keep_sorted(struct arena *arena, const struct subfolder *items, size_t count)
{
    struct subfolders folders = {arena_copy(arena, items, count * sizeof *items), count};

    qsort(folders.items, count, sizeof *items, order_subfolders);
    return folders;
}

bool dump_folder_scan(struct arena *arena, const char *path, struct dump_folder *folder, struct error *err)
{
    VECTOR(struct subfolder) found[FOLDER_OTHER] = {0};
    DIR *listing = opendir(path);

    *folder = (struct dump_folder){.path = arena_str(arena, str_from(path)).data};
    if (!listing)
        return error_errno(err, "%s", path);
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        struct subfolder subfolder;
        enum folder_kind kind = classify(str_from(entry->d_name), &subfolder.number);

        folder->has_dump |= strcmp(entry->d_name, "dump.json") == 0;
        folder->has_debug |= strcmp(entry->d_name, "debug.json") == 0;
        if (kind == FOLDER_OTHER)
            continue;
        subfolder.name = arena_str(arena, str_from(entry->d_name)).data;
        subfolder.path = path_join(arena, path, entry->d_name);
        /* A link that leads nowhere stays, so that its rank is reported and not passed over. */
        if (entry->d_type == DT_DIR || path_is_folder(subfolder.path) || !path_exists(subfolder.path))
            VECTOR_PUSH(found[kind], subfolder);
    }
    bool ok = errno == 0 || error_errno(err, "%s", path);
    closedir(listing);

    folder->processes = keep_sorted(arena, found[FOLDER_PROC].items, found[FOLDER_PROC].count);
    enum folder_kind ranks = found[FOLDER_RANK].count == 0 && folder->processes.count == 1 ? FOLDER_PROC : FOLDER_RANK;
    folder->steps = keep_sorted(arena, found[FOLDER_STEP].items, found[FOLDER_STEP].count);
    folder->ranks = keep_sorted(arena, found[ranks].items, found[ranks].count);
    if (folder->ranks.count > 1 && folder->ranks.items[1].number == 0)
        folder->ranks.items[0].number = BARE_RANK;
    for (size_t i = 0; i < ARRAY_LEN(found); i++)
        free(found[i].items);
    return ok;
}

bool dump_folder_reject(const struct dump_folder *folder, struct error *err)
{
    if (folder->processes.count > 1)
        return error_set(
            err, "%s holds %zu proc<pid> or pid<N> folders and no rank folder; name the one of the run you mean",
            folder->path, folder->processes.count);
    if (folder->has_dump || folder->has_debug)
        return error_set(err, "%s is the folder of one rank, where a step folder with rank<N> folders is needed",
                         folder->path);
    if (folder->steps.count)
        return error_set(err, "%s holds steps, where one step is needed; name one, such as %s", folder->path,
                         folder->steps.items[0].path);
    return error_set(err, "%s is not a dump: it holds no dump.json and no step<N>, rank<N>, proc<pid> or pid<N> folder",
                     folder->path);
}

bool dump_folder_check_size(const struct dump_folder *step, size_t step_count, struct error *err)
{
    return step_count * step->ranks.count <= UNITS_MAX ||
           error_set(err, "%s: %zu steps of %zu ranks are over the limit of %d in one job; name fewer steps",
                     step->path, step_count, step->ranks.count, UNITS_MAX);
}

const char *subfolders_describe(struct arena *arena, struct subfolders folders)
{
    struct buffer text = {0};

    for (size_t i = 0; i < MIN(folders.count, NAMES_SHOWN); i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", folders.items[i].name);
    if (folders.count > NAMES_SHOWN)
        buffer_printf(&text, " and %zu more", folders.count - NAMES_SHOWN);
    return buffer_move_to(&text, arena).data;
}

static void warn_of_unpaired(struct arena *arena, struct job_env *env, const char *side, struct subfolders alone)
{
    if (alone.count == 0)
        return;
    env_leave_out(env,
                  arena_printf(arena, "only the %s run has %s: %s (in %.*s)", side, alone.count > 1 ? "them" : "it",
                               subfolders_describe(arena, alone), STR_ARG(path_folder(str_from(alone.items->path))))
                      .data);
}

struct subfolder_pairs subfolders_pair(struct arena *arena, struct job_env *env, struct subfolders target,
                                       struct subfolders golden)
{
    struct subfolder_pairs pairs = {.items = ARENA_ARRAY(arena, struct subfolder_pair, target.count)};
    struct subfolders target_only = {.items = ARENA_ARRAY(arena, struct subfolder, target.count)};
    struct subfolders golden_only = {.items = ARENA_ARRAY(arena, struct subfolder, golden.count)};

    for (size_t t = 0, g = 0; t < target.count || g < golden.count;) {
        if (g == golden.count || (t < target.count && target.items[t].number < golden.items[g].number))
            target_only.items[target_only.count++] = target.items[t++];
        else if (t == target.count || golden.items[g].number < target.items[t].number)
            golden_only.items[golden_only.count++] = golden.items[g++];
        else
            pairs.items[pairs.count++] = (struct subfolder_pair){&target.items[t++], &golden.items[g++]};
    }
    if (pairs.count) {
        warn_of_unpaired(arena, env, "target", target_only);
        warn_of_unpaired(arena, env, "golden", golden_only);
    }
    return pairs;
}

static struct str pop_component(struct str *path)
{
    while (str_ends_with(*path, STR("/")))
        path->len--;
    struct str last = path_name(*path);
    path->len -= last.len;
    return last;
}

struct unit_id unit_from_path(const char *path)
{
    struct unit_id unit = {UNIT_UNKNOWN, UNIT_UNKNOWN};
    struct str rest = str_from(path), name = pop_component(&rest);
    int64_t number;

    if (str_ends_with(name, STR(".json")))
        name = pop_component(&rest);
    enum folder_kind kind = classify(name, &number);
    if (kind == FOLDER_RANK || kind == FOLDER_PROC) {
        unit.rank = number;
        kind = classify(pop_component(&rest), &number);
    }
    if (kind == FOLDER_STEP)
        unit.step = number;
    return unit;
}
