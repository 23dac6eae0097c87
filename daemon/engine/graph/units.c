#include "engine/graph/units.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/macros.h"
#include "engine/graph/build.h"

enum folder_kind { HOLDS_DUMP, HOLDS_RANKS, HOLDS_STEPS };

/* A step whose ranks fit the layouts. */
struct merged_step {
    int64_t number;
    struct subfolders ranks[SIDE_COUNT];
};

struct finder {
    struct arena *arena;
    struct job_env *env;
    bool compares;
    const struct layout *layouts;
    VECTOR(struct graph_unit) units;
    VECTOR(struct merged_step) merged_steps;
};

static bool scan(struct finder *finder, const char *path, struct dump_folder *folder, enum folder_kind *kind,
                 struct error *err)
{
    if (!dump_folder_scan(finder->arena, path, folder, err)) {
        if (path_exists(path) && !path_is_folder(path))
            error_set(err, "%s is not a folder; a graph needs the folder of a rank, of ranks or of steps", path);
        return false;
    }
    *kind = folder->has_dump ? HOLDS_DUMP : folder->ranks.count ? HOLDS_RANKS : HOLDS_STEPS;
    if (*kind == HOLDS_STEPS && !folder->steps.count)
        return (!folder->has_debug || graph_check_folder(path, err)) && dump_folder_reject(folder, err);
    if (*kind == HOLDS_RANKS && folder->ranks.items[0].number == BARE_RANK) {
        env_leave_out(
            finder->env,
            arena_printf(finder->arena, "%s has the number of rank0 beside it", folder->ranks.items[0].path).data);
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

    VECTOR_PUSH(finder->units, (struct graph_unit){.id = id, .folders = {paths[SIDE_TARGET], golden}});
    return graph_check_folder(paths[SIDE_TARGET], err) && (!golden || graph_check_folder(golden, err));
}

static struct subfolder_pairs pair_up(struct finder *finder, const struct dump_folder *folders, enum folder_kind kind,
                                      struct error *err)
{
    const struct dump_folder *target = &folders[SIDE_TARGET], *golden = &folders[SIDE_GOLDEN];
    struct subfolders ours = kind == HOLDS_STEPS ? target->steps : target->ranks;
    struct subfolders theirs = kind == HOLDS_STEPS ? golden->steps : golden->ranks;
    struct subfolder_pairs pairs = subfolders_pair(finder->arena, finder->env, ours, theirs);

    if (pairs.count == 0)
        error_set(err, "%s (%s) and %s (%s) have no %s in common", target->path,
                  subfolders_describe(finder->arena, ours), golden->path, subfolders_describe(finder->arena, theirs),
                  kind == HOLDS_STEPS ? "step" : "rank");
    return pairs;
}

static bool add_merged_step(struct finder *finder, int64_t number, const struct dump_folder *folders, struct error *err)
{
    struct merged_step step = {.number = number};

    for (size_t side = 0; side <= finder->compares; side++) {
        const struct layout *layout = &finder->layouts[side];
        const struct subfolder lone = {0, "one rank's dump.json", folders[side].path};
        struct subfolders ranks = folders[side].ranks;

        if (folders[side].has_dump)
            ranks = (struct subfolders){arena_copy(finder->arena, &lone, sizeof lone), 1};
        if (!layout_check_ranks(layout, folders[side].path, ranks, err))
            return false;
        for (size_t i = 0; i < ranks.count; i++) {
            if (!graph_check_folder(ranks.items[i].path, err))
                return false;
        }
        step.ranks[side] = ranks;
    }
    VECTOR_PUSH(finder->merged_steps, step);
    return true;
}

static int order_by_rank(const void *first, const void *second)
{
    int64_t a = ((const struct graph_unit *)first)->id.rank, b = ((const struct graph_unit *)second)->id.rank;

    return COMPARE(a, b);
}

/* The i-th replica of the target meets the i-th of the golden run. */
static void add_replicas(struct finder *finder, const struct merged_step *step, struct group_reports *reports)
{
    const struct replica *replicas[SIDE_COUNT] = {0};
    size_t count = layout_replica_count(finder->layouts);

    for (size_t side = 0; side <= finder->compares; side++)
        replicas[side] =
            replicas_find(finder->arena, finder->env, &finder->layouts[side], step->ranks[side], &reports[side]);
    for (size_t i = 0; i < count; i++) {
        struct graph_unit unit = {.id = {step->number, replicas[SIDE_TARGET][i].ranks->number}};

        for (size_t side = 0; side <= finder->compares; side++) {
            unit.replicas[side] = &replicas[side][i];
            unit.folders[side] = replicas[side][i].ranks->path;
        }
        VECTOR_PUSH(finder->units, unit);
    }
    qsort(finder->units.items + finder->units.count - count, count, sizeof *finder->units.items, order_by_rank);
}

static bool add_ranks(struct finder *finder, int64_t step, const struct dump_folder *folders, struct error *err)
{
    if (finder->layouts)
        return add_merged_step(finder, step, folders, err);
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
        if (!dump_folder_check_size(&folders[SIDE_TARGET], steps.count, err) ||
            !add_ranks(finder, steps.items[i].target->number, folders, err))
            return false;
    }
    return steps.count > 0;
}

/* Only a merged build takes its step from the name of the given folder. */
static int64_t step_of_folder(const struct finder *finder, const char *path)
{
    if (!finder->layouts || finder->compares)
        return 0;
    char *absolute = realpath(path, NULL);
    int64_t step = unit_from_path(path).step;
    if (step == UNIT_UNKNOWN && absolute)
        step = unit_from_path(absolute).step;
    free(absolute);
    return MAX(step, 0);
}

static bool add_all(struct finder *finder, const struct unit_search *search, struct error *err)
{
    struct dump_folder folders[SIDE_COUNT];
    enum folder_kind kind = HOLDS_DUMP;

    if (!scan_both(finder, search->paths, folders, &kind, err))
        return false;
    if (kind == HOLDS_STEPS)
        return add_steps(finder, folders, err);
    if ((kind == HOLDS_RANKS || finder->layouts) &&
        !add_ranks(finder, step_of_folder(finder, search->paths[SIDE_TARGET]), folders, err))
        return false;
    if (kind == HOLDS_RANKS || (finder->layouts && search->merges_lone_folders))
        return true;
    finder->merged_steps.count = 0;
    finder->env->summary.blame.caveat = "a graph of one rank's folder calls it rank 0, whatever its number";
    return add_unit(finder, (struct unit_id){0, 0}, search->paths, err);
}

bool graph_units_find(struct arena *arena, struct job_env *env, const struct unit_search *search,
                      struct graph_units *units, struct error *err)
{
    struct finder finder = {
        .arena = arena, .env = env, .compares = search->paths[SIDE_GOLDEN] != NULL, .layouts = search->layouts};
    struct group_reports reports[SIDE_COUNT] = {0};
    bool ok = add_all(&finder, search, err);

    for (size_t i = 0; ok && i < finder.merged_steps.count; i++)
        add_replicas(&finder, &finder.merged_steps.items[i], reports);
    units->count = finder.units.count;
    units->items = arena_copy(arena, finder.units.items, units->count * sizeof *units->items);
    free(finder.units.items);
    free(finder.merged_steps.items);
    return ok;
}
