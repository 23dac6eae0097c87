#include "engine/formats/msprobe/files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/path.h"
#include "base/scan.h"

enum folder_kind { FOLDER_STEP, FOLDER_RANK, FOLDER_PROC, FOLDER_MODE, FOLDER_OTHER };

struct folder_listing {
    struct run_parts parts[FOLDER_OTHER];
    bool has_dump, has_debug;
};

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
    /* A MindSpore run that mixes both graph modes has a root of steps for each. */
    if (str_equal(name, STR("graph")) || str_equal(name, STR("pynative"))) {
        *number = str_equal(name, STR("pynative"));
        return FOLDER_MODE;
    }
    return folder_is_named_by_pid(name) ? FOLDER_PROC : FOLDER_OTHER;
}

static int order_parts(const void *first, const void *second)
{
    const struct run_part *a = first, *b = second;

    return a->number != b->number ? COMPARE(a->number, b->number) : strcmp(a->name, b->name);
}

static bool list_folder(struct arena *arena, const char *path, struct folder_listing *listing, struct error *err)
{
    VECTOR(struct run_part) found[FOLDER_OTHER] = {0};
    DIR *folder = opendir(path);

    if (!folder)
        return error_errno(err, "%s", path);
    for (const struct dirent *entry; (errno = 0, entry = readdir(folder));) {
        struct run_part part = {0};
        enum folder_kind kind = classify(str_from(entry->d_name), &part.number);

        listing->has_dump |= strcmp(entry->d_name, "dump.json") == 0;
        listing->has_debug |= strcmp(entry->d_name, "debug.json") == 0;
        if (kind == FOLDER_OTHER)
            continue;
        part.name = arena_str(arena, str_from(entry->d_name)).data;
        part.path = path_join(arena, path, entry->d_name);
        /* A link that leads nowhere stays, so that its rank is reported and not passed over. */
        if (entry->d_type == DT_DIR || path_is_folder(part.path) || !path_exists(part.path))
            VECTOR_PUSH(found[kind], part);
    }
    bool ok = errno == 0 || error_errno(err, "%s", path);
    closedir(folder);
    for (size_t i = 0; i < FOLDER_OTHER; i++) {
        struct run_parts *parts = &listing->parts[i];

        *parts = (struct run_parts){arena_copy(arena, found[i].items, found[i].count * sizeof *parts->items),
                                    found[i].count};
        qsort(parts->items, parts->count, sizeof *parts->items, order_parts);
        free(found[i].items);
    }
    return ok;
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

bool folder_holds(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool exists = path_exists(path);

    free(path);
    return exists;
}

/* The first rank that has either file decides for all, so a rank that lost its dump.json is an error. */
static bool ranks_are_debug(struct run_parts ranks)
{
    for (size_t i = 0; i < ranks.count && !folder_holds(ranks.items[i].path, "dump.json"); i++)
        if (folder_holds(ranks.items[i].path, "debug.json"))
            return true;
    return false;
}

static struct run_parts only_part(struct arena *arena, const struct run *run)
{
    const struct run_part part = {MAX(run->id.rank, 0), run->path, run->path, run->path};

    return (struct run_parts){arena_copy(arena, &part, sizeof part), 1};
}

static void describe_folder(struct arena *arena, const struct folder_listing *listing, struct run *run)
{
    const struct run_parts *parts = listing->parts;
    struct run_parts ranks =
        parts[!parts[FOLDER_RANK].count && parts[FOLDER_PROC].count == 1 ? FOLDER_PROC : FOLDER_RANK];
    bool has_file = listing->has_dump || listing->has_debug;

    run->processes = parts[FOLDER_PROC];
    if (has_file ||
        (run->id.rank != UNIT_UNKNOWN && !ranks.count && !parts[FOLDER_STEP].count && !parts[FOLDER_MODE].count)) {
        run->extent = EXTENT_RANK;
        run->parts = only_part(arena, run);
    } else if (ranks.count) {
        run->extent = EXTENT_STEP;
        run->parts = ranks;
        if (ranks.count > 1 && ranks.items[1].number == 0)
            ranks.items[0].number = BARE_RANK;
    } else if (parts[FOLDER_MODE].count || parts[FOLDER_STEP].count) {
        run->extent = parts[FOLDER_MODE].count ? EXTENT_MODES : EXTENT_STEPS;
        run->parts = parts[parts[FOLDER_MODE].count ? FOLDER_MODE : FOLDER_STEP];
    } else if (run->processes.count) {
        run->problem =
            arena_printf(
                arena, "%s holds %zu proc<pid> or pid<N> folders and no rank folder; name the one of the run you mean",
                run->path, run->processes.count)
                .data;
    } else {
        run->problem =
            arena_printf(arena,
                         "%s is not a dump: it holds no dump.json and no step<N>, rank<N>, proc<pid> or pid<N> folder",
                         run->path)
                .data;
    }
}

bool folder_open(struct arena *arena, const struct run *like, struct run *run, struct error *err)
{
    struct folder_listing listing = {0};
    struct stat status;

    run->id = unit_from_path(run->path);
    if (stat(run->path, &status) != 0)
        return error_errno(err, "%s", run->path);
    if (!S_ISDIR(status.st_mode)) {
        run->extent = EXTENT_DUMP;
        run->parts = only_part(arena, run);
        run->is_debug = str_equal(path_name(str_from(run->path)), STR("debug.json"));
        return true;
    }
    if (!list_folder(arena, run->path, &listing, err))
        return false;
    describe_folder(arena, &listing, run);
    if (run->extent == EXTENT_STEP && run->id.step == UNIT_UNKNOWN) { /* Such as "." or a link. */
        char *absolute = realpath(run->path, NULL);

        run->id.step = absolute ? unit_from_path(absolute).step : UNIT_UNKNOWN;
        free(absolute);
    }
    if (run->extent == EXTENT_RANK || run->extent == EXTENT_STEP) {
        run->is_debug = like ? like->is_debug : ranks_are_debug(run->parts);
        for (size_t i = 0; i < run->parts.count; i++)
            run->parts.items[i].dump =
                path_join(arena, run->parts.items[i].path, run->is_debug ? "debug.json" : "dump.json");
    }
    return true;
}

bool folder_check_structure(const char *folder, struct error *err)
{
    static const char *const names[] = {"dump.json", "construct.json", "stack.json"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (folder_holds(folder, names[i]))
            continue;
        if (i == 0 && folder_holds(folder, "debug.json"))
            return error_set(err, "%s is a dump of level debug, and a graph needs level L0 or mix", folder);
        return error_set(err, "%s/%s: the file is missing; %s", folder, names[i],
                         i == 0 ? "the training job was probably killed before it wrote it"
                                : "a graph needs dump.json, construct.json and stack.json, dumped at level L0 or mix");
    }
    return true;
}
