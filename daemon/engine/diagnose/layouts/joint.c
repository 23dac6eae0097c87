#include "engine/diagnose/layouts/joint.h"

#include "engine/measure/value_pair.h"

/* One value pair while its relation is chosen. */
struct question {
    const struct joint_site *site;
    struct value_pair *value;
    struct joint *joint;
    struct arena *arena;
    struct error *err;
    struct wholes wholes;
    bool has_files, has_failed;
};

/* Its file and its checksum are one rank's, so they go. */
static const struct value *value_in_turn(struct arena *arena, const struct split_pair *pair, const struct split *side,
                                         size_t turn)
{
    const struct value *own = side->pieces[split_piece_in_turn(pair, side, turn)].value;
    bool is_sliced = pair->target.count > 1 || pair->golden.count > 1;

    if (side->kind != SPLIT_SLICES && !value_file(own).len && !(is_sliced && value_checksum(own).len))
        return own;
    struct value whole = side->kind == SPLIT_SLICES ? split_join_slices(arena, side) : *own;
    if (is_sliced)
        whole.details = NULL;
    else
        value_own_details(arena, &whole)->file.len = 0;
    return arena_copy(arena, &whole, sizeof whole);
}

void pair_measure_turn(struct value_pair *value, struct arena *arena, const struct split_pair *pair, size_t turn,
                       double scale)
{
    value_pair_measure_scaled(value, arena, value_in_turn(arena, pair, &pair->target, turn),
                              value_in_turn(arena, pair, &pair->golden, turn), scale);
}

/* The value still shows the judge where a later tensor came from. */
static void leave_uncompared(struct question *question)
{
    struct value_pair *value = question->value;
    const struct split_pair *pair = &question->joint->pair;
    const struct value *stand_in =
        question->joint->state == JOINT_UNTOLD ? value->golden : value_in_turn(question->arena, pair, &pair->golden, 0);
    struct value *target = arena_copy(question->arena, stand_in, sizeof *stand_in);

    target->place = value->target->place;
    target->details = NULL;
    value_pair_measure(value, target, stand_in);
    value->gap = GAP_UNKNOWN;
    target->stat_kinds[STAT_MAX] = SCALAR_OTHER; /* It counts as not recorded, but the number stays. */
    question->joint->state = JOINT_UNTOLD;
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
        !value_pair_measure_elements(value, question->site->meter, &tensors.target, &tensors.golden, question->err))
        give_up_files(question);
}

static const struct value *first_nonfinite(const struct split *split)
{
    for (size_t i = 0; i < split->count; i++)
        if (!(split->pieces[i].value->stats[STAT_MAX] < INFINITY) &&
            split->pieces[i].value->stat_kinds[STAT_MAX] != SCALAR_ABSENT)
            return split->pieces[i].value;
    return NULL;
}

/* A reason may quote them. */
static void measure_norms(struct question *question, struct value_pair *value, struct value *target)
{
    struct tensor_pair tensors;
    struct difference difference;

    if (!wholes_in_turn(&question->wholes, 0, &tensors))
        return;
    if (!tensors_measure(question->site->meter, &tensors.target, &tensors.golden, NULL, &difference, question->err)) {
        value->is_exact = false;
        give_up_files(question);
        return;
    }
    target->norm =
        value->golden->norm * sqrt(difference.sums.target_square / difference.sums.golden_square) / value->scale;
}

/* For sums and padded tensors, of which no statistics were dumped: one side's stand for both. False without files. */
static bool measure_by_elements(struct question *question, const struct split_pair *pair, struct value_pair *value)
{
    const struct split *known = pair->golden.kind == SPLIT_TERMS ? &pair->target : &pair->golden;
    const struct value *golden = value_in_turn(question->arena, pair, known, 0), *bad = first_nonfinite(&pair->target);
    struct value *target = arena_copy(question->arena, golden, sizeof *golden);

    target->place = question->value->target->place;
    if (bad && !first_nonfinite(&pair->golden))
        value_copy_statistics(question->arena, target, bad);
    value_pair_measure(value, target, golden);
    struct form *form = arena_copy(question->arena, golden->form, sizeof *form);
    form->dtype = question->value->target->form->dtype;
    target->form = form;
    value->scale = question->value->scale;
    question->wholes.pair = *pair;
    refine(question, value, 0);
    if (value->is_exact && value->gap == GAP_MEASURED && value->norm_error > 8 * value_roundoff(value->target))
        measure_norms(question, value, target);
    return value->is_exact || value->gap == GAP_NONFINITE;
}

float value_badness(const struct value_pair *value)
{
    return value->gap == GAP_NONFINITE || value->gap == GAP_COUNT ? 2 : MAX(value->error, value->peak_error);
}

/* Leaves the worst turn in `worst`, and returns the error of the best. */
static float measure_turns(struct question *question, struct value_pair *worst)
{
    const struct split_pair *pair = &question->joint->pair;
    size_t turns = question->has_files || split_pair_has(pair, SPLIT_UNLIKE) ? split_pair_turns(pair) : 1;
    float best = INFINITY;

    for (size_t turn = 0; turn < turns; turn++) {
        struct value_pair value;

        pair_measure_turn(&value, question->arena, pair, turn, question->value->scale);
        refine(question, &value, turn);
        best = MIN(best, value.error);
        if (!turn || value_badness(&value) > value_badness(worst))
            *worst = value;
    }
    return best;
}

static double total_mean(const struct split *split, struct arena *arena)
{
    struct value whole = split->kind == SPLIT_SLICES ? split_join_slices(arena, split) : *split->pieces->value;
    double mean = whole.stats[STAT_MEAN];

    for (size_t i = 1; split->kind == SPLIT_UNLIKE && i < split->count; i++)
        mean += split->pieces[i].value->stats[STAT_MEAN];
    return mean;
}

/* Of all statistics, only the mean of a sum follows from those of its terms. */
static bool means_add_up(const struct question *question, const struct value_pair *worst)
{
    const struct split_pair *pair = &question->joint->pair;
    double gap = total_mean(&pair->target, question->arena) / worst->scale - total_mean(&pair->golden, question->arena);

    return fabs(gap) * EXPLAINS < fabs(worst->target->mean - value_reference(worst)->mean);
}

/* Without files, the result of the reduction stands for its terms. */
static bool measure_reduced(struct question *question)
{
    const struct joint_site *site = question->site;
    struct split_pair pair = question->joint->pair;

    if ((pair.target.kind == SPLIT_TERMS &&
         !model_reduce(site->target, question->arena, site->call->target, &pair.target)) ||
        (pair.golden.kind == SPLIT_TERMS &&
         !model_reduce(site->golden, question->arena, site->call->golden, &pair.golden)) ||
        !split_pair_fit(&pair, STR(""), site->vocabulary) || pair.is_padded || split_pair_has(&pair, SPLIT_TERMS))
        return false;
    const struct place *place = question->value->target->place;
    question->joint->pair = pair;
    question->joint->state = JOINT_REDUCED;
    question->has_files = false;
    measure_turns(question, question->value);
    struct value *target = arena_copy(question->arena, question->value->target, sizeof *target);
    target->place = place;
    question->value->target = target;
    return true;
}

/* `measured` is the value pair of the sum, if it is at hand. */
static void take_terms(struct question *question, const struct value_pair *measured)
{
    question->joint->pair = split_pair_as_terms(question->joint->pair);
    if (measured)
        *question->value = *measured;
    else if (!value_is_output(question->value) || !measure_reduced(question))
        leave_uncompared(question);
}

enum relation { AS_COPIES, AS_TERMS, AS_UNTOLD };

/* A graph's merge decides this from its tree and from elements alone (graph/merge/tensors.c). This goes by dataflow,
 * and has to serve for statistics too, so the two share only the measuring (engine/shards). */
static enum relation choose_relation(const struct question *question, bool one_is_right, bool adds_up)
{
    const struct call_pair *call = question->site->call;
    const struct joint *joint = question->joint;

    if (question->value->target->place->section == SECTION_PARAMETERS)
        return AS_COPIES;
    if (call->target->phase == PHASE_GRADIENTS)
        return joint->takes_slices || (adds_up && !one_is_right) ? AS_TERMS : AS_COPIES;
    if (call_is_module(call->target))
        return (adds_up || !one_is_right) && joint->is_reduced_later ? AS_TERMS : AS_COPIES;
    if (value_is_output(question->value) && joint->takes_slices)
        return joint->is_product ? AS_TERMS : AS_UNTOLD;
    return one_is_right && !adds_up && !joint->is_reduced_later ? AS_COPIES : AS_UNTOLD;
}

static void settle_open(struct question *question)
{
    struct split_pair terms = split_pair_as_terms(question->joint->pair);
    struct value_pair worst = {0}, sum = {0};
    float best = measure_turns(question, &worst);
    /* A rank's largest logit is near the largest of all, and yet no copy of it. */
    bool may_be_near = !call_is_module(question->site->call->target) &&
                       (question->joint->takes_slices || question->joint->is_reduced_later);

    if ((value_badness(&worst) < COPIES_ERROR_MAX && !may_be_near) || question->value->content == CONTENT_INTEGERS) {
        *question->value = worst;
        return;
    }
    bool has_sum = measure_by_elements(question, &terms, &sum);
    bool adds_up = has_sum ? sum.error * EXPLAINS < worst.error : means_add_up(question, &worst);
    enum relation relation =
        choose_relation(question, best < COPIES_ERROR_MAX && best * EXPLAINS < worst.error, adds_up);
    if (relation == AS_TERMS && has_sum && 2 * worst.error < sum.error)
        relation = AS_COPIES; /* They have drifted apart, as after updates. */
    if (relation == AS_TERMS) {
        take_terms(question, has_sum ? &sum : NULL);
    } else if (relation == AS_UNTOLD) {
        leave_uncompared(question);
    } else {
        *question->value = worst;
        question->joint->state = adds_up && best >= COPIES_ERROR_MAX ? JOINT_UNREDUCED : JOINT_TOLD;
    }
}

static void settle(struct question *question)
{
    const struct split_pair *pair = &question->joint->pair;
    struct value_pair value = {0};

    if (pair->is_padded || split_pair_has(pair, SPLIT_TERMS)) {
        bool is_measured = !split_pair_is_open(pair) && measure_by_elements(question, pair, &value);

        if (pair->is_padded && !is_measured)
            leave_uncompared(question);
        else
            take_terms(question, is_measured ? &value : NULL);
    } else if (split_pair_is_open(pair)) {
        settle_open(question);
    } else {
        measure_turns(question, &value);
        *question->value = value;
    }
    if ((question->value->error > 0 || question->value->gap == GAP_COUNT) && question->joint->may_be_local)
        leave_uncompared(question);
}

bool joint_measure(struct joint *joint, struct value_pair *value, const struct joint_site *site, struct arena *arena,
                   struct error *err)
{
    struct question question = {site, value, joint, arena, err, .has_files = false};

    if (joint->state == JOINT_UNTOLD)
        leave_uncompared(&question);
    if (joint->state != JOINT_TOLD)
        return true;
    question.has_files = value->target->form->count && split_pair_has_files(&joint->pair);
    if (question.has_files && !wholes_open(&question.wholes, &joint->pair, site->meter, err))
        give_up_files(&question);
    settle(&question);
    wholes_close(&question.wholes);
    return !question.has_failed;
}
