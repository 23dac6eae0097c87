#include "engine/diagnose/layouts/replica_pair.h"

#include <stdlib.h>

#include "engine/diagnose/layouts/blame.h"
#include "engine/diagnose/layouts/projection.h"

/* A match needs this share of each run's modules. */
#define COVERAGE_LEAST 0.9

struct work {
    const struct diagnose_job *job;
    const struct replica_pair *pair;
    struct arena arena;
    struct model target, golden;
    struct trace trace;
    struct joints joints;
    bool by_passes;
};

static bool has_tensor_output(const struct op *op)
{
    for (size_t i = op->value_count; i-- && op->values[i].place->section >= SECTION_OUTPUT;)
        if (value_element_count(&op->values[i]))
            return true;
    return false;
}

/* A module in one direction, however often it is called: only one run may recompute it. */
static struct map_entry *module_entry(struct map *modules, const struct op *op)
{
    struct str name = op->name;

    str_pop_last(&name);
    return map_put(modules, name, NULL);
}

static bool is_compared(const struct trace *trace, const struct call *call)
{
    for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++) {
        const struct reading *reading = &trace->readings[i];

        if (reading_is_output(reading) && reading->golden && (reading->gap != GAP_UNKNOWN || reading->t.has_extremes))
            return true;
    }
    return false;
}

/* Wrong sizes in the flags leave whole layers without a partner. Returns the complaint, or NULL. */
static char *check_modules(struct work *work, bool golden)
{
    const struct trace *trace = &work->trace;
    const struct dump *dump = golden ? trace->golden : trace->target;
    const struct op *example = NULL;
    struct map modules;
    size_t missed = 0;

    map_init(&modules, &work->arena, 0);
    for (const struct call *call = trace->calls; call < trace->calls + trace->call_count; call++)
        if (op_is_module(call->target) && is_compared(trace, call))
            module_entry(&modules, golden ? call->golden : call->target)->number = true;
    for (const struct op *op = dump->ops; op < dump->ops + dump->op_count; op++) {
        struct map_entry *entry =
            op_is_module(op) && op->kind != OP_GRADIENTS && has_tensor_output(op) ? module_entry(&modules, op) : NULL;

        if (entry && !entry->number) {
            entry->number = true;
            example = missed++ ? example : op;
        }
    }
    if (!example || (double)missed <= (1 - COVERAGE_LEAST) * (double)modules.count)
        return NULL;
    return xasprintf("%zu of the %s %zu module results have no counterpart that fits, first %.*s; check --tp, --pp "
                     "and --vpp, and that both runs have the same model and batch size",
                     missed, golden ? "golden run's" : "target's", modules.count, STR_ARG(example->name));
}

static char *describe_gaps(const struct work *work, const char *misfit)
{
    size_t untold = 0, left_out = work->target.slices->left_out;
    struct buffer text = {0};

    for (uint32_t i = 0; i < work->trace.reading_count; i++)
        untold += work->joints.items[i].state == JOINT_UNTOLD;
    if (misfit)
        buffer_printf(&text, " %s.", misfit);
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
    struct unit_record *head = work->pair->records[0], whole = {.leads = head->leads};
    struct blaming blaming = {&work->arena, &work->target,    &work->golden,       &work->joints,
                              judgement,    work->job->meter, work->pair->records, .stacks = {0}};

    memset(&head->leads, 0, sizeof head->leads);
    for (size_t i = 1; i < work->pair->target->rank_count; i++) {
        struct unit_figures *figures = &work->pair->records[i]->figures;

        *figures = head->figures;
        figures->compared_calls = 0;
        memset(figures->standings, 0, sizeof figures->standings);
    }
    for (size_t i = 0; i < whole.leads.count; i++)
        lead_blame(&blaming, &whole.leads.items[i]);
    record_fini(&whole);
}

static bool load(struct work *work, struct error *err)
{
    const struct replica_pair *pair = work->pair;
    struct run *run = work->job->run;

    work->by_passes = pair->target->layout->sizes[DIMENSION_PP] > 1 || pair->golden->layout->sizes[DIMENSION_PP] > 1;
    run_progress(run, pair->index, "read", 0);
    if (!model_load(&work->target, pair->target, work->by_passes, run->parallel, err))
        return false;
    run_progress(run, pair->index, "read", 0.4);
    return model_load(&work->golden, pair->golden, work->by_passes, run->parallel, err);
}

/* For each reading, the index of its golden value among those of the golden model, or SIZE_MAX. Joining replaces
 * the values, so this comes first. */
static const size_t *index_partners(struct work *work, const struct trace *trace)
{
    size_t *partners = ARENA_ARRAY(&work->arena, size_t, trace->reading_count + 1);

    for (const struct call *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        for (uint32_t i = call->first_reading; i < call->first_reading + call->reading_count; i++) {
            const struct value *golden = trace->readings[i].golden;

            partners[i] = golden ? model_value_index(&work->golden, call->golden, golden) : SIZE_MAX;
        }
    }
    return partners;
}

/* Gives each reading the error that the healthy run has against the same golden value. */
static bool add_healthy_errors(struct work *work, const size_t *partners, struct error *err)
{
    const struct reading **twins =
        ARENA_ARRAY(&work->arena, const struct reading *, work->trace.golden->value_count + 1);
    struct model model = {0};
    struct joints joints = {0};
    size_t found = 0;
    bool ok = model_load(&model, work->pair->healthy, work->by_passes, work->job->run->parallel, err);

    if (ok) {
        struct trace healthy = trace_align(&work->arena, model.slices->side, work->golden.slices->side, NULL);
        const size_t *theirs = index_partners(work, &healthy);

        joints_make(&joints, &healthy, &model, &work->golden, work->job->meter);
        warn_of_unread(work->job->run, work->pair->label, joints.unread_count, &joints.first_unread);
        for (uint32_t i = 0; i < healthy.reading_count; i++)
            if (healthy.readings[i].golden)
                twins[theirs[i]] = &healthy.readings[i];
    }
    for (uint32_t i = 0; ok && i < work->trace.reading_count; i++) {
        if (work->trace.readings[i].golden && twins[partners[i]]) {
            work->trace.readings[i].healthy_error = healthy_error_of(twins[partners[i]]);
            found++;
        }
    }
    joints_fini(&joints);
    model_fini(&model);
    return ok && (found || error_set(err, "nothing in %s pairs with %s, so it shows no noise",
                                     work->pair->healthy->ranks->path, work->pair->golden->ranks->path));
}

static bool feed_sink(const struct work *work, const struct judgement *judgement, struct error *err)
{
    const struct diagnose_sink *sink = &work->job->options->sink;
    size_t count = work->pair->target->rank_count;
    struct arena arena = {0};
    bool ok = true;

    for (size_t i = 0; ok && sink->unit && i < count; i++) {
        const struct unit_record *record = work->pair->records[i];

        arena_reset(&arena);
        ok = sink->unit(sink->context, work->pair->index * count + i, record->id,
                        judgement_project(&arena, judgement, &work->target, i, record->leads.count > 0), err);
    }
    arena_free(&arena);
    return ok;
}

static bool judge(struct work *work, struct error *err)
{
    const struct replica_pair *pair = work->pair;
    const struct diagnose_job *job = work->job;
    struct unit_record *head = pair->records[0];

    run_progress(job->run, pair->index, "pair", 0.6);
    work->trace = trace_align(&work->arena, work->target.slices->side, work->golden.slices->side, NULL);
    const size_t *partners = pair->healthy ? index_partners(work, &work->trace) : NULL;
    joints_make(&work->joints, &work->trace, &work->target, &work->golden, job->meter);
    warn_of_unread(job->run, pair->label, work->joints.unread_count, &work->joints.first_unread);
    if (partners && !add_healthy_errors(work, partners, err))
        return false;
    char *misfit = check_modules(work, false);
    misfit = misfit ? misfit : check_modules(work, true);

    run_progress(job->run, pair->index, "judge", 0.9);
    stitched_restore_names(work->target.slices);
    stitched_restore_names(work->golden.slices);
    struct judgement judgement =
        trace_judge(&work->arena, &work->trace, &(struct judge_options){MAX(pair->id.step, 0), job->accept});
    record_fill(head, &work->arena, &judgement, (struct subfolders){0}, job->meter);
    head->notes[TOPIC_LAYOUTS] = describe_gaps(work, misfit);
    bool ok = trace_check_coverage(&work->trace, head, err);
    if (misfit && ok) {
        free(head->shortfall);
        head->shortfall = xasprintf("%sno fault in what could be compared, but that is too little for a match: %s",
                                    pair->label, misfit);
    } else if (misfit) {
        error_set(err, "too little could be compared: %s", misfit);
    }
    free(misfit);
    if (ok)
        share_out(work, &judgement);
    return ok && feed_sink(work, &judgement, err);
}

void replica_pair_diagnose(const struct diagnose_job *job, const struct replica_pair *pair)
{
    struct work work = {.job = job, .pair = pair};
    struct unit_record *head = pair->records[0];
    struct error err;

    if (!load(&work, &err) || !judge(&work, &err)) {
        record_fini(head);
        *head = (struct unit_record){
            .id = head->id, .batch = head->batch, .failure = xasprintf("%s%s", pair->label, err.text)};
    }
    for (size_t i = 0; i < pair->target->rank_count; i++)
        pair->records[i]->log.rank = pair->records[i]->id.rank;
    joints_fini(&work.joints);
    model_fini(&work.target);
    model_fini(&work.golden);
    arena_free(&work.arena);
    run_progress(job->run, pair->index, head->failure ? "failed" : "done", 1);
}
