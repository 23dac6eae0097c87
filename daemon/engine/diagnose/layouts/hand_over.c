#include "engine/diagnose/layouts/hand_over.h"
#include "base/first_error.h"
#include "engine/tensor/metrics.h"

#include <stdlib.h>

#include "engine/diagnose/coverage.h"
#include "engine/diagnose/layouts/guilty_part.h"
#include "engine/diagnose/layouts/guilty_ranks.h"

/* Wrong sizes in the flags leave whole layers without a partner. Only the whole model's names show that. */
void handing_begin(struct handing *handing, const struct trace *trace)
{
    for (enum side side = 0; side < SIDE_COUNT && !handing->misfit; side++) {
        struct module_coverage modules = coverage_of_modules(trace, side == SIDE_GOLDEN, false);

        if (modules.first_missed)
            handing->misfit =
                xasprintf("%zu of the %s %zu module results have no counterpart that fits, first %.*s. Dump all ranks. "
                          "Check --tp, "
                          "--pp and --vpp if you gave them, and that both runs have the same model and batch size.",
                          modules.missed, side == SIDE_GOLDEN ? "golden run's" : "target's", modules.count,
                          STR_ARG(modules.first_missed->label));
    }
    if (handing->target->replica->rank_count > 1 && !handing->target->replica->folds) {
        handing->whole_labels = ARENA_ARRAY(handing->arena, struct str, trace->call_count);
        for (uint32_t i = 0; i < trace->call_count; i++)
            handing->whole_labels[i] = trace->calls[i].target->label;
    }
    assembly_use_own_names(handing->target);
    assembly_use_own_names(handing->golden);
}

static void note_gaps(const struct handing *handing, char **note)
{
    size_t untold = 0, left_out = handing->target->left_out;

    for (uint32_t i = 0; i < handing->judgement->trace->value_count; i++)
        untold += handing->values->items[i].state == WHOLE_UNTOLD;
    if (handing->misfit && handing->records[0]->findings.count)
        *note = xstrdup(handing->misfit);
    if (untold)
        text_append(note, "%s%zu tensor%s not compared, since how the ranks' parts make the whole cannot be told%s.",
                    *note ? " " : "", untold, untold == 1 ? " is" : "s are",
                    handing->values->has_tied_weights ? " (among them the gradients of the tied embedding)" : "");
    if (left_out)
        text_append(note, "%s%zu call%s outside the model, such as an optimizer's, %s left out.", *note ? " " : "",
                    left_out, left_out == 1 ? "" : "s", left_out == 1 ? "is" : "are");
}

static void set_text(char **text, char *to)
{
    free(*text);
    *text = to;
}

static void add_shortfalls(const struct handing *handing, char **shortfalls)
{
    const struct assembly *const assemblies[] = {handing->target, handing->golden};

    for (size_t side = 0; side < ARRAY_LEN(assemblies); side++)
        for (size_t i = 0; !shortfalls[SHORTFALL_VALUES] && i < assemblies[side]->replica->rank_count; i++)
            shortfalls[SHORTFALL_VALUES] = coverage_of_rank(assemblies[side]->grouping.ranks[i]->dump);
    /* Values that are lacking explain a misfit better than the flags do. */
    if (handing->misfit && !shortfalls[SHORTFALL_VALUES] && !shortfalls[SHORTFALL_PART])
        set_text(&shortfalls[shortfalls[SHORTFALL_MISFIT] ? SHORTFALL_MISFIT : SHORTFALL_CALLS],
                 xstrdup(handing->misfit));
}

/* A fold has all the calls of its first copy, and so would hide that another copy was cut off. */
static void check_folds(const struct assembly *assembly, struct unit_record *head)
{
    for (size_t i = 0; i < assembly->replica->rank_count; i++) {
        const struct folding *folding = assembly->grouping.ranks[i]->folding;

        if (folding && folding->doubt && !head->shortfalls[SHORTFALL_VALUES])
            head->shortfalls[SHORTFALL_VALUES] = xstrdup(folding->doubt);
        if (!folding || !folding->uneven_dump)
            continue;
        set_text(&head->shortfalls[SHORTFALL_CALLS],
                 xasprintf("%s and %s end in different modules or have different levels, so one of them may have been "
                           "cut off. Dump the whole step on all ranks, at one level.",
                           folding->first_copy->dump->path, folding->uneven_dump));
        head->figures.reaches_golden_end = false;
    }
}

/* NULL if that rank did not dump the call. */
static const struct node *member_of(const struct assembly *assembly, const struct call *call, size_t slice)
{
    const struct node *member = assembly_call(assembly, call)->own->members[slice].node;

    return member && member->is_dumped ? member : NULL;
}

/* `member` is the finding's call on one rank, and `transfer` takes its place unless it is NULL. */
static struct found_part name_finding(struct handing *handing, struct unit_finding *finding,
                                      const struct candidate *candidate, const struct node *member,
                                      const struct node *transfer)
{
    const struct trace *trace = handing->judgement->trace;
    const struct call *golden = call_caller(trace, &trace->calls[finding->position])->golden;
    const struct node *own = transfer ? transfer : member, *caller = own->forward ? own->forward : own;
    char **texts = finding->texts;

    uint32_t index = candidate->value - trace->calls[candidate->call].first_value;
    struct found_part part = guilty_part_find(own, transfer ? NULL : &trace->values[candidate->value], index);

    finding->position = part.call.index;
    set_text(&texts[FINDING_OP], record_text(part.call.label));
    if (!part.is_told && candidate->cause != CAUSE_PARAMETER && candidate->cause != CAUSE_ARGUMENT)
        text_append(&texts[FINDING_DETAILS], "That is over the whole batch. Statistics do not tell whether all of its "
                                             "ranks and micro-batches are at fault, or only some.\n");
    if (transfer) {
        set_text(&texts[FINDING_API], record_text(call_api(transfer->call)));
        set_text(&texts[FINDING_GOLDEN_OP], NULL);
        set_text(&texts[FINDING_REASON],
                 xasprintf("its result is off in %.*s.%s", STR_ARG(member->label), texts[FINDING_REASON]));
        finding->api_calls = 1;
    }
    finding_add_source(finding, SIDE_TARGET, &handing->sources[SIDE_TARGET], own->source->dump->folder, caller->label);
    if (golden && !transfer) {
        const struct node *lead = assembly_call(handing->golden, golden)->own->lead;

        finding_add_source(finding, SIDE_GOLDEN, &handing->sources[SIDE_GOLDEN], lead->source->dump->folder,
                           lead->label);
    }
    return part;
}

static struct unit_finding finding_copy(const struct unit_finding *from)
{
    struct unit_finding finding = *from;

    for (size_t i = 0; i < FINDING_TEXT_COUNT; i++)
        finding.texts[i] = finding.texts[i] ? xstrdup(finding.texts[i]) : NULL;
    return finding;
}

static void hand_finding_over(struct handing *handing, const struct unit_finding *whole)
{
    const struct trace *trace = handing->judgement->trace;
    const struct candidate *candidate = handing->judgement->candidates;

    while (candidate->call != whole->position || candidate->cause != whole->cause)
        candidate++;
    const struct call *call = trace->calls[candidate->call].target;
    const struct call_group *group = assembly_call(handing->target, call)->own;
    struct guilty_ranks guilty = guilty_ranks_find(handing->arena, handing->target, handing->values, handing->judgement,
                                                   candidate, handing->meter);
    double worst = guilty.scores[guilty.likeliest];

    if (!member_of(handing->target, call, guilty.likeliest))
        guilty.scores[group->lead_slice] = worst;
    for (size_t slice = 0; slice < group->count; slice++) {
        const struct node *member = member_of(handing->target, call, slice);
        const char *details = guilty.transfers[slice] ? NULL : whole->texts[FINDING_DETAILS];

        if (!(guilty.scores[slice] > 0) || !member)
            continue;
        struct unit_finding finding = finding_copy(whole);
        set_text(&finding.texts[FINDING_DETAILS], xasprintf("%.*s%s", STR_ARG(guilty.details), details ? details : ""));
        if (trace->values[candidate->value].is_exact)
            set_text(&finding.texts[FINDING_SCOPE], NULL);
        struct found_part part = name_finding(handing, &finding, candidate, member, guilty.transfers[slice]);
        /* The whole model's order is the clock of all its ranks. The likeliest rank comes first. */
        finding.start = (struct comm_position){.offset = 2 * candidate->start + (guilty.scores[slice] < 0.99 * worst)};
        finding.is_entry = finding.is_received = false;

        const struct replica *replica = handing->target->replica;
        struct unit_record *const *records =
            handing->records + grouping_rank(&handing->target->grouping, slice, group->stage);
        VECTOR_PUSH(records[part.call.copy * replica->rank_count]->findings, finding);
        for (size_t copy = 1; !part.is_told && copy < replica->copy_count; copy++)
            VECTOR_PUSH(records[copy * replica->rank_count]->findings, finding_copy(&finding));
    }
}

/* The other ranks count for nothing in the sums, but tell a dumper's configuration the same. */
static void share_out(struct handing *handing, struct run_parts world)
{
    const struct assembly *target = handing->target;
    struct unit_record *head = handing->records[0], whole = {.findings = head->findings};

    memset(&head->findings, 0, sizeof head->findings);
    for (size_t i = 1; i < target->replica->rank_count * target->replica->copy_count; i++) {
        struct unit_figures *figures = &handing->records[i]->figures;

        *figures = head->figures;
        figures->compared_calls = 0;
        memset(figures->statuses, 0, sizeof figures->statuses);
    }
    for (size_t i = 0; i < whole.findings.count; i++)
        hand_finding_over(handing, &whole.findings.items[i]);
    for (struct weight_state *weight = head->weights.items;
         weight && weight < head->weights.items + head->weights.count; weight++) {
        const struct node *lead = target->tree->nodes[weight->position].assembled->own->lead;

        weight->position = guilty_part_find(lead, NULL, 0).call.index;
        weight->rank = lead->source->rank;
    }

    /* The whole has no communication, and of copies only the worst. So replicas are told from each rank's own dump. */
    head->log.offset = 0;
    for (size_t i = 0;
         !whole.findings.count && world.count > 1 && !target->replica->folds && i < target->replica->rank_count; i++)
        record_add_communication(handing->records[i], handing->arena, target->grouping.ranks[i], world);
    record_fini(&whole);
}

struct feeding {
    const struct handing *handing;
    const struct diagnose_sink *sink;
    struct arena *arenas; /* One for each worker. */
    struct first_error failure;
};

/* `index` counts the ranks of all data-parallel copies. */
static bool show_rank(const struct handing *handing, const struct diagnose_sink *sink, size_t index,
                      struct arena *arena, struct error *err)
{
    const struct judgement *judgement = handing->judgement;
    const struct assembly *assembly = handing->target;
    size_t rank = index % assembly->replica->rank_count;
    struct tree *assembled = assembly->grouping.ranks[rank];
    struct tree *tree = assembled->folding ? handing->load(arena, &assembly->replica->ranks[index], err) : assembled;

    if (!tree)
        return false;
    uint32_t *calls = assembled->folding ? folding_locate(assembled->folding, arena, tree)
                                         : ARENA_ARRAY(arena, uint32_t, tree->dump->call_count);
    uint32_t *positions = ARENA_ARRAY(arena, uint32_t, judgement->trace->call_count);
    const struct unit_record *record = handing->records[index];

    memset(positions, 0xff, judgement->trace->call_count * sizeof *positions); /* NO_INDEX. */
    for (uint32_t i = (uint32_t)tree->dump->call_count; i-- > 0;) {
        uint32_t at = assembled->folding ? calls[i] : i;
        const struct node *own = at == NO_INDEX ? NULL : &assembled->nodes[at],
                          *node = assembly_node(assembly, rank, own);
        bool is_member = node && node->assembled->own->members[rank / assembly->grouping.stage_count].node == own;

        calls[i] = is_member ? node_call_index(node) : NO_INDEX;
        if (calls[i] != NO_INDEX)
            positions[calls[i]] = i;
    }
    const struct judged_rank shown = {record->id,
                                      tree->dump,
                                      tree_list_modules(arena, tree),
                                      judgement,
                                      calls,
                                      positions,
                                      record->findings.count == 0,
                                      .whole_labels = handing->whole_labels,
                                      .head = handing->records[0]->id.rank};
    return sink->take_rank(sink->context, &shown, err);
}

static void feed_rank(void *context, size_t index, unsigned worker)
{
    struct feeding *feeding = context;
    struct error err;

    arena_reset(&feeding->arenas[worker]);
    if (!show_rank(feeding->handing, feeding->sink, index, &feeding->arenas[worker], &err))
        first_error_offer(&feeding->failure, index, &err);
}

static bool feed_sink(const struct handing *handing, const struct diagnose_sink *sink, struct error *err)
{
    const struct replica *replica = handing->target->replica;
    size_t workers = parallel_workers(handing->meter->parallel);
    struct feeding feeding = {handing, sink, ARENA_ARRAY(handing->arena, struct arena, workers), FIRST_ERROR(err)};

    parallel_for(handing->meter->parallel, replica->rank_count * replica->copy_count, feed_rank, &feeding);
    for (size_t i = 0; i < workers; i++)
        arena_free(&feeding.arenas[i]);
    return !feeding.failure.count;
}

bool hand_over(struct handing *handing, const struct judgement *judgement, struct run_parts world,
               const struct diagnose_sink *sink, struct error *err)
{
    handing->judgement = judgement;
    note_gaps(handing, &handing->records[0]->notes[UNIT_NOTE_LAYOUTS]);
    add_shortfalls(handing, handing->records[0]->shortfalls);
    if (!handing->records[0]->shortfalls[SHORTFALL_PART]) {
        check_folds(handing->golden, handing->records[0]);
        check_folds(handing->target, handing->records[0]);
    }
    share_out(handing, world);
    bool ok = !sink->take_rank || feed_sink(handing, sink, err);
    for (enum side side = 0; side < SIDE_COUNT; side++)
        arena_free(&handing->sources[side].arena);
    free(handing->misfit);
    return ok;
}
