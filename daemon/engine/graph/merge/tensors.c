#include "engine/graph/merge/tensors.h"

#include "engine/assemble/wholes.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/graph/merge/members.h"
#include "engine/graph/verdicts.h"

bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err)
{
    size_t slices = replica->layout->mesh.sizes[AXIS_TENSOR];

    return slices == 1 || mode != MODE_MD5 ||
           error_set(err,
                     "%s: with --tp %zu each rank has only a part of a tensor, and the parts of md5 dumps cannot be "
                     "joined; dump statistics or tensors instead",
                     replica->layout->side, slices);
}

/* The pieces of each value of a node in turn. */
static struct piece *pieces_of(struct arena *arena, const struct node *node)
{
    size_t count = node->value_count * node_member_count(node);
    const struct shard *shards = node_shards(arena, node);
    struct piece *pieces = arena_alloc(arena, count * sizeof *pieces);

    for (size_t i = 0; i < count; i++)
        pieces[i] = (struct piece){shards[i].origin->source->dump, shards[i].value};
    return pieces;
}

static struct split split_at(const struct node *node, const struct piece *pieces, const struct value *value)
{
    size_t count = node_member_count(node);

    return (struct split){pieces + (size_t)(value - node->values) * count, count, .kind = SPLIT_COPIES};
}

static const struct value *first_parameter(const struct node *node)
{
    for (size_t i = 0; i < node->value_count; i++)
        if (node->values[i].place->section == SECTION_PARAMETERS)
            return &node->values[i];
    return NULL;
}

/* As under sequence parallelism, one run has a slice of a tensor that the other has whole. */
static bool is_sliced_otherwise(const struct node *module, size_t slices)
{
    const struct node *match = module->match;

    for (size_t i = 0; slices > 1 && i < MIN(module->value_count, match->value_count); i++) {
        uint64_t ours = module->values[i].form->count, theirs = match->values[i].form->count;

        if (ours && theirs && MAX(ours, theirs) / MIN(ours, theirs) == slices)
            return true;
    }
    return false;
}

static bool lies_elsewhere(const struct node *module)
{
    struct str ours = node_own_name(module), theirs = node_own_name(module->match);

    str_pop_first(&ours); /* Module or Cell. */
    str_pop_first(&theirs);
    return module->merge->stage != module->match->merge->stage || !str_equal(ours, theirs);
}

static void compare_layouts(struct merged_layouts *survey, const struct tree *target, const struct layout *ours,
                            const struct layout *theirs)
{
    survey->slices_are_alike = survey->target_slices == survey->golden_slices;
    survey->stages_are_alike = ours->mesh.sizes[AXIS_PIPELINE] == theirs->mesh.sizes[AXIS_PIPELINE] &&
                               ours->chunk_count == theirs->chunk_count;
    for (size_t i = 0; survey->slices_are_alike && i < target->count; i++) {
        const struct node *node = target->order[i];

        if (node->type == NODE_MODULE && node->match) {
            survey->slices_are_alike = !is_sliced_otherwise(node, survey->target_slices);
            survey->stages_are_alike &= !lies_elsewhere(node);
        }
    }
}

struct merged_layouts merged_layouts_survey(const struct tree *target, const struct tree *golden,
                                            const struct layout *target_layout, const struct layout *golden_layout)
{
    struct merged_layouts survey = {node_member_count(target->root), .golden_slices = node_member_count(golden->root)};
    struct arena arena = {0};

    compare_layouts(&survey, target, target_layout, golden_layout);
    for (size_t i = 0; survey.target_slices != survey.golden_slices && i < target->count; i++) {
        const struct node *node = target->order[i];
        const struct value *ours = first_parameter(node), *theirs = node->match ? first_parameter(node->match) : NULL;

        if (!ours || !theirs)
            continue;
        arena_reset(&arena);
        struct split_pair pair = {.target = split_at(node, pieces_of(&arena, node), ours),
                                  .golden = split_at(node->match, pieces_of(&arena, node->match), theirs)};
        if (split_is_on_every_rank(&pair.target, survey.target_slices) &&
            split_is_on_every_rank(&pair.golden, survey.golden_slices))
            vocabulary_learn(&survey.vocabulary, node->label, &pair);
    }
    arena_free(&arena);
    return survey;
}

struct sharded_line {
    const struct node *node;
    struct split_pair pair;
    enum { LINE_PLAIN, LINE_FITS, LINE_MISFITS, LINE_UNTOLD } state;
};

/* Unlike shards of the whole shape are copies of which some are wrong, or partial sums. A module must not hand on
 * partial sums that nothing reduces, so that they would add up is no excuse there. False if it cannot be told. */
static bool choose_relation(const struct sharded_line *line, const struct extremes *copies,
                            const struct difference *sum, struct difference *chosen)
{
    const struct node *node = line->node;
    enum section section = line->pair.target.pieces->value->place->section;
    double best = difference_relative(&copies->best), worst = difference_relative(&copies->worst);
    bool adds_up = difference_relative(sum) < worst / EXPLAINS, are_terms;

    if (section == SECTION_GRADIENTS)
        are_terms = adds_up || difference_relative(sum) < best;
    else if (node->type == NODE_MODULE)
        are_terms = adds_up && section != SECTION_PARAMETERS &&
                    (node_is_reduced_later(node) || node_is_reduced_later(node->match));
    else
        are_terms = adds_up || (section == SECTION_OUTPUT && (node->merge->reduction || node->match->merge->reduction));
    *chosen = are_terms ? *sum : copies->worst;
    return are_terms || node->type == NODE_MODULE || best < worst / EXPLAINS;
}

static enum line_outcome measure_wholes(const struct sharded_line *line, struct wholes *wholes,
                                        const struct meter *meter, struct difference *difference, struct error *err)
{
    struct extremes copies, sum;
    struct tensor_pair tensors;

    if (!wholes_in_turn(wholes, 0, &tensors))
        return LINE_SHAPES_DIFFER;
    if (!wholes_measure(wholes, meter, &copies, err))
        return LINE_FAILED;
    *difference = copies.worst;
    if (difference_relative(&copies.worst) < COPIES_ERROR_MAX || split_pair_is_parallel(&line->pair))
        return LINE_MEASURED;
    /* Token numbers and masks are made local to a rank's part of the vocabulary. */
    if (line->node->type == NODE_API && dtypes[wholes->target->tensor.dtype].family == FAMILY_INTEGER &&
        line->pair.target.count != line->pair.golden.count)
        return LINE_RELATION_UNKNOWN;
    if (!split_pair_is_open(&line->pair))
        return LINE_MEASURED;
    wholes->pair = split_pair_as_terms(line->pair);
    if (!wholes_measure(wholes, meter, &sum, err))
        return LINE_FAILED;
    return choose_relation(line, &copies, &sum.worst, difference) ? LINE_MEASURED : LINE_RELATION_UNKNOWN;
}

static enum line_outcome measure_line(void *context, size_t index, const struct meter *meter,
                                      struct line_result *result, struct error *err)
{
    const struct sharded_line *line = (const struct sharded_line *)context + index;
    struct wholes wholes;

    result->target = line->pair.target.pieces->dump;
    result->golden = line->pair.golden.pieces ? line->pair.golden.pieces->dump : NULL;
    if (line->state != LINE_FITS)
        return line->state == LINE_PLAIN     ? LINE_FROM_OWN_FILES
               : line->state == LINE_MISFITS ? LINE_SHAPES_DIFFER
                                             : LINE_RELATION_UNKNOWN;
    enum line_outcome outcome = wholes_open(&wholes, &line->pair, meter, err)
                                    ? measure_wholes(line, &wholes, meter, &result->difference, err)
                                    : LINE_FAILED;
    wholes_close(&wholes);
    return outcome;
}

static const struct value *with_shape(struct arena *arena, const struct value *value, struct str shape)
{
    struct value *copy = arena_copy(arena, value, sizeof *value);
    struct form *form = arena_copy(arena, value->form, sizeof *form);

    form->shape_label = shape;
    copy->form = form;
    return copy;
}

/* A collective's list has an element for each rank, so under another size the same place holds another part. */
static bool is_a_ranks_element(const struct node *node, const struct value *value)
{
    return node_is_distributed(node) && value->place->depth > 1 && !value->place->in_object &&
           value->form->leaf->p2p.kind == PY_NONE;
}

static void relate(const struct merged_layouts *survey, struct arena *arena, struct sharded_line *sharded,
                   struct line *line)
{
    struct split_pair *pair = &sharded->pair;
    const struct node *node = sharded->node;

    if (!line->golden || (survey->target_slices == 1 && survey->golden_slices == 1) ||
        line->target->form->kind != VALUE_TENSOR || line->golden->form->kind != VALUE_TENSOR)
        return;
    bool is_complete = split_is_on_every_rank(&pair->target, survey->target_slices) &&
                       split_is_on_every_rank(&pair->golden, survey->golden_slices);
    bool has_shape = str_equal(line->target->form->shape_label, line->golden->form->shape_label);
    if (survey->target_slices != survey->golden_slices &&
        (is_a_ranks_element(node, line->target) || is_a_ranks_element(node->match, line->golden)))
        sharded->state = LINE_UNTOLD;
    else if (is_complete && line->golden->form->count && split_pair_fit(pair, node->label, &survey->vocabulary))
        sharded->state = LINE_FITS;
    else if (!has_shape) /* Inside a module, each layout has shapes of its own. */
        sharded->state = is_complete && node->type == NODE_MODULE ? LINE_MISFITS : LINE_UNTOLD;
    if (sharded->state == LINE_FITS || sharded->state == LINE_UNTOLD)
        line->target = with_shape(arena, line->target, line->golden->form->shape_label);
}

void merged_lines_measure(struct tensor_work *work, const struct merged_layouts *survey, struct arena *arena,
                          struct node *const *nodes, size_t count, struct line *lines)
{
    size_t line_count = 0;

    for (size_t i = 0; i < count; i++)
        line_count += node_line_count(nodes[i]);
    struct sharded_line *all = ARENA_ARRAY(arena, struct sharded_line, line_count), *sharded = all;
    struct line *line = lines;
    for (size_t i = 0; i < count; i++) {
        const struct node *node = nodes[i];

        if (!node_line_count(node))
            continue;
        const struct piece *ours = pieces_of(arena, node), *theirs = pieces_of(arena, node->match);
        for (size_t k = 0; k < node->value_count; k++, line++, sharded++) {
            sharded->node = node;
            sharded->pair.target = split_at(node, ours, line->target);
            if (line->golden)
                sharded->pair.golden = split_at(node->match, theirs, line->golden);
            relate(survey, arena, sharded, line);
        }
    }
    lines_measure_from(work, &(struct line_source){measure_line, all}, arena, lines, line_count);
}
