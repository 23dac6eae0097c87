#include "engine/diagnose/unit.h"

#include "engine/diagnose/align.h"
#include "engine/diagnose/findings.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/layouts/batches.h"
#include "engine/diagnose/layouts/hand_over.h"
#include "engine/diagnose/quantised.h"
#include "engine/diagnose/updates.h"
#include "engine/formats/format.h"

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE 0.7

/* One side of the unit. All but the golden one get a trace. */
struct loaded_run {
    struct pair_side side;
    struct trace trace;
    struct assembly assembly; /* These two only for a replica. */
    struct whole_values wholes;
};

struct unit_runs {
    const struct diagnose_job *job;
    const struct open_unit *open;
    const struct unit *unit;
    bool is_assembled;
    struct loaded_run runs[RUN_COUNT];
};

static const char *path_of(const struct unit *unit, enum side side)
{
    return unit->ranks[side] ? unit->ranks[side]->dump : NULL;
}

static bool check_size(const struct dump *dump, struct error *err)
{
    if (dump->value_count >= NO_INDEX / 2)
        return error_set(err, "%s: has more than %u values", dump->path, NO_INDEX / 2);
    return dump->value_count ||
           error_set(err, "%s: holds no values; the job was probably killed before it wrote them", dump->path);
}

static bool load_dump(struct pair_side *side, struct arena *arena, const char *path,
                      const struct read_progress *progress, struct error *err)
{
    const struct dump *dump = dump_load(arena, path, progress, err);

    *side = (struct pair_side){dump, NULL};
    if (dump && !str_equal(dump->task, STR("statistics")) && !str_equal(dump->task, STR("tensor")))
        return error_set(err,
                         "%s: the task is \"%.*s\", which records no values; dump with the task statistics or tensor",
                         dump->path, STR_ARG(dump->task));
    return dump && check_size(dump, err);
}

static struct tree *load_with_modules(struct arena *arena, const struct run_part *rank, struct error *err)
{
    struct pair_side side;

    if (!load_dump(&side, arena, rank->dump, NULL, err) || !pair_side_load(&side, arena, NULL, NULL, err))
        return NULL;
    for (size_t i = 0; side.tree->listed_count && i < side.dump->call_count; i++)
        if (call_is_module(&side.dump->calls[i]))
            return side.tree;
    error_set(err, "%s: has no modules, by which layouts are merged; dump at level L0 or mix", side.dump->path);
    return NULL;
}

/* One part of the model, on all the data-parallel ranks that hold it. */
struct copies {
    const struct replica *replica;
    bool flattens;
    const struct run_part *first;
};

static struct tree *load_copy(void *context, struct arena *arena, size_t copy, struct error *err)
{
    const struct copies *copies = context;

    return load_with_modules(arena, copies->first + copy * copies->replica->rank_count, err);
}

static struct tree *load_rank_of_replica(void *context, struct arena *arena, const struct run_part *rank,
                                         struct error *err)
{
    struct copies copies = *(const struct copies *)context;
    const struct fold_request request = {load_copy, &copies, copies.replica->copy_count,
                                         copies.replica->layout->chunk_count, copies.flattens};

    copies.first = rank;
    return copies.replica->folds ? tree_fold(arena, &request, err) : load_with_modules(arena, rank, err);
}

static bool assemble(struct unit_runs *unit, enum side side, struct arena *arenas, struct error *err)
{
    const struct replica *const *replicas = unit->unit->replicas;
    struct loaded_run *run = &unit->runs[side];
    const size_t *ours = replicas[SIDE_TARGET]->layout->mesh.sizes, *theirs = replicas[SIDE_GOLDEN]->layout->mesh.sizes;
    const struct assembly_options options = {
        load_rank_of_replica,
        &(struct copies){replicas[side], .flattens = ours[AXIS_TENSOR] != theirs[AXIS_TENSOR]},
        .by_passes = ours[AXIS_PIPELINE] > 1 || theirs[AXIS_PIPELINE] > 1,
        .model_only = true,
        .keeps_optimizer = replicas[SIDE_TARGET]->rank_count == 1 && replicas[SIDE_GOLDEN]->rank_count == 1,
    };

    if (!assembly_make(&run->assembly, arenas, replicas[side], &options, unit->job->env->parallel, err))
        return false;
    run->side = (struct pair_side){run->assembly.tree->dump, run->assembly.tree};
    return check_size(run->side.dump, err);
}

/* The target's tree goes where the judge's memory will, and the golden run's may not be needed. */
static bool load_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    struct unit_runs *unit = context;
    struct pair_side *loaded = &unit->runs[side].side;

    if (!unit->unit->ranks[side])
        return true;
    if (unit->is_assembled)
        return assemble(unit, side, arena, err);
    return load_dump(loaded, arena, path_of(unit->unit, side), progress, err) &&
           (side == SIDE_GOLDEN ||
            pair_side_load(loaded, side == SIDE_TARGET ? unit->open->arena : arena, unit->job->mapping, NULL, err));
}

static bool load(struct unit_runs *unit, struct error *err)
{
    const struct pair_policy policy = {PAIR_BY_STRUCTURE, .mapping = unit->job->mapping};
    struct pair_side *golden = &unit->runs[SIDE_GOLDEN].side;

    if (!unit_read(unit->open, READ_SHARE / 2, load_side, unit, err))
        return false;
    if (!golden->dump)
        return true;
    for (const struct loaded_run *run = unit->runs; run < unit->runs + RUN_COUNT; run++)
        if (run->side.dump && !dump_pair_check_checksums(run->side.dump, golden->dump, err))
            return false;
    bool needs_tree =
        unit->unit->ranks[SIDE_HEALTHY] || pairing_needs_trees(&policy, unit->runs->side.dump, golden->dump);
    return golden->tree || !needs_tree ||
           pair_side_load(golden, unit->open->sides[SIDE_GOLDEN], policy.mapping, NULL, err);
}

/* Makes the side's trace. `reused` is as in trace_align(). `record` learns of unreadable files, and may be NULL. */
static void compare(struct unit_runs *unit, enum side side, struct arena *reused, struct unit_record *record)
{
    const struct diagnose_job *job = unit->job;
    struct loaded_run *run = &unit->runs[side], *golden = &unit->runs[SIDE_GOLDEN];
    struct error first;

    run->trace = trace_align(unit->open->sides[side], run->side, golden->side,
                             side == SIDE_TARGET ? job->mapping : NULL, reused);
    bool folds = unit->is_assembled && run->assembly.replica->folds;
    if (folds)
        batches_remove_scale(&run->trace, unit->open->sides[side], &run->assembly, &golden->assembly);
    size_t unread = unit->is_assembled ? whole_values_measure(&run->wholes, &run->trace, &run->assembly,
                                                              &golden->assembly, job->meter, &first)
                                       : trace_measure_elements(&run->trace, job->meter, &first);
    run->trace.batch.skips_experts = folds && job->spreads_experts;
    if (folds)
        batches_settle(&run->trace, unit->open->sides[side], &run->wholes, &run->assembly, &golden->assembly);
    if (!unread)
        return;
    env_warn(job->env, "%s%zu tensor%s judged by statistics alone; the first: %s", unit->unit->label, unread,
             unread == 1 ? " is" : "s are", first.text);
    if (record)
        record->shortfalls[SHORTFALL_FILES] =
            xasprintf("%zu tensor file%s could not be compared; the first: %s. Copy or dump them again.", unread,
                      unread == 1 ? "" : "s", first.text);
}

static float healthy_error_of(const struct value_pair *value)
{
    if (value->content == CONTENT_OTHER)
        return scalar_equal(&value->target->form->scalar, &value->golden->form->scalar) ? 0 : 1;
    return value->gap == GAP_UNKNOWN ? -1
                                     : MAX(value->error, value->gap == GAP_COUNT || value->bits_differ ? 0x1p-24F : 0);
}

/* Another model, other weights or another batch would pass for noise, and excuse every fault. */
static void warn_if_unlike(const struct unit_runs *unit, const struct trace *healthy)
{
    size_t tensors = 0, alike = 0;

    for (const struct value_pair *value = healthy->values; value < healthy->values + healthy->value_count; value++) {
        bool is_result = value->content == CONTENT_FLOATS && value->is_output;

        tensors += is_result;
        alike += is_result && value->golden && value->error < method.healthy_error_most;
    }
    if (2 * alike < tensors)
        env_warn(
            unit->job->env,
            "%s--noise: only %zu of the %zu results in %s are near the golden run's; if it is no healthy run of the "
            "same weights and batch, it hides faults",
            unit->unit->label, alike, tensors, healthy->target->path);
}

/* The golden value of a pair as its dump has it, before a whole takes its place. */
static const struct value *dumped_golden(const struct loaded_run *run, size_t index)
{
    return run->wholes.items ? run->wholes.items[index].golden : run->trace.values[index].golden;
}

/* Gives each value pair the error that the healthy run has against the same golden value. */
static bool add_healthy_errors(struct unit_runs *unit, struct error *err)
{
    struct loaded_run *target = &unit->runs[SIDE_TARGET], *healthy = &unit->runs[SIDE_HEALTHY];
    struct map by_golden;

    compare(unit, SIDE_HEALTHY, NULL, NULL);
    warn_if_unlike(unit, &healthy->trace);
    map_init(&by_golden, unit->open->sides[SIDE_HEALTHY], healthy->trace.value_count);
    for (size_t i = 0; i < healthy->trace.value_count; i++) {
        const struct value *golden = dumped_golden(healthy, i);

        if (healthy->trace.values[i].golden)
            map_put_copy(&by_golden, STR_BYTES(golden), NULL)->pointer = &healthy->trace.values[i];
    }
    for (size_t i = 0; i < target->trace.value_count; i++) {
        const struct value *golden = dumped_golden(target, i);
        const struct value_pair *twin = map_get(&by_golden, STR_BYTES(golden));

        if (twin && target->trace.values[i].golden)
            target->trace.values[i].healthy_error = healthy_error_of(twin);
    }
    return by_golden.count || error_set(err, "nothing in %s pairs with %s, so it shows no noise",
                                        healthy->trace.target->path, healthy->trace.golden->path);
}

static bool judge(struct unit_runs *unit, struct unit_record **records, struct error *err)
{
    const struct diagnose_job *job = unit->job;
    const struct planned_step *step = unit->unit->step;
    const struct diagnose_sink *sink = &job->options->sink;
    struct loaded_run *target = &unit->runs[SIDE_TARGET], *golden = &unit->runs[SIDE_GOLDEN];
    struct arena *arena = unit->open->arena;

    env_progress(job->env, unit->unit->index, "pair", READ_SHARE);
    const struct comm_position *positions =
        record_add_communication(*records, unit->open->sides[SIDE_TARGET], target->side.tree,
                                 unit->is_assembled ? (struct run_parts){0} : step->world);
    const uint32_t *modules = sink->take_rank && !unit->is_assembled
                                  ? tree_list_modules(unit->open->sides[SIDE_TARGET], target->side.tree)
                                  : NULL;
    compare(unit, SIDE_TARGET, arena, *records);
    if (unit->unit->ranks[SIDE_HEALTHY] && !add_healthy_errors(unit, err))
        return false;

    trace_allow_for_quantisation(&target->trace);

    struct handing handing = {arena,      &target->assembly, &golden->assembly, &target->wholes,
                              job->meter, load_with_modules, .records = records};
    if (unit->is_assembled)
        handing_begin(&handing, &target->trace);
    env_progress(job->env, unit->unit->index, "judge", (1 + READ_SHARE) / 2);
    struct judge_options options = {step->follows_a_step || job->follows_a_step, job->accept, step->world.count,
                                    step->golden_rank_count};
    struct judgement judgement = trace_judge(arena, &target->trace, &options);
    record_fill(*records, arena, &judgement, positions, job->meter);
    if (job->has_several_steps)
        updates_list_weights(*records, &judgement);
    records[0]->shortfalls[SHORTFALL_SAME_FILES] = shortfall_of_paths(
        path_of(unit->unit, SIDE_TARGET), path_of(unit->unit, SIDE_GOLDEN), path_of(unit->unit, SIDE_HEALTHY));
    if (unit->is_assembled)
        return hand_over(&handing, &judgement, step->world, sink, err);
    const struct judged_rank rank = {unit->unit->id, target->side.dump, modules, &judgement, .world = step->world};
    if (sink->take_rank && !sink->take_rank(sink->context, &rank, err))
        return false;
    record_add_sources(*records, &target->trace, arena);
    return true;
}

bool diagnose_unit(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                   struct error *err)
{
    struct unit_runs unit = {job, open, open->unit, .is_assembled = open->unit->replicas[SIDE_TARGET] != NULL};
    bool ok = load(&unit, err) && judge(&unit, records, err);

    for (enum side side = 0; side < RUN_COUNT; side++)
        whole_values_fini(&unit.runs[side].wholes);
    return ok;
}
