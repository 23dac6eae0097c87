#include "engine/assemble/fold_values.h"

#include "engine/assemble/split.h"

struct value_sum {
    double count, total, squares; /* Of the elements. */
    bool differs;                 /* Among the parts. Otherwise each has a copy of one tensor. */
    uint32_t copy;                /* Of a weight's gradient: the latest copy, and its Norm so far. */
    float norm;
};

static struct value_sum sum_of(const struct value *value)
{
    double count = (double)value->form->count;

    return count > 0 ? (struct value_sum){count, value->mean * count, value->norm * value->norm, .differs = false}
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
    sum->count += own.count;
    sum->total += own.total;
    sum->squares += own.squares;
}

static void note_oddity(struct value_sums *sums, const char *oddity)
{
    if (!sums->oddity && !(sums->first->callee->roles & CALLEE_EXPERT))
        sums->oddity = oddity;
}

/* A rank's gradient grows with each of its passes, and the ranks' are added up out of sight. The largest stands for
 * them. */
static void add_gradient(struct value *whole, struct folded_value *folded, struct value_sum *sum,
                         const struct value *part, struct arrival *arrival)
{
    size_t copy = arrival->part->copy;
    bool is_own = copy == (folded->of_max ? folded->of_max->copy : 0);
    bool is_worse = value_finiteness(whole) == ALL_FINITE && !(part->norm <= whole->norm);

    if (!is_own && copy == sum->copy)
        folded->rest = MAX(folded->rest - sum->norm, 0);
    if (!is_own)
        folded->rest += (float)(is_worse ? whole->norm : part->norm);
    if (is_worse || (is_own && (!copy || value_finiteness(whole) == ALL_FINITE))) {
        take_statistics(whole, part);
        folded->of_max = folded->of_min = copy ? keep(arrival) : NULL;
    }
    sum->copy = (uint32_t)copy;
    sum->norm = (float)part->norm;
    folded->is_partial |= copy > 0;
}

/* A folded call has one of each weight, and the odd one has to be it. */
static void add_weight(struct value_sums *sums, size_t index, const struct value *part, struct arrival *arrival)
{
    const struct value *first = &sums->first->values[index];
    struct value *whole = &sums->values[index];
    struct folded_value *folded = &sums->folded[index];
    bool trains_alike = part->form->requires_grad == first->form->requires_grad;

    /* Adapters may be switched off for one of a rank's passes. */
    sums->sums[index].differs |= !trains_alike && !arrival->part->copy;
    if (folded->of_max || part->form->count != first->form->count)
        return;
    if (!values_agree(first, part)) {
        take_statistics(whole, part);
        folded->of_max = folded->of_min = keep(arrival);
        if (arrival->part->copy && (part->max != first->max || part->min != first->min))
            note_oddity(sums, "has other weights");
    } else if (!trains_alike && !sums->sums[index].differs) {
        struct form *form = arena_copy(arrival->arena, whole->form, sizeof *form);

        form->requires_grad = GRAD_FALSE;
        whole->form = form;
        if (part->form->requires_grad == GRAD_FALSE)
            folded->of_max = folded->of_min = keep(arrival);
        note_oddity(sums, "trains other weights");
    }
}

/* The whole has the first part's dtype, and no trace of an empty part. */
static void check_form(struct value_sums *sums, const struct value *first, const struct value *part)
{
    const struct form *ours = first->form, *theirs = part->form;
    enum section section = first->place->section;

    if (!value_roundoff(first) || !value_roundoff(part) || section == SECTION_GRADIENTS)
        return;
    if (ours->dtype != theirs->dtype && ours->count == theirs->count && ours->count > 1)
        note_oddity(sums, "has another dtype");
    if (call_is_module(sums->first) && section == SECTION_OUTPUT &&
        value_has_elements(first) != value_has_elements(part))
        note_oddity(sums, ours->count ? "has an empty result" : "has a result that is not empty");
}

static void add_tensor(struct value_sums *sums, size_t index, const struct value *part, struct arrival *arrival)
{
    const struct value *first = &sums->first->values[index];
    struct value *whole = &sums->values[index];
    struct folded_value *folded = &sums->folded[index];

    check_form(sums, first, part);
    if (value_lacks_statistics(part) && !value_lacks_statistics(first)) {
        if (!part->form->is_pending && call_is_module(sums->first) && arrival->part->copy)
            note_oddity(sums, "lacks statistics");
        folded->is_partial = true;
        sums->sums[index].count += (double)part->form->count;
    } else if (sums->first->phase == PHASE_GRADIENTS) {
        add_gradient(whole, folded, &sums->sums[index], part, arrival);
    } else if (first->place->section == SECTION_PARAMETERS) {
        add_weight(sums, index, part, arrival);
    } else if (part->form->count) {
        bool differs = part->form->count != first->form->count || !values_agree(first, part);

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
    form->is_folded = count != old->count;
    if (form->is_folded)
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

/* A single number, such as a loss, stays one: the mean of the parts'. */
static void finish_number(struct value *whole, struct folded_value *folded, const struct value_sum *sum)
{
    double mean = sum->total / sum->count;
    bool is_below = mean - whole->min > 1.001 * (whole->max - mean);

    folded->of_max = folded->of_min = is_below ? folded->of_min : folded->of_max;
    folded->rest = (float)((sum->total - (is_below ? whole->min : whole->max)) / (sum->count - 1) / mean);
    whole->max = whole->min = whole->mean = mean;
    whole->norm = fabs(mean);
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
            finish_number(whole, &sums->folded[i], sum);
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
