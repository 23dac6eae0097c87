/* Judges each parameter's whole gradient, and tells a fault in one module from one in how all are reduced. */
#include "engine/diagnose/recorded/weights.h"

#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/recorded/edges.h"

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
        if (pair_is_matrix(&pairs[i]) && isfinite(whole_size(&pairs[i].golden)))
            VECTOR_PUSH(sizes, (float)(whole_size(&pairs[i].golden) / sqrt((double)pairs[i].golden.count)));
    double median = sizes.count ? median_of(sizes.items, sizes.count) : 0;
    free(sizes.items);
    return median;
}

struct gradient_sizes {
    double typical;
    double clipping; /* The factor by which the gradients are smaller than the backward pass left them. */
};

/* Terms from other tokens and ranks may cancel, and their noise does not. Without edges, as in compiled code, a
 * gradient that is small beside the others is taken to have cancelled. */
static float gradient_noise(const struct recorded_step *step, const struct whole_pair *pair,
                            struct gradient_sizes sizes)
{
    const struct local_gradient *local = local_gradient_of(step, pair);
    double typical = sizes.typical, size = fmin(whole_size(&pair->target), whole_size(&pair->golden));
    double noise = local ? fmax(local->noises / local->norms, sizes.clipping * sqrt(local->noise_squares) / size)
                         : method.gain_hidden *
                               fmaxf(step->roundoff, fmaxf(step->outcomes.start_error, step->weight_noise)) *
                               fmax(typical * sqrt((double)pair->golden.count) / size, 1);

    if (size == 0 && pair->golden.count > SKETCH_SIDE && whole_size(&pair->golden) > 0 &&
        whole_size(&pair->golden) / sqrt((double)pair->golden.count) > step->roundoff * typical)
        noise = 0; /* Rounding leaves something over. */
    return (float)fmin(fmax(hypot(noise, step->roundoff / 2), fmaxf(method.roundoff_rows, step->flip_noise / 2)),
                       method.gain_most);
}

/* Goes up from a gradient to where the backward pass left it. Returns the last op on that way that the job makes
 * outside the backward pass, or else the last collective; or NO_INDEX. */
static uint32_t find_last_touch(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    uint32_t collective = NO_INDEX;

    /* Of the writes to one piece of memory, the latest comes last. */
    for (; tensor; tensor = tensor->source_count
                                ? tensor_source(rank, tensor, tensor->call == NO_INDEX ? tensor->source_count - 1 : 0)
                                : NULL) {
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
    struct recorded_cause cause = whole_cause(step, pair, "", (float)method.margin_exact * pair->noise);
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
static bool judge_gradient(struct recorded_step *step, struct whole_pair *pair, struct gradient_sizes sizes,
                           enum parameter_moment moment)
{
    const struct local_gradient *local = local_gradient_of(step, pair);
    const struct parameter_parts *parts = &pair->parameter->parts[SIDE_TARGET];
    struct recorded_cause *earlier = local ? local->cause : NULL;

    pair->noise = MAX(gradient_noise(step, pair, sizes),
                      whole_healthy_error(step, pair, moment == MOMENT_CLIPPED ? "clipped" : "gradient"));
    if (pair->error <= method.margin_exact * pair->noise &&
        whole_is_finite(&pair->target) == whole_is_finite(&pair->golden))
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

/* A fused optimizer divides the loss scale out by itself. That scale is a power of two. */
static double find_loss_scale(struct recorded_step *step)
{
    for (size_t i = 0; fabs(log2(step->gradient_scale)) > method.loss_scale_octaves - 1 && i < step->parameter_count;
         i++) {
        struct whole_pair pair = wholes_compare(step, &step->parameters[i], MOMENT_GRADIENT, 1);

        if (pair_is_matrix(&pair)) {
            double octaves = round(log2(pair.factor));

            return isfinite(octaves) && fabs(octaves) >= method.loss_scale_octaves ? exp2(octaves) : 1;
        }
    }
    return 1;
}

/* By how much that run's gradients shrink between the two moments. */
static double find_clipping(const struct recorded_step *step, enum side side)
{
    double before = 0, after = 0;

    for (size_t i = 0; i < step->parameter_count; i++) {
        double first = parameter_whole(&step->parameters[i], side, MOMENT_GRADIENT, 0).norm;
        double last = parameter_whole(&step->parameters[i], side, MOMENT_CLIPPED, 0).norm;

        before += isfinite(first + last) ? first * first : 0;
        after += isfinite(first + last) ? last * last : 0;
    }
    return after > 0 && after < before ? sqrt(after / before) : 1;
}

/* The recorder does not see a clipping that is written by hand, and then has that run's gradients only after it.
 * Returns whether the target's are nearer to `factor` times the golden ones than to those themselves. */
static bool is_clipped_unseen(struct recorded_step *step, double scale, double factor)
{
    double votes = 0;

    for (size_t i = 0; factor != 1 && i < step->parameter_count; i++) {
        struct whole_pair pair = wholes_compare(step, &step->parameters[i], MOMENT_GRADIENT, scale);

        if (pair_is_matrix(&pair))
            votes += fabs(log(pair.factor / factor)) < fabs(log(pair.factor)) ? 1 : -1;
    }
    return votes > 0;
}

void gradients_judge(struct recorded_step *step, enum parameter_moment moment)
{
    struct whole_pair *pairs = ARENA_ARRAY(step->arena, struct whole_pair, step->parameter_count);
    const struct whole_pair **wrong = ARENA_ARRAY(step->arena, const struct whole_pair *, step->parameter_count);
    struct step_outcomes *outcomes = &step->outcomes;
    size_t count = step->parameter_count, wrong_count = 0, seen_count = 0;
    double scale = find_loss_scale(step), ours = find_clipping(step, SIDE_TARGET),
           theirs = find_clipping(step, SIDE_GOLDEN);
    double clipping = moment == MOMENT_CLIPPED ? fmin(ours, theirs) : 1;

    if (moment == MOMENT_GRADIENT && fmax(ours, theirs) == 1 && is_clipped_unseen(step, scale, theirs / ours)) {
        scale *= theirs / ours;
        clipping = ours;
    }
    for (size_t i = 0; i < count; i++)
        pairs[i] = wholes_compare(step, &step->parameters[i], moment, scale);
    double typical = typical_gradient(pairs, count);
    if (moment == MOMENT_GRADIENT)
        judge_missing_gradients(step, pairs);
    for (struct whole_pair *pair = pairs; pair < pairs + count; pair++) {
        if (pair->error < 0)
            continue;
        if (judge_gradient(step, pair, (struct gradient_sizes){typical, clipping}, moment))
            wrong[wrong_count++] = pair;
        seen_count += method.margin_exact * pair->noise < 1 && whole_size(&pair->golden) > 0;
        pair->parameter->gradient_error = MAX(pair->parameter->gradient_error, MAX(pair->error, pair->golden_error));
        if (moment == MOMENT_GRADIENT && pair_is_matrix(pair) && pair->golden_error > outcomes->worst_gradient_error &&
            whole_size(&pair->golden) > method.gradient_share_least * typical * sqrt((double)pair->golden.count)) {
            outcomes->worst_gradient_error = pair->golden_error;
            outcomes->worst_gradient = pair->parameter->name;
        }
    }
    if (moment == MOMENT_GRADIENT)
        outcomes->gradient_error = wholes_median_error(pairs, count);
    if (wrong_count > 1 && 4 * wrong_count > 3 * seen_count) {
        blame_reduction(step, wrong, wrong_count, moment);
        return;
    }
    for (size_t i = wrong_count; i-- > 0;) { /* The backward pass reaches the last parameter first. */
        struct recorded_cause cause =
            whole_cause(step, wrong[i], moment == MOMENT_CLIPPED ? "clipped gradient" : "gradient",
                        (float)method.margin_exact * wrong[i]->noise);
        const struct local_gradient *local = local_gradient_of(step, wrong[i]);

        cause.lead = local && local->lead && !local->lead->is_refuted && !wrong[i]->copies_differ ? local->lead : NULL;
        cause.cause = cause.cause == CAUSE_PARAMETER ? CAUSE_OUTPUT : cause.cause;
        step_add_cause(step, cause);
    }
}
