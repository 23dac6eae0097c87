#include "engine/diagnose/layouts/replica_pair.h"
#include "engine/diagnose/findings.h"
#include "engine/diagnose/judge.h"

#include <stdlib.h>

#include "engine/diagnose/coverage.h"
#include "engine/diagnose/layouts/blame.h"
#include "engine/diagnose/layouts/projection.h"

struct work {
    struct unit_record **records;
    const struct diagnose_job *job;
    const struct unit *pair;
    struct arena arena;
    struct model target, golden;
    struct trace trace;
    struct joints joints;
    bool by_passes;
};

/* Wrong sizes in the flags leave whole layers without a partner. Returns the complaint, or NULL. */
static char *check_modules(const struct trace *trace, bool golden)
{
    struct module_coverage modules = coverage_of_modules(trace, golden, false);

    if (!modules.first_missed)
        return NULL;
    return xasprintf("%zu of the %s %zu module results have no counterpart that fits, first %.*s. Check --tp, --pp "
                     "and --vpp, and that both runs have the same model and batch size.",
                     modules.missed, golden ? "golden run's" : "target's", modules.count,
                     STR_ARG(modules.first_missed->label));
}

static char *check_ranks(const struct work *work)
{
    const struct model *const models[] = {&work->target, &work->golden};
    char *lack = NULL;

    for (size_t side = 0; side < ARRAY_LEN(models); side++)
        for (size_t i = 0; !lack && i < models[side]->replica->rank_count; i++)
            lack = coverage_of_rank(models[side]->ranks[i].files.dump);
    return lack;
}

static char *describe_gaps(const struct work *work, const char *misfit)
{
    size_t untold = 0, left_out = work->target.slices->left_out;
    struct buffer text = {0};

    for (uint32_t i = 0; i < work->trace.value_count; i++)
        untold += work->joints.items[i].state == JOINT_UNTOLD;
    if (misfit && work->records[0]->findings.count)
        buffer_printf(&text, " %s", misfit);
    if (untold)
        buffer_printf(&text, " %zu tensor%s not compared, since how the ranks' parts make the whole cannot be told%s.",
                      untold, untold == 1 ? " is" : "s are",
                      work->joints.has_tied_weights ? " (among them the gradients of the tied embedding)" : "");
    if (left_out)
        buffer_printf(&text, " %zu call%s outside the model, such as an optimizer's, %s left out.", left_out,
                      left_out == 1 ? "" : "s", left_out == 1 ? "is" : "are");
    char *note = text.len ? xstrdup(buffer_cstr(&text) + 1) : NULL;
    buffer_free(&text);
    return note;
}

/* The other ranks count for nothing in the sums, but tell a dumper's configuration the same. */
static void share_out(struct work *work, const struct judgement *judgement)
{
    struct unit_record *head = work->records[0], whole = {.findings = head->findings};
    struct blaming blaming = {&work->arena, &work->target,    &work->golden, &work->joints,
                              judgement,    work->job->meter, work->records, .stacks = {0}};

    memset(&head->findings, 0, sizeof head->findings);
    for (size_t i = 1; i < work->pair->replicas[SIDE_TARGET]->rank_count; i++) {
        struct unit_figures *figures = &work->records[i]->figures;

        *figures = head->figures;
        figures->compared_calls = 0;
        memset(figures->statuses, 0, sizeof figures->statuses);
    }
    for (size_t i = 0; i < whole.findings.count; i++)
        finding_blame(&blaming, &whole.findings.items[i]);
    record_fini(&whole);
}

static bool load(struct work *work, struct error *err)
{
    const struct unit *pair = work->pair;
    struct job_env *env = work->job->env;

    work->by_passes = pair->replicas[SIDE_TARGET]->layout->mesh.sizes[AXIS_PIPELINE] > 1 ||
                      pair->replicas[SIDE_GOLDEN]->layout->mesh.sizes[AXIS_PIPELINE] > 1;
    env_progress(env, pair->index, "read", 0);
    if (!model_load(&work->target, pair->replicas[SIDE_TARGET], work->by_passes, env->parallel, err))
        return false;
    env_progress(env, pair->index, "read", 0.4);
    return model_load(&work->golden, pair->replicas[SIDE_GOLDEN], work->by_passes, env->parallel, err) &&
           dump_pair_check_checksums(work->target.ranks->files.dump, work->golden.ranks->files.dump, err);
}

/* For each value pair, the index of its golden value among those of the golden model, or SIZE_MAX. Joining replaces
 * the values, so this comes first. */
static const size_t *index_partners(struct work *work, const struct trace *trace)
{
    size_t *partners = ARENA_ARRAY(&work->arena, size_t, trace->value_count + 1);

    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
            const struct value *golden = trace->values[i].golden;

            partners[i] = golden ? model_value_index(&work->golden, call->golden, golden) : SIZE_MAX;
        }
    }
    return partners;
}

/* Gives each value pair the error that the healthy run has against the same golden value. */
static bool add_healthy_errors(struct work *work, const size_t *partners, struct error *err)
{
    const struct value_pair **twins =
        ARENA_ARRAY(&work->arena, const struct value_pair *, work->trace.golden->value_count + 1);
    struct model model = {0};
    struct joints joints = {0};
    size_t found = 0;
    bool ok = model_load(&model, work->pair->replicas[SIDE_HEALTHY], work->by_passes, work->job->env->parallel, err);

    if (ok) {
        struct trace healthy = trace_align(&work->arena, model.slices->side, work->golden.slices->side, NULL);
        const size_t *theirs = index_partners(work, &healthy);

        joints_make(&joints, &healthy, &model, &work->golden, work->job->meter);
        record_unread(NULL, work->job->env, work->pair->label, joints.unread_count, &joints.first_unread);
        for (uint32_t i = 0; i < healthy.value_count; i++)
            if (healthy.values[i].golden)
                twins[theirs[i]] = &healthy.values[i];
    }
    for (uint32_t i = 0; ok && i < work->trace.value_count; i++) {
        if (work->trace.values[i].golden && twins[partners[i]]) {
            work->trace.values[i].healthy_error = healthy_error_of(twins[partners[i]]);
            found++;
        }
    }
    joints_fini(&joints);
    model_fini(&model);
    return ok && (found || error_set(err, "nothing in %s pairs with %s, so it shows no noise",
                                     work->pair->replicas[SIDE_HEALTHY]->ranks->path,
                                     work->pair->replicas[SIDE_GOLDEN]->ranks->path));
}

static bool feed_sink(const struct work *work, const struct judgement *judgement, struct error *err)
{
    const struct diagnose_sink *sink = &work->job->options->sink;
    size_t count = work->pair->replicas[SIDE_TARGET]->rank_count;
    struct arena arena = {0};
    bool ok = true;

    for (size_t i = 0; ok && sink->unit && i < count; i++) {
        const struct unit_record *record = work->records[i];

        arena_reset(&arena);
        ok = sink->unit(sink->context, work->pair->index * count + i, record->id,
                        judgement_project(&arena, judgement, &work->target, i, record->findings.count > 0), err);
    }
    arena_free(&arena);
    return ok;
}

/* The merge has no communication, and of copies only the worst. So replicas are told from each rank's own dump. */
static void add_replicas(const struct work *work)
{
    const struct unit *pair = work->pair;
    struct run_parts world = {.count = pair->replicas[SIDE_TARGET]->layout->rank_count};
    struct arena arena = {0};

    world.items = xcalloc(world.count, sizeof *world.items);
    for (size_t i = 0; i < world.count; i++)
        world.items[i].number = (int64_t)i;
    for (size_t i = 0; i < pair->replicas[SIDE_TARGET]->rank_count; i++) {
        arena_reset(&arena);
        struct trace trace = trace_align(&arena, work->target.ranks[i].files, (struct pair_side){0}, NULL);
        struct judgement judgement = trace_judge(&arena, &trace, &(struct judge_options){0});
        work->records[i]->log.offset = 0;
        record_add_communication(work->records[i], &arena, &judgement, world);
    }
    free(world.items);
    arena_free(&arena);
}

static bool judge(struct work *work, struct error *err)
{
    const struct unit *pair = work->pair;
    const struct diagnose_job *job = work->job;
    struct unit_record *head = work->records[0];

    env_progress(job->env, pair->index, "pair", 0.6);
    work->trace = trace_align(&work->arena, work->target.slices->side, work->golden.slices->side, NULL);
    const size_t *partners = pair->replicas[SIDE_HEALTHY] ? index_partners(work, &work->trace) : NULL;
    joints_make(&work->joints, &work->trace, &work->target, &work->golden, job->meter);
    record_unread(head, job->env, pair->label, work->joints.unread_count, &work->joints.first_unread);
    if (partners && !add_healthy_errors(work, partners, err))
        return false;
    char *misfit = check_modules(&work->trace, false);
    misfit = misfit ? misfit : check_modules(&work->trace, true);

    env_progress(job->env, pair->index, "judge", 0.9);
    stitched_restore_names(work->target.slices);
    stitched_restore_names(work->golden.slices);
    struct judgement judgement =
        trace_judge(&work->arena, &work->trace, &(struct judge_options){pair->step->follows_a_step, job->accept});
    record_fill(head, &work->arena, &judgement, (struct run_parts){0}, job->meter);
    head->notes[UNIT_NOTE_LAYOUTS] = describe_gaps(work, misfit);
    head->shortfalls[SHORTFALL_SAME_FILES] =
        shortfall_of_paths(pair->replicas[SIDE_TARGET]->ranks->path, pair->replicas[SIDE_GOLDEN]->ranks->path,
                           pair->replicas[SIDE_HEALTHY] ? pair->replicas[SIDE_HEALTHY]->ranks->path : NULL);
    if (!head->shortfalls[SHORTFALL_VALUES])
        head->shortfalls[SHORTFALL_VALUES] = check_ranks(work);
    enum shortfall kind = head->shortfalls[SHORTFALL_MISFIT] ? SHORTFALL_MISFIT : SHORTFALL_CALLS;
    /* Values that are lacking explain a misfit better than the flags do. */
    if (misfit && !head->shortfalls[SHORTFALL_VALUES]) {
        free(head->shortfalls[kind]);
        head->shortfalls[kind] = xstrdup(misfit);
    }
    free(misfit);
    bool has_findings = head->findings.count > 0;
    share_out(work, &judgement);
    if (!has_findings && pair->replicas[SIDE_TARGET]->layout->rank_count > 1)
        add_replicas(work);
    return feed_sink(work, &judgement, err);
}

bool replica_pair_diagnose(const struct diagnose_job *job, const struct unit *unit, struct unit_record **records,
                           struct error *err)
{
    struct work work = {.job = job, .pair = unit, .records = records};
    bool ok = load(&work, err) && judge(&work, err);

    for (size_t i = 0; i < unit_rank_count(unit, SIDE_TARGET); i++)
        records[i]->log.rank = records[i]->id.rank;
    joints_fini(&work.joints);
    model_fini(&work.target);
    model_fini(&work.golden);
    arena_free(&work.arena);
    return ok;
}
