#include "engine/assemble/split.h"

#include <assert.h>

enum { NO_DIM = -1, PADDING_PER_RANK_MAX = 1024 };

const struct value *const *values_align(struct arena *arena, const struct value *values, size_t count,
                                        const struct call *other)
{
    size_t alike = 0;

    while (alike < MIN(count, other->value_count) &&
           str_equal(values[alike].place->suffix, other->values[alike].place->suffix))
        alike++;
    if (alike == count)
        return NULL;

    const struct value **aligned = ARENA_ARRAY(arena, const struct value *, count);
    struct map by_place;

    map_init(&by_place, arena, other->value_count);
    for (size_t i = 0; i < other->value_count; i++)
        map_put(&by_place, other->values[i].place->suffix, NULL)->pointer = (void *)&other->values[i];
    for (size_t i = 0; i < count; i++)
        aligned[i] = map_get(&by_place, values[i].place->suffix);
    return aligned;
}

bool values_agree(const struct value *a, const struct value *b)
{
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        double x = a->stats[statistic], y = b->stats[statistic];
        double slack = statistic > STAT_MIN ? 1e-6 * MIN(fabs(x), fabs(y)) : 0;

        if (x != y && !(isnan(x) && isnan(y)) && !(fabs(x - y) <= slack))
            return false;
    }
    return true;
}

bool split_is_all(const struct split *split, enum value_kind kind)
{
    for (size_t i = 0; i < split->group->count; i++)
        if (!split_part(split, i) || split_part(split, i)->form->kind != kind)
            return false;
    return true;
}

/* For parts that each have the shape of the whole. */
static enum placement_kind kind_of_wholes(const struct split *split)
{
    const struct value *first = split_part(split, 0);

    for (size_t i = 0; split->group->count > 1 && i < first->form->placements.count; i++)
        if (first->form->placements.on_axes[i].kind == PLACEMENT_PARTIAL)
            return PLACEMENT_PARTIAL;
    for (size_t i = 1; i < split->group->count; i++)
        if (!values_agree(first, split_part(split, i)))
            return PLACEMENT_UNKNOWN;
    return PLACEMENT_COPIED;
}

enum placement_kind split_guess(const struct split *split)
{
    struct placements recorded = split_value(split)->form->placements;

    /* A tensor does not say which of several axes is the tensor-parallel one. */
    if (recorded.count == 1 && recorded.on_axes->kind == PLACEMENT_SLICED)
        return PLACEMENT_SLICED;
    return kind_of_wholes(split);
}

double split_share(const struct split *split, size_t slice)
{
    const struct value *part = split_part(split, slice);
    size_t first = 0;

    if (!part->form->count)
        return value_has_elements(part);
    while (!split_part(split, first)->form->count)
        first++;
    return (double)part->form->count / (double)split_part(split, first)->form->count;
}

/* msprobe takes squares and roots with pow(), whose last bit can differ from that of the product or the sqrt() that a
 * compiler would put in its place. That bit decides whether an error is 0, which the growth rule asks. */
static double power(double base, volatile double exponent)
{
    return pow(base, exponent);
}

/* A NaN wins, and stays. The extreme is one slice's own, so an integer remains one. */
static void join_extreme(struct value *whole, const struct value *part, enum statistic statistic, bool is_first)
{
    double own = part->stats[statistic], best = whole->stats[statistic];

    if (is_first || isnan(own) || (statistic == STAT_MAX ? own > best : own < best)) {
        whole->stats[statistic] = own;
        whole->stat_kinds[statistic] = part->stat_kinds[statistic];
    }
}

struct value split_join(const struct split *split)
{
    struct value whole = {.place = split_value(split)->place, .form = split_part(split, 0)->form};
    double shares = 0, means = 0, squares = 0;
    bool is_lacking[STAT_COUNT] = {0};

    for (size_t i = 0; i < split->group->count; i++) {
        const struct value *part = split_part(split, i);
        double share = split_share(split, i);

        if (share == 0)
            continue;
        for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
            is_lacking[statistic] |= !value_has_statistic(part, statistic);
        join_extreme(&whole, part, STAT_MAX, shares == 0);
        join_extreme(&whole, part, STAT_MIN, shares == 0);
        shares += share;
        means += share * part->mean;
        squares += power(part->norm, 2);
    }
    value_set_statistic(&whole, STAT_MEAN, means / shares);
    value_set_statistic(&whole, STAT_NORM, power(squares, 0.5));
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
        if (is_lacking[statistic] || shares == 0)
            value_clear_statistic(&whole, statistic);
    return whole;
}

static struct shape shape_of(const struct split *split, size_t slice)
{
    return split_part(split, slice)->form->shape;
}

/* Of the whole, if the parts are slices along `sliced`. Each is capped, so that they add up without wrapping. */
static uint64_t whole_size(const struct split *split, int dim, int sliced)
{
    uint64_t size = 0;

    for (size_t i = 0; i < (dim == sliced ? split->group->count : 1); i++)
        size += MIN(shape_of(split, i).sizes[dim], UINT64_C(1) << 40);
    return size;
}

struct value split_whole(struct arena *arena, const struct split *split)
{
    struct value whole = split_join(split);
    struct form *form = arena_copy(arena, whole.form, sizeof *form);
    uint64_t *sizes = arena_copy(arena, form->shape.sizes, form->shape.dims * sizeof *sizes);
    int dim = split->placement.dim;
    struct buffer text = {0};

    assert(split->placement.kind == PLACEMENT_SLICED);
    sizes[dim] = whole_size(split, dim, dim);
    form->shape.sizes = sizes;
    form->count = shape_count(form->shape);
    shape_add_text(&text, form->shape);
    form->shape_label = buffer_move_to(&text, arena);
    whole.form = form;
    return whole;
}

/* False unless the parts have one shape but for `*ragged`, where the last slices may be shorter. */
static bool find_ragged(const struct split *split, int *ragged)
{
    struct shape first = shape_of(split, 0);

    *ragged = NO_DIM;
    for (size_t i = 1; i < split->group->count; i++) {
        if (shape_of(split, i).dims != first.dims)
            return false;
        for (int dim = 0; dim < (int)first.dims; dim++) {
            if (shape_of(split, i).sizes[dim] == first.sizes[dim])
                continue;
            if (*ragged != NO_DIM && *ragged != dim)
                return false;
            *ragged = dim;
        }
    }
    return true;
}

static bool has_vocabulary(const struct split_pair *pair)
{
    return pair->target.group->lead->call->callee->roles & (CALLEE_EMBEDDING | CALLEE_OUTPUT_LAYER);
}

/* Of a matrix that is copied or sliced by rows. 0 for any other tensor. */
static uint64_t count_rows(const struct split *split)
{
    int ragged;

    if (shape_of(split, 0).dims != 2 || !find_ragged(split, &ragged))
        return 0;
    return whole_size(split, 0, kind_of_wholes(split) == PLACEMENT_COPIED ? NO_DIM : 0);
}

void vocabulary_learn(struct vocabulary *vocabulary, const struct split_pair *pair)
{
    uint64_t ours = has_vocabulary(pair) ? count_rows(&pair->target) : 0, theirs = count_rows(&pair->golden);
    uint64_t padding = MAX(ours, theirs) - MIN(ours, theirs);
    size_t slices = MAX(pair->target.group->count, pair->golden.group->count);

    if (ours && theirs && padding && padding <= PADDING_PER_RANK_MAX * slices &&
        shape_of(&pair->target, 0).sizes[1] == shape_of(&pair->golden, 0).sizes[1])
        *vocabulary = (struct vocabulary){ours, theirs};
}

struct fitting {
    struct split_pair *pair;
    int target_ragged, golden_ragged;
    /* Where the first parts differ in size, or a side is ragged. Each side is sliced along one at most. */
    int dims[2];
    size_t dim_count;
};

static bool may_be_sliced(const struct split *split, int dim, int ragged)
{
    return (dim == NO_DIM || split->group->count > 1) && (ragged == NO_DIM || dim == ragged);
}

/* Data-parallel ranks' terms of a gradient are folded end to end. Copies of their sum are no slices of that.
 */
static bool are_copies_beside_folded(const struct split *split, int dim, const struct split *other)
{
    const struct value *part = split_part(split, 0);

    return dim != NO_DIM && split_part(other, 0)->form->is_folded && part->max > part->min &&
           kind_of_wholes(split) == PLACEMENT_COPIED;
}

static void place(struct split *split, int sliced)
{
    split->placement = sliced == NO_DIM ? (struct placement){.kind = kind_of_wholes(split)}
                                        : (struct placement){PLACEMENT_SLICED, (uint16_t)sliced};
}

/* With a vocabulary, only a padded fit will do. */
static bool try_slicing(const struct fitting *fitting, int target, int golden, const struct vocabulary *vocabulary)
{
    struct split_pair *pair = fitting->pair;

    if (!may_be_sliced(&pair->target, target, fitting->target_ragged) ||
        !may_be_sliced(&pair->golden, golden, fitting->golden_ragged) ||
        are_copies_beside_folded(&pair->target, target, &pair->golden) ||
        are_copies_beside_folded(&pair->golden, golden, &pair->target))
        return false;
    for (size_t i = 0; i < fitting->dim_count; i++) {
        uint64_t ours = whole_size(&pair->target, fitting->dims[i], target);
        uint64_t theirs = whole_size(&pair->golden, fitting->dims[i], golden);

        if (vocabulary ? ours != vocabulary->target || theirs != vocabulary->golden : ours != theirs)
            return false;
    }
    place(&pair->target, target);
    place(&pair->golden, golden);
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
static bool fits_as_equal_slices(struct fitting fitting, const struct vocabulary *vocabulary)
{
    const struct split_pair *pair = fitting.pair;
    enum section section = split_value(&pair->target)->place->section;
    int dims = (int)shape_of(&pair->target, 0).dims;

    if (!dims || !has_vocabulary(pair) ||
        (kind_of_wholes(&pair->target) != PLACEMENT_UNKNOWN && kind_of_wholes(&pair->golden) != PLACEMENT_UNKNOWN))
        return false;
    fitting.dims[0] = section == SECTION_PARAMETERS || section == SECTION_GRADIENTS ? 0 : dims - 1;
    fitting.dim_count = 1;
    return find_slicing(&fitting, vocabulary);
}

bool split_pair_fit(struct split_pair *pair, const struct vocabulary *vocabulary)
{
    const struct form *ours = split_part(&pair->target, 0)->form, *theirs = split_part(&pair->golden, 0)->form;
    struct fitting fitting = {.pair = pair};
    bool pads = vocabulary->target != vocabulary->golden;

    if (!find_ragged(&pair->target, &fitting.target_ragged) || !find_ragged(&pair->golden, &fitting.golden_ragged))
        return false;
    if (ours->shape.dims != theirs->shape.dims)
        return ours->count == theirs->count && find_slicing(&fitting, NULL);
    for (int dim = 0; dim < (int)ours->shape.dims; dim++) {
        if (ours->shape.sizes[dim] == theirs->shape.sizes[dim] && dim != fitting.target_ragged &&
            dim != fitting.golden_ragged)
            continue;
        if (fitting.dim_count == ARRAY_LEN(fitting.dims))
            return false;
        fitting.dims[fitting.dim_count++] = dim;
    }
    if (pads && !fitting.dim_count && fits_as_equal_slices(fitting, vocabulary))
        return true;
    return (pads && fitting.dim_count == 1 && find_slicing(&fitting, vocabulary)) || find_slicing(&fitting, NULL);
}

struct split_pair split_pair_as_terms(struct split_pair pair)
{
    if (pair.target.placement.kind == PLACEMENT_UNKNOWN)
        pair.target.placement.kind = PLACEMENT_PARTIAL;
    if (pair.golden.placement.kind == PLACEMENT_UNKNOWN)
        pair.golden.placement.kind = PLACEMENT_PARTIAL;
    return pair;
}

static bool has_wholes(const struct split *split)
{
    return split->placement.kind == PLACEMENT_COPIED || split->placement.kind == PLACEMENT_UNKNOWN;
}

/* Equal statistics do not prove equal elements, so each of the target's copies is read, beside its counterpart if it
 * has one. */
static size_t turns_of(const struct split_pair *pair, const struct split *side)
{
    bool has_counterparts = pair->target.group->count == pair->golden.group->count && has_wholes(&pair->target);

    if (side == &pair->golden && side->placement.kind == PLACEMENT_COPIED && !has_counterparts)
        return 1;
    return has_wholes(side) ? side->group->count : 1;
}

size_t split_pair_turns(const struct split_pair *pair)
{
    return MAX(turns_of(pair, &pair->target), turns_of(pair, &pair->golden));
}

size_t split_slice_in_turn(const struct split_pair *pair, const struct split *side, size_t turn)
{
    return turn % turns_of(pair, side);
}
