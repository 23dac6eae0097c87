/* Judges what no layout changes: each weight as the step finds it, its update, and the loss. */
#include "engine/diagnose/recorded/weights.h"

#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/recorded/partners.h"

struct whole_pair wholes_compare(struct recorded_step *step, struct model_parameter *parameter,
                                 enum parameter_moment moment, double scale)
{
    struct whole_pair worst = {parameter, .golden = parameter_whole(parameter, SIDE_GOLDEN, moment, 0), .error = -1};
    struct whole_tensor first = parameter_whole(parameter, SIDE_TARGET, moment, 0), whole = first;

    worst.target = first;
    for (size_t copy = 0; whole.first && worst.golden.first;
         whole = parameter_whole(parameter, SIDE_TARGET, moment, ++copy)) {
        if (whole.parts != worst.golden.parts || whole.count != worst.golden.count)
            continue;
        worst.copies_differ |= wholes_distance(&whole, &first, false) > 4 * step->roundoff * whole_size(&first);
        for (size_t i = 0; i < SKETCH_SIZE; i++)
            whole.sketch[i] = (float)(whole.sketch[i] / scale);
        whole.norm /= scale;
        step->outcomes.is_nonfinite_in_both |= !whole_is_finite(&whole) && !whole_is_finite(&worst.golden);
        double gap = wholes_distance(&whole, &worst.golden, parameter->is_rearranged);
        float error = whole_is_finite(&whole) != whole_is_finite(&worst.golden) ? (float)method.gain_most
                                                                                : relative_gap(gap, whole_size(&whole));
        if (worst.error < 0 || error > method.excess_outweighs * worst.error) {
            worst.target = whole;
            worst.error = error;
            worst.golden_error =
                whole_size(&worst.golden) > 0 ? relative_gap(gap, whole_size(&worst.golden)) : (float)(error > 0);
            worst.factor = whole_size(&whole) / whole_size(&worst.golden);
        }
    }
    if (isfinite(worst.target.norm / worst.golden.norm))
        worst.factor = worst.target.norm / worst.golden.norm;
    return worst;
}

float wholes_median_error(const struct whole_pair *pairs, size_t count)
{
    VECTOR(float) errors = {0};

    for (size_t i = 0; i < count; i++)
        if (pair_is_matrix(&pairs[i]) && pairs[i].golden_error >= 0)
            VECTOR_PUSH(errors, pairs[i].golden_error);
    float median = errors.count ? median_of(errors.items, errors.count) : -1;
    free(errors.items);
    return median;
}

float whole_healthy_error(const struct recorded_step *step, const struct whole_pair *pair, const char *what)
{
    return step->healthy_errors
               ? step_healthy_error(step, arena_printf(step->arena, "%s %.*s", what, STR_ARG(pair->parameter->name)),
                                    pair->error)
               : 0;
}

struct recorded_cause whole_cause(const struct recorded_step *step, const struct whole_pair *pair, const char *what,
                                  float threshold)
{
    const struct parameter_part *part = pair->target.first;
    const char *reason = !whole_is_finite(&pair->target)
                             ? arena_printf(step->arena, "%s: holds NaN or infinity", what).data
                             : arena_printf(step->arena, "%s: off by %s, where rounding would leave %s", what,
                                            PERCENT_TEXT(pair->golden_error), PERCENT_TEXT(pair->noise))
                                   .data;

    return (struct recorded_cause){part->rank,
                                   part->parameter->call,
                                   whole_is_finite(&pair->target) ? CAUSE_PARAMETER : CAUSE_NONFINITE,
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
    struct model_parameter *parameters = step->parameters =
        parameters_list(step, LISTED_WEIGHTS, &step->parameter_count);
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);

    for (size_t i = 0; i < step->parameter_count; i++)
        pairs[i] = wholes_compare(step, &parameters[i], MOMENT_START, 1);
    float typical = step->outcomes.start_error = wholes_median_error(pairs, step->parameter_count);
    bool may_be_updated = step->follows_a_step ||
                          (step->number > 0 && typical > 2 * step->roundoff && typical < method.unrelated_distance);
    double gaps = 0, sizes = 0;
    step->outcomes.starts_apart = may_be_updated && !step->follows_a_step;
    for (struct whole_pair *pair = pairs; pair < pairs + step->parameter_count; pair++) {
        struct recorded_cause *cause = NULL;

        pair->noise = MAX(MAX(step->roundoff, MAX(pair->target.roundoff, pair->golden.roundoff)),
                          whole_healthy_error(step, pair, "weight"));
        float threshold = may_be_updated ? MAX((float)method.unrelated_distance, 10 * typical) : 2 * pair->noise;
        step->outcomes.parameters += pair->error >= 0;
        if (pair->error < 0 && pair->golden.first && !step->outcomes.uncompared++)
            step->outcomes.first_uncompared = pair->parameter->name;
        pair->noise = may_be_updated ? MAX(pair->noise, 3 * typical) : pair->noise;
        if (pair->error > threshold && (!may_be_updated || (pair_is_matrix(pair) && have_same_elements(pair)) ||
                                        !whole_is_finite(&pair->target))) {
            cause = step_add_cause(step, whole_cause(step, pair, "weight", threshold));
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
        if (!cause && pair_is_matrix(pair) && isfinite(whole_size(&pair->golden))) {
            gaps = hypot(gaps, noise * whole_size(&pair->golden));
            sizes = hypot(sizes, whole_size(&pair->golden));
            step->weight_noise = relative_gap(gaps, sizes);
        }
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

static struct whole_pair compare_updates(struct model_parameter *parameter)
{
    struct whole_pair worst = {parameter, .golden = parameter_whole(parameter, SIDE_GOLDEN, MOMENT_END, 0),
                               .error = -1};
    struct whole_tensor golden_start = parameter_whole(parameter, SIDE_GOLDEN, MOMENT_START, 0), end;

    whole_subtract(&worst.golden, &golden_start);
    for (size_t copy = 0; (end = parameter_whole(parameter, SIDE_TARGET, MOMENT_END, copy)).first && worst.golden.first;
         copy++) {
        struct whole_tensor start = parameter_whole(parameter, SIDE_TARGET, MOMENT_START, copy);

        if (!start.first || !golden_start.first || end.parts != worst.golden.parts || end.count != worst.golden.count ||
            !end.is_ordered || !worst.golden.is_ordered || parameter->is_rearranged)
            continue;
        whole_subtract(&end, &start);
        double gap = wholes_distance(&end, &worst.golden, false),
               size = fmax(whole_size(&end), whole_size(&worst.golden));
        float error =
            whole_is_finite(&end) != whole_is_finite(&worst.golden) ? (float)method.gain_most : relative_gap(gap, size);
        if (error > worst.error) {
            float roundoff = MAX(MAX(end.roundoff, worst.golden.roundoff), method.roundoff_least / 4);

            worst = (struct whole_pair){parameter,
                                        end,
                                        worst.golden,
                                        error,
                                        whole_size(&worst.golden) > 0 ? relative_gap(gap, whole_size(&worst.golden))
                                                                      : error,
                                        .noise = size > 0 ? (float)(roundoff * golden_start.norm / size) : 0,
                                        .factor = whole_size(&end) / whole_size(&worst.golden)};
        }
    }
    return worst;
}

static bool settings_differ(const struct value *ours, const struct value *theirs)
{
    if (ours->form->scalar.kind == SCALAR_BOOL) /* Whether a weight is trained shows in its gradient. */
        return !str_equal(ours->place->name, STR("requires_grad")) &&
               !scalar_equal(&ours->form->scalar, &theirs->form->scalar);
    return ours->form->scalar.kind == SCALAR_FLOAT && fabs(ours->max - theirs->max) > 1e-6 * fabs(theirs->max);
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

            if (theirs && settings_differ(ours, theirs)) {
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

/* Adam follows a gradient's sign, so an error of e in it leaves about the root of e in the update. */
static float update_noise(const struct recorded_step *step, const struct whole_pair *pair)
{
    float typical =
        step->outcomes.gradient_error < 0 ? (float)method.gain_hidden * step->roundoff : step->outcomes.gradient_error;
    float gradient_error = MAX(MAX(pair->parameter->gradient_error, typical), step->roundoff);

    gradient_error += 0.5F / (float)pair->golden.count; /* The sign of one element may always differ. */
    return MAX(MAX(2 * pair->noise, sqrtf(gradient_error)), whole_healthy_error(step, pair, "update"));
}

/* A vector may have a stretch whose gradient is all noise, so it only has to move, unless most vectors are off. */
static void judge_updates(struct recorded_step *step)
{
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);
    bool is_sound = !step_has_faults(step);
    size_t vectors = 0, vectors_off = 0;

    for (struct whole_pair *pair = pairs; pair < pairs + step->parameter_count; pair++) {
        *pair = compare_updates(&step->parameters[pair - pairs]);
        pair->noise = is_sound && !judge_settings(step, pair->parameter) && pair->error >= 0 ? update_noise(step, pair)
                                                                                             : INFINITY;
        if (!pair_is_matrix(pair) && pair->error >= 0 && whole_size(&pair->golden) > 0) {
            vectors++;
            vectors_off += pair->error > method.margin_update * pair->noise;
        }
    }
    for (const struct whole_pair *pair = pairs; pair < pairs + step->parameter_count; pair++) {
        float threshold = (float)method.margin_update * pair->noise;
        bool stands_still = pair->factor == 0 || isinf(pair->factor);
        bool counts = pair_is_matrix(pair) || stands_still || !whole_is_finite(&pair->target) ||
                      (vectors_off > 1 && 2 * vectors_off > vectors);

        if (!counts || pair->error <= (stands_still ? threshold / 2 : threshold))
            continue;
        struct recorded_cause *cause = step_add_cause(step, whole_cause(step, pair, "update", threshold));
        cause->details =
            pair->factor == 0
                ? "The weight does not change, although its gradient agrees.\n"
                : arena_printf(
                      step->arena,
                      "Its gradient agrees, so the optimizer is at fault. The update has %.3g times the golden size.\n",
                      pair->factor)
                      .data;
    }
    step->outcomes.update_error = wholes_median_error(pairs, step->parameter_count);
}

/* The sum over the micro-batches and the ranks. Ranks that have the very same losses have the same tokens. */
static double total_loss(struct recorded_ranks ranks, size_t *distinct)
{
    double total = NAN, *sums = xcalloc(ranks.count, sizeof *sums);

    for (size_t i = 0; i < ranks.count; i++) {
        const struct recording *recording = ranks.items[i].recording;
        size_t same = 0;

        for (size_t k = 0; k < recording->loss_count; k++)
            sums[i] += recording->tensors[recording->losses[k]].value.max;
        while (same < i && sums[same] != sums[i])
            same++;
        if (recording->loss_count && same == i) {
            total = (isnan(total) ? 0 : total) + sums[i];
            ++*distinct;
        }
    }
    free(sums);
    return total;
}

static void judge_loss(struct recorded_step *step)
{
    struct step_outcomes *outcomes = &step->outcomes;
    double scale = step->gradient_scale, whole = scale > 1 ? round(scale) : 1 / round(1 / scale);
    struct recorded_rank *rank = step->sides[SIDE_TARGET].items;
    size_t distinct[SIDE_COUNT] = {0};
    double ours = total_loss(step->sides[SIDE_TARGET], &distinct[SIDE_TARGET]),
           theirs = total_loss(step->sides[SIDE_GOLDEN], &distinct[SIDE_GOLDEN]);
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
    outcomes->loss_error = relative_gap(fabs(outcomes->losses[SIDE_TARGET] - theirs), fabs(theirs));
    for (enum side side = 0; side < SIDE_COUNT; side++) /* They are shown as the golden ranks' mean. */
        outcomes->losses[side] /= (double)MAX(distinct[SIDE_GOLDEN], 1);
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
                           .reason = arena_printf(step->arena, "the loss is %.6g against %.6g",
                                                  outcomes->losses[SIDE_TARGET], outcomes->losses[SIDE_GOLDEN])
                                         .data,
                           .error = outcomes->loss_error, .noise = noise,
                           .excess = outcomes->loss_error / noise / (float)method.margin_exact, .has_effect = true});
}

void weights_judge_ends(struct recorded_step *step)
{
    gradients_judge(step, MOMENT_GRADIENT);
    if (!step_has_faults(step))
        gradients_judge(step, MOMENT_CLIPPED);
    judge_loss(step);
    if (step->has_update[SIDE_TARGET] == step->has_update[SIDE_GOLDEN] &&
        (step->has_update[SIDE_TARGET] || step->moves_weights[SIDE_TARGET] || step->moves_weights[SIDE_GOLDEN]))
        judge_updates(step);
    bool is_vouched_for = !step->has_backward[SIDE_TARGET] || step->outcomes.update_error >= 0;
    for (size_t i = 0; i < step->parameter_count; i++)
        is_vouched_for |= step->parameters[i].gradient_error >= 0;
    if (!is_vouched_for)
        step->outcomes.unjudged = "No weight keeps a gradient or is updated, as with torch.autograd.grad, so the "
                                  "backward pass cannot be checked to its end. Use backward().";
}
