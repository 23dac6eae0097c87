#include "engine/assemble/fold_values.h"

#include "engine/assemble/split.h"

struct value_sum {
    double count, total, squares; /* Of the elements. */
    bool differs;                 /* Among the parts. Otherwise each has a copy of one tensor. */
};

static struct value_sum sum_of(const struct value *value)
{
    double count = (double)value->form->count;

    return count > 0 ? (struct value_sum){count, value->mean * count, value->norm * value->norm, false}
                     : (struct value_sum){0};
}

void value_sums_init(struct value_sums *sums, struct arena *arena, struct arena *scratch, const struct call *first)
{
    *sums = (struct value_sums){first, arena_copy(arena, first->values, first->value_count * sizeof *first->values),
                                ARENA_ARRAY(arena, struct folded_value, first->value_count),
                                ARENA_ARRAY(scratch, struct value_sum, first->value_count), .part_count = 1};
    for (size_t i = 0; i < first->value_count; i++) {
        sums->values[i].details = NULL;
        sums->sums[i] = sum_of(&first->values[i]);
    }
}

/* One part while it is added. */
struct arrival {
    struct arena *arena;
    const struct node *node;
    const struct unfolded_call *part, *kept;
};

static const struct unfolded_call *keep(struct arrival *arrival)
{
    if (!arrival->kept) {
        struct unfolded_call part = *arrival->part;

        part.label = part.copy ? arena_str(arrival->arena, part.label) : part.label;
        arrival->kept = arena_copy(arrival->arena, &part, sizeof part);
    }
    return arrival->kept;
}

static void take_statistics(struct value *whole, const struct value *part)
{
    memcpy(whole->stats, part->stats, sizeof whole->stats);
}

/* An argument that changes from pass to pass follows the data, and so does an integer. Any other should be the same. */
static void add_argument(struct value *whole, struct folded_value *folded, const struct value *part,
                         struct arrival *arrival)
{
    if (scalar_equal(&whole->form->scalar, &part->form->scalar) || folded->of_max)
        return;
    if (!arrival->part->copy || part->form->scalar.kind != SCALAR_FLOAT) {
        folded->is_partial = true;
        return;
    }
    struct form *form = arena_copy(arrival->arena, whole->form, sizeof *form);
    form->scalar = part->form->scalar;
    form->scalar.text = arena_str(arrival->arena, form->scalar.text);
    whole->form = form;
    folded->of_max = folded->of_min = keep(arrival);
}

static void add_slice(struct value *whole, struct folded_value *folded, struct value_sum *sum, const struct value *part,
                      struct arrival *arrival)
{
    struct value_sum own = sum_of(part);

    if (!isnan(whole->max) && !(part->max <= whole->max)) {
        whole->max = part->max;
        folded->of_max = keep(arrival);
    }
    if (!isnan(whole->min) && !(part->min >= whole->min)) {
        whole->min = part->min;
        folded->of_min = keep(arrival);
    }
    *sum = (struct value_sum){sum->count + own.count, sum->total + own.total, sum->squares + own.squares, sum->differs};
}

static void add_tensor(struct value_sums *sums, size_t index, const struct value *part, struct arrival *arrival)
{
    const struct value *first = &sums->first->values[index];
    struct value *whole = &sums->values[index];
    struct folded_value *folded = &sums->folded[index];
    bool differs = part->form->count != first->form->count || !values_agree(first, part);

    if (value_lacks_statistics(part) && !value_lacks_statistics(first)) {
        sums->has_blank_part |= !part->form->is_pending;
        folded->is_partial = true;
        sums->sums[index].count += (double)part->form->count;
    } else if (sums->first->phase == PHASE_GRADIENTS) {
        /* A rank's gradient grows with each of its passes. The ranks' are added up out of sight. */
        bool is_first_bad = value_finiteness(whole) == ALL_FINITE && value_finiteness(part) != ALL_FINITE;

        if (!arrival->part->copy || is_first_bad)
            take_statistics(whole, part);
        folded->is_partial |= arrival->part->copy > 0;
    } else if (first->place->section == SECTION_PARAMETERS) {
        if (differs && !folded->of_max && part->form->count == first->form->count) {
            take_statistics(whole, part);
            folded->of_max = folded->of_min = keep(arrival);
            sums->has_odd_weight |= arrival->part->copy && (part->max != first->max || part->min != first->min);
        }
    } else if (part->form->count) {
        folded->is_partial |= !value_has_extremes(part) || !first->form->count;
        folded->is_ragged |= part->form->count != first->form->count;
        /* Integers have only their extremes, which different tokens share. */
        sums->sums[index].differs |= differs || (value_roundoff(part) == 0 && part->form->count > 1);
        add_slice(whole, folded, &sums->sums[index], part, arrival);
    }
}

void value_sums_add(struct value_sums *sums, struct arena *arena, const struct node *node,
                    const struct unfolded_call *part)
{
    const struct call *call = node->call;
    struct arrival arrival = {arena, node, part, NULL};
    struct arena scratch = {0};
    const struct value *const *aligned = values_align(&scratch, sums->first->values, sums->first->value_count, call);

    for (size_t i = 0; i < sums->first->value_count; i++) {
        const struct value *own = aligned ? aligned[i] : &call->values[i];

        if (!own || own->form->kind != sums->values[i].form->kind)
            sums->folded[i].is_partial = true;
        else if (own->form->kind == VALUE_TENSOR)
            add_tensor(sums, i, own, &arrival);
        else if (own->form->kind == VALUE_SCALAR)
            add_argument(&sums->values[i], &sums->folded[i], own, &arrival);
    }
    sums->part_count++;
    arena_free(&scratch);
}

/* No dump says which dimension is the batch. The first stands for it, since statistics do not depend on that. */
static const struct form *form_with_count(struct form_cache *forms, const struct form *old, uint64_t count,
                                          uint32_t parts)
{
    const struct form **latest = &forms->latest[old->index];

    if (*latest && (*latest)->count == count)
        return *latest;
    struct form *form = arena_copy(forms->arena, old, sizeof *form);
    uint64_t last = old->shape.dims > 1 ? old->shape.sizes[old->shape.dims - 1] : 1;
    const uint64_t sizes[] = {count % last ? count : count / last, last};

    form->count = count;
    form->shape = (struct shape){arena_copy(forms->arena, sizes, sizeof sizes),
                                 old->shape.dims > 1 && count % last == 0 ? 2 : 1, true};
    if (count != old->count)
        form->shape_label = arena_printf(forms->arena, "%.*s and %u more parts", STR_ARG(old->shape_label), parts - 1);
    return *latest = form;
}

/* Whether a backward call's result is the gradient of an operand that all parts share, such as a weight. */
static bool is_gradient_of_copies(const struct value *gradient, const struct value_sums *forward)
{
    for (size_t i = 0; forward && gradient->place->section == SECTION_OUTPUT && i < forward->first->value_count; i++) {
        const struct value *operand = &forward->first->values[i];

        if (operand->place->section < SECTION_OUTPUT && operand->form->requires_grad == GRAD_TRUE &&
            !forward->sums[i].differs && operand->form->count == gradient->form->count)
            return true;
    }
    return false;
}

const struct value *value_sums_finish(struct value_sums *sums, const struct value_sums *forward,
                                      struct form_cache *forms)
{
    for (size_t i = 0; i < sums->first->value_count; i++) {
        struct value *whole = &sums->values[i];
        const struct value_sum *sum = &sums->sums[i];
        uint64_t count = sum->differs ? (uint64_t)sum->count : whole->form->count;

        if (!whole->form->count || whole->place->section == SECTION_PARAMETERS ||
            whole->place->section == SECTION_GRADIENTS)
            continue;
        sums->folded[i].is_partial |=
            sums->is_incomplete || (sums->part_count > 1 && is_gradient_of_copies(whole, forward));
        sums->folded[i].is_copy = sums->part_count > 1 && !sum->differs;
        if (sum->differs && !whole->form->shape.dims) {
            /* A single number, such as a loss, stays one: the mean of the parts'. */
            whole->max = whole->min = whole->mean = sum->total / sum->count;
            whole->norm = fabs(whole->mean);
            continue;
        }
        if (sum->differs) {
            whole->mean = sum->total / sum->count;
            whole->norm = sqrt(sum->squares);
        }
        if (sum->differs || (forms->flattens && whole->form->shape.dims > 2))
            whole->form = form_with_count(forms, whole->form, count, sums->part_count);
    }
    return sums->values;
}
