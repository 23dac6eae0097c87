/* Judges what no layout changes: each weight as the step finds it, its whole gradient, its update, and the loss. */
#include "engine/diagnose/recorded/edges.h"

#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/recorded/partners.h"
#include "engine/diagnose/recorded/wholes.h"

/* The worst copy of a parameter at one moment, beside the golden run's first. */
struct whole_pair {
    struct model_parameter *parameter;
    struct whole_tensor target, golden;
    float error;        /* Relative to the target. Negative if they cannot be compared. */
    float golden_error; /* Relative to the golden tensor. */
    float noise;
    double factor;
    bool copies_differ;
};

static double size_of(const struct whole_tensor *whole)
{
    return fmax(whole->is_ordered ? sketch_distance(whole->sketch, NULL) : 0, whole->norm);
}

static double distance_of(const struct whole_tensor *a, const struct whole_tensor *b, bool by_size)
{
    double sizes = fabs(a->norm - b->norm);

    return by_size || !a->is_ordered || !b->is_ordered ? sizes : fmax(sketch_distance(a->sketch, b->sketch), sizes);
}

static bool is_finite(const struct whole_tensor *whole)
{
    return isfinite(sketch_distance(whole->sketch, NULL));
}

static float relative(double gap, double size)
{
    return gap > 0 ? (float)fmin(gap / size, method.gain_most) : isnan(gap) ? -1 : 0;
}

static struct whole_pair compare_wholes(struct recorded_step *step, struct model_parameter *parameter,
                                        enum parameter_moment moment, double scale)
{
    struct whole_pair worst = {parameter, .golden = parameter_whole(parameter, SIDE_GOLDEN, moment, 0), .error = -1};
    struct whole_tensor first = parameter_whole(parameter, SIDE_TARGET, moment, 0), whole = first;

    worst.target = first;
    for (size_t copy = 0; whole.first && worst.golden.first;
         whole = parameter_whole(parameter, SIDE_TARGET, moment, ++copy)) {
        if (whole.parts != worst.golden.parts || whole.count != worst.golden.count)
            continue;
        worst.copies_differ |= distance_of(&whole, &first, false) > 4 * step->roundoff * size_of(&first);
        for (size_t i = 0; i < SKETCH_SIZE; i++)
            whole.sketch[i] = (float)(whole.sketch[i] / scale);
        whole.norm /= scale;
        step->outcomes.is_nonfinite_in_both |= !is_finite(&whole) && !is_finite(&worst.golden);
        double gap = distance_of(&whole, &worst.golden, parameter->is_rearranged);
        float error =
            is_finite(&whole) != is_finite(&worst.golden) ? (float)method.gain_most : relative(gap, size_of(&whole));
        if (worst.error < 0 || error > method.excess_outweighs * worst.error) {
            worst.target = whole;
            worst.error = error;
            worst.golden_error = size_of(&worst.golden) > 0 ? relative(gap, size_of(&worst.golden)) : error > 0;
            worst.factor = size_of(&whole) / size_of(&worst.golden);
        }
    }
    if (isfinite(worst.target.norm / worst.golden.norm))
        worst.factor = worst.target.norm / worst.golden.norm;
    return worst;
}

static bool is_matrix(const struct whole_pair *pair)
{
    return pair->error >= 0 && pair->golden.norm != 0 && pair->golden.first->parameter->tensors[MOMENT_START] &&
           pair->golden.first->parameter->tensors[MOMENT_START]->value.form->shape.dims > 1;
}

/* Of the matrices. Negative if there is none. */
static float median_error(const struct whole_pair *pairs, size_t count)
{
    VECTOR(float) errors = {0};

    for (size_t i = 0; i < count; i++)
        if (is_matrix(&pairs[i]) && pairs[i].golden_error >= 0)
            VECTOR_PUSH(errors, pairs[i].golden_error);
    float median = errors.count ? median_of(errors.items, errors.count) : -1;
    free(errors.items);
    return median;
}

static float healthy_error_of(const struct recorded_step *step, const struct whole_pair *pair, const char *what)
{
    return step->healthy_errors
               ? step_healthy_error(step, arena_printf(step->arena, "%s %.*s", what, STR_ARG(pair->parameter->name)),
                                    pair->error)
               : 0;
}

static struct recorded_cause cause_at(const struct recorded_step *step, const struct whole_pair *pair, const char *what,
                                      float threshold)
{
    const struct parameter_part *part = pair->target.first;
    const char *reason = !is_finite(&pair->target)
                             ? arena_printf(step->arena, "%s: holds NaN or infinity", what).data
                             : arena_printf(step->arena, "%s: off by %s, where rounding would leave %s", what,
                                            PERCENT_TEXT(pair->golden_error), PERCENT_TEXT(pair->noise))
                                   .data;

    return (struct recorded_cause){part->rank,
                                   part->parameter->call,
                                   is_finite(&pair->target) ? CAUSE_PARAMETER : CAUSE_NONFINITE,
                                   .reason = reason,
                                   .details = pair->copies_differ ? "The ranks' copies of it differ.\n" : NULL,
                                   .module = pair->parameter->module,
                                   .error = pair->golden_error,
                                   .noise = pair->noise,
                                   .excess = pair->error / threshold,
                                   .has_effect = true};
}

static bool have_same_elements(const struct whole_pair *pair)
{
    double slack = 2 * pair->noise, top = fmax(fabs(pair->golden.max), fabs(pair->golden.min));

    return fabs(pair->factor - 1) < slack && fabs(pair->target.max - pair->golden.max) <= slack * top &&
           fabs(pair->target.min - pair->golden.min) <= slack * top;
}

/* Before any update a weight differs only by a change of dtype. After one, its error is noise for the step. */
void weights_judge_start(struct recorded_step *step)
{
    struct model_parameter *parameters = step->parameters = parameters_list(step, &step->parameter_count);
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);

    for (size_t i = 0; i < step->parameter_count; i++)
        pairs[i] = compare_wholes(step, &parameters[i], MOMENT_START, 1);
    float typical = step->outcomes.start_error = median_error(pairs, step->parameter_count);
    bool may_be_updated = step->follows_a_step ||
                          (step->number > 0 && typical > 2 * step->roundoff && typical < method.unrelated_distance);
    step->outcomes.starts_apart = may_be_updated && !step->follows_a_step;
    for (struct whole_pair *pair = pairs; pair < pairs + step->parameter_count; pair++) {
        struct recorded_cause *cause = NULL;

        pair->noise = MAX(MAX(step->roundoff, MAX(pair->target.roundoff, pair->golden.roundoff)),
                          healthy_error_of(step, pair, "weight"));
        float threshold = may_be_updated ? MAX((float)method.unrelated_distance, 10 * typical) : 2 * pair->noise;
        step->outcomes.parameters += pair->error >= 0;
        if (pair->error < 0 && pair->golden.first && !step->outcomes.uncompared++)
            step->outcomes.first_uncompared = pair->parameter->name;
        pair->noise = may_be_updated ? MAX(pair->noise, 3 * typical) : pair->noise;
        if (pair->error > threshold &&
            (!may_be_updated || (is_matrix(pair) && have_same_elements(pair)) || !is_finite(&pair->target))) {
            cause = step_add_cause(step, cause_at(step, pair, "weight", threshold));
            /* Fused projections are often cut up part by part. Only the results tell whether that was undone. */
            if (have_same_elements(pair)) {
                pair->parameter->is_rearranged = true;
                cause->has_effect = false;
                cause->details = "It has the golden tensor's elements in another order.\n";
            }
            cause->is_at_start = true;
        }
        const struct parameter_parts *parts = &pair->parameter->parts[SIDE_TARGET];
        float noise = cause ? pair->noise
                      : pair->error < 0 || !pair->target.is_ordered || !pair->golden.is_ordered
                          ? MAX(typical, pair->error)
                          : pair->error;
        for (const struct parameter_part *part = parts->items; part < parts->items + parts->count; part++) {
            const struct recorded_tensor *start = part->parameter->tensors[MOMENT_START];
            struct tensor_state *state = start ? state_of(part->rank, start) : NULL;

            if (state && !state->cause)
                *state = (struct tensor_state){pair->error, MIN(MAX(noise, step->roundoff / 2), 1),
                                               .carried = cause ? MIN(pair->error, 1) : 0, .cause = cause,
                                               .is_weight = true};
        }
    }
}

/* What made the gradient, on any rank: its module's backward pass, or else that of a module around it. */
static const struct local_gradient *local_gradient_of(const struct recorded_step *step, const struct whole_pair *pair)
{
    const struct recorded_tensor *own = pair->target.first->parameter->tensors[MOMENT_GRADIENT];

    for (struct str path = pair->parameter->module;; str_pop_last(&path)) {
        const struct local_gradient *local = local_gradient_find(step, path, pair->target.count);

        local = local || !own ? local : local_gradient_find(step, path, own->value.form->count);
        if (local || !path.len)
            return local;
    }
}

/* The root mean square of a typical matrix's golden gradient. */
static double typical_gradient(const struct whole_pair *pairs, size_t count)
{
    VECTOR(float) sizes = {0};

    for (size_t i = 0; i < count; i++)
        if (is_matrix(&pairs[i]) && isfinite(size_of(&pairs[i].golden)))
            VECTOR_PUSH(sizes, (float)(size_of(&pairs[i].golden) / sqrt((double)pairs[i].golden.count)));
    double median = sizes.count ? median_of(sizes.items, sizes.count) : 0;
    free(sizes.items);
    return median;
}

/* Terms from other tokens and ranks may cancel, and their noise does not. Without edges, as in compiled code, a
 * gradient that is small beside the others is taken to have cancelled. */
static float gradient_noise(const struct recorded_step *step, const struct whole_pair *pair, double typical)
{
    const struct local_gradient *local = local_gradient_of(step, pair);
    double size = fmin(size_of(&pair->target), size_of(&pair->golden));
    double noise = local ? fmax(local->noises / local->norms, sqrt(local->noise_squares) / size)
                         : method.gain_hidden * fmax(step->roundoff, step->outcomes.start_error) *
                               fmax(typical * sqrt((double)pair->golden.count) / size, 1);

    if (size == 0 && pair->golden.count > SKETCH_SIDE && size_of(&pair->golden) > 0 &&
        size_of(&pair->golden) / sqrt((double)pair->golden.count) > step->roundoff * typical)
        noise = 0; /* Rounding leaves something over. */
    return (float)fmin(fmax(hypot(noise, step->roundoff / 2), fmax(method.roundoff_rows, step->flip_noise / 2)),
                       method.gain_most);
}

/* Goes up from a gradient to where the backward pass left it. Returns the last op on that way that the job makes
 * outside the backward pass, or else the last collective; or NO_INDEX. */
static uint32_t find_last_touch(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    uint32_t collective = NO_INDEX;

    for (; tensor; tensor = tensor->source_count ? &rank->recording->tensors[*tensor->sources] : NULL) {
        if (tensor->call == NO_INDEX)
            continue;
        const struct recorded_call *recorded = &rank->recording->calls[tensor->call];
        const struct call *call = &rank->dump->calls[tensor->call];
        if (call->comm && collective == NO_INDEX)
            collective = tensor->call;
        else if (!call_only_moves(call) && recorded->stage == STAGE_FORWARD && recorded->parent == NO_INDEX)
            return tensor->call;
        else if (!call_only_moves(call) && recorded->forward != NO_INDEX)
            break;
    }
    return collective;
}

uint32_t find_start_of_backward(const struct recorded_rank *rank)
{
    for (uint32_t i = 1; i < rank->dump->call_count; i++)
        if (rank->recording->calls[i].stage == STAGE_BACKWARD)
            return i - 1;
    return NO_INDEX;
}

/* The same factor on all wrong matrices, or 0. */
static double common_factor(const struct whole_pair *const *wrong, size_t count)
{
    VECTOR(float) factors = {0};
    size_t agreeing = 0;

    for (size_t i = 0; i < count; i++)
        if (isfinite(wrong[i]->factor))
            VECTOR_PUSH(factors, (float)wrong[i]->factor);
    double factor = factors.count ? median_of(factors.items, factors.count) : 0;
    for (size_t i = 0; i < count; i++)
        agreeing +=
            fabs(wrong[i]->factor / factor - 1) < 0.02 && fabs(wrong[i]->golden_error / fabs(factor - 1) - 1) < 0.3;
    free(factors.items);
    return 4 * agreeing >= 3 * count ? factor : 0;
}

/* Each module's backward pass was sound, so the fault lies in what is done to all gradients. */
static void blame_reduction(struct recorded_step *step, const struct whole_pair *const *wrong, size_t count,
                            enum parameter_moment moment)
{
    const struct whole_pair *pair = *wrong;
    struct recorded_rank *rank = pair->target.first->rank;
    struct recorded_cause cause = cause_at(step, pair, "", (float)method.margin_exact * pair->noise);
    double factor = common_factor(wrong, count);
    size_t ranks = MAX(step->sides[SIDE_TARGET].count, step->sides[SIDE_GOLDEN].count);
    const struct batch_facts batch = {
        .pass_counts = {rank->recording->loss_count, step->sides[SIDE_GOLDEN].items->recording->loss_count}};
    const char *which = moment == MOMENT_CLIPPED ? "after clipping, the gradients" : "the gradients";
    uint32_t touch = find_last_touch(rank, pair->target.first->parameter->tensors[moment]);
    bool starts_scaled = factor && fabs(factor / step->gradient_scale - 1) < 0.02;

    if (starts_scaled &&
        (touch == NO_INDEX || (rank->dump->calls[touch].comm && fabs(factor / (double)ranks - 1) > 0.02)))
        touch = find_start_of_backward(rank);
    cause.reason = factor ? arena_printf(step->arena, "%s are %.4g times the golden ones%s", which, factor,
                                         factor_meaning(factor, ranks, &batch))
                                .data
                          : arena_printf(step->arena, "%s of %zu parameters are off, the first by %s", which, count,
                                         PERCENT_TEXT(pair->golden_error))
                                .data;
    cause.details = pair->copies_differ ? "The ranks' copies differ, so they are not reduced as they should be.\n"
                    : starts_scaled     ? "The backward pass starts that much too large, and nothing divides it out.\n"
                    : moment == MOMENT_CLIPPED
                        ? "They agree before they are clipped.\n"
                        : "Each module's backward pass agrees, so look at how they are added up, reduced and zeroed.\n";
    cause.cause = CAUSE_OUTPUT;
    cause.module = STR("");
    cause.call = touch != NO_INDEX                                                      ? touch
                 : moment == MOMENT_CLIPPED || find_start_of_backward(rank) == NO_INDEX ? cause.call
                                                                                        : find_start_of_backward(rank);
    step->outcomes.gradient_factor = moment == MOMENT_GRADIENT ? factor : step->outcomes.gradient_factor;
    step_add_cause(step, cause);
}

/* Returns whether a wrong gradient has no earlier cause. */
static bool judge_gradient(struct recorded_step *step, struct whole_pair *pair, double typical,
                           enum parameter_moment moment)
{
    const struct local_gradient *local = local_gradient_of(step, pair);
    const struct parameter_parts *parts = &pair->parameter->parts[SIDE_TARGET];
    struct recorded_cause *earlier = local ? local->cause : NULL;

    pair->noise = MAX(gradient_noise(step, pair, typical),
                      healthy_error_of(step, pair, moment == MOMENT_CLIPPED ? "clipped" : "gradient"));
    if (pair->error <= method.margin_exact * pair->noise && is_finite(&pair->target) == is_finite(&pair->golden))
        return false;
    for (size_t i = 0; !earlier && i < parts->count; i++)
        if (parts->items[i].parameter->tensors[moment])
            earlier = state_of(parts->items[i].rank, parts->items[i].parameter->tensors[moment])->cause;
    if (earlier)
        cause_first(earlier)->has_effect = true;
    return !earlier;
}

static bool lacks_a_gradient(const struct recorded_step *step, const struct whole_pair *pair)
{
    const struct parameter_parts *parts = pair->parameter->parts;
    enum side lacking = pair->target.first ? SIDE_GOLDEN : SIDE_TARGET;

    /* An expert that rounding has left without tokens has none either. */
    return parts[SIDE_TARGET].count && parts[SIDE_GOLDEN].count && !pair->target.first != !pair->golden.first &&
           (lacking == SIDE_TARGET ? pair->golden : pair->target).norm != 0 && step->has_backward[lacking] &&
           (step->flip_noise == 0 || find_module_call(parts[lacking].items->rank, pair->parameter->module) != NO_INDEX);
}

/* Where the graph is cut, all before the cut go without. So the last one is nearest to it. */
static void judge_missing_gradients(struct recorded_step *step, const struct whole_pair *pairs)
{
    const struct whole_pair *last = NULL;
    uint32_t count = 0;

    for (const struct whole_pair *pair = pairs; pair < pairs + step->parameter_count; pair++) {
        last = lacks_a_gradient(step, pair) ? pair : last;
        count += last == pair;
    }
    if (!last)
        return;
    const struct parameter_part *part = last->parameter->parts->items;
    uint32_t module = find_module_call(part->rank, last->parameter->module);
    const char *reason = arena_printf(step->arena,
                                      last->target.first ? "%.*s gets a gradient, and in the golden run it gets none"
                                                         : "%.*s gets no gradient, and in the golden run it gets one",
                                      STR_ARG(last->parameter->name))
                             .data;
    const char *details =
        count > 1 ? arena_printf(step->arena,
                                 "So it is with %u parameters. Look for a detach, no_grad or requires_grad.\n", count)
                        .data
                  : NULL;
    step_add_cause(step, (struct recorded_cause){part->rank, module == NO_INDEX ? part->parameter->call : module,
                                                 CAUSE_PARAMETER, .reason = reason, .details = details,
                                                 .module = last->parameter->module, .error = 1, .excess = INFINITY,
                                                 .has_effect = true});
}

/* A fused optimizer divides the loss scale out by itself. */
static double find_loss_scale(struct recorded_step *step)
{
    double scale = step->gradient_scale, octaves = fabs(log2(scale));

    for (size_t i = 0; octaves >= method.loss_scale_octaves && octaves == round(octaves) && i < step->parameter_count;
         i++) {
        struct whole_pair pair = compare_wholes(step, &step->parameters[i], MOMENT_GRADIENT, scale);

        if (is_matrix(&pair))
            return fabs(log2(pair.factor)) < 1 ? scale : 1;
    }
    return 1;
}

static void judge_gradients(struct recorded_step *step, enum parameter_moment moment)
{
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);
    const struct whole_pair **wrong = ARENA_ARRAY(step->arena, const struct whole_pair *, step->parameter_count);
    struct step_outcomes *outcomes = &step->outcomes;
    size_t count = step->parameter_count, wrong_count = 0, seen_count = 0;
    double scale = find_loss_scale(step);

    for (size_t i = 0; i < count; i++)
        pairs[i] = compare_wholes(step, &step->parameters[i], moment, scale);
    double typical = typical_gradient(pairs, count);
    if (moment == MOMENT_GRADIENT)
        judge_missing_gradients(step, pairs);
    for (struct whole_pair *pair = pairs; pair < pairs + count; pair++) {
        if (pair->error < 0)
            continue;
        if (judge_gradient(step, pair, typical, moment))
            wrong[wrong_count++] = pair;
        seen_count += method.margin_exact * pair->noise < 1 && size_of(&pair->golden) > 0;
        pair->parameter->gradient_error = MAX(pair->parameter->gradient_error, MAX(pair->error, pair->golden_error));
        if (moment == MOMENT_GRADIENT && is_matrix(pair) && pair->golden_error > outcomes->worst_gradient_error &&
            size_of(&pair->golden) > method.gradient_share_least * typical * sqrt((double)pair->golden.count)) {
            outcomes->worst_gradient_error = pair->golden_error;
            outcomes->worst_gradient = pair->parameter->name;
        }
    }
    if (moment == MOMENT_GRADIENT)
        outcomes->gradient_error = median_error(pairs, count);
    if (wrong_count > 1 && 4 * wrong_count > 3 * seen_count) {
        blame_reduction(step, wrong, wrong_count, moment);
        return;
    }
    for (size_t i = wrong_count; i-- > 0;) { /* The backward pass reaches the last parameter first. */
        struct recorded_cause cause =
            cause_at(step, wrong[i], moment == MOMENT_CLIPPED ? "clipped gradient" : "gradient",
                     (float)method.margin_exact * wrong[i]->noise);
        const struct local_gradient *local = local_gradient_of(step, wrong[i]);

        cause.lead = local && local->lead && !local->lead->is_refuted && !wrong[i]->copies_differ ? local->lead : NULL;
        cause.cause = cause.cause == CAUSE_PARAMETER ? CAUSE_OUTPUT : cause.cause;
        step_add_cause(step, cause);
    }
}

static void subtract_start(struct whole_tensor *end, const struct whole_tensor *start)
{
    for (size_t i = 0; i < SKETCH_SIZE; i++)
        end->sketch[i] -= start->sketch[i];
    end->norm = NAN;
}

static struct whole_pair compare_updates(struct model_parameter *parameter)
{
    struct whole_pair worst = {parameter, .golden = parameter_whole(parameter, SIDE_GOLDEN, MOMENT_END, 0),
                               .error = -1};
    struct whole_tensor golden_start = parameter_whole(parameter, SIDE_GOLDEN, MOMENT_START, 0), end;

    subtract_start(&worst.golden, &golden_start);
    for (size_t copy = 0; (end = parameter_whole(parameter, SIDE_TARGET, MOMENT_END, copy)).first && worst.golden.first;
         copy++) {
        struct whole_tensor start = parameter_whole(parameter, SIDE_TARGET, MOMENT_START, copy);

        if (!start.first || !golden_start.first || end.parts != worst.golden.parts || end.count != worst.golden.count ||
            !end.is_ordered || !worst.golden.is_ordered || parameter->is_rearranged)
            continue;
        subtract_start(&end, &start);
        double gap = distance_of(&end, &worst.golden, false), size = fmax(size_of(&end), size_of(&worst.golden));
        float error = is_finite(&end) != is_finite(&worst.golden) ? (float)method.gain_most : relative(gap, size);
        if (error > worst.error) {
            float roundoff = MAX(MAX(end.roundoff, worst.golden.roundoff), method.roundoff_least / 4);

            worst = (struct whole_pair){parameter,
                                        end,
                                        worst.golden,
                                        error,
                                        size_of(&worst.golden) > 0 ? relative(gap, size_of(&worst.golden)) : error,
                                        .noise = size > 0 ? (float)(roundoff * golden_start.norm / size) : 0,
                                        .factor = size_of(&end) / size_of(&worst.golden)};
        }
    }
    return worst;
}

/* The learning rate, the weight decay and the like, as the optimizer has them for this parameter. */
static bool judge_settings(struct recorded_step *step, const struct model_parameter *parameter)
{
    const struct parameter_parts *parts = parameter->parts;

    for (const struct parameter_part *part = parts->items;
         parts[SIDE_GOLDEN].count && part < parts->items + parts->count; part++) {
        const struct call *call = &part->rank->dump->calls[part->parameter->call];
        const struct call *golden =
            &parts[SIDE_GOLDEN].items->rank->dump->calls[parts[SIDE_GOLDEN].items->parameter->call];

        for (uint32_t i = 0; i < call->value_count; i++) {
            const struct value *ours = &call->values[i], *theirs = partner_value(call, golden, i);

            if (theirs && ours->form->scalar.kind == SCALAR_FLOAT &&
                fabs(ours->max - theirs->max) > 1e-6 * fabs(theirs->max)) {
                const struct lead lead = {part->rank, part->parameter->call, SIGN_ARGUMENT, ours, .golden = theirs};

                step_add_cause(step, (struct recorded_cause){part->rank, lead.call, CAUSE_ARGUMENT,
                                                             arena_copy(step->arena, &lead, sizeof lead),
                                                             .module = parameter->module, .excess = INFINITY,
                                                             .has_effect = true});
                return true;
            }
        }
    }
    return false;
}

/* Adam follows a gradient's sign, so an error of e in it leaves about the root of e in the update. A vector may have a
 * stretch whose gradient is all noise, so it only has to move. */
static void judge_updates(struct recorded_step *step)
{
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);
    bool is_sound = !step_has_faults(step);

    for (size_t i = 0; i < step->parameter_count; i++) {
        struct whole_pair *pair = &pairs[i];
        float gradient_error = step->parameters[i].gradient_error;

        *pair = compare_updates(&step->parameters[i]);
        if (!is_sound || judge_settings(step, pair->parameter) || pair->error < 0)
            continue;
        gradient_error = MAX(MAX(gradient_error, step->outcomes.gradient_error), step->roundoff);
        gradient_error += 0.5F / (float)pair->golden.count; /* The sign of one element may always differ. */
        pair->noise = MAX(MAX(2 * pair->noise, sqrtf(gradient_error)), healthy_error_of(step, pair, "update"));
        float threshold = (float)method.margin_update * pair->noise;
        bool stands_still = pair->factor == 0 || isinf(pair->factor);
        if (pair->error <= (stands_still ? threshold / 2 : threshold) ||
            (!is_matrix(pair) && !stands_still && is_finite(&pair->target)))
            continue;
        struct recorded_cause *cause = step_add_cause(step, cause_at(step, pair, "update", threshold));
        cause->details =
            pair->factor == 0
                ? "The weight does not change, although its gradient agrees.\n"
                : arena_printf(
                      step->arena,
                      "Its gradient agrees, so the optimizer is at fault. The update has %.3g times the golden size.\n",
                      pair->factor)
                      .data;
    }
    step->outcomes.update_error = median_error(pairs, step->parameter_count);
}

/* The sum over the micro-batches and the ranks. Ranks that have the very same losses have the same tokens. */
static double total_loss(struct recorded_ranks ranks)
{
    double total = NAN, *sums = xcalloc(ranks.count, sizeof *sums);

    for (size_t i = 0; i < ranks.count; i++) {
        const struct recording *recording = ranks.items[i].recording;
        size_t same = 0;

        for (size_t k = 0; k < recording->loss_count; k++)
            sums[i] += recording->tensors[recording->losses[k]].value.max;
        while (same < i && sums[same] != sums[i])
            same++;
        if (recording->loss_count && same == i)
            total = (isnan(total) ? 0 : total) + sums[i];
    }
    free(sums);
    return total;
}

static void judge_loss(struct recorded_step *step)
{
    struct step_outcomes *outcomes = &step->outcomes;
    double scale = step->gradient_scale, whole = scale > 1 ? round(scale) : 1 / round(1 / scale);
    struct recorded_rank *rank = step->sides[SIDE_TARGET].items;
    double ours = total_loss(step->sides[SIDE_TARGET]), theirs = total_loss(step->sides[SIDE_GOLDEN]);
    bool are_alike = step->sides[SIDE_TARGET].count == step->sides[SIDE_GOLDEN].count &&
                     rank->recording->loss_count == step->sides[SIDE_GOLDEN].items->recording->loss_count;

    if (isnan(ours) || isnan(theirs))
        return;
    /* Each data-parallel rank's loss is a mean of its own, and so is each micro-batch's that is not divided. */
    outcomes->losses[SIDE_TARGET] = fabs(ours / whole - theirs) < fabs(ours - theirs) ? ours / whole : ours;
    double mean = ours / (double)step->sides->count; /* A fault may have set copies apart. */
    if (fabs(mean - theirs) < fabs(outcomes->losses[SIDE_TARGET] - theirs) && step_has_faults(step))
        outcomes->losses[SIDE_TARGET] = mean;
    outcomes->losses[SIDE_GOLDEN] = theirs;
    outcomes->loss_error = relative(fabs(outcomes->losses[SIDE_TARGET] - theirs), fabs(theirs));
    if (!rank->recording->loss_count || !are_alike)
        return;
    const struct recorded_tensor *loss = &rank->recording->tensors[*rank->recording->losses];
    const struct tensor_state *state = state_of(rank, loss);
    float noise = MAX(MAX(state->noise, state->flip_noise), MAX(value_roundoff(&loss->value), step->roundoff));
    noise = MAX(noise, step_healthy_error(step, STR("loss"), outcomes->loss_error));
    if (outcomes->loss_error > method.margin_exact * noise && loss->call != NO_INDEX && !state->cause &&
        !step_has_faults(step))
        step_add_cause(step,
                       (struct recorded_cause){
                           rank, loss->call, CAUSE_OUTPUT, state->lead,
                           .reason = arena_printf(step->arena, "the loss is %.6g against %.6g", ours, theirs).data,
                           .error = outcomes->loss_error, .noise = noise,
                           .excess = outcomes->loss_error / noise / (float)method.margin_exact, .has_effect = true});
}

void weights_judge_ends(struct recorded_step *step)
{
    judge_gradients(step, MOMENT_GRADIENT);
    if (!step_has_faults(step))
        judge_gradients(step, MOMENT_CLIPPED);
    judge_loss(step);
    if (step->has_update[SIDE_TARGET] && step->has_update[SIDE_GOLDEN])
        judge_updates(step);
}
