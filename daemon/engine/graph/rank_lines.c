/* Where both runs are split alike, each call is compared with its counterpart, as it would be without a merge.
 * Elsewhere a call has none, but can still be seen to overflow, to lack values, or to disagree with its copies. */
#include "engine/graph/rank_lines.h"

#include <inttypes.h>

#include "engine/measure/rules.h"

enum { REMARKS_MAX = 8 };

/* As under sequence parallelism, one run has a slice of a tensor that the other has whole. */
static bool is_sliced_otherwise(const struct node *module, size_t slices)
{
    for (size_t i = 0; slices > 1 && i < MIN(module->value_count, module->match->value_count); i++) {
        uint64_t ours = module->values[i].form->count, theirs = module->match->values[i].form->count;

        if (ours && theirs && MAX(ours, theirs) / MIN(ours, theirs) == slices)
            return true;
    }
    return false;
}

/* What one stage sends or receives has nothing to do with what another does. */
static bool is_other_transfer(const struct node *node, const struct node *match)
{
    return node->call->comm && !op_is_collective(node->call->callee->op) && match->assembled &&
           node->assembled->groups->stage != match->assembled->groups->stage;
}

void comparison_take_merges(struct comparison *comparison, const struct assembly *target, const struct assembly *golden)
{
    const struct tree *graph = target->tree;
    const struct call **partners = ARENA_ARRAY(graph->arena, const struct call *, graph->dump->call_count);
    const struct grouping *ours = &target->grouping, *theirs = &golden->grouping;

    comparison->runs = (struct assembly_pair){target, golden, .partners = partners};
    comparison->slices_are_alike = ours->slice_count == theirs->slice_count;
    comparison->stages_are_alike = ours->stage_count == theirs->stage_count && ours->chunk_count == theirs->chunk_count;
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->order[i];

        if (node->match && is_other_transfer(node, node->match)) {
            node->match->match = NULL;
            node->match = NULL;
        }
        const struct node *match = node->match;
        if (node->is_dumped && match && match->is_dumped)
            partners[node->index] = match->call;
        if (node->type == NODE_MODULE && match && match->assembled) {
            comparison->slices_are_alike &= !is_sliced_otherwise(node, ours->slice_count);
            comparison->stages_are_alike &= call_groups_compare(node->assembled->groups, match->assembled->groups) == 0;
        }
    }
    assembly_pair_survey(&comparison->runs, graph->arena);
}

struct review {
    const struct comparison *comparison;
    struct arena *arena;
    const struct node *node;
    struct line *lines;
    struct map line_by_place; /* Filled when it is first needed. */
    struct rank_finding found;
    struct str *remarks;
    size_t capacity;
};

static struct line *shown_line(struct review *review, const struct value *value)
{
    if (!review->line_by_place.arena) {
        map_init(&review->line_by_place, review->arena, 0);
        for (struct line *line = review->lines; line < review->lines + node_line_count(review->node); line++)
            map_put(&review->line_by_place, line->target->place->suffix, NULL)->pointer = line;
    }
    return value ? map_get(&review->line_by_place, value->place->suffix) : NULL;
}

/* A line without a target is about the whole call. */
static void report(struct review *review, const struct node *member, bool is_golden, const struct line *line)
{
    struct line *shown = shown_line(review, line->target);
    struct assembled_call *call = review->node->assembled;
    struct buffer text = {0};

    if (shown && shown->verdict >= line->verdict && !(line->notes & ~shown->notes))
        return;
    buffer_printf(&text, "on rank %" PRId64 "%s, ", member->source->rank, is_golden ? " of the golden run" : "");
    if (line->target && place_text(line->target->place).len)
        buffer_printf(&text, "%.*s: ", STR_ARG(place_text(line->target->place)));
    line_explain(&text, line);
    struct str reason = buffer_move_to(&text, review->arena);
    struct str sentence = arena_printf(review->arena, "%s: %s", verdict_name(line->verdict).data, reason.data);
    if (shown && shown->verdict < line->verdict) {
        shown->verdict = line->verdict;
        shown->remark = sentence;
    }
    review->found.notes |= line->notes;
    if (call->remark_count < REMARKS_MAX || line->verdict > review->found.verdict) {
        call->remarks = review->remarks =
            arena_make_room(review->arena, review->remarks, call->remark_count, &review->capacity, sizeof sentence);
        review->remarks[call->remark_count++] = sentence;
    }
    if (line->verdict > review->found.verdict)
        review->found = (struct rank_finding){
            line->verdict, review->found.notes,
            arena_concat(review->arena, review->node->label, line->target ? line->target->place->suffix : STR("")),
            reason};
}

static void report_note(struct review *review, const struct node *member, bool is_golden, const struct value *value,
                        enum note note)
{
    report(review, member, is_golden,
           &(struct line){.target = value, .notes = BIT(note), .verdict = notes_verdict(BIT(note))});
}

/* Either may be NULL. */
static void compare_members(struct review *review, const struct node *ours, const struct node *theirs)
{
    if (!ours || !theirs) {
        if (ours || theirs)
            report_note(review, ours ? ours : theirs, !ours, NULL, NOTE_UNMATCHED);
        return;
    }
    /* The ranks' nodes are shared between threads, so only a copy gets a match. */
    struct node matched = *ours, *node = &matched;
    struct judging how = review->comparison->how;

    matched.match = (struct node *)theirs;
    how.ignores_shapes = false;
    struct line *lines = nodes_measure(review->comparison, review->arena, &node, 1);
    lines_judge(&how, lines, ours->value_count);
    for (size_t i = 0; i < ours->value_count; i++)
        if (lines[i].verdict)
            report(review, ours, false, &lines[i]);
    if (theirs->value_count > ours->value_count)
        report_note(review, theirs, true, NULL, ours->value_count ? NOTE_UNMATCHED : NOTE_NO_VALUES);
}

static void compare_counterparts(struct review *review, const struct call_group *ours, const struct call_group *theirs)
{
    bool are_alone = !ours->next && !theirs->next; /* Then they need not lie on the same stage. */

    for (uint32_t count = ours->count; ours || theirs;) {
        int order = !ours ? 1 : !theirs ? -1 : are_alone ? 0 : call_groups_compare(ours, theirs);

        for (size_t i = 0; i < count; i++)
            compare_members(review, order <= 0 ? ours->members[i].node : NULL,
                            order >= 0 ? theirs->members[i].node : NULL);
        ours = order <= 0 ? ours->next : ours;
        theirs = order >= 0 ? theirs->next : theirs;
    }
}

/* What the other run's calls hold at the place of one value. */
struct counterpart {
    enum finiteness worst;
    struct split tensor; /* The one that its node shows, or else another stage's. Its group is NULL for none. */
};

/* For each value of `call`. `other` may be NULL. */
static const struct counterpart *find_counterparts(struct arena *arena, const struct call *call,
                                                   const struct node *other)
{
    struct counterpart *found = ARENA_ARRAY(arena, struct counterpart, call->value_count);

    for (const struct call_group *group = other ? other->assembled->groups : NULL; group; group = group->next) {
        const struct value *const *aligned = values_align(arena, call->values, call->value_count, group->lead->call);

        for (size_t i = 0; i < call->value_count; i++) {
            if (aligned && !aligned[i])
                continue;
            struct split split = {group,
                                  .index = (uint32_t)(aligned ? (size_t)(aligned[i] - group->lead->call->values) : i)};
            bool is_shown = group->lead == node_origin(other, call->values[i].place->section);

            if ((is_shown || !found[i].tensor.group) && split_is_all(&split, VALUE_TENSOR))
                found[i].tensor = split;
            for (size_t slice = 0; slice < group->count; slice++)
                found[i].worst = MAX(found[i].worst, value_finiteness(split_part(&split, slice)));
        }
    }
    return found;
}

static void check_values(struct review *review, const struct node *member, bool is_golden)
{
    enum dump_mode mode = review->comparison->how.mode;
    const struct counterpart *theirs = NULL;

    for (size_t i = 0; i < member->call->value_count; i++) {
        const struct value *value = &member->call->values[i];

        if (!theirs && value_finiteness(value))
            theirs = find_counterparts(review->arena, member->call, is_golden ? review->node : review->node->match);
        /* A Min of -inf is a mask, unless the other run has a tensor without one there. */
        enum finiteness expected =
            theirs && (theirs[i].worst || theirs[i].tensor.group) ? theirs[i].worst : SOME_MINUS_INFINITY;
        bool overflows = value_finiteness(value) > expected;
        bool is_missing =
            mode == MODE_MD5 ? value_lacks_checksum(value) : mode == MODE_STATISTICS && value_lacks_statistics(value);
        enum note missing = mode == MODE_MD5 ? NOTE_NO_CHECKSUM : NOTE_NO_VALUES;

        if ((overflows || is_missing) && !value_garbage(member->call, value))
            report_note(review, member, is_golden, value, overflows ? NOTE_NONFINITE_DIFFERS : missing);
    }
}

/* The largest relative difference of their Norms and their extremes. fmax() passes over NaN. */
static double distance(const struct value *a, const struct value *b)
{
    double extremes = fmax(fabs(a->max - b->max), fabs(a->min - b->min)) / fmax(value_top(a), value_top(b));

    return fmax(fmax(extremes, fabs(a->norm - b->norm) / fmax(a->norm, b->norm)), 0);
}

struct spread {
    double least, most;
    size_t nearest, furthest;
};

static struct spread spread_around(const struct split *split, const struct value *reference)
{
    struct spread spread = {.least = INFINITY};

    for (size_t i = 0; i < split->group->count; i++) {
        double own = distance(split_part(split, i), reference);

        spread.nearest = own < spread.least ? i : spread.nearest;
        spread.furthest = own > spread.most ? i : spread.furthest;
        spread.least = MIN(spread.least, own);
        spread.most = MAX(spread.most, own);
    }
    return spread;
}

/* Whether the value is the result of a collective that leaves these ranks with one tensor. */
static bool is_common_result(const struct split *split)
{
    const struct call *call = split->group->lead->call;
    const struct place *place = split_value(split)->place;
    enum exchange exchange = call->callee->op->exchange;
    int64_t last = split->group->members[split->group->count - 1].node->source->rank;
    size_t at = 0;

    if (!call->comm || place->section != SECTION_OUTPUT || place->index > 0 ||
        (exchange != EXCHANGE_ALL_REDUCE && exchange != EXCHANGE_ALL_GATHER && exchange != EXCHANGE_BROADCAST))
        return false;
    while (at < call->comm->group.count && call->comm->group.ranks[at] != last)
        at++;
    return at < call->comm->group.count || !call->comm->group.count;
}

/* For unlike tensors where the other run has copies. It is sure that some are wrong only in what a module hands on:
 * inside one, a single term may make nearly all of a sum. */
static enum verdict judge_copies(const struct review *review, bool is_golden, const struct split *split,
                                 const struct split *theirs, struct spread *spread)
{
    const struct node *node = is_golden ? review->node->match : review->node;
    struct relation relation = {.parts = {is_golden ? *theirs : *split, .golden = is_golden ? *split : *theirs}};
    const struct placement *ours = is_golden ? &relation.parts.golden.placement : &relation.parts.target.placement;
    enum section section = split_value(split)->place->section;

    if (relation_fit(&review->comparison->runs, review->node->index, &relation) != FIT_FOUND ||
        ours->kind != PLACEMENT_UNKNOWN || !split_pair_has(&relation.parts, PLACEMENT_COPIED))
        return VERDICT_PASS;

    struct spread around = spread_around(split, split_value(theirs));
    bool one_is_nearest = around.least * EXPLAINS < around.most, wraps = node->assembled->groups->next;
    bool is_handed_on =
        node->type == NODE_MODULE && section != SECTION_GRADIENTS && relation.reduction != EVIDENCE_RECORDED;

    if (one_is_nearest)
        *spread = around;
    if (is_handed_on && (wraps || (one_is_nearest && around.least < COPIES_ERROR_MAX)))
        return VERDICT_ERROR;
    return one_is_nearest ? VERDICT_WARNING : VERDICT_PASS;
}

static void check_copies(struct review *review, const struct call_group *group, bool is_golden)
{
    const struct call *call = group->lead->call;
    const struct counterpart *theirs = NULL;

    for (struct split split = {.group = group}; group->count > 1 && split.index < call->value_count; split.index++) {
        if (!split_is_all(&split, VALUE_TENSOR))
            continue;
        struct spread spread = spread_around(&split, split_part(&split, 0));
        if (spread.most < COPIES_ERROR_MAX || value_garbage(call, split_value(&split)))
            continue;
        if (!theirs)
            theirs = find_counterparts(review->arena, call, is_golden ? review->node : review->node->match);

        const struct split *tensor = &theirs[split.index].tensor;
        struct line line = {.verdict = is_common_result(&split) ? VERDICT_ERROR
                                       : tensor->group ? judge_copies(review, is_golden, &split, tensor, &spread)
                                                       : VERDICT_PASS};
        if (!line.verdict)
            continue;
        line.golden_name =
            arena_printf(review->arena, "rank %" PRId64, group->members[spread.nearest].node->source->rank);
        line.target = split_part(&split, spread.furthest);
        line.golden = split_part(&split, spread.nearest);
        line.rules = line.verdict == VERDICT_ERROR ? BIT(RULE_COPIES) : 0;
        line.notes = line.verdict == VERDICT_ERROR ? 0 : BIT(NOTE_RELATION_UNKNOWN);
        report(review, group->members[spread.furthest].node, is_golden, &line);
    }
}

static void check_side(struct review *review, const struct node *node, bool is_golden)
{
    for (const struct call_group *group = node ? node->assembled->groups : NULL; group; group = group->next) {
        for (const struct member *member = group->members; member < group->members + group->count; member++) {
            if (member->node && !member->node->call->value_count && group->lead->call->value_count)
                report_note(review, member->node, is_golden, NULL, NOTE_NO_VALUES);
            if (member->node)
                check_values(review, member->node, is_golden);
        }
        check_copies(review, group, is_golden);
    }
}

/* 0 if the call has several groups. */
static size_t count_members(const struct assembled_call *call)
{
    size_t count = 0;

    for (size_t i = 0; !call->groups->next && i < call->groups->count; i++)
        count += call->groups->members[i].node != NULL;
    return count;
}

struct rank_finding rank_lines_judge(const struct comparison *comparison, struct arena *arena, const struct node *node,
                                     struct line *lines)
{
    const struct assembled_call *ours = node->assembled, *theirs = node->match ? node->match->assembled : NULL;
    struct review review = {comparison, arena, node, .lines = lines};
    size_t slices = ours->groups->count, count = count_members(ours);
    bool is_as_large = theirs && count == count_members(theirs), are_alike = theirs && comparison->slices_are_alike;

    if (is_as_large && count == 1 && !comparison->how.ignores_shapes)
        return review.found;
    if (are_alike && is_as_large && count == 1 && comparison->stages_are_alike) {
        compare_members(&review, ours->groups->lead, theirs->groups->lead);
    } else if (are_alike && (comparison->stages_are_alike || (is_as_large && count == slices))) {
        compare_counterparts(&review, ours->groups, theirs->groups);
    } else {
        check_side(&review, node, false);
        check_side(&review, node->match, true);
    }
    return review.found;
}
