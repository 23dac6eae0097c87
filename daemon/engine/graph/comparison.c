#include "engine/graph/comparison.h"

#include "engine/assemble/wholes.h"
#include "engine/report/parameters.h"

/* In a merged graph, a value's files lie with the ranks that dumped its parts. */
struct merged_line {
    const struct dump *target, *golden; /* Those of the leads. */
    struct relation relation;
    enum line_outcome outcome; /* LINE_MEASURED if the wholes are still to be. */
};

static enum line_outcome measure_wholes(const struct relation *relation, struct wholes *wholes,
                                        const struct meter *meter, struct difference *difference, struct error *err)
{
    struct extremes copies, sum;
    struct tensor_pair tensors;

    if (!wholes_in_turn(wholes, 0, &tensors))
        return LINE_SHAPES_DIFFER;
    if (!wholes_measure(wholes, meter, &copies, err))
        return LINE_FAILED;
    double best = difference_relative(&copies.best), worst = difference_relative(&copies.worst);
    *difference = copies.worst;
    if (worst < COPIES_ERROR_MAX)
        return LINE_MEASURED;
    if (relation->may_be_local)
        return LINE_RELATION_UNKNOWN;
    if (!split_pair_is_open(&relation->parts))
        return LINE_MEASURED;
    wholes->pair = split_pair_as_terms(relation->parts);
    if (!wholes_measure(wholes, meter, &sum, err))
        return LINE_FAILED;

    bool adds_up = difference_relative(&sum.worst) * EXPLAINS < worst;
    enum placement_kind kind = relation_choose(relation, best < COPIES_ERROR_MAX && best * EXPLAINS < worst, adds_up);
    if (kind == PLACEMENT_UNKNOWN && !adds_up)
        return LINE_RELATION_UNKNOWN;
    *difference = kind == PLACEMENT_COPIED ? copies.worst : sum.worst;
    return LINE_MEASURED;
}

static enum line_outcome measure_line(void *context, size_t index, const struct meter *meter,
                                      struct line_result *result, struct error *err)
{
    const struct merged_line *line = (const struct merged_line *)context + index;
    struct wholes wholes;

    result->target = line->target;
    result->golden = line->golden;
    if (line->outcome != LINE_MEASURED)
        return line->outcome;
    enum line_outcome outcome = wholes_open(&wholes, &line->relation.parts, meter, err)
                                    ? measure_wholes(&line->relation, &wholes, meter, &result->difference, err)
                                    : LINE_FAILED;
    wholes_close(&wholes);
    return outcome;
}

/* A collective's list has an element for each rank, so under another size the same place holds another part. */
static bool is_a_ranks_element(const struct node *node, const struct value *value)
{
    return node->call->callee->is_distributed && value->place->depth > 1 && !value->place->in_object &&
           !value->form->batch_role;
}

static const struct value *with_shape(struct arena *arena, const struct value *value, const struct form *like)
{
    struct value *copy = arena_copy(arena, value, sizeof *value);
    struct form *form = arena_copy(arena, value->form, sizeof *form);

    form->shape = like->shape;
    form->shape_label = like->shape_label;
    copy->form = form;
    return copy;
}

static enum line_outcome relate(const struct assembly_pair *runs, const struct node *node, const struct line *line,
                                struct relation *relation)
{
    enum fit fit = relation_fit(runs, node->index, relation);

    if (assembly_pair_slices_differ(runs) &&
        (is_a_ranks_element(node, line->target) || is_a_ranks_element(node->match, line->golden)))
        return LINE_RELATION_UNKNOWN;
    if (fit == FIT_FOUND && line->golden->form->count)
        return LINE_MEASURED;
    if (shape_equal(line->target->form->shape, line->golden->form->shape))
        return LINE_FROM_OWN_FILES;
    /* Inside a module, each layout has shapes of its own. */
    return fit != FIT_INCOMPLETE && node->type == NODE_MODULE ? LINE_SHAPES_DIFFER : LINE_RELATION_UNKNOWN;
}

/* Of a value that the node shows, among those of its call. They differ only where a key repeats. */
static size_t index_in_call(const struct node *node, const struct value *const *aligned, const struct value *shown)
{
    return (size_t)(aligned ? aligned[shown - node->values] - node->call->values : shown - node->values);
}

/* Where a line's parts fit the golden tensor, its target becomes a value of that shape. */
static void prepare_lines(const struct assembly_pair *runs, struct arena *arena, const struct node *node,
                          struct line *lines, struct merged_line *merged)
{
    const struct node *match = node->match;
    const struct value *const *ours = values_align(arena, node->values, node->value_count, node->call);
    const struct value *const *theirs = values_align(arena, match->values, match->value_count, match->call);
    bool is_sliced =
        node->assembled && (runs->target->grouping.slice_count > 1 || runs->golden->grouping.slice_count > 1);

    for (struct line *line = lines; line < lines + node->value_count; line++, merged++) {
        merged->target = node_origin(node, line->target->place->section)->source->dump;
        merged->golden = node_origin(match, line->target->place->section)->source->dump;
        if (!is_sliced || !line->golden || line->target->form->kind != VALUE_TENSOR ||
            line->golden->form->kind != VALUE_TENSOR)
            continue;
        merged->relation = relation_of(runs, node->index, index_in_call(node, ours, line->target),
                                       index_in_call(match, theirs, line->golden));
        merged->outcome = relate(runs, node, line, &merged->relation);
        if (merged->outcome == LINE_MEASURED || merged->outcome == LINE_RELATION_UNKNOWN)
            line->target = with_shape(arena, line->target, line->golden->form);
    }
}

/* Parameters pair by their position in their section, never by key. `next` is the first of the match's that is not
 * taken yet. NULL when the section has run out. */
static const struct value *take_partner(const struct node *match, size_t *next, const struct value *target)
{
    enum section section = target->place->section;

    while (*next < match->value_count && match->values[*next].place->section < section)
        ++*next;
    return *next < match->value_count && match->values[*next].place->section == section ? &match->values[(*next)++]
                                                                                        : NULL;
}

static void pair_values(struct arena *arena, const struct node *node, struct line *lines)
{
    const struct node *match = node->match;

    for (size_t i = 0, next = 0; i < node_line_count(node); i++) {
        const struct value *target = &node->values[i], *golden = take_partner(match, &next, target);

        lines[i] = (struct line){.name = parameter_key(arena, node, target),
                                 .target = target,
                                 .golden = golden,
                                 .target_call = node->call,
                                 .golden_call = match->call};
        if (golden)
            lines[i].golden_name = parameter_key(arena, match, golden);
    }
}

struct line *nodes_measure(const struct comparison *comparison, struct arena *arena, struct node *const *nodes,
                           size_t count)
{
    bool has_tensors = comparison->how.mode == MODE_TENSOR, has_wholes = has_tensors && comparison->how.is_merged;
    size_t line_count = 0;

    for (size_t i = 0; i < count; i++)
        line_count += node_line_count(nodes[i]);
    struct line *lines = arena_alloc(arena, line_count * sizeof *lines);
    struct merged_line *merged = has_wholes ? ARENA_ARRAY(arena, struct merged_line, line_count) : NULL;

    for (size_t i = 0, at = 0; i < count; at += node_line_count(nodes[i++])) {
        pair_values(arena, nodes[i], lines + at);
        if (has_wholes && node_line_count(nodes[i]))
            prepare_lines(&comparison->runs, arena, nodes[i], lines + at, merged + at);
    }
    if (has_tensors)
        lines_measure_tensors(comparison->tensors, has_wholes ? &(struct line_source){measure_line, merged} : NULL,
                              arena, lines, line_count);
    return lines;
}

uint64_t graph_tensor_bytes(const struct tree *target)
{
    uint64_t bytes = 0;

    for (struct node *const *node = target->order; node < target->order + target->count; node++)
        for (size_t i = 0, next = 0; i < node_line_count(*node); i++)
            bytes += tensor_line_bytes(&(*node)->values[i], take_partner((*node)->match, &next, &(*node)->values[i]));
    return bytes;
}
