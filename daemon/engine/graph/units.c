#include "engine/graph/units.h"

#include <stdlib.h>

#include "engine/graph/build.h"

enum folder_kind { HOLDS_DUMP, HOLDS_RANKS, HOLDS_STEPS };

struct finder {
    struct arena *arena;
    struct run *run;
    bool compares;
    VECTOR(struct graph_unit) units;
};

static bool scan(struct finder *finder, const char *path, struct dump_folder *folder, enum folder_kind *kind,
                 struct error *err)
{
    if (!dump_folder_scan(finder->arena, path, folder, err))
        return false;
    *kind = folder->has_dump ? HOLDS_DUMP : folder->ranks.count ? HOLDS_RANKS : HOLDS_STEPS;
    if (*kind == HOLDS_STEPS && !folder->steps.count) {
        if (folder->has_debug)
            return error_set(err, "%s is a dump of level debug, and a graph needs level L0 or mix", path);
        return dump_folder_reject(folder, err);
    }
    if (*kind == HOLDS_RANKS && folder->ranks.items[0].number == BARE_RANK) {
        run_warn(finder->run, "%s is left out, since rank0 beside it has its number", folder->ranks.items[0].path);
        folder->ranks.items++;
        folder->ranks.count--;
    }
    return true;
}

/* In a build, the target stands on both sides. */
static bool scan_both(struct finder *finder, const char *const *paths, struct dump_folder *folders,
                      enum folder_kind *kind, struct error *err)
{
    static const char *const contents[] = {"one rank's dump.json", "rank folders", "step folders"};
    enum folder_kind golden_kind = HOLDS_DUMP;

    if (!scan(finder, paths[SIDE_TARGET], &folders[SIDE_TARGET], kind, err))
        return false;
    folders[SIDE_GOLDEN] = folders[SIDE_TARGET];
    if (!finder->compares)
        return true;
    if (!scan(finder, paths[SIDE_GOLDEN], &folders[SIDE_GOLDEN], &golden_kind, err))
        return false;
    return golden_kind == *kind ||
           error_set(err, "%s holds %s but %s holds %s; name two folders of the same kind", paths[SIDE_TARGET],
                     contents[*kind], paths[SIDE_GOLDEN], contents[golden_kind]);
}

static bool add_unit(struct finder *finder, struct unit_id id, const char *const *paths, struct error *err)
{
    const char *golden = finder->compares ? paths[SIDE_GOLDEN] : NULL;

    VECTOR_PUSH(finder->units, (struct graph_unit){id, {paths[SIDE_TARGET], golden}});
    return graph_check_folder(paths[SIDE_TARGET], err) && (!golden || graph_check_folder(golden, err));
}

static struct subfolder_pairs pair_up(struct finder *finder, const struct dump_folder *folders, enum folder_kind kind,
                                      struct error *err)
{
    const struct dump_folder *target = &folders[SIDE_TARGET], *golden = &folders[SIDE_GOLDEN];
    struct subfolders ours = kind == HOLDS_STEPS ? target->steps : target->ranks;
    struct subfolders theirs = kind == HOLDS_STEPS ? golden->steps : golden->ranks;
    struct subfolder_pairs pairs = subfolders_pair(finder->arena, finder->run, ours, theirs);

    if (pairs.count == 0)
        error_set(err, "%s (%s) and %s (%s) have no %s in common", target->path,
                  subfolders_describe(finder->arena, ours), golden->path, subfolders_describe(finder->arena, theirs),
                  kind == HOLDS_STEPS ? "step" : "rank");
    return pairs;
}

static bool add_ranks(struct finder *finder, int64_t step, const struct dump_folder *folders, struct error *err)
{
    struct subfolder_pairs ranks = pair_up(finder, folders, HOLDS_RANKS, err);

    for (size_t i = 0; i < ranks.count; i++) {
        const char *paths[SIDE_COUNT] = {ranks.items[i].target->path, ranks.items[i].golden->path};

        if (!add_unit(finder, (struct unit_id){step, ranks.items[i].target->number}, paths, err))
            return false;
    }
    return ranks.count > 0;
}

static bool add_steps(struct finder *finder, const struct dump_folder *roots, struct error *err)
{
    struct subfolder_pairs steps = pair_up(finder, roots, HOLDS_STEPS, err);

    for (size_t i = 0; i < steps.count; i++) {
        const char *paths[SIDE_COUNT] = {steps.items[i].target->path, steps.items[i].golden->path};
        struct dump_folder folders[SIDE_COUNT];
        enum folder_kind kind = HOLDS_DUMP;

        if (!scan_both(finder, paths, folders, &kind, err))
            return false;
        if (kind != HOLDS_RANKS)
            return dump_folder_reject(&folders[SIDE_TARGET], err);
        if (!add_ranks(finder, steps.items[i].target->number, folders, err))
            return false;
    }
    return steps.count > 0;
}

bool graph_units_find(struct arena *arena, struct run *run, const char *target, const char *golden,
                      struct graph_units *units, struct error *err)
{
    struct finder finder = {.arena = arena, .run = run, .compares = golden != NULL};
    const char *paths[SIDE_COUNT] = {target, golden};
    struct dump_folder folders[SIDE_COUNT];
    enum folder_kind kind = HOLDS_DUMP;

    bool ok = scan_both(&finder, paths, folders, &kind, err) &&
              (kind == HOLDS_DUMP    ? add_unit(&finder, (struct unit_id){0, 0}, paths, err)
               : kind == HOLDS_RANKS ? add_ranks(&finder, 0, folders, err)
                                     : add_steps(&finder, folders, err));
    units->count = finder.units.count;
    units->items = arena_copy(arena, finder.units.items, units->count * sizeof *units->items);
    free(finder.units.items);
    return ok;
}
