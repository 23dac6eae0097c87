/* Where both runs are split alike, each call is compared with its counterpart, as it would be without a merge.
 * Elsewhere a call has none, but can still be seen to overflow, to lack values, or to disagree with its copies. */
#include "engine/graph/merge/rank_lines.h"

#include <inttypes.h>
#include <math.h>

#include "engine/assemble/wholes.h"
#include "engine/graph/merge/statistics.h"
#include "engine/measure/rules.h"
#include "engine/report/parameters.h"

enum { INFO_LINES_MAX = 8 };

/* What a node's calls hold at one place. */
struct place_record {
    enum alarm alarm;    /* The worst. */
    struct split tensor; /* The one that the node shows, or else another stage's. Its count is 0 for none. */
};

struct side_calls {
    const struct node *node;
    bool is_golden;
    size_t slices;
    struct map places; /* From a suffix to its record. */
};

struct review {
    const struct comparison *comparison;
    struct arena *arena;
    const struct node *node;
    struct line *lines;
    struct map line_by_suffix; /* Filled when it is first needed. */
    struct rank_finding found;
    struct buffer text, info;
    size_t info_count;
};

static struct line *shown_line(struct review *review, const struct value *value)
{
    if (!review->line_by_suffix.arena) {
        map_init(&review->line_by_suffix, review->arena, 0);
        for (struct line *line = review->lines; line < review->lines + node_line_count(review->node); line++)
            map_put(&review->line_by_suffix, line->target->place->suffix, NULL)->pointer = line;
    }
    return value ? map_get(&review->line_by_suffix, value->place->suffix) : NULL;
}

/* A line without a target is about the whole call. */
static void report(struct review *review, const struct node *call, bool is_golden, const struct line *line)
{
    struct line *shown = shown_line(review, line->target);
    struct str suffix = line->target ? line->target->place->suffix : STR("");
    struct buffer *text = &review->text;

    if (shown && shown->verdict >= line->verdict && !(line->notes & ~shown->notes))
        return;
    text->len = 0;
    buffer_printf(text, "on rank %" PRId64 "%s, ", call->source->rank, is_golden ? " of the golden run" : "");
    if (suffix.len)
        buffer_printf(text, "%.*s: ", STR_ARG(str_skip(suffix, 1)));
    line_explain(text, line);
    struct str reason = arena_str(review->arena, buffer_str(text));
    struct str sentence = arena_printf(review->arena, "%s: %s", verdict_name(line->verdict).data, reason.data);
    if (shown && shown->verdict < line->verdict) {
        shown->verdict = line->verdict;
        shown->remark = sentence;
    }
    review->found.notes |= line->notes;
    if (review->info_count++ < INFO_LINES_MAX || line->verdict > review->found.verdict) {
        merge_line_begin(&review->info);
        buffer_add_json_escaped(&review->info, sentence);
        merge_line_end(&review->info);
    }
    if (line->verdict > review->found.verdict)
        review->found = (struct rank_finding){line->verdict, review->found.notes,
                                              arena_concat(review->arena, review->node->label, suffix), reason};
}

static void report_note(struct review *review, const struct node *call, bool is_golden, const struct value *value,
                        enum note note)
{
    report(review, call, is_golden,
           &(struct line){.target = value, .notes = BIT(note), .verdict = notes_verdict(BIT(note))});
}

static enum line_outcome use_own_files(void *context, size_t index, const struct meter *meter,
                                       struct line_result *result, struct error *err)
{
    const struct node *call = context;

    (void)index, (void)meter, (void)err;
    result->target = call->source->dump;
    result->golden = call->match->source->dump;
    return LINE_FROM_OWN_FILES;
}

static struct node as_dumped(struct arena *arena, const struct node *call)
{
    struct node own = {.label = node_own_name(call), .source = call->source};

    node_take_op(arena, &own, call->call);
    return own;
}

static void compare_calls(struct review *review, const struct node *ours, const struct node *theirs)
{
    struct node target = as_dumped(review->arena, ours), golden = as_dumped(review->arena, theirs);
    struct line *lines = arena_alloc(review->arena, target.value_count * sizeof *lines);
    struct judging how = review->comparison->how;

    target.match = &golden;
    how.ignores_shapes = false;
    node_pair_values(review->arena, &target, lines);
    if (how.mode == MODE_TENSOR)
        lines_measure_from(review->comparison->tensors, &(struct line_source){use_own_files, &target}, review->arena,
                           lines, target.value_count);
    for (size_t i = 0; how.mode == MODE_STATISTICS && i < target.value_count; i++)
        line_measure_statistics(DIALECT_GRAPH, &lines[i]);
    lines_judge(&how, lines, target.value_count);
    for (size_t i = 0; i < target.value_count; i++) {
        if (lines[i].verdict)
            report(review, ours, false, &lines[i]);
    }
    if (golden.value_count > target.value_count)
        report_note(review, theirs, true, NULL, target.value_count ? NOTE_UNMATCHED : NOTE_NO_VALUES);
}

/* Both lists are in the order of calls_compare(), or hold one tensor-parallel group each. */
static void compare_counterparts(struct review *review, bool by_slice)
{
    const struct node *ours = review->node->merge->first_call, *theirs = review->node->match->merge->first_call;

    while (ours || theirs) {
        int order = !ours ? 1 : !theirs ? -1 : by_slice ? 0 : calls_compare(ours, theirs);

        if (order == 0)
            compare_calls(review, ours, theirs);
        else
            report_note(review, order < 0 ? ours : theirs, order > 0, NULL, NOTE_UNMATCHED);
        ours = order <= 0 ? ours->merge->next_call : ours;
        theirs = order >= 0 ? theirs->merge->next_call : theirs;
    }
}

/* The calls that the ranks of one tensor-parallel group made together. */
struct call_group {
    const struct node *first, *after;
    size_t count;
    const struct node **calls;
    struct piece *pieces; /* `count` for each value of the first call. */
};

static struct call_group group_from(struct arena *arena, const struct node *first)
{
    struct call_group group = {first, first->merge->next_call, .count = 1};

    for (; group.after && calls_share_group(first, group.after); group.after = group.after->merge->next_call)
        group.count++;
    group.calls = ARENA_ARRAY(arena, const struct node *, group.count);
    for (size_t i = 0; i < group.count; i++)
        group.calls[i] = i ? group.calls[i - 1]->merge->next_call : first;
    group.pieces = calls_pieces(arena, group.calls, group.count);
    return group;
}

static size_t value_count_of(const struct node *call)
{
    return call->call->value_count;
}

static struct split split_of(const struct call_group *group, size_t value)
{
    return (struct split){group->pieces + value * group->count, group->count, .kind = SPLIT_COPIES};
}

static struct place_record *record_at(struct arena *arena, struct side_calls *side, const struct value *value)
{
    struct map_entry *entry = map_put(&side->places, value->place->suffix, NULL);

    if (!entry->pointer)
        entry->pointer = ARENA_NEW(arena, struct place_record);
    return entry->pointer;
}

static void record_places(struct arena *arena, struct side_calls *side)
{
    struct call_group group;

    map_init(&side->places, arena, 0);
    for (const struct node *first = side->node ? side->node->merge->first_call : NULL; first; first = group.after) {
        group = group_from(arena, first);
        for (size_t i = 0; i < value_count_of(first); i++) {
            struct place_record *record = record_at(arena, side, &first->call->values[i]);
            struct split split = split_of(&group, i);
            bool is_shown = first == node_origin(side->node, first->call->values[i].place->section);

            if ((is_shown || !record->tensor.count) && split_is_on_every_rank(&split, side->slices))
                record->tensor = split;
        }
        for (const struct node *call = first; call != group.after; call = call->merge->next_call) {
            for (size_t i = 0; i < value_count_of(call); i++) {
                enum alarm alarm = value_alarm(&call->call->values[i]);
                struct place_record *record = alarm ? record_at(arena, side, &call->call->values[i]) : NULL;

                if (record)
                    record->alarm = MAX(record->alarm, alarm);
            }
        }
    }
}

static void check_values(struct review *review, const struct node *call, bool is_golden, const struct side_calls *other)
{
    enum dump_mode mode = review->comparison->how.mode;

    for (size_t i = 0; i < value_count_of(call); i++) {
        const struct value *value = &call->call->values[i];
        const struct place_record *theirs = value_alarm(value) ? map_get(&other->places, value->place->suffix) : NULL;
        /* A Min of -inf is a mask, unless the other run has a tensor without one there. */
        enum alarm expected = theirs && (theirs->alarm || theirs->tensor.count) ? theirs->alarm : ALARM_MASK;
        enum note note = value_alarm(value) > expected                              ? NOTE_NONFINITE_DIFFERS
                         : mode == MODE_STATISTICS && value_lacks_statistics(value) ? NOTE_NO_VALUES
                         : mode == MODE_MD5 && value_lacks_checksum(value)          ? NOTE_NO_CHECKSUM
                                                                                    : NOTE_COUNT;

        if (note != NOTE_COUNT && !value_garbage(call->call, value))
            report_note(review, call, is_golden, value, note);
    }
}

/* The largest relative difference of their Norms and their extremes. */
static double distance(const struct value *a, const struct value *b)
{
    double extreme = fmax(value_top(a), value_top(b)), most = 0;

    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        double x = a->stats[statistic], y = b->stats[statistic];

        if (statistic != STAT_MEAN)
            most = fmax(most, fabs(x - y) / (statistic == STAT_NORM ? fmax(x, y) : extreme)); /* Passes over NaN. */
    }
    return most;
}

struct spread {
    double least, most;
    size_t nearest, furthest;
};

static struct spread spread_around(const struct split *split, const struct value *reference)
{
    struct spread spread = {.least = INFINITY};

    for (size_t i = 0; i < split->count; i++) {
        double own = distance(split->pieces[i].value, reference);

        spread.nearest = own < spread.least ? i : spread.nearest;
        spread.furthest = own > spread.most ? i : spread.furthest;
        spread.least = MIN(spread.least, own);
        spread.most = MAX(spread.most, own);
    }
    return spread;
}

static bool lists_rank(const struct pyval *ranks, int64_t rank)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (rank_in(&ranks->items[i]) == rank)
            return true;
    return false;
}

/* Whether the value is the result of a collective that leaves these ranks with one tensor. */
static bool is_common_result(const struct call_group *group, const struct value *value)
{
    static const struct str apis[] = {STR_INIT("all_reduce"), STR_INIT("all_gather"), STR_INIT("broadcast")};
    const struct call *call = group->first->call;

    if (!node_is_distributed(group->first) || value->place->section != SECTION_OUTPUT || value->place->index > 0 ||
        !str_contains_one_of(call->label, apis, ARRAY_LEN(apis)))
        return false;
    for (size_t i = 0; i < call->value_count; i++) {
        const struct pyval *ranks = value_field(&call->values[i], STR("group_ranks"));

        if (ranks && ranks->kind == PY_LIST)
            return lists_rank(ranks, group->calls[group->count - 1]->source->rank);
    }
    return true;
}

/* Unlike tensors of the whole shape are copies of which some are wrong, or else partial sums or a rank's own numbers. A
 * collective's result and what a stage hands on can only be copies. Other values are taken for copies if one rank has
 * the other run's tensor. Inside a module that proves nothing, since one term may make nearly all of a sum. */
static void check_copies(struct review *review, const struct side_calls *side, const struct side_calls *other,
                         const struct call_group *group, size_t index)
{
    const struct value *value = &group->first->call->values[index];
    struct split ours = split_of(group, index);

    if (!split_is_on_every_rank(&ours, side->slices) || value_garbage(group->first->call, value))
        return;
    struct spread spread = spread_around(&ours, value);
    if (spread.most < COPIES_ERROR_MAX)
        return;
    const struct place_record *theirs = map_get(&other->places, value->place->suffix);
    bool is_sure = is_common_result(group, value);
    if (!is_sure) {
        if (!theirs || !theirs->tensor.count)
            return;
        struct split_pair pair = {side->is_golden ? theirs->tensor : ours, side->is_golden ? ours : theirs->tensor,
                                  .is_padded = false};
        if (!split_pair_fit(&pair, side->node->label, &review->comparison->merged.vocabulary) ||
            (side->is_golden ? pair.golden : pair.target).kind != SPLIT_UNLIKE ||
            (side->is_golden ? pair.target : pair.golden).kind != SPLIT_COPIES)
            return;
        bool is_handed_on = side->node->type == NODE_MODULE && value->place->section != SECTION_GRADIENTS &&
                            !node_is_reduced_later(side->node);
        struct spread around = spread_around(&ours, theirs->tensor.pieces->value);
        bool wraps = side->node->merge->call_count > group->count;

        if (around.least < around.most / EXPLAINS)
            spread = around;
        else if (!wraps || !is_handed_on)
            return;
        is_sure = is_handed_on && (wraps || around.least < COPIES_ERROR_MAX);
    }
    struct line line = {.golden_name =
                            arena_printf(review->arena, "rank %" PRId64, group->calls[spread.nearest]->source->rank),
                        .target = ours.pieces[spread.furthest].value,
                        .golden = ours.pieces[spread.nearest].value,
                        .verdict = is_sure ? VERDICT_ERROR : VERDICT_WARNING,
                        .rules = is_sure ? BIT(RULE_COPIES) : 0,
                        .notes = is_sure ? 0 : BIT(NOTE_RELATION_UNKNOWN)};
    report(review, group->calls[spread.furthest], side->is_golden, &line);
}

static void check_side(struct review *review, const struct side_calls *side, const struct side_calls *other)
{
    struct call_group group;

    for (const struct node *first = side->node->merge->first_call; first; first = group.after) {
        bool has_values = false;

        group = group_from(review->arena, first);
        for (size_t i = 0; i < group.count; i++)
            has_values |= value_count_of(group.calls[i]) > 0;
        for (size_t i = 0; i < group.count; i++) {
            if (has_values && !value_count_of(group.calls[i]))
                report_note(review, group.calls[i], side->is_golden, NULL, NOTE_NO_VALUES);
            check_values(review, group.calls[i], side->is_golden, other);
        }
        for (size_t i = 0; group.count > 1 && i < value_count_of(first); i++)
            check_copies(review, side, other, &group, i);
    }
}

static void check_without_counterparts(struct review *review)
{
    const struct merged_layouts *layouts = &review->comparison->merged;
    struct side_calls target = {review->node, false, .slices = layouts->target_slices};
    struct side_calls golden = {review->node->match, true, .slices = layouts->golden_slices};

    record_places(review->arena, &target);
    record_places(review->arena, &golden);
    check_side(review, &target, &golden);
    if (golden.node)
        check_side(review, &golden, &target);
}

static bool is_one_group(const struct node *node, size_t slices)
{
    return node->merge->call_count == slices && node_member_count(node) == slices;
}

struct rank_finding rank_lines_judge(const struct comparison *comparison, struct arena *arena, const struct node *node,
                                     struct line *lines)
{
    const struct merged_layouts *layouts = &comparison->merged;
    const struct node *match = node->match;
    struct review review = {comparison, arena, node, .lines = lines};
    struct str info = node->merge->lines;

    if (match && node->merge->call_count == 1 && match->merge->call_count == 1 && !comparison->how.ignores_shapes)
        return review.found;
    buffer_add(&review.info, str_slice(info, 0, info.len ? info.len - 1 : 0));
    if (match && layouts->slices_are_alike && layouts->stages_are_alike)
        compare_counterparts(&review, node->merge->call_count == 1 && match->merge->call_count == 1);
    else if (match && layouts->slices_are_alike && is_one_group(node, layouts->target_slices) &&
             is_one_group(match, layouts->golden_slices))
        compare_counterparts(&review, true);
    else
        check_without_counterparts(&review);
    if (review.info_count)
        node->merge->lines = arena_concat(arena, buffer_str(&review.info), STR("]"));
    buffer_free(&review.text);
    buffer_free(&review.info);
    return review.found;
}
