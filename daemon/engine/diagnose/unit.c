#include "engine/diagnose/unit.h"

#include "engine/diagnose/accept.h"
#include "engine/diagnose/findings.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/sink.h"
#include "engine/formats/format.h"
#include "engine/tensor/metrics.h"

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE 0.7

struct loading {
    const struct diagnose_job *job;
    const struct unit *unit;
    const struct open_unit *open;
    struct pair_side sides[RUN_COUNT];
};

bool diagnose_job_init(struct diagnose_job *job, struct arena *arena, const struct diagnose_options *options,
                       struct job_env *env, struct error *err)
{
    *job = (struct diagnose_job){.options = options, .env = env, .meter = ARENA_NEW(arena, struct meter)};
    meter_init(job->meter, env->parallel);
    const char *paths[] = {options->api_mapping, options->cell_mapping, options->layer_mapping, options->data_mapping};
    return mapping_load(&job->mapping, arena, paths, env, err) &&
           (!options->accept || (job->accept = accept_list_load(arena, options->accept, err)));
}

void diagnose_job_fini(struct diagnose_job *job)
{
    meter_fini(job->meter);
}

static const char *path_of(const struct unit *unit, enum side side)
{
    return unit->ranks[side] ? unit->ranks[side]->dump : NULL;
}

static bool load_dump(struct pair_side *side, struct arena *arena, const char *path,
                      const struct read_progress *progress, struct error *err)
{
    const struct dump *dump = dump_load(arena, path, progress, err);

    *side = (struct pair_side){dump, NULL};
    if (!dump)
        return false;
    if (!str_equal(dump->task, STR("statistics")) && !str_equal(dump->task, STR("tensor")))
        return error_set(err,
                         "%s: the task is \"%.*s\", which records no values; dump with the task statistics or tensor",
                         dump->path, STR_ARG(dump->task));
    if (dump->value_count >= NO_INDEX / 2)
        return error_set(err, "%s: has more than %u values", dump->path, NO_INDEX / 2);
    return dump->value_count ||
           error_set(err, "%s: holds no values; the job was probably killed before it wrote them", dump->path);
}

bool side_load(struct pair_side *side, struct arena *arena, const char *path, struct error *err)
{
    return load_dump(side, arena, path, NULL, err) && pair_side_load(side, arena, NULL, NULL, err);
}

/* The target's tree goes where the judge's memory will, and the golden run's may not be needed. */
static bool load_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    struct loading *loading = context;
    struct pair_side *loaded = &loading->sides[side];
    const char *path = path_of(loading->unit, side);

    return !path || (load_dump(loaded, arena, path, progress, err) &&
                     (side == SIDE_GOLDEN || pair_side_load(loaded, side == SIDE_TARGET ? loading->open->arena : arena,
                                                            loading->job->mapping, NULL, err)));
}

static bool load(struct loading *loading, struct error *err)
{
    const struct pair_policy policy = {PAIR_BY_STRUCTURE, .mapping = loading->job->mapping};
    struct pair_side *sides = loading->sides, *golden = &sides[SIDE_GOLDEN];

    if (!unit_read(loading->open, READ_SHARE / 2, load_side, loading, err))
        return false;
    for (size_t side = 0; golden->dump && side < RUN_COUNT; side++)
        if (sides[side].dump && !dump_pair_check_checksums(sides[side].dump, golden->dump, err))
            return false;
    return !golden->dump ||
           (!sides[SIDE_HEALTHY].dump && !pairing_needs_trees(&policy, sides[SIDE_TARGET].dump, golden->dump)) ||
           pair_side_load(golden, loading->open->sides[SIDE_GOLDEN], policy.mapping, NULL, err);
}

void record_unread(struct unit_record *record, struct job_env *env, const char *label, size_t count,
                   const struct error *first)
{
    if (!count)
        return;
    env_warn(env, "%s%zu tensor%s judged by statistics alone; the first: %s", label, count,
             count == 1 ? " is" : "s are", first->text);
    if (record)
        record->shortfalls[SHORTFALL_FILES] =
            xasprintf("%zu tensor file%s could not be compared; the first: %s. Copy or dump them again.", count,
                      count == 1 ? "" : "s", first->text);
}

static void measure_elements(const struct loading *loading, struct trace *trace, struct unit_record *record)
{
    struct error err;
    size_t unread = trace_measure_elements(trace, loading->job->meter, &err);

    record_unread(record, loading->job->env, loading->unit->label, unread, &err);
}

float healthy_error_of(const struct value_pair *value)
{
    if (value->content == CONTENT_OTHER)
        return scalar_equal(&value->target->form->scalar, &value->golden->form->scalar) ? 0 : 1;
    return value->gap == GAP_UNKNOWN ? -1
                                     : MAX(value->error, value->gap == GAP_COUNT || value->bits_differ ? 0x1p-24F : 0);
}

/* Another model, other weights or another batch would pass for noise, and excuse every fault. */
static void warn_if_unlike(const struct loading *loading, const struct trace *healthy)
{
    size_t tensors = 0, alike = 0;

    for (const struct value_pair *value = healthy->values; value < healthy->values + healthy->value_count; value++) {
        bool is_result = value->content == CONTENT_FLOATS && value->is_output;

        tensors += is_result;
        alike += is_result && value->golden && value->error < method.healthy_error_most;
    }
    if (2 * alike < tensors)
        env_warn(
            loading->job->env,
            "%s--noise: only %zu of the %zu results in %s are near the golden run's; if it is no healthy run of the "
            "same weights and batch, it hides faults",
            loading->unit->label, alike, tensors, healthy->target->path);
}

/* Gives each value pair the error that the healthy run has against the same golden value. */
static bool add_healthy_errors(const struct loading *loading, struct trace *trace, struct error *err)
{
    struct arena *arena = loading->open->sides[SIDE_HEALTHY];
    struct trace healthy = trace_align(arena, loading->sides[SIDE_HEALTHY], loading->sides[SIDE_GOLDEN], NULL, NULL);
    struct map by_golden;

    measure_elements(loading, &healthy, NULL);
    warn_if_unlike(loading, &healthy);
    map_init(&by_golden, arena, healthy.value_count);
    for (struct value_pair *value = healthy.values; value < healthy.values + healthy.value_count; value++)
        if (value->golden)
            map_put(&by_golden, STR_BYTES(value->golden), NULL)->pointer = value;
    for (struct value_pair *value = trace->values; value < trace->values + trace->value_count; value++) {
        const struct value_pair *twin = map_get(&by_golden, STR_BYTES(value->golden));

        if (twin)
            value->healthy_error = healthy_error_of(twin);
    }
    return by_golden.count || error_set(err, "nothing in %s pairs with %s, so it shows no noise", healthy.target->path,
                                        healthy.golden->path);
}

bool diagnose_unit(const struct diagnose_job *job, const struct open_unit *open, struct unit_record *record,
                   struct error *err)
{
    const struct unit *unit = open->unit;
    const struct diagnose_sink *sink = &job->options->sink;
    struct loading loading = {job, unit, .open = open};
    struct arena *lasting = open->sides[SIDE_TARGET];

    if (!load(&loading, err))
        return false;
    env_progress(job->env, unit->index, "pair", READ_SHARE);
    struct pair_side target = loading.sides[SIDE_TARGET], golden = loading.sides[SIDE_GOLDEN];
    const struct comm_position *positions = record_add_communication(record, lasting, target.tree, unit->step->world);
    /* Only a sink needs the tree from here on. */
    struct trace trace = trace_align(lasting, target, golden, job->mapping, sink->take_rank ? NULL : open->arena);
    if (golden.dump)
        measure_elements(&loading, &trace, record);
    if (unit->ranks[SIDE_HEALTHY] && !add_healthy_errors(&loading, &trace, err))
        return false;
    env_progress(job->env, unit->index, "judge", (1 + READ_SHARE) / 2);
    struct judge_options options = {unit->step->follows_a_step || job->follows_a_step, job->accept};
    struct judgement judgement = trace_judge(open->arena, &trace, &options);
    record_fill(record, open->arena, &judgement, positions, job->meter);
    record->shortfalls[SHORTFALL_SAME_FILES] =
        shortfall_of_paths(path_of(unit, SIDE_TARGET), path_of(unit, SIDE_GOLDEN), path_of(unit, SIDE_HEALTHY));
    return !sink->take_rank ||
           sink->take_rank(sink->context, &(struct judged_rank){unit->id, target.tree, .judgement = &judgement}, err);
}
