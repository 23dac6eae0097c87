#include "engine/plan/layouts.h"

#include "engine/formats/format.h"

/* Runs that look alike are still examined up to this many ranks, to say how they are split. */
enum { RANKS_DESCRIBED_MAX = 32, STEPS_SEARCHED_MAX = 1000 };

/* The first ranks tell the axis that changes fastest, and the last one a pipeline. */
static bool look_alike(struct run_parts target, struct run_parts golden)
{
    const size_t samples[] = {0, 1, target.count - 1};

    for (size_t i = 0; target.count == golden.count && i < MIN(target.count, ARRAY_LEN(samples)); i++) {
        struct glimpse ours = glimpse_take(target.items[samples[i]].dump),
                       theirs = glimpse_take(golden.items[samples[i]].dump);

        if (!glimpses_fit(&ours, &theirs) || ours.has_sends != theirs.has_sends ||
            ours.expert.count != theirs.expert.count ||
            fabs(ours.expert.stats[STAT_MAX] / theirs.expert.stats[STAT_MAX] - 1) > 0.01)
            return false;
    }
    return target.count == golden.count;
}

static bool splits_alike(const struct discovery *a, const struct discovery *b)
{
    return memcmp(a->layout.mesh.sizes, b->layout.mesh.sizes, sizeof a->layout.mesh.sizes) == 0 &&
           memcmp(a->order, b->order, a->layout.rank_count * sizeof *a->order) == 0;
}

static size_t copies_of(const struct discovery *run)
{
    return run->layout.mesh.sizes[AXIS_DATA];
}

/* Returns why the runs cannot be compared, or NULL. Runs that are not merged meet rank by rank. */
static const char *choose(struct found_layouts *found, const struct run *runs, size_t *passes)
{
    struct discovery *target = &found->runs[SIDE_TARGET], *golden = &found->runs[SIDE_GOLDEN];
    bool fit = glimpses_fit(&target->first, &golden->first);

    if (!target->first.first_module || !golden->first.first_module)
        return NULL;
    if (target->lacks_ranks != golden->lacks_ranks && !fit)
        return "one of them has ranks that were not dumped. Dump all ranks";
    if (!target->order || !golden->order)
        return fit ? NULL
                   : "the ranks of one make no whole copies of the model. Dump all ranks, or give --rank_size, --tp "
                     "and --pp";
    bool batches_differ = glimpses_differ_in_batch(&target->first, target->layout.mesh.sizes[AXIS_TENSOR],
                                                   &golden->first, golden->layout.mesh.sizes[AXIS_TENSOR]);
    if (splits_alike(target, golden) && !batches_differ && target->spreads_experts == golden->spreads_experts)
        return NULL;

    for (enum side side = 0; side < RUN_COUNT; side++)
        passes[side] = runs[side].path ? discovery_count_passes(&found->runs[side], runs[side].parts) : 0;
    /* With equal micro-batches, fewer in all means that ranks were left out of one dump. */
    bool is_a_part = !batches_differ && copies_of(target) != copies_of(golden) &&
                     copies_of(target) * passes[SIDE_TARGET] != copies_of(golden) * passes[SIDE_GOLDEN];
    if (is_a_part)
        return fit ? NULL : "the dumps hold different numbers of micro-batches. Dump all ranks";
    found->merges = true;
    found->folds =
        batches_differ || copies_of(target) != copies_of(golden) || target->spreads_experts != golden->spreads_experts;
    return NULL;
}

static const char *describe(struct arena *arena, const struct discovery *run, size_t passes)
{
    const char *ranks = discovery_describe(arena, run);

    return passes > 1 ? arena_printf(arena, "%s, %zu micro-batches", ranks, passes).data : ranks;
}

void layouts_find(struct found_layouts *found, struct layout_report *report, struct arena *arena, struct job_env *env,
                  const struct run *runs, enum layout_search search)
{
    size_t *passes = found->pass_counts;
    bool is_described = search == LAYOUTS_FOLD && runs->parts.count <= RANKS_DESCRIBED_MAX;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        found->rank_counts[side] = runs[side].parts.count;
    if (!is_described && look_alike(runs[SIDE_TARGET].parts, runs[SIDE_GOLDEN].parts))
        return;
    for (enum side side = 0; side < RUN_COUNT; side++)
        if (runs[side].path)
            found->runs[side] = layout_discover(arena, runs[side].parts, env->parallel);
    const char *problem = choose(found, runs, passes);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        report->texts[side] = describe(arena, &found->runs[side], passes[side]);
    report->spreads_experts = found->runs[SIDE_TARGET].spreads_experts || found->runs[SIDE_GOLDEN].spreads_experts;

    if (problem)
        report->misfit = arena_printf(arena, "The runs are split in different ways, and %s.", problem).data;
    if (search == LAYOUTS_FOLD || (search == LAYOUTS_MERGE && found->merges && !found->folds))
        return;
    if (found->merges || problem)
        env_warn(env,
                 "the runs are split in different ways (target: %s; golden: %s), so their ranks do not answer to each "
                 "other; drift diagnose compares such runs",
                 report->texts[SIDE_TARGET], report->texts[SIDE_GOLDEN]);
    found->merges = found->folds = false;
}

bool layouts_have_changed(const struct found_layouts *found, struct layout_report *report, struct arena *arena,
                          struct job_env *env, const struct run *runs)
{
    const struct run_parts target = runs[SIDE_TARGET].parts, golden = runs[SIDE_GOLDEN].parts;
    bool has_same_ranks =
        target.count == found->rank_counts[SIDE_TARGET] && golden.count == found->rank_counts[SIDE_GOLDEN];
    struct found_layouts now = {0};

    if (!target.count || !golden.count || (has_same_ranks && found->folds))
        return false;
    struct glimpse ours = glimpse_take(target.items->dump), theirs = glimpse_take(golden.items->dump);
    if (has_same_ranks &&
        (found->merges ? !glimpses_differ_in_batch(&ours, found->runs[SIDE_TARGET].layout.mesh.sizes[AXIS_TENSOR],
                                                   &theirs, found->runs[SIDE_GOLDEN].layout.mesh.sizes[AXIS_TENSOR])
                       : glimpses_fit(&ours, &theirs)))
        return false;
    layouts_find(&now, report, arena, env, runs, LAYOUTS_FOLD);
    /* Runs that are cut alike, and whose batches have other shapes, read other data. */
    bool is_cut_alike = copies_of(&now.runs[SIDE_TARGET]) == copies_of(&now.runs[SIDE_GOLDEN]) &&
                        now.pass_counts[SIDE_TARGET] == now.pass_counts[SIDE_GOLDEN];
    return report->misfit || (found->merges && !has_same_ranks) ||
           (now.folds ? !is_cut_alike : now.merges != found->merges);
}

const struct replica *found_replicas(const struct found_layouts *found, struct arena *arena, const struct run *run,
                                     enum side side, struct error *err)
{
    const struct discovery *own = &found->runs[side];
    const struct layout *layout = arena_copy(arena, &own->layout, sizeof *layout);

    if (!own->order || run->parts.count != layout->rank_count) {
        error_set(err, "%s has %zu ranks, which do not make the layout of the first step", run->path, run->parts.count);
        return NULL;
    }
    size_t copies = copies_of(own), size = layout->rank_count / copies;
    struct run_part *ranks = ARENA_ARRAY(arena, struct run_part, layout->rank_count);
    struct replica *replicas = ARENA_ARRAY(arena, struct replica, copies);
    for (size_t i = 0; i < layout->rank_count; i++)
        ranks[i] = run->parts.items[own->order[i]];
    for (size_t i = 0; i < copies; i++)
        replicas[i] = (struct replica){layout, ranks + i * size, size, found->folds ? copies : 1, found->folds};
    return replicas;
}

static struct glimpse glimpse_step(const struct run_part *step)
{
    struct arena scratch = {0};
    struct glimpse glimpse = {0};
    struct error ignored;
    struct run run;

    if (run_open(&scratch, step->path, NULL, &run, &ignored) && run.extent == EXTENT_STEP)
        glimpse = glimpse_take(run.parts.items->dump);
    arena_free(&scratch);
    return glimpse;
}

/* How well a step of the golden run fits the target's first. */
struct step_fit {
    double distance;
    bool has_same_data;
};

static struct step_fit fit_of(const struct glimpse *ours, const struct run_part *step)
{
    struct glimpse theirs = glimpse_step(step);

    return (struct step_fit){glimpses_distance(ours, &theirs),
                             ours->input.count == theirs.input.count &&
                                 fabs(ours->output.stats[STAT_NORM] / theirs.output.stats[STAT_NORM] - 1) < 0.005 &&
                                 fabs(ours->output.stats[STAT_MEAN] / theirs.output.stats[STAT_MEAN] - 1) < 0.1};
}

int64_t steps_find_shift(const struct run *runs)
{
    /* Conversions of the dtype leave weights this near each other, and a copy of a checkpoint leaves none apart. */
    const double near = 0.02, same = 1e-6;
    struct run_parts own = runs[SIDE_TARGET].parts, steps = runs[SIDE_GOLDEN].parts;
    const struct run_part *first = own.items, *other = steps.items, *best = NULL;

    /* The first step that both runs have is the one to ask, and else the target's first. */
    while (first < own.items + own.count && other < steps.items + steps.count && first->number != other->number)
        if (first->number < other->number)
            first++;
        else
            other++;
    bool has_namesake = first < own.items + own.count && other < steps.items + steps.count;
    if (has_namesake && steps.count == 1)
        return 0;
    first = has_namesake ? first : own.items;

    struct glimpse ours = glimpse_step(first);
    struct step_fit namesake = has_namesake ? fit_of(&ours, other) : (struct step_fit){INFINITY, false};
    struct step_fit nearest = {INFINITY, false};
    double runner_up = INFINITY;
    for (size_t i = 0; namesake.distance > same && i < MIN(steps.count, STEPS_SEARCHED_MAX); i++) {
        struct step_fit fit = fit_of(&ours, &steps.items[i]);

        runner_up = MIN(runner_up, MAX(fit.distance, nearest.distance));
        if (fit.distance < nearest.distance) {
            best = &steps.items[i];
            nearest = fit;
        }
    }
    bool is_clear = (isfinite(runner_up) && nearest.distance < runner_up / 2) || nearest.has_same_data ||
                    own.count + steps.count == 2;
    if (!best || !is_clear || nearest.distance > near || (namesake.has_same_data && !nearest.has_same_data))
        return 0;
    return best->number - first->number;
}
