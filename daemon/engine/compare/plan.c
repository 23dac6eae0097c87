#include "engine/compare/plan.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/msprobe/folders.h"

enum input_kind { INPUT_FILE, INPUT_RANK, INPUT_STEP, INPUT_ROOT, INPUT_MIXED_ROOT };

static const char *const kind_names[] = {
    [INPUT_FILE] = "a file",
    [INPUT_RANK] = "the folder of one rank",
    [INPUT_STEP] = "the folder of one step",
    [INPUT_ROOT] = "a folder of steps",
    [INPUT_MIXED_ROOT] = "a folder with graph/ or pynative/",
};

/* A MindSpore run that mixes both graph modes has a root of steps for each. */
static const char *const graph_modes[] = {"graph", "pynative"};

struct planner {
    struct arena *arena;
    struct job_env *env;
    VECTOR(struct planned_pair) pairs;
    size_t failed_step_count;
};

static bool classify(struct arena *arena, const char *path, enum input_kind *kind, struct dump_folder *folder,
                     struct error *err)
{
    struct stat status;

    *kind = INPUT_FILE;
    *folder = (struct dump_folder){.path = path};
    if (stat(path, &status) != 0)
        return error_errno(err, "%s", path);
    if (!S_ISDIR(status.st_mode))
        return true;
    if (!dump_folder_scan(arena, path, folder, err))
        return false;
    bool holds_file = folder->has_dump || folder->has_debug;
    if (!holds_file && folder->ranks.count)
        *kind = INPUT_STEP;
    else if (path_is_folder(path_join(arena, path, graph_modes[0])) ||
             path_is_folder(path_join(arena, path, graph_modes[1])))
        *kind = holds_file ? INPUT_RANK : INPUT_MIXED_ROOT;
    else if (!holds_file && folder->steps.count)
        *kind = INPUT_ROOT;
    else if (holds_file || unit_from_path(path).rank != UNIT_UNKNOWN)
        *kind = INPUT_RANK;
    else
        return dump_folder_reject(folder, err);
    return true;
}

static bool is_debug_file(const char *path)
{
    return str_equal(path_name(str_from(path)), STR("debug.json"));
}

static bool plan_files(struct planner *planner, const char *target, const char *golden, struct error *err)
{
    if (is_debug_file(target) != is_debug_file(golden))
        return error_set(err, "%s and %s are not of one kind: give two dump.json or two debug.json", target, golden);
    VECTOR_PUSH(planner->pairs,
                (struct planned_pair){unit_from_path(target), target, golden, is_debug_file(target), "", ""});
    return true;
}

/* The first rank that has either file decides for all, so a rank that lost its dump.json is an error. */
static const char *file_of_ranks(struct arena *arena, struct subfolders ranks)
{
    for (size_t i = 0; i < ranks.count; i++) {
        if (path_exists(path_join(arena, ranks.items[i].path, "dump.json")))
            break;
        if (path_exists(path_join(arena, ranks.items[i].path, "debug.json")))
            return "debug.json";
    }
    return "dump.json";
}

static bool pair_ranks(struct planner *planner, const struct dump_folder *target, const struct dump_folder *golden,
                       struct subfolder_pairs *pairs, struct error *err)
{
    struct arena *arena = planner->arena;

    *pairs = subfolders_pair(arena, planner->env, target->ranks, golden->ranks);
    if (!target->ranks.count || !golden->ranks.count)
        return dump_folder_reject(target->ranks.count ? golden : target, err);
    if (pairs->count)
        return true;
    const char *targets = subfolders_describe(arena, target->ranks),
               *goldens = subfolders_describe(arena, golden->ranks);
    if (target->ranks.count != golden->ranks.count)
        return error_set(err, "no rank in common: %s has %s, and %s has %s", target->path, targets, golden->path,
                         goldens);
    env_warn(planner->env, "no rank number in common, so ranks are paired by position: %s with %s", targets, goldens);
    for (; pairs->count < target->ranks.count; pairs->count++)
        pairs->items[pairs->count] =
            (struct subfolder_pair){&target->ranks.items[pairs->count], &golden->ranks.items[pairs->count]};
    return true;
}

static bool plan_step(struct planner *planner, const struct dump_folder *target, const struct dump_folder *golden,
                      const char *subfolder, struct error *err)
{
    struct arena *arena = planner->arena;
    const char *file = file_of_ranks(arena, target->ranks);
    struct subfolder_pairs ranks;

    if (!pair_ranks(planner, target, golden, &ranks, err))
        return false;
    for (size_t i = 0; i < ranks.count; i++) {
        const struct subfolder *t = ranks.items[i].target, *g = ranks.items[i].golden;
        VECTOR_PUSH(planner->pairs,
                    (struct planned_pair){unit_from_path(t->path), path_join(arena, t->path, file),
                                          path_join(arena, g->path, file), is_debug_file(file), subfolder, t->name});
    }
    return true;
}

static bool plan_root(struct planner *planner, const struct dump_folder *target, const struct dump_folder *golden,
                      const char *subfolder, struct error *err)
{
    struct arena *arena = planner->arena;
    struct subfolder_pairs steps = subfolders_pair(arena, planner->env, target->steps, golden->steps);

    if (steps.count == 0)
        return error_set(err,
                         "no step in common: %s has %s, and %s has %s; to compare unlike steps, name their folders",
                         target->path, target->steps.count ? subfolders_describe(arena, target->steps) : "none",
                         golden->path, golden->steps.count ? subfolders_describe(arena, golden->steps) : "none");
    for (size_t i = 0; i < steps.count; i++) {
        const struct subfolder *t = steps.items[i].target, *g = steps.items[i].golden;
        struct dump_folder target_step, golden_step;

        bool is_scanned = dump_folder_scan(arena, t->path, &target_step, err);
        if (is_scanned && !dump_folder_check_size(&target_step, steps.count, err))
            return false;
        if (is_scanned && dump_folder_scan(arena, g->path, &golden_step, err) &&
            plan_step(planner, &target_step, &golden_step, arena_printf(arena, "%s%s/", subfolder, t->name).data, err))
            continue;
        env_message(planner->env, MESSAGE_ERROR, "%s%s: %s", subfolder, t->name, err->text);
        planner->failed_step_count++;
    }
    return true;
}

static bool plan_mixed_root(struct planner *planner, const char *target, const char *golden, struct error *err)
{
    struct arena *arena = planner->arena;

    for (size_t i = 0; i < ARRAY_LEN(graph_modes); i++) {
        const char *t = path_join(arena, target, graph_modes[i]), *g = path_join(arena, golden, graph_modes[i]);
        struct dump_folder target_root, golden_root;

        if (path_is_folder(t) != path_is_folder(g))
            env_leave_out(planner->env, arena_printf(arena, "only one run has it: %s", path_is_folder(t) ? t : g).data);
        if (!path_is_folder(t) || !path_is_folder(g))
            continue;
        if (dump_folder_scan(arena, t, &target_root, err) && dump_folder_scan(arena, g, &golden_root, err) &&
            plan_root(planner, &target_root, &golden_root, path_join(arena, graph_modes[i], ""), err))
            continue;
        env_message(planner->env, MESSAGE_ERROR, "%s", err->text);
        planner->failed_step_count++;
    }
    return true;
}

static bool plan_inputs(struct planner *planner, const char *target, const char *golden, struct error *err)
{
    struct arena *arena = planner->arena;
    struct dump_folder t, g;
    enum input_kind kind, golden_kind;

    if (!classify(arena, target, &kind, &t, err) || !classify(arena, golden, &golden_kind, &g, err))
        return false;
    if (kind != golden_kind)
        return error_set(err, "%s is %s but %s is %s; give two of one kind", target, kind_names[kind], golden,
                         kind_names[golden_kind]);
    const char *file = t.has_debug && !t.has_dump ? "debug.json" : "dump.json";
    switch (kind) {
    case INPUT_FILE:
        return plan_files(planner, target, golden, err);
    case INPUT_RANK:
        return plan_files(planner, path_join(arena, target, file), path_join(arena, golden, file), err);
    case INPUT_STEP:
        return plan_step(planner, &t, &g, "", err);
    case INPUT_ROOT:
        return plan_root(planner, &t, &g, "", err);
    default:
        return plan_mixed_root(planner, target, golden, err);
    }
}

bool plan_build(struct arena *arena, struct job_env *env, const char *target, const char *golden, struct plan *plan,
                struct error *err)
{
    struct planner planner = {.arena = arena, .env = env};
    bool ok = plan_inputs(&planner, target, golden, err) &&
              (planner.pairs.count || error_set(err, "%s and %s have no rank that could be compared", target, golden));

    plan->count = planner.pairs.count;
    plan->pairs = arena_copy(arena, planner.pairs.items, plan->count * sizeof *plan->pairs);
    plan->failed_step_count = planner.failed_step_count;
    free(planner.pairs.items);
    return ok;
}

void plan_declare_units(const struct plan *plan, struct job_env *env)
{
    struct unit_id *units = xcalloc(plan->count, sizeof *units);

    for (size_t i = 0; i < plan->count; i++)
        units[i] = plan->pairs[i].unit;
    env_declare_units(env, units, plan->count);
    free(units);
}

const char *planned_pair_prefix(struct arena *arena, const struct planned_pair *pair, const char *stem)
{
    return arena_printf(arena, "%s%s_%s%s", pair->subfolder, stem, pair->rank_folder, *pair->rank_folder ? "_" : "")
        .data;
}

const char *planned_pair_label(struct arena *arena, const struct planned_pair *pair)
{
    return *pair->rank_folder ? arena_printf(arena, "%s%s: ", pair->subfolder, pair->rank_folder).data : "";
}
