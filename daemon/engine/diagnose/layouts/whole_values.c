#include "engine/diagnose/layouts/whole_values.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/first_error.h"
#include "engine/assemble/wholes.h"

/* Larger integer arguments are sizes and offsets. */
enum { AXIS_ARGUMENT_MAX = 8 };

struct measuring {
    struct whole_values *values;
    struct trace *trace;
    struct assembly_pair runs;
    const struct meter *meter;
    const struct callee *tied[2]; /* The modules whose gradients are not compared, or NULL. */
    struct first_error unread;
};

/* One value pair while it is measured. */
struct question {
    const struct measuring *measuring;
    struct value_pair *value;
    struct whole_value *whole;
    struct split_pair *parts;
    struct arena *arena;
    struct wholes wholes;
    struct error *err;
    bool has_files, has_failed;
};

/* Its file and its checksum are one rank's, so they go. */
static const struct value *value_in_turn(struct arena *arena, const struct split_pair *parts, const struct split *side,
                                         size_t turn)
{
    const struct value *own = split_part(side, split_slice_in_turn(parts, side, turn));
    bool is_sliced = side->placement.kind == PLACEMENT_SLICED;
    bool has_peers = parts->target.group->count > 1 || parts->golden.group->count > 1;

    if (!is_sliced && !value_file(own).len && !(has_peers && value_checksum(own).len))
        return own;
    struct value whole = is_sliced ? split_whole(arena, side) : *own;
    if (has_peers)
        whole.details = NULL;
    else
        value_own_details(arena, &whole)->file.len = 0;
    return arena_copy(arena, &whole, sizeof whole);
}

void value_pair_measure_turn(struct value_pair *value, struct arena *arena, const struct split_pair *parts, size_t turn,
                             double scale)
{
    value_pair_measure_scaled(value, arena, value_in_turn(arena, parts, &parts->target, turn),
                              value_in_turn(arena, parts, &parts->golden, turn), scale);
}

float value_pair_badness(const struct value_pair *value)
{
    return value->gap == GAP_NONFINITE || value->gap == GAP_COUNT ? 2 : MAX(value->error, value->peak_error);
}

/* A copy of `value` at the target's place. */
static struct value *as_target(const struct question *question, const struct value *value)
{
    struct value *copy = arena_copy(question->arena, value, sizeof *value);

    copy->place = question->value->target->place;
    copy->details = NULL;
    return copy;
}

/* The golden value still shows the judge where a later tensor came from. */
static void leave_uncompared(struct question *question)
{
    const struct value *golden = question->whole->state == WHOLE_UNTOLD
                                     ? question->value->golden
                                     : value_in_turn(question->arena, question->parts, &question->parts->golden, 0);
    struct value *target = as_target(question, golden);

    value_pair_measure(question->value, target, golden);
    question->value->gap = GAP_UNKNOWN;
    target->stat_kinds[STAT_MAX] = SCALAR_OTHER; /* It counts as not recorded, but the number stays. */
    question->whole->state = WHOLE_UNTOLD;
}

static void give_up_files(struct question *question)
{
    question->has_files = false;
    question->has_failed = true;
}

static void refine(struct question *question, struct value_pair *value, size_t turn)
{
    struct tensor_pair tensors;

    if (question->has_files && value->golden &&
        (value->gap == GAP_MEASURED || (value->gap == GAP_UNKNOWN && !value_has_extremes(value->target))) &&
        wholes_in_turn(&question->wholes, turn, &tensors) &&
        !value_pair_measure_elements(value, question->measuring->meter, &tensors.target, &tensors.golden,
                                     question->err))
        give_up_files(question);
}

static const struct value *first_nonfinite(const struct split *split)
{
    for (size_t i = 0; i < split->group->count; i++)
        if (value_finiteness(split_part(split, i)) > SOME_MINUS_INFINITY)
            return split_part(split, i);
    return NULL;
}

/* For sums and padded tensors, of which no statistics were dumped: one side's stand for both. False without files. */
static bool measure_by_elements(struct question *question, const struct split_pair *parts, struct value_pair *value)
{
    const struct split *known = parts->golden.placement.kind == PLACEMENT_PARTIAL ? &parts->target : &parts->golden;
    const struct value *golden = value_in_turn(question->arena, parts, known, 0),
                       *bad = first_nonfinite(&parts->target);
    struct value *target = as_target(question, golden);
    struct form *form = arena_copy(question->arena, golden->form, sizeof *form);
    struct tensor_pair tensors;
    struct difference difference;

    if (bad && !first_nonfinite(&parts->golden))
        value_copy_statistics(question->arena, target, bad);
    value_pair_measure(value, target, golden);
    form->dtype = question->value->target->form->dtype;
    target->form = form;
    value->scale = question->value->scale;
    question->wholes.pair = *parts;
    refine(question, value, 0);
    /* A reason may quote the norms. */
    if (value->is_exact && value->gap == GAP_MEASURED && value->norm_error > 8 * value_roundoff(target) &&
        wholes_in_turn(&question->wholes, 0, &tensors)) {
        value->is_exact = tensors_measure(question->measuring->meter, &tensors.target, &tensors.golden, NULL,
                                          &difference, question->err);
        if (value->is_exact)
            target->norm =
                golden->norm * sqrt(difference.sums.target_square / difference.sums.golden_square) / value->scale;
        else
            give_up_files(question);
    }
    return value->is_exact || value->gap == GAP_NONFINITE;
}

/* Leaves the worst turn in the value pair, and returns the error of the best. */
static float measure_turns(struct question *question)
{
    const struct split_pair *parts = question->parts;
    size_t turns = question->has_files || split_pair_has(parts, PLACEMENT_UNKNOWN) ? split_pair_turns(parts) : 1;
    float best = INFINITY, scale = question->value->scale;

    for (size_t turn = 0; turn < turns; turn++) {
        struct value_pair own;

        value_pair_measure_turn(&own, question->arena, parts, turn, scale);
        refine(question, &own, turn);
        best = MIN(best, own.error);
        if (!turn || value_pair_badness(&own) > value_pair_badness(question->value))
            *question->value = own;
    }
    return best;
}

/* Without files, the result of the reduction stands for its terms. */
static bool measure_reduced(struct question *question)
{
    const struct assembly_pair *runs = &question->measuring->runs;
    const struct place *place = question->value->target->place;
    struct split_pair parts = *question->parts;

    if (!question->value->is_output ||
        (parts.target.placement.kind == PLACEMENT_PARTIAL && !assembly_reduce(runs->target, &parts.target)) ||
        (parts.golden.placement.kind == PLACEMENT_PARTIAL && !assembly_reduce(runs->golden, &parts.golden)) ||
        !split_pair_fit(&parts, &runs->vocabulary) || parts.is_padded || split_pair_has(&parts, PLACEMENT_PARTIAL))
        return false;
    *question->parts = parts;
    question->whole->state = WHOLE_REDUCED;
    question->has_files = false;
    measure_turns(question);

    struct value *target = as_target(question, question->value->target);
    target->place = place;
    question->value->target = target;
    return true;
}

/* `sum` is the value pair of the sum, if it is at hand. */
static void take_terms(struct question *question, const struct value_pair *sum)
{
    *question->parts = split_pair_as_terms(*question->parts);
    if (sum)
        *question->value = *sum;
    else if (!measure_reduced(question))
        leave_uncompared(question);
}

/* Of all statistics, only the mean of a sum follows from those of its terms. */
static double mean_of_sum(const struct split *split)
{
    double mean = split->placement.kind == PLACEMENT_SLICED ? split_join(split).mean : split_part(split, 0)->mean;

    for (size_t i = 1; split->placement.kind == PLACEMENT_UNKNOWN && i < split->group->count; i++)
        mean += split_part(split, i)->mean;
    return mean;
}

static void settle_open(struct question *question)
{
    const struct relation *relation = &question->whole->relation;
    struct split_pair terms = split_pair_as_terms(relation->parts);
    float best = measure_turns(question);
    const struct value_pair worst = *question->value;
    struct value_pair sum;
    /* A rank's largest logit is near the largest of all, and yet no copy of it. */
    bool may_be_near =
        !call_is_module(terms.target.group->lead->call) && (relation->takes_slices || relation->reduction);

    if ((value_pair_badness(&worst) < COPIES_ERROR_MAX && !may_be_near) || worst.content == CONTENT_INTEGERS)
        return;
    bool has_sum = measure_by_elements(question, &terms, &sum);
    bool adds_up =
        has_sum ? sum.error * EXPLAINS < worst.error
                : fabs(mean_of_sum(&relation->parts.target) / worst.scale - mean_of_sum(&relation->parts.golden)) *
                          EXPLAINS <
                      fabs(worst.target->mean - value_reference(&worst)->mean);
    enum placement_kind kind =
        relation_choose(relation, best < COPIES_ERROR_MAX && best * EXPLAINS < worst.error, adds_up);

    /* Copies that have drifted apart, as after updates, are still nearer than their sum. */
    if (kind == PLACEMENT_PARTIAL && !(has_sum && 2 * worst.error < sum.error))
        take_terms(question, has_sum ? &sum : NULL);
    else if (kind == PLACEMENT_UNKNOWN)
        leave_uncompared(question);
    else if (adds_up && best >= COPIES_ERROR_MAX)
        question->whole->state = WHOLE_UNREDUCED;
}

static void settle(struct question *question)
{
    const struct split_pair *parts = question->parts;
    struct value_pair whole;

    question->has_files = question->value->target->form->count && split_pair_has_files(parts);
    if (question->has_files && !wholes_open(&question->wholes, parts, question->measuring->meter, question->err))
        give_up_files(question);
    if (parts->is_padded || split_pair_has(parts, PLACEMENT_PARTIAL)) {
        bool is_measured = !split_pair_is_open(parts) && measure_by_elements(question, parts, &whole);

        if (parts->is_padded && !is_measured)
            leave_uncompared(question);
        else
            take_terms(question, is_measured ? &whole : NULL);
    } else if (split_pair_is_open(parts)) {
        settle_open(question);
    } else {
        measure_turns(question);
    }
    if ((question->value->error > 0 || question->value->gap == GAP_COUNT) && question->whole->relation.may_be_local)
        leave_uncompared(question);
    wholes_close(&question->wholes);
}

/* A rank with another argument than the golden run stands for all. Counts of heads and the like follow the layout. */
static void join_argument(struct value_pair *value, const struct split_pair *parts)
{
    size_t count = parts->target.group->count, golden_count = parts->golden.group->count;
    bool has_counterparts = count == golden_count && split_is_all(&parts->golden, VALUE_SCALAR);
    const struct scalar *golden = &value->golden->form->scalar;

    if (!golden->kind || !split_is_all(&parts->target, VALUE_SCALAR))
        return;
    for (size_t i = 0; i < count; i++) {
        const struct scalar *own = &split_part(&parts->target, i)->form->scalar;

        if (!own->kind || scalar_equal(own, has_counterparts ? &split_part(&parts->golden, i)->form->scalar : golden))
            continue;
        value->target = split_part(&parts->target, i);
        if (count != golden_count && own->kind == SCALAR_INTEGER && golden->kind == SCALAR_INTEGER &&
            (i > 0 || MAX(own->number, golden->number) > AXIS_ARGUMENT_MAX ||
             own->number * (double)count == golden->number * (double)golden_count))
            value->golden = NULL;
        return;
    }
}

static enum whole_state relate(const struct measuring *measuring, size_t index, struct relation *relation)
{
    const struct call *call = measuring->trace->calls[index].target;
    enum fit fit = relation_fit(&measuring->runs, index, relation);

    if (call->phase == PHASE_GRADIENTS && (call->callee == measuring->tied[0] || call->callee == measuring->tied[1]))
        return WHOLE_UNTOLD;
    if (fit != FIT_NONE || assembly_pair_slices_differ(&measuring->runs))
        return fit == FIT_FOUND ? WHOLE_TOLD : WHOLE_UNTOLD;
    /* Runs that are sliced alike have the same shapes, unless one is wrong. */
    relation->parts.target.placement.kind = relation->parts.golden.placement.kind = PLACEMENT_UNKNOWN;
    return WHOLE_TOLD;
}

static void measure_call(void *context, size_t index, unsigned worker)
{
    struct measuring *measuring = context;
    const struct call_pair *pair = &measuring->trace->calls[index];
    struct error err;

    for (uint32_t at = pair->first_value; at < pair->first_value + pair->value_count; at++) {
        struct value_pair *value = &measuring->trace->values[at];
        struct whole_value *whole = &measuring->values->items[at];

        if (!value->golden)
            continue;
        whole->golden = value->golden;
        whole->relation = relation_of(&measuring->runs, index, at - pair->first_value,
                                      (size_t)(value->golden - pair->golden->values));
        if (value->content == CONTENT_OTHER) {
            join_argument(value, &whole->relation.parts);
            continue;
        }
        struct question question = {
            measuring, value, whole, &whole->relation.parts, &measuring->values->arenas[worker], .err = &err};
        whole->state = (uint8_t)relate(measuring, index, &whole->relation);
        if (whole->state == WHOLE_UNTOLD)
            leave_uncompared(&question);
        else
            settle(&question);
        if (question.has_failed)
            first_error_offer(&measuring->unread, at, &err);
    }
}

/* One device adds both gradients of a tied weight up at once, and a pipeline does so after the backward pass. This
 * finds the embedding, and another module that uses its weight too. */
static bool find_tied(const struct dump *dump, const struct callee **tied)
{
    const struct callee *embedding = NULL;
    const struct value *weight = NULL;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        for (size_t i = 0; call_is_module(call) && call->phase == PHASE_FORWARD && i < call->value_count; i++) {
            const struct value *value = &call->values[i];

            if (!str_equal(value->place->name, STR("weight")) || value->form->kind != VALUE_TENSOR)
                continue;
            if (weight && call->callee != embedding && values_agree(value, weight)) {
                tied[0] = embedding;
                tied[1] = call->callee;
                return true;
            }
            if (!weight && call->callee->roles & CALLEE_EMBEDDING) {
                weight = value;
                embedding = call->callee;
            }
        }
    }
    return false;
}

size_t whole_values_measure(struct whole_values *values, struct trace *trace, const struct assembly *target,
                            const struct assembly *golden, const struct meter *meter, struct error *err)
{
    struct arena scratch = {0};
    const struct call **partners = ARENA_ARRAY(&scratch, const struct call *, trace->call_count);
    struct measuring measuring = {
        values, trace, {target, golden, .partners = partners}, meter, .unread = FIRST_ERROR(err)};

    for (size_t i = 0; i < trace->call_count; i++)
        partners[i] = trace->calls[i].golden;
    assembly_pair_survey(&measuring.runs, &scratch);
    values->has_tied_weights = (target->grouping.stage_count > 1) != (golden->grouping.stage_count > 1) &&
                               find_tied(trace->target, measuring.tied);
    values->arena_count = parallel_workers(meter->parallel);
    values->arenas = xcalloc(values->arena_count, sizeof *values->arenas);
    values->items = ARENA_ARRAY(values->arenas, struct whole_value, trace->value_count);
    parallel_for(meter->parallel, trace->call_count, measure_call, &measuring);
    arena_free(&scratch);
    return measuring.unread.count;
}

void whole_values_fini(struct whole_values *values)
{
    for (size_t i = 0; i < values->arena_count; i++)
        arena_free(&values->arenas[i]);
    free(values->arenas);
}
