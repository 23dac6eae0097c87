#include "engine/graph/verdicts.h"

#include <inttypes.h>

#include "engine/graph/rank_lines.h"

static void judge_collection(struct node *node)
{
    node->is_judged = true;
    for (const struct node *child = node->first_child; child; child = child->next)
        node->verdict = MAX(node->verdict, child->verdict);
}

/* Its cells in the file stay empty, which the viewer draws apart. Only the summary counts it. The dumper lists
 * APIs that it does not record, such as views, so one without values in either run is no gap. */
static void count_uncompared(const struct comparison *comparison, const struct node *node,
                             struct verdict_counts *counts)
{
    enum note note = node->match ? NOTE_NO_VALUES : NOTE_UNMATCHED;

    if (comparison->how.mode == MODE_STRUCTURE) {
        counts->tally.verdicts[VERDICT_PASS] += node->match != NULL;
        counts->tally.notes[NOTE_UNMATCHED] += !node->match;
    } else if (!node->match || call_is_module(node->call) || node->match->value_count) {
        tally_count(&counts->tally, VERDICT_WARNING, BIT(note));
        if (counts->reported[VERDICT_WARNING]++ < SUMMARY_FINDINGS_MAX)
            line_report(comparison->summary, comparison->unit, node->order,
                        &(struct line){.name = node->label, .verdict = VERDICT_WARNING, .notes = BIT(note)});
    }
}

static void judge_call(const struct comparison *comparison, struct arena *arena, struct node *node, struct line *lines,
                       struct verdict_counts *counts)
{
    size_t count = node_line_count(node);
    const struct line *worst = NULL;
    unsigned notes = node->match ? 0 : BIT(NOTE_UNMATCHED);

    lines_judge(&comparison->how, lines, count);
    for (const struct line *line = lines; line < lines + count; line++) {
        notes |= line->notes;
        if (line->verdict > node->verdict) {
            node->verdict = line->verdict;
            worst = line;
        }
    }
    struct rank_finding on_a_rank = {0};
    if (comparison->how.is_merged && comparison->how.mode != MODE_STRUCTURE)
        on_a_rank = rank_lines_judge(comparison, arena, node, lines);
    if (count == 0 && on_a_rank.verdict == VERDICT_PASS) {
        count_uncompared(comparison, node, counts);
        return;
    }
    if (on_a_rank.verdict > node->verdict) {
        node->verdict = on_a_rank.verdict;
        worst = NULL;
    }
    node->is_judged = true;
    if (node->verdict && node->match && call_has(node->call, OP_UNINITIALISED))
        node->verdict = VERDICT_PASS;
    tally_count(&counts->tally, node->verdict, notes | on_a_rank.notes);
    if (!node->verdict || counts->reported[node->verdict]++ >= SUMMARY_FINDINGS_MAX)
        return;
    if (worst)
        line_report(comparison->summary, comparison->unit, node->order, worst);
    else
        summary_add_finding(comparison->summary, comparison->unit, node->order, node->verdict, on_a_rank.name,
                            on_a_rank.reason);
}

const struct line *nodes_judge(const struct comparison *comparison, struct arena *arena, struct node *const *nodes,
                               size_t count, struct verdict_counts *counts)
{
    struct line *lines = nodes_measure(comparison, arena, nodes, count);

    for (size_t i = 0, at = 0; i < count; at += node_line_count(nodes[i++])) {
        struct node *node = nodes[i];

        if (node->type == NODE_COLLECTION)
            judge_collection(node);
        else if (node->parent || node_line_count(node))
            judge_call(comparison, arena, node, lines + at, counts);
    }
    return lines;
}

void graphs_check_golden_only(const struct comparison *comparison, const struct tree *target, const struct tree *golden)
{
    const struct dump *dump = golden->dump;
    struct tally tally = {0};
    uint64_t with_surplus = 0; /* Of the matched nodes, those of which the golden run has more values. */

    for (size_t i = 0; i < golden->count; i++)
        tally.golden_only += !golden->order[i]->match && golden->order[i]->type != NODE_COLLECTION;
    for (struct node *const *node = target->order; node < target->order + target->count; node++)
        with_surplus += node_line_count(*node) && (*node)->match->value_count > (*node)->value_count;
    summary_add_tally(comparison->summary, &tally);
    if (comparison->how.mode != MODE_STRUCTURE)
        summary_add_golden_only(comparison->summary, comparison->unit, dump->path, tally.golden_only, "nodes");
    if (with_surplus)
        summary_add_gap(comparison->summary, comparison->unit, dump->path,
                        "%" PRIu64 " of its nodes have values that the target's lack", with_surplus);
}
