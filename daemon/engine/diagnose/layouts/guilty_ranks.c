#include "engine/diagnose/layouts/guilty_ranks.h"

#include "engine/assemble/wholes.h"
#include "engine/diagnose/evidence.h"

/* A rank answers too if its error is at least this share of the worst. */
#define SHARED_FAULT 0.125
/* A term answers for the error of a sum if that error points its way, by this squared cosine. */
#define ALIGNED 0.9
#define SLIGHT_ERROR 0.004F

/* One finding while its ranks are sought. */
struct rank_search {
    struct arena *arena;
    const struct assembly *target;
    const struct whole_values *values;
    const struct judgement *judgement;
    const struct meter *meter;
    const struct candidate *candidate;
    const struct call_pair *pair;
    const struct value_pair *value;
    const struct whole_value *whole;
    const struct split *parts; /* The target's. */
    size_t count;
    double *scores; /* For each tensor-parallel rank: how likely it is at fault. 0 clears it. */
    bool is_guess, has_unread;
    struct error unread; /* The files were read a moment ago, but a mount can fail at any time. */
    struct buffer details;
};

static size_t likeliest(const struct rank_search *search)
{
    size_t most = 0;

    for (size_t i = 1; i < search->count; i++)
        most = search->scores[i] > search->scores[most] ? i : most;
    return most;
}

static struct sums sums_of(struct rank_search *search, const struct tensor *a, const struct tensor *b)
{
    struct difference difference = {0};

    search->has_unread |= !tensors_measure(search->meter, a, b, NULL, &difference, &search->unread);
    return difference.sums;
}

/* A term that is scaled, or counted twice, leaves an error that is a multiple of itself. */
static void weigh_terms(struct rank_search *search, const struct wholes *wholes, const struct tensor_pair *totals)
{
    double error_square = sums_of(search, &totals->target, &totals->golden).error_square;

    for (size_t i = 0; i < search->count; i++) {
        struct sums sums = sums_of(search, &wholes->target[i].tensor, &totals->target);
        double along = sums.product - sums_of(search, &wholes->target[i].tensor, &totals->golden).product;

        search->scores[i] = along * along > ALIGNED * sums.target_square * error_square;
    }
}

static void weigh_by_elements(struct rank_search *search, struct wholes *wholes)
{
    const struct meter *meter = search->meter;
    enum placement_kind kind = search->parts->placement.kind;
    struct tensor_pair tensors;

    for (size_t i = 0; kind != PLACEMENT_PARTIAL && i < search->count; i++) {
        struct value_pair own = *search->value;

        if (!(kind == PLACEMENT_SLICED ? wholes_of_slice(wholes, i, &tensors) : wholes_in_turn(wholes, i, &tensors)))
            continue;
        search->has_unread |=
            !value_pair_measure_elements(&own, meter, &tensors.target, &tensors.golden, &search->unread);
        search->scores[i] = own.gap == GAP_MEASURED ? MAX(own.error, own.peak_error) : 1e9;
    }
    if (!wholes_in_turn(wholes, likeliest(search), &tensors))
        return;
    if (kind == PLACEMENT_PARTIAL)
        weigh_terms(search, wholes, &tensors);
    if (search->value->scale == 1 && search->whole->state != WHOLE_UNREDUCED &&
        search->candidate->cause != CAUSE_BIAS && search->candidate->cause != CAUSE_PRECISION)
        evidence_explain(&search->details, search->value, &tensors.target, &tensors.golden, search->candidate->noise,
                         meter);
}

/* False if a file fails. A rank that was not weighed must not seem clear, so nothing then counts. */
static bool weigh_by_files(struct rank_search *search)
{
    struct wholes wholes;

    search->has_unread = !wholes_open(&wholes, &search->whole->relation.parts, search->meter, &search->unread);
    if (!search->has_unread)
        weigh_by_elements(search, &wholes);
    wholes_close(&wholes);
    if (!search->has_unread)
        return true;
    memset(search->scores, 0, search->count * sizeof *search->scores);
    buffer_printf(&search->details, "The ranks are judged by statistics alone: %s.\n", search->unread.text);
    return false;
}

/* Only the whole has golden statistics. A slice that leaves its range is wrong, one that still has an extreme of it
 * is probably right, and among the rest the norm leans one way. */
static void weigh_slices_by_statistics(struct rank_search *search)
{
    const struct value *t = search->value->target, *g = value_reference(search->value);
    double slack = 2 * search->candidate->noise * value_top(g), scale = search->value->scale;
    enum statistic seen_in = search->candidate->seen_in;
    /* An extreme that has moved a little is still the same element. */
    bool is_slight = seen_in <= STAT_MIN && search->candidate->error < SLIGHT_ERROR;
    size_t without_extreme = 0;

    for (size_t i = 0; i < search->count; i++) {
        const struct value *part = split_part(search->parts, i);

        search->scores[i] = MAX(part->max / scale - g->max, g->min - part->min / scale) > slack ||
                            (is_slight && part->stats[seen_in] / scale == t->stats[seen_in]);
    }
    if (search->scores[likeliest(search)] > 0)
        return;
    for (size_t i = 0; i < search->count; i++) {
        const struct value *part = split_part(search->parts, i);
        double share = part->norm / scale / t->norm;
        bool has_extreme = fabs(part->max / scale - g->max) <= slack || fabs(part->min / scale - g->min) <= slack;

        search->scores[i] = (has_extreme ? 2 : 4) + (!(share <= 1) ? 0 : t->norm > g->norm ? share : -share);
        without_extreme += !has_extreme;
    }
    for (size_t i = 0; without_extreme && i < search->count; i++)
        search->scores[i] = search->scores[i] < 3 ? 0 : search->scores[i];
    search->is_guess = without_extreme != 1;
}

static void weigh_by_statistics(struct rank_search *search)
{
    const struct split_pair *parts = &search->whole->relation.parts;
    enum placement_kind kind = parts->target.placement.kind;

    if ((search->whole->state == WHOLE_REDUCED && kind != PLACEMENT_UNKNOWN) ||
        split_pair_has(parts, PLACEMENT_PARTIAL) || parts->is_padded)
        return;
    if (kind == PLACEMENT_SLICED)
        weigh_slices_by_statistics(search);
    for (size_t i = 0; kind != PLACEMENT_SLICED && i < search->count; i++) {
        struct value_pair own;

        value_pair_measure_turn(&own, search->arena, parts, i, search->value->scale);
        search->scores[i] = value_pair_badness(&own);
    }
}

/* The ranks that have the odd argument, or the NaN. True if that settles it. */
static bool weigh_by_oddity(struct rank_search *search)
{
    for (size_t i = 0; search->parts->group && i < search->count; i++) {
        const struct value *part = split_part(search->parts, i);

        if (part && search->candidate->cause == CAUSE_ARGUMENT)
            search->scores[i] = scalar_equal(&part->form->scalar, &search->value->target->form->scalar);
        else if (part && search->value->gap == GAP_NONFINITE)
            search->scores[i] = value_is_nonfinite(part);
    }
    return search->scores[likeliest(search)] > 0;
}

static void weigh(struct rank_search *search)
{
    if (!weigh_by_oddity(search) && search->whole->state >= WHOLE_TOLD &&
        !(search->value->is_exact && weigh_by_files(search)))
        weigh_by_statistics(search);

    double worst = search->scores[likeliest(search)];
    for (double *score = search->scores; score < search->scores + search->count; score++) {
        if (!(worst > 0) || search->whole->state == WHOLE_UNREDUCED)
            *score = 1;
        else if (*score < SHARED_FAULT * worst || (*score < worst / 2 && *score < 4 * search->candidate->noise))
            *score = 0;
    }
    search->is_guess |= !(worst > 0);
}

static void describe(struct rank_search *search)
{
    const struct relation *relation = &search->whole->relation;
    const struct call_pair *module = call_module(search->judgement->trace, search->pair);
    bool is_target_unlike = search->parts->placement.kind == PLACEMENT_UNKNOWN;
    struct buffer *out = &search->details;

    if (search->whole->state == WHOLE_UNREDUCED)
        buffer_printf(
            out,
            "The %s ranks hold partial sums here, which add up to about the other run's tensor: an all-reduce "
            "is missing.\n",
            is_target_unlike ? "target's" : "golden run's");
    else if (search->whole->state == WHOLE_REDUCED)
        buffer_add(out, STR("Partial sums are judged by the result of their reduction, which may be at fault too.\n"));
    else if (search->whole->state == WHOLE_TOLD && is_target_unlike && split_pair_is_open(&relation->parts))
        buffer_printf(out, "The tensor-parallel ranks should all hold the same tensor here, and do not%s.\n",
                      relation->takes_slices && search->value->is_output ? ", as when an all-reduce is missing" : "");
    if (search->is_guess && search->count > 1)
        buffer_add(out, STR("Which of the tensor-parallel ranks is at fault cannot be told.\n"));

    const struct callee *whole = module ? assembly_call(search->target, module->target)->callee : NULL;
    if (whole && !str_equal(whole->path, module->target->callee->path))
        buffer_printf(out, "In the whole model, this module is %.*s.\n", STR_ARG(whole->path));
}

/* Communication is no part of the trace, so its faults show in the value that follows. That was right when it left. */
static const struct node *faulty_transfer(const struct rank_search *search, size_t slice)
{
    const struct link *link = &search->judgement->flow.links[search->candidate->value];
    bool is_handed_on = search->candidate->cause == CAUSE_OUTPUT && call_is_module(search->pair->target);

    if ((search->candidate->cause != CAUSE_INPUT && !is_handed_on) || search->whole->state != WHOLE_TOLD ||
        link->call != search->candidate->call || link->source == NO_INDEX ||
        search->judgement->trace->values[link->source].gap != GAP_MEASURED)
        return NULL;
    struct split terms = search->values->items[link->source].relation.parts.target;
    /* Terms that changed on their way to the reduction are not its fault. */
    if (terms.placement.kind == PLACEMENT_PARTIAL && !assembly_reduce(search->target, &terms))
        return NULL;
    return assembly_find_transfer(search->target, search->parts, slice);
}

struct guilty_ranks guilty_ranks_find(struct arena *arena, const struct assembly *target,
                                      const struct whole_values *values, const struct judgement *judgement,
                                      const struct candidate *candidate, const struct meter *meter)
{
    const struct whole_value *whole = &values->items[candidate->value];
    size_t count = target->grouping.slice_count;
    struct rank_search search = {arena,
                                 target,
                                 values,
                                 judgement,
                                 meter,
                                 candidate,
                                 &judgement->trace->calls[candidate->call],
                                 &judgement->trace->values[candidate->value],
                                 whole,
                                 &whole->relation.parts.target,
                                 count,
                                 .scores = ARENA_ARRAY(arena, double, count)};
    const struct node **transfers = ARENA_ARRAY(arena, const struct node *, count);

    weigh(&search);
    describe(&search);
    for (size_t slice = 0; slice < count; slice++)
        transfers[slice] = search.scores[slice] > 0 ? faulty_transfer(&search, slice) : NULL;
    return (struct guilty_ranks){search.scores, transfers, likeliest(&search), buffer_move_to(&search.details, arena)};
}
