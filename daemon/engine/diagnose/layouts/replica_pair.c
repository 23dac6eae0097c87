#include "engine/diagnose/layouts/replica_pair.h"

#include <stdlib.h>

#include "engine/diagnose/coverage.h"
#include "engine/diagnose/findings.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/layouts/hand_over.h"
#include "engine/diagnose/sink.h"

/* The target or the healthy run, against the golden one. */
struct compared_run {
    struct assembly assembly;
    struct trace trace;
    struct whole_values values;
};

struct work {
    const struct diagnose_job *job;
    const struct unit *unit;
    struct unit_record **records;
    struct arena *arena, *const *sides;
    struct compared_run target;
    struct assembly golden;
};

static struct tree *load_rank(void *context, struct arena *arena, const struct run_part *rank, struct error *err)
{
    struct pair_side side;

    (void)context;
    if (!side_load(&side, arena, rank->dump, err))
        return NULL;
    for (size_t i = 0; side.tree->listed_count && i < side.dump->call_count; i++)
        if (call_is_module(&side.dump->calls[i]))
            return side.tree;
    error_set(err, "%s: has no modules, by which layouts are merged; dump at level L0 or mix", side.dump->path);
    return NULL;
}

static bool assemble(const struct work *work, enum side side, struct assembly *assembly, struct error *err)
{
    const struct replica *const *replicas = work->unit->replicas;
    const struct assembly_options options = {
        load_rank,
        .by_passes = replicas[SIDE_TARGET]->layout->mesh.sizes[AXIS_PIPELINE] > 1 ||
                     replicas[SIDE_GOLDEN]->layout->mesh.sizes[AXIS_PIPELINE] > 1,
        .model_only = true,
    };

    return assembly_make(assembly, work->sides[side], replicas[side], &options, work->job->env->parallel, err) &&
           (assembly->tree->dump->value_count < NO_INDEX / 2 ||
            error_set(err, "%s: its pipeline has more than %u values", assembly->tree->dump->path, NO_INDEX / 2));
}

/* `record` gets the shortfall of unreadable files, and may be NULL. */
static void compare(struct work *work, struct compared_run *run, struct unit_record *record)
{
    struct tree *ours = run->assembly.tree, *golden = work->golden.tree;

    run->trace = trace_align(work->arena, (struct pair_side){ours->dump, ours},
                             (struct pair_side){golden->dump, golden}, NULL, NULL);
    whole_values_measure(&run->values, &run->trace, &run->assembly, &work->golden, work->job->meter);
    record_unread(record, work->job->env, work->unit->label, run->values.unread_count, &run->values.first_unread);
}

/* Gives each value pair the error that the healthy run has against the same golden value. */
static bool add_healthy_errors(struct work *work, struct error *err)
{
    struct compared_run healthy = {0};
    struct trace *trace = &work->target.trace;
    struct map by_golden;
    size_t found = 0;
    bool ok = assemble(work, SIDE_HEALTHY, &healthy.assembly, err);

    if (ok)
        compare(work, &healthy, NULL);
    map_init(&by_golden, work->arena, healthy.trace.value_count);
    for (size_t i = 0; i < healthy.trace.value_count; i++)
        if (healthy.trace.values[i].golden)
            map_put(&by_golden, STR_BYTES(healthy.values.items[i].golden), NULL)->pointer = &healthy.trace.values[i];
    for (size_t i = 0; i < trace->value_count; i++) {
        const struct value_pair *twin = map_get(&by_golden, STR_BYTES(work->target.values.items[i].golden));

        if (twin && trace->values[i].golden) {
            trace->values[i].healthy_error = healthy_error_of(twin);
            found++;
        }
    }
    whole_values_fini(&healthy.values);
    return ok && (found || error_set(err, "nothing in %s pairs with %s, so it shows no noise",
                                     work->unit->ranks[SIDE_HEALTHY]->path, work->unit->ranks[SIDE_GOLDEN]->path));
}

/* Wrong sizes in the flags leave whole layers without a partner. Returns the complaint, or NULL. */
static char *check_modules(const struct trace *trace)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        struct module_coverage modules = coverage_of_modules(trace, side == SIDE_GOLDEN, false);

        if (modules.first_missed)
            return xasprintf("%zu of the %s %zu module results have no counterpart that fits, first %.*s. Check --tp, "
                             "--pp and --vpp, and that both runs have the same model and batch size.",
                             modules.missed, side == SIDE_GOLDEN ? "golden run's" : "target's", modules.count,
                             STR_ARG(modules.first_missed->label));
    }
    return NULL;
}

static char *describe_gaps(const struct work *work, const char *misfit)
{
    size_t untold = 0, left_out = work->target.assembly.left_out;
    struct buffer text = {0};

    for (uint32_t i = 0; i < work->target.trace.value_count; i++)
        untold += work->target.values.items[i].state == WHOLE_UNTOLD;
    if (misfit && work->records[0]->findings.count)
        buffer_printf(&text, " %s", misfit);
    if (untold)
        buffer_printf(&text, " %zu tensor%s not compared, since how the ranks' parts make the whole cannot be told%s.",
                      untold, untold == 1 ? " is" : "s are",
                      work->target.values.has_tied_weights ? " (among them the gradients of the tied embedding)" : "");
    if (left_out)
        buffer_printf(&text, " %zu call%s outside the model, such as an optimizer's, %s left out.", left_out,
                      left_out == 1 ? "" : "s", left_out == 1 ? "is" : "are");
    char *note = text.len ? xstrdup(buffer_cstr(&text) + 1) : NULL;
    buffer_free(&text);
    return note;
}

/* Takes `misfit` over. */
static void add_shortfalls(const struct work *work, char *misfit)
{
    const struct assembly *const assemblies[] = {&work->target.assembly, &work->golden};
    const struct run_part *const *ranks = work->unit->ranks;
    char **shortfalls = work->records[0]->shortfalls;

    shortfalls[SHORTFALL_SAME_FILES] = shortfall_of_paths(ranks[SIDE_TARGET]->path, ranks[SIDE_GOLDEN]->path,
                                                          ranks[SIDE_HEALTHY] ? ranks[SIDE_HEALTHY]->path : NULL);
    for (size_t side = 0; side < ARRAY_LEN(assemblies); side++)
        for (size_t i = 0; !shortfalls[SHORTFALL_VALUES] && i < assemblies[side]->replica->rank_count; i++)
            shortfalls[SHORTFALL_VALUES] = coverage_of_rank(assemblies[side]->grouping.ranks[i]->dump);
    /* Values that are lacking explain a misfit better than the flags do. */
    if (!misfit || shortfalls[SHORTFALL_VALUES]) {
        free(misfit);
        return;
    }
    enum shortfall kind = shortfalls[SHORTFALL_MISFIT] ? SHORTFALL_MISFIT : SHORTFALL_CALLS;
    free(shortfalls[kind]);
    shortfalls[kind] = misfit;
}

/* The other ranks count for nothing in the sums, but tell a dumper's configuration the same. */
static void share_out(struct work *work, const struct judgement *judgement)
{
    const struct assembly *target = &work->target.assembly;
    struct unit_record *head = work->records[0], whole = {.findings = head->findings};
    struct handing handing = {work->arena, target,           &work->golden,           &work->target.values,
                              judgement,   work->job->meter, .records = work->records};

    memset(&head->findings, 0, sizeof head->findings);
    for (size_t i = 1; i < target->replica->rank_count; i++) {
        struct unit_figures *figures = &work->records[i]->figures;

        *figures = head->figures;
        figures->compared_calls = 0;
        memset(figures->statuses, 0, sizeof figures->statuses);
    }
    for (size_t i = 0; i < whole.findings.count; i++)
        finding_hand_over(&handing, &whole.findings.items[i]);
    /* The whole has no communication, and of copies only the worst. So replicas are told from each rank's own dump. */
    head->log.offset = 0;
    for (size_t i = 0; !whole.findings.count && work->unit->step->world.count > 1 && i < target->replica->rank_count;
         i++)
        record_add_communication(work->records[i], work->arena, target->grouping.ranks[i], work->unit->step->world);
    record_fini(&whole);
}

static bool feed_sink(struct work *work, const struct judgement *judgement, size_t rank, struct error *err)
{
    const struct diagnose_sink *sink = &work->job->options->sink;
    const struct assembly *assembly = &work->target.assembly;
    const struct tree *tree = assembly->grouping.ranks[rank];
    struct arena arena = {0};
    uint32_t *calls = ARENA_ARRAY(&arena, uint32_t, tree->dump->call_count);
    uint32_t *positions = ARENA_ARRAY(&arena, uint32_t, judgement->trace->call_count);

    memset(positions, 0xff, judgement->trace->call_count * sizeof *positions); /* NO_INDEX. */
    for (uint32_t i = 0; i < tree->dump->call_count; i++) {
        const struct node *node = assembly_node(assembly, rank, &tree->nodes[i]);
        bool is_own =
            node && node->assembled->own->members[rank / assembly->grouping.stage_count].node == &tree->nodes[i];

        calls[i] = is_own ? node_call_index(node) : NO_INDEX;
        if (calls[i] != NO_INDEX)
            positions[calls[i]] = i;
    }
    const struct unit_record *record = work->records[rank];
    const struct judged_rank judged = {record->id, tree, judgement, calls, positions, record->findings.count == 0};
    bool ok = sink->take_rank(sink->context, &judged, err);
    arena_free(&arena);
    return ok;
}

static bool judge(struct work *work, struct error *err)
{
    const struct diagnose_job *job = work->job;
    struct compared_run *target = &work->target;
    struct unit_record *head = work->records[0];
    char *misfit = check_modules(&target->trace);
    bool ok = true;

    assembly_use_own_names(&target->assembly);
    assembly_use_own_names(&work->golden);
    struct judgement judgement = trace_judge(work->arena, &target->trace,
                                             &(struct judge_options){work->unit->step->follows_a_step, job->accept});
    record_fill(head, work->arena, &judgement,
                record_add_communication(head, work->arena, target->assembly.tree, (struct run_parts){0}), job->meter);
    head->notes[UNIT_NOTE_LAYOUTS] = describe_gaps(work, misfit);
    add_shortfalls(work, misfit);
    share_out(work, &judgement);
    for (size_t i = 0; ok && job->options->sink.take_rank && i < target->assembly.replica->rank_count; i++)
        ok = feed_sink(work, &judgement, i, err);
    return ok;
}

static bool diagnose(struct work *work, struct error *err)
{
    struct job_env *env = work->job->env;
    size_t index = work->unit->index;

    env_progress(env, index, "read", 0);
    if (!assemble(work, SIDE_TARGET, &work->target.assembly, err))
        return false;
    env_progress(env, index, "read", 0.4);
    if (!assemble(work, SIDE_GOLDEN, &work->golden, err) ||
        !dump_pair_check_checksums(work->target.assembly.tree->dump, work->golden.tree->dump, err))
        return false;
    env_progress(env, index, "pair", 0.6);
    compare(work, &work->target, work->records[0]);
    if (work->unit->replicas[SIDE_HEALTHY] && !add_healthy_errors(work, err))
        return false;
    env_progress(env, index, "judge", 0.9);
    return judge(work, err);
}

bool replica_pair_diagnose(const struct diagnose_job *job, const struct open_unit *open, struct unit_record **records,
                           struct error *err)
{
    struct work work = {job, open->unit, records, open->arena, .sides = open->sides};
    bool ok = diagnose(&work, err);

    for (size_t i = 0; i < unit_rank_count(open->unit, SIDE_TARGET); i++)
        records[i]->log.rank = records[i]->id.rank;
    whole_values_fini(&work.target.values);
    return ok;
}
