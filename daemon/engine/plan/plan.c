#include "engine/plan/plan.h"

#include <assert.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/format.h"
#include "engine/model/recording.h"

enum { UNITS_MAX = 1 << 20 };

static const char *const extent_names[] = {
    [EXTENT_DUMP] = "a file",
    [EXTENT_RANK] = "the folder of one rank",
    [EXTENT_STEP] = "the folder of one step",
    [EXTENT_STEPS] = "a folder of steps",
    [EXTENT_MODES] = "a folder with graph/ or pynative/",
};

struct planner {
    struct plan *plan;
    struct arena *arena;
    struct job_env *env;
    const struct plan_request *request;
    const struct format *recordings; /* Theirs, once the runs are known to be recordings. Else NULL. */
    struct layout *layouts;          /* One for each run, or NULL. */
    struct found_layouts found;      /* Without those. */
    struct group_reports reports[RUN_COUNT];
    VECTOR(struct unit) units;
    uint32_t step_count;
    bool has_compared, has_healthy;
};

/* The same step or rank in each run. */
struct meeting {
    const struct run_part *parts[RUN_COUNT];
};

static void leave_out(struct planner *planner, const char *side, struct run_parts alone)
{
    if (alone.count == 0)
        return;
    const char *text =
        arena_printf(planner->arena, "only the %s run has %s: %s (in %.*s)", side, alone.count > 1 ? "them" : "it",
                     run_parts_describe(planner->arena, alone), STR_ARG(path_folder(str_from(alone.items->path))))
            .data;

    env_warn(planner->env, "not compared, since %s", text);
    if (!planner->plan->left_out)
        planner->plan->left_out = text;
}

static void leave_out_unfinished(struct planner *planner, const char *folder)
{
    const char *text = arena_printf(planner->arena, "the recorder has not finished the step in %s", folder).data;

    env_warn(planner->env, "not compared, since %s", text);
    planner->plan->left_out = planner->plan->left_out ? planner->plan->left_out : text;
}

/* Moves `at` on to the part of that number, if there is one. */
static const struct run_part *seek(struct run_parts parts, size_t *at, int64_t number)
{
    while (*at < parts.count && parts.items[*at].number < number)
        ++*at;
    return *at < parts.count && parts.items[*at].number == number ? &parts.items[*at] : NULL;
}

static struct run_parts parts_missing_from(struct arena *arena, struct run_parts parts, struct run_parts other)
{
    struct run_parts missing = {ARENA_ARRAY(arena, struct run_part, parts.count), 0};

    for (size_t i = 0, at = 0; i < parts.count; i++)
        if (!seek(other, &at, parts.items[i].number))
            missing.items[missing.count++] = parts.items[i];
    return missing;
}

/* One meeting for each of the target's parts. Equal numbers meet; ranks that share none meet by position. */
static struct meeting *meet(struct planner *planner, const struct run *runs, struct error *err)
{
    struct arena *arena = planner->arena;
    const struct run *target = &runs[SIDE_TARGET], *golden = &runs[SIDE_GOLDEN];
    struct meeting *meetings = ARENA_ARRAY(arena, struct meeting, target->parts.count);
    struct run_parts alone = parts_missing_from(arena, target->parts, golden->parts);
    bool by_position = golden->path && alone.count == target->parts.count;
    struct run_parts healthy = runs[SIDE_HEALTHY].parts;
    bool healthy_by_position = target->extent <= EXTENT_STEP && healthy.count == golden->parts.count &&
                               parts_missing_from(arena, healthy, golden->parts).count == healthy.count;

    if (by_position && target->extent > EXTENT_RANK) {
        const char *ours = run_parts_describe(arena, target->parts), *theirs = run_parts_describe(arena, golden->parts);
        bool are_ranks = target->extent == EXTENT_STEP;

        if (!are_ranks || target->parts.count != golden->parts.count || planner->request->is_strict) {
            error_set(err, "no %s in common: %s has %s, and %s has %s%s", are_ranks ? "rank" : "step", target->path,
                      ours, golden->path, theirs, are_ranks ? "" : "; to compare unlike steps, name their folders");
            return NULL;
        }
        env_warn(planner->env, "no rank number in common, so ranks are paired by position: %s with %s", ours, theirs);
    } else if (!by_position && golden->path) {
        leave_out(planner, "target", alone);
        leave_out(planner, "golden", parts_missing_from(arena, golden->parts, target->parts));
    }
    for (size_t i = 0, at[RUN_COUNT] = {0}; i < target->parts.count; i++) {
        const struct run_part **parts = meetings[i].parts;

        parts[SIDE_TARGET] = &target->parts.items[i];
        parts[SIDE_GOLDEN] =
            by_position ? &golden->parts.items[i] : seek(golden->parts, &at[SIDE_GOLDEN], parts[SIDE_TARGET]->number);
        if (parts[SIDE_GOLDEN])
            parts[SIDE_HEALTHY] = healthy_by_position ? &healthy.items[parts[SIDE_GOLDEN] - golden->parts.items]
                                                      : seek(healthy, &at[SIDE_HEALTHY], parts[SIDE_GOLDEN]->number);
    }
    return meetings;
}

static bool is_wanted(const struct planner *planner, const struct meeting *meeting)
{
    return meeting->parts[SIDE_GOLDEN] || !planner->request->paths[SIDE_GOLDEN] || planner->request->keeps_lone_units;
}

static bool add_ranks(struct planner *planner, const struct run *runs, struct error *err)
{
    const struct meeting *meetings = meet(planner, runs, err);

    for (size_t i = 0; meetings && i < runs[SIDE_TARGET].parts.count; i++) {
        struct unit unit = {0};

        memcpy(unit.ranks, meetings[i].parts, sizeof unit.ranks);
        if (is_wanted(planner, &meetings[i]))
            VECTOR_PUSH(planner->units, unit);
    }
    return meetings != NULL;
}

/* Runs that do not fit are only read, so that a damaged dump is named. Their ranks need no numbers in common. */
static void add_misfit_ranks(struct planner *planner, const struct run *runs)
{
    for (size_t i = 0; i < runs[SIDE_TARGET].parts.count; i++) {
        struct unit unit = {.ranks = {&runs[SIDE_TARGET].parts.items[i]}};

        for (enum side side = SIDE_GOLDEN; !i && side < RUN_COUNT; side++)
            unit.ranks[side] = runs[side].parts.count ? runs[side].parts.items : NULL;
        VECTOR_PUSH(planner->units, unit);
    }
}

static int order_by_rank(const void *first, const void *second)
{
    const struct unit *a = first, *b = second;

    return COMPARE(a->ranks[SIDE_TARGET]->number, b->ranks[SIDE_TARGET]->number);
}

static const struct replica *find_replicas(struct planner *planner, const struct run *run, enum side side,
                                           struct error *err)
{
    struct discovery *found = &planner->found.runs[side];

    /* The healthy run may lack the step that told the layouts. */
    if (!planner->layouts && !found->layout.rank_count) {
        *found = layout_discover(planner->arena, run->parts, planner->env->parallel);
        discovery_count_passes(found, run->parts);
    }
    if (!planner->layouts)
        return found_replicas(&planner->found, planner->arena, run, side, err);
    if (run->extent == EXTENT_RANK)
        run->parts.items->number = 0;
    if (!layout_check_ranks(&planner->layouts[side], run->path, run->parts, err))
        return NULL;

    struct replica *replicas =
        replicas_find(planner->arena, planner->env, &planner->layouts[side], run->parts, &planner->reports[side]);
    replicas->folds = planner->found.folds;
    replicas->copy_count = replicas->folds ? planner->layouts[side].mesh.sizes[AXIS_DATA] : 1;
    return replicas;
}

/* The first step that both runs have tells how they are laid out. Flags tell all but how the batch is cut. */
static void examine_layouts(struct planner *planner, const struct run *runs)
{
    const struct layout *stated = planner->layouts;
    enum layout_search search = planner->request->search;

    if (planner->has_compared || !runs[SIDE_GOLDEN].path || runs->is_debug)
        return;
    /* Recordings are never merged, and a glimpse of one would read all of it. */
    if (planner->recordings && runs[SIDE_TARGET].parts.count != runs[SIDE_GOLDEN].parts.count)
        env_warn(planner->env,
                 "the runs have different numbers of ranks (target: %zu; golden: %zu), so their ranks may not "
                 "answer to each other; drift diagnose compares such runs",
                 runs[SIDE_TARGET].parts.count, runs[SIDE_GOLDEN].parts.count);
    if (!stated && search && !planner->recordings && runs->extent != EXTENT_DUMP)
        layouts_find(&planner->found, &planner->plan->layouts, planner->arena, planner->env, runs, search);
    if (!stated || search != LAYOUTS_FOLD)
        return;
    const size_t *ours = stated[SIDE_TARGET].mesh.sizes, *theirs = stated[SIDE_GOLDEN].mesh.sizes;
    struct glimpse target = glimpse_take(runs[SIDE_TARGET].parts.items->dump),
                   golden = glimpse_take(runs[SIDE_GOLDEN].parts.items->dump);
    planner->found.folds = ours[AXIS_DATA] != theirs[AXIS_DATA] ||
                           glimpses_differ_in_batch(&target, ours[AXIS_TENSOR], &golden, theirs[AXIS_TENSOR]);
}

/* A job may have been started again on other ranks. Its weights and updates cannot be followed across that. */
static bool has_other_layouts(struct planner *planner, const struct run *runs)
{
    struct plan *plan = planner->plan;
    struct layout_report now = {0};

    if (!planner->has_compared || planner->layouts || planner->request->search != LAYOUTS_FOLD ||
        plan->layouts.misfit || !runs[SIDE_GOLDEN].path || runs->is_debug ||
        !layouts_have_changed(&planner->found, &now, planner->arena, planner->env, runs))
        return false;
    const char *text =
        arena_printf(planner->arena,
                     "the ranks or micro-batches of %s are not those of the first step (target: %s; golden: %s)",
                     runs->path, now.texts[SIDE_TARGET], now.texts[SIDE_GOLDEN])
            .data;
    env_warn(planner->env, "not compared, since %s", text);
    plan->left_out = plan->left_out ? plan->left_out : text;
    return true;
}

/* The i-th replica of the target meets the i-th of the golden run. */
static bool add_replicas(struct planner *planner, const struct run *runs, struct error *err)
{
    const struct replica *replicas[RUN_COUNT] = {0};

    for (enum side side = 0; side < RUN_COUNT; side++) {
        if (runs[side].path && !(replicas[side] = find_replicas(planner, &runs[side], side, err)))
            return false;
    }
    const struct replica *first = replicas[SIDE_TARGET];
    assert(first);
    size_t count = first->layout->mesh.sizes[AXIS_DATA] / first->copy_count;
    if (replicas[SIDE_HEALTHY] && !first->folds && replicas[SIDE_HEALTHY]->layout->mesh.sizes[AXIS_DATA] != count)
        return error_set(err, "--noise: %s is not laid out like the golden run", runs[SIDE_HEALTHY].path);
    for (size_t i = 0; i < count; i++) {
        struct unit unit = {0};

        for (enum side side = 0; side < RUN_COUNT; side++) {
            unit.replicas[side] = replicas[side] ? &replicas[side][i] : NULL;
            unit.ranks[side] = replicas[side] ? replicas[side][i].ranks : NULL;
        }
        VECTOR_PUSH(planner->units, unit);
    }
    qsort(planner->units.items + planner->units.count - count, count, sizeof *planner->units.items, order_by_rank);
    return true;
}

/* A folder without a number, beside rank0, has no place in a layout. */
static struct run_parts take_bare_rank(struct run *run)
{
    struct run_parts bare = {run->parts.items, run->parts.count && run->parts.items->number == BARE_RANK};

    if (bare.count)
        run->parts = (struct run_parts){run->parts.items + 1, run->parts.count - 1};
    return bare;
}

/* Recordings are compared token by token on whichever ranks, so a unit has all of them and needs no layout. */
static void add_whole_step(struct planner *planner, const struct run *runs)
{
    struct unit unit = {0};

    for (enum side side = 0; side < RUN_COUNT; side++) {
        const struct replica replica = {NULL, runs[side].parts.items, runs[side].parts.count, .copy_count = 1};

        unit.replicas[side] = replica.rank_count ? arena_copy(planner->arena, &replica, sizeof replica) : NULL;
        unit.ranks[side] = replica.rank_count ? replica.ranks : NULL;
        if (side < SIDE_COUNT && runs[SIDE_GOLDEN].path && runs->extent == EXTENT_STEP)
            planner->plan->layouts.texts[side] =
                replica.rank_count == 1 ? "one device"
                                        : arena_printf(planner->arena, "%zu ranks", replica.rank_count).data;
    }
    VECTOR_PUSH(planner->units, unit);
}

static bool add_step(struct planner *planner, const struct run *runs, const char *folder, struct error *err)
{
    const struct run *target = &runs[SIDE_TARGET];
    struct planned_step *step = ARENA_NEW(planner->arena, struct planned_step);
    struct run numbered[RUN_COUNT];
    struct run_parts bare[RUN_COUNT];

    memcpy(numbered, runs, sizeof numbered);
    for (enum side side = 0; side < RUN_COUNT; side++)
        bare[side] = take_bare_rank(&numbered[side]);
    bool is_whole = planner->plan->is_recorded;
    if (!is_whole && has_other_layouts(planner, numbered))
        return true;
    if (!is_whole)
        examine_layouts(planner, numbered);
    bool merges = planner->layouts || (planner->found.merges && runs[SIDE_GOLDEN].path);
    for (enum side side = 0; merges && side < SIDE_COUNT; side++)
        leave_out(planner, side == SIDE_TARGET ? "target" : "golden", bare[side]);
    *step = (struct planned_step){planner->step_count,
                                  folder,
                                  planner->units.count,
                                  0,
                                  merges ? numbered->parts : target->parts,
                                  planner->has_compared,
                                  runs[SIDE_GOLDEN].parts.count};
    if (is_whole)
        add_whole_step(planner, runs);
    else if (planner->plan->layouts.misfit && planner->request->search == LAYOUTS_FOLD)
        add_misfit_ranks(planner, runs);
    else if (!(merges ? add_replicas(planner, numbered, err) : add_ranks(planner, runs, err)))
        return false;
    for (size_t i = step->first_unit; i < planner->units.count; i++) {
        struct unit *unit = &planner->units.items[i];
        const struct run_part *rank = unit->ranks[SIDE_TARGET];
        bool has_ranks = target->extent == EXTENT_STEP;

        unit->index = i;
        unit->id =
            (struct unit_id){target->id.step, has_ranks || planner->layouts ? MAX(rank->number, 0) : target->id.rank};
        unit->step = step;
        unit->label = has_ranks ? arena_printf(planner->arena, "%s%s: ", folder, rank->name).data : "";
        if (is_whole && has_ranks && target->id.step != UNIT_UNKNOWN)
            unit->label = arena_printf(planner->arena, "step%jd: ", (intmax_t)target->id.step).data;
        planner->has_compared |= unit->ranks[SIDE_GOLDEN] || !planner->request->paths[SIDE_GOLDEN];
        planner->has_healthy |= unit->ranks[SIDE_HEALTHY] != NULL;
    }
    step->unit_count = planner->units.count - step->first_unit;
    planner->step_count++;
    planner->plan->is_debug |= target->is_debug;
    return true;
}

/* `extent` is what the level above leads one to expect, or EXTENT_NONE at the top. */
static bool open_side(struct planner *planner, const char *path, enum run_extent extent, struct run *runs,
                      enum side side, struct error *err)
{
    struct run *run = &runs[side], *target = &runs[SIDE_TARGET];

    /* An empty folder in a recording does not tell whose it is. */
    const struct format *format = planner->recordings ? planner->recordings
                                  : extent            ? format_of(path)
                                                      : format_of_input(path);

    if (!run_open_as(format, planner->arena, path, side == SIDE_TARGET ? NULL : target, run, err))
        return false;
    if (run->extent && run->format->is_checkpoint != target->format->is_checkpoint)
        return error_set(err, "%s is a checkpoint but %s is a %s; give two of one kind",
                         run->format->is_checkpoint ? path : target->path,
                         run->format->is_checkpoint ? target->path : path,
                         run->format->is_recording || target->format->is_recording ? "recording" : "dump");
    if (run->format->is_checkpoint && !planner->request->takes_checkpoints)
        return error_set(err, "%s is a checkpoint, which only diagnose and compare take", path);
    planner->plan->has_checkpoints = run->format->is_checkpoint;
    if (run->extent == EXTENT_NONE)
        return error_set(err, "%s", run->problem);
    if (extent && run->extent != extent)
        return error_set(err, "%s is %s, where %s is needed", path, extent_names[run->extent], extent_names[extent]);
    if (run->format->is_recording != target->format->is_recording)
        return error_set(err, "%s is a recording but %s is not; record both runs with drift record",
                         run->format->is_recording ? path : target->path,
                         run->format->is_recording ? target->path : path);
    if (run->format->is_recording && planner->layouts)
        return error_set(err,
                         "%s is a recording, which takes no --rank_size: drift diagnose compares recordings "
                         "however they are split, and a graph shows each of their ranks",
                         path);
    if (run->unfinished)
        leave_out_unfinished(planner, run->unfinished);
    if (run->extent != target->extent)
        return error_set(err, "%s is %s but %s is %s; give two of one kind", target->path, extent_names[target->extent],
                         path, extent_names[run->extent]);
    if (run->extent == EXTENT_DUMP && run->is_debug != target->is_debug)
        return error_set(err, "%s and %s are not of one kind: only one is a dump of level debug", target->path, path);
    if (!planner->request->is_strict && !planner->layouts)
        return true;
    if (run->extent == EXTENT_DUMP || run->extent == EXTENT_MODES)
        return error_set(err, "%s is %s; name the folder of a rank, of ranks or of steps", path,
                         extent_names[run->extent]);
    leave_out(planner, side == SIDE_TARGET ? "target" : "golden", take_bare_rank(run));
    return true;
}

static bool open_runs(struct planner *planner, const char *const *paths, enum run_extent extent, struct run *runs,
                      struct error *err)
{
    for (enum side side = 0; side < RUN_COUNT; side++)
        if (paths[side] && !open_side(planner, paths[side], extent, runs, side, err))
            return side == SIDE_HEALTHY ? error_prefix(err, "--noise") : false;
    return true;
}

/* A step that cannot be paired leaves the others their answer. */
static bool add_runs(struct planner *planner, const struct run *runs, const char *folder, struct error *err)
{
    const struct run *target = &runs[SIDE_TARGET];

    if (target->extent <= EXTENT_STEP)
        return add_step(planner, runs, folder, err);
    const struct meeting *meetings = meet(planner, runs, err);
    size_t wanted = 0;

    for (size_t i = 0; meetings && i < target->parts.count; i++)
        wanted += is_wanted(planner, &meetings[i]);
    for (size_t i = 0; meetings && i < target->parts.count; i++) {
        const char *name = arena_printf(planner->arena, "%s%s", folder, target->parts.items[i].name).data;
        const char *paths[RUN_COUNT];
        struct run parts[RUN_COUNT] = {0};

        if (!is_wanted(planner, &meetings[i]))
            continue;
        for (enum side side = 0; side < RUN_COUNT; side++)
            paths[side] = meetings[i].parts[side] ? meetings[i].parts[side]->path : NULL;
        bool is_open = open_runs(planner, paths, target->extent - 1, parts, err);
        if (is_open && target->extent == EXTENT_STEPS && wanted * parts->parts.count > UNITS_MAX)
            return error_set(err, "%s: %zu steps of %zu ranks are over the limit of %d in one job; name fewer steps",
                             parts->path, wanted, parts->parts.count, UNITS_MAX);
        if (is_open && add_runs(planner, parts, path_join(planner->arena, name, ""), err))
            continue;
        if (planner->request->is_strict || planner->layouts)
            return false;
        /* One that only the target has is already left out, and may be one that its trainer has just begun. */
        if (paths[SIDE_GOLDEN] || !runs[SIDE_GOLDEN].path) {
            env_message(planner->env, MESSAGE_ERROR, "%s: %s", name, err->text);
            planner->plan->failed_step_count++;
        }
    }
    return meetings != NULL;
}

/* Gives the other runs' steps the target's numbers, and drops those from before the target was resumed. */
static void align_steps(struct planner *planner, struct run *runs)
{
    if (planner->request->search != LAYOUTS_FOLD || runs->extent != EXTENT_STEPS || !runs[SIDE_GOLDEN].path)
        return;
    int64_t shift = planner->plan->step_shift = steps_find_shift(runs);

    for (struct run *run = &runs[SIDE_GOLDEN]; shift && run < runs + RUN_COUNT; run++) {
        for (size_t i = 0; i < run->parts.count; i++)
            run->parts.items[i].number -= shift;
        while (run->parts.count && run->parts.items->number < runs->parts.items->number)
            run->parts = (struct run_parts){run->parts.items + 1, run->parts.count - 1};
    }
}

static bool resolve_layouts(struct planner *planner, struct error *err)
{
    const struct plan_request *request = planner->request;

    if (!request->layouts || !layout_flags_given(request->layouts))
        return true;
    planner->layouts = ARENA_ARRAY(planner->arena, struct layout, RUN_COUNT);
    if (!layouts_resolve(request->layouts, request->paths[SIDE_GOLDEN] ? SIDE_COUNT : 1, planner->layouts, err))
        return false;
    size_t ours = planner->layouts[SIDE_TARGET].mesh.sizes[AXIS_DATA],
           theirs = planner->layouts[SIDE_GOLDEN].mesh.sizes[AXIS_DATA];
    if (request->paths[SIDE_GOLDEN] && ours != theirs && request->search != LAYOUTS_FOLD)
        return error_set(err,
                         "the target has a data-parallel (DP) size of %zu and the golden run of %zu; "
                         "--rank_size / (--tp x --pp) must be the same for both",
                         ours, theirs);
    planner->layouts[SIDE_HEALTHY] = planner->layouts[SIDE_GOLDEN];
    planner->layouts[SIDE_HEALTHY].side = "healthy run";
    return true;
}

bool plan_build(struct plan *plan, struct arena *arena, struct job_env *env, const struct plan_request *request,
                struct error *err)
{
    struct planner planner = {.plan = plan, .arena = arena, .env = env, .request = request};
    const char *const *paths = request->paths;
    struct run runs[RUN_COUNT] = {0};

    *plan = (struct plan){0};
    bool ok = resolve_layouts(&planner, err) && open_runs(&planner, paths, EXTENT_NONE, runs, err);
    if (ok) {
        plan->has_recordings = runs->format->is_recording;
        plan->is_recorded = plan->has_recordings && request->search == LAYOUTS_FOLD;
        planner.recordings = plan->has_recordings ? runs->format : NULL;
        align_steps(&planner, runs);
        ok = add_runs(&planner, runs, "", err);
    }
    plan->extent = runs[SIDE_TARGET].extent;
    plan->count = planner.units.count;
    plan->units = arena_copy(arena, planner.units.items, plan->count * sizeof *plan->units);
    free(planner.units.items);
    if (ok && !planner.has_compared)
        return error_set(err, "%s and %s have no rank that could be compared", paths[SIDE_TARGET],
                         paths[paths[SIDE_GOLDEN] ? SIDE_GOLDEN : SIDE_TARGET]);
    if (ok && paths[SIDE_HEALTHY] && !planner.has_healthy)
        return error_set(err, "--noise: %s has none of the steps and ranks that are compared", paths[SIDE_HEALTHY]);
    return ok;
}

void plan_fini(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free(plan->units[i].failure);
}

void plan_declare(const struct plan *plan, struct job_env *env)
{
    struct unit_id *ids = xcalloc(plan->count, sizeof *ids);

    for (size_t i = 0; i < plan->count; i++)
        ids[i] = plan->units[i].id;
    env_declare_units(env, ids, plan->count);
    free(ids);
}

const char *unit_file_prefix(struct arena *arena, const struct unit *unit, const char *stem)
{
    const char *rank = *unit->label ? unit->ranks[SIDE_TARGET]->name : "";

    return arena_printf(arena, "%s%s_%s%s", unit->step->folder, stem, rank, *rank ? "_" : "").data;
}

void unit_report_lacks(const struct unit *unit, enum side side, const struct dump *dump, struct job_env *env)
{
    const struct recording *recording = dump->recording;
    size_t ranks = side == SIDE_TARGET ? unit->step->world.count : unit->step->golden_rank_count;

    if (!recording)
        return;
    for (const struct str *lack = recording->lacks; lack < recording->lacks + recording->lack_count; lack++)
        env_warn(env, "%s: the recording is not complete. %.*s", dump->folder, STR_ARG(*lack));
    if (recording->lack_count)
        summary_add_gap(&env->summary, unit->id, dump->folder, "the recording is not complete. %.*s",
                        STR_ARG(*recording->lacks));
    if (!*unit->label || unit->index != unit->step->first_unit || (int64_t)ranks >= recording->world_size)
        return;
    char *step = xstrdup_str(path_folder(str_from(dump->folder)));
    env_warn(env, "%s: holds only %zu of the run's %jd ranks", step, ranks, (intmax_t)recording->world_size);
    summary_add_gap(&env->summary, unit->id, step, "it holds only %zu of the run's %jd ranks", ranks,
                    (intmax_t)recording->world_size);
    free(step);
}

void plan_report_gaps(const struct plan *plan, struct job_env *env, const char *target)
{
    if (plan->left_out)
        summary_add_gap(&env->summary, (struct unit_id){UNIT_UNKNOWN, UNIT_UNKNOWN}, target,
                        "a part was not compared, since %s", plan->left_out);
    for (const struct unit *unit = plan->units; unit < plan->units + plan->count; unit++) {
        const char *ours = unit->ranks[SIDE_TARGET]->dump, *theirs = unit->ranks[SIDE_GOLDEN]->dump;

        if (path_is_same(ours, theirs)) {
            env_warn(env, "%s and %s are one dump, so comparing them shows nothing", ours, theirs);
            summary_add_gap(&env->summary, unit->id, ours, "it was compared with itself");
            return;
        }
    }
}
