#include "engine/assemble/split.h"

#include <math.h>

#include "engine/formats/msprobe/leaf.h"

enum { NO_DIM = -1, PADDING_PER_RANK_MAX = 1024 };

static const struct pyval *shape_of(const struct piece *piece)
{
    return value_shape(piece->value);
}

/* Capped, so that the sizes of all ranks add up without wrapping. */
static uint64_t size_at(const struct pyval *shape, unsigned dim)
{
    const struct pyval *size = &shape->items[dim];

    return size->kind == PY_INT && size->integer > 0 ? MIN((uint64_t)size->integer, UINT64_C(1) << 40) : 0;
}

/* Of the whole, if the pieces are slices along `sliced`. */
static uint64_t whole_size(const struct split *split, unsigned dim, int sliced)
{
    uint64_t size = 0;

    for (size_t i = 0; i < ((int)dim == sliced ? split->count : 1); i++)
        size += size_at(shape_of(&split->pieces[i]), dim);
    return size;
}

/* False unless the pieces have one shape but for `*ragged`, where the last slices may be shorter. */
static bool find_ragged(const struct split *split, int *ragged)
{
    const struct pyval *first = shape_of(split->pieces);

    *ragged = NO_DIM;
    for (size_t i = 1; i < split->count; i++) {
        const struct pyval *shape = shape_of(&split->pieces[i]);

        if (shape->count != first->count)
            return false;
        for (unsigned dim = 0; dim < shape->count; dim++) {
            if (size_at(shape, dim) == size_at(first, dim))
                continue;
            if (*ragged != NO_DIM && *ragged != (int)dim)
                return false;
            *ragged = (int)dim;
        }
    }
    return true;
}

bool split_is_on_every_rank(const struct split *split, size_t slices)
{
    for (size_t i = 0; i < split->count; i++)
        if (!split->pieces[i].value || split->pieces[i].value->form->kind != VALUE_TENSOR)
            return false;
    return split->count == slices;
}

bool values_agree(const struct value *a, const struct value *b)
{
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        double x = a->stats[statistic], y = b->stats[statistic];
        double slack = statistic == STAT_MEAN || statistic == STAT_NORM ? 1e-6 * MIN(fabs(x), fabs(y)) : 0;

        if (x != y && !(isnan(x) && isnan(y)) && !(fabs(x - y) <= slack))
            return false;
    }
    return true;
}

/* A DTensor says so itself. */
static bool is_placed_as_partial(const struct value *value)
{
    for (size_t i = 0; i < value->form->placements.count; i++)
        if (value->form->placements.on_axes[i].kind == PLACEMENT_PARTIAL)
            return true;
    return false;
}

static enum split_kind kind_of_wholes(const struct split *split)
{
    if (split->count > 1 && is_placed_as_partial(split->pieces->value))
        return SPLIT_TERMS;
    for (size_t i = 1; i < split->count; i++)
        if (!values_agree(split->pieces->value, split->pieces[i].value))
            return SPLIT_UNLIKE;
    return SPLIT_COPIES;
}

static void settle(struct split *split, int sliced)
{
    split->kind = sliced == NO_DIM ? kind_of_wholes(split) : SPLIT_SLICES;
    split->dim = sliced == NO_DIM ? 0 : (unsigned)sliced;
}

static bool names_vocabulary(struct str name)
{
    static const struct str words[] = {STR_INIT("embed"),   STR_INIT("Embed"),  STR_INIT("output_layer"),
                                       STR_INIT("lm_head"), STR_INIT("LMHead"), STR_INIT("Vocab")};

    return str_contains_one_of(name, words, ARRAY_LEN(words));
}

void vocabulary_learn(struct vocabulary *vocabulary, struct str module, const struct split_pair *pair)
{
    const struct split *sides[] = {&pair->target, &pair->golden};
    uint64_t rows[2];

    if (pair->target.pieces->value->place->section != SECTION_PARAMETERS || pair->target.count == pair->golden.count ||
        !names_vocabulary(module))
        return;
    for (size_t i = 0; i < ARRAY_LEN(sides); i++) {
        int ragged;

        if (shape_of(sides[i]->pieces)->count != 2 || !find_ragged(sides[i], &ragged))
            return;
        rows[i] = whole_size(sides[i], 0, kind_of_wholes(sides[i]) == SPLIT_COPIES ? NO_DIM : 0);
    }
    uint64_t padding = MAX(rows[0], rows[1]) - MIN(rows[0], rows[1]);
    if (whole_size(sides[0], 1, NO_DIM) == whole_size(sides[1], 1, NO_DIM) && padding &&
        padding <= PADDING_PER_RANK_MAX * MAX(sides[0]->count, sides[1]->count))
        *vocabulary = (struct vocabulary){rows[0], rows[1]};
}

struct fitting {
    struct split_pair *pair;
    int target_ragged, golden_ragged;
    /* Where the first pieces differ in size, or a side is ragged. Each side is sliced along one at most. */
    int dims[2];
    size_t dim_count;
};

/* With a vocabulary, only a padded fit will do. */
static bool try_slicing(const struct fitting *fitting, int target, int golden, const struct vocabulary *vocabulary)
{
    struct split_pair *pair = fitting->pair;

    if ((target != NO_DIM && pair->target.count == 1) || (golden != NO_DIM && pair->golden.count == 1) ||
        (fitting->target_ragged != NO_DIM && target != fitting->target_ragged) ||
        (fitting->golden_ragged != NO_DIM && golden != fitting->golden_ragged))
        return false;
    for (size_t i = 0; i < fitting->dim_count; i++) {
        unsigned dim = (unsigned)fitting->dims[i];
        uint64_t ours = whole_size(&pair->target, dim, target), theirs = whole_size(&pair->golden, dim, golden);

        if (vocabulary ? ours != vocabulary->target || theirs != vocabulary->golden : ours != theirs)
            return false;
    }
    settle(&pair->target, target);
    settle(&pair->golden, golden);
    pair->is_padded = vocabulary != NULL;
    pair->padded_dim = vocabulary ? (unsigned)fitting->dims[0] : 0;
    return true;
}

static bool find_slicing(const struct fitting *fitting, const struct vocabulary *vocabulary)
{
    const int choices[] = {NO_DIM, fitting->dims[0], fitting->dims[1]};

    for (size_t target = 0; target <= fitting->dim_count; target++)
        for (size_t golden = 0; golden <= fitting->dim_count; golden++)
            if (try_slicing(fitting, choices[target], choices[golden], vocabulary))
                return true;
    return false;
}

/* A small vocabulary may be padded until each rank's slice has the size of the other run's whole. */
static bool fits_as_equal_slices(struct fitting fitting, struct str op_name, const struct vocabulary *vocabulary)
{
    const struct split_pair *pair = fitting.pair;
    enum section section = pair->target.pieces->value->place->section;
    size_t dims = shape_of(pair->target.pieces)->count;

    if (!dims || !names_vocabulary(op_name) ||
        (kind_of_wholes(&pair->target) != SPLIT_UNLIKE && kind_of_wholes(&pair->golden) != SPLIT_UNLIKE))
        return false;
    fitting.dims[0] = section == SECTION_PARAMETERS || section == SECTION_GRADIENTS ? 0 : (int)dims - 1;
    fitting.dim_count = 1;
    return find_slicing(&fitting, vocabulary);
}

bool split_pair_fit(struct split_pair *pair, struct str op_name, const struct vocabulary *vocabulary)
{
    const struct pyval *ours = shape_of(pair->target.pieces), *theirs = shape_of(pair->golden.pieces);
    struct fitting fitting = {.pair = pair};
    bool pads = vocabulary->target != vocabulary->golden;

    if (!find_ragged(&pair->target, &fitting.target_ragged) || !find_ragged(&pair->golden, &fitting.golden_ragged))
        return false;
    if (ours->count != theirs->count)
        return pair->target.pieces->value->form->count == pair->golden.pieces->value->form->count &&
               find_slicing(&fitting, NULL);
    for (int dim = 0; dim < (int)ours->count; dim++) {
        if (size_at(ours, (unsigned)dim) == size_at(theirs, (unsigned)dim) && dim != fitting.target_ragged &&
            dim != fitting.golden_ragged)
            continue;
        if (fitting.dim_count == ARRAY_LEN(fitting.dims))
            return false;
        fitting.dims[fitting.dim_count++] = dim;
    }
    if (pads && !fitting.dim_count && fits_as_equal_slices(fitting, op_name, vocabulary))
        return true;
    return (pads && fitting.dim_count == 1 && find_slicing(&fitting, vocabulary)) || find_slicing(&fitting, NULL);
}

struct split_pair split_pair_as_terms(struct split_pair pair)
{
    if (pair.target.kind == SPLIT_UNLIKE)
        pair.target.kind = SPLIT_TERMS;
    if (pair.golden.kind == SPLIT_UNLIKE)
        pair.golden.kind = SPLIT_TERMS;
    return pair;
}

/* Equal statistics do not prove equal elements, so each of the target's copies is read, beside its counterpart if it
 * has one. */
static size_t turns_of(const struct split_pair *pair, const struct split *side)
{
    bool has_counterparts = pair->target.count == pair->golden.count &&
                            (pair->target.kind == SPLIT_COPIES || pair->target.kind == SPLIT_UNLIKE);

    if (side->kind == SPLIT_COPIES)
        return side == &pair->target || has_counterparts ? side->count : 1;
    return side->kind == SPLIT_UNLIKE ? side->count : 1;
}

size_t split_pair_turns(const struct split_pair *pair)
{
    return MAX(turns_of(pair, &pair->target), turns_of(pair, &pair->golden));
}

size_t split_piece_in_turn(const struct split_pair *pair, const struct split *side, size_t turn)
{
    return turn % turns_of(pair, side);
}

static const struct form *split_whole_form(struct arena *arena, const struct split *split)
{
    const struct form *own = split->pieces->value->form;

    if (split->kind != SPLIT_SLICES)
        return own;
    const struct pyval *shape = shape_of(split->pieces);
    struct form *form = arena_copy(arena, own, sizeof *own);
    struct pymember *members = arena_copy(arena, own->leaf->fields.members, own->leaf->fields.count * sizeof *members);
    struct pyval *sizes = arena_copy(arena, shape->items, shape->count * sizeof *sizes);
    struct buffer text = {0};

    sizes[split->dim] = (struct pyval){PY_INT, .integer = (int64_t)whole_size(split, split->dim, (int)split->dim)};
    struct leaf *leaf = arena_copy(arena, own->leaf, sizeof *leaf);
    uint64_t *whole = arena_copy(arena, own->shape.sizes, own->shape.dims * sizeof *whole);

    leaf->fields.members = members;
    form->leaf = leaf;
    whole[split->dim] = (uint64_t)sizes[split->dim].integer;
    form->shape.sizes = whole;
    form->count = shape_count(form->shape);
    for (struct pymember *member = members; member < members + own->leaf->fields.count; member++) {
        if (str_equal(member->key, STR("shape"))) {
            member->value.items = sizes;
            pyval_add_repr(&text, &member->value);
        }
    }
    form->shape_label = buffer_move_to(&text, arena);
    return form;
}

struct value split_join_slices(struct arena *arena, const struct split *split)
{
    struct value whole = {.place = split->pieces->value->place, .form = split_whole_form(arena, split)};
    double joined[STAT_COUNT] = {-INFINITY, INFINITY, 0, 0}, total = (double)whole.form->count;
    bool is_known[STAT_COUNT] = {total > 0, total > 0, total > 0, total > 0};

    for (const struct piece *piece = split->pieces; piece < split->pieces + split->count; piece++) {
        double count = (double)piece->value->form->count, own[STAT_COUNT];

        if (count == 0)
            continue;
        for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
            own[statistic] = piece->value->stats[statistic];
            is_known[statistic] &= piece->value->stat_kinds[statistic] != SCALAR_ABSENT;
        }
        /* A NaN wins, and stays. */
        if (isnan(own[STAT_MAX]) || own[STAT_MAX] > joined[STAT_MAX])
            joined[STAT_MAX] = own[STAT_MAX];
        if (isnan(own[STAT_MIN]) || own[STAT_MIN] < joined[STAT_MIN])
            joined[STAT_MIN] = own[STAT_MIN];
        joined[STAT_MEAN] += own[STAT_MEAN] * count / total;
        joined[STAT_NORM] = isnan(own[STAT_NORM]) ? NAN : hypot(joined[STAT_NORM], own[STAT_NORM]);
    }
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
        if (is_known[statistic])
            value_set_statistic(&whole, statistic, joined[statistic]);
        else
            value_clear_statistic(&whole, statistic);
    return whole;
}
