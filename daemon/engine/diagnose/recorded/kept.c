/* Judges how a step changes the buffers of modules, and moving averages of the weights. Training does not read these,
 * so nothing else would show their errors. One tensor's change may be all noise, as a running mean of zero is. So a
 * module's buffers are judged together, and so are all averages. */
#include "base/percent.h"
#include "engine/diagnose/recorded/partners.h"
#include "engine/diagnose/recorded/weights.h"

/* Norms over a group of tensors. */
struct kept_change {
    double gap, start_gap; /* Between the runs: of the changes, and of the tensors as the step found them. */
    double changes[SIDE_COUNT], size;
    float roundoff;
    const struct model_parameter *worst;
    double worst_gap;
};

static void add_change(struct kept_change *sum, const struct model_parameter *kept)
{
    struct whole_tensor starts[SIDE_COUNT], ends[SIDE_COUNT];

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        starts[side] = parameter_whole(kept, side, MOMENT_START, 0);
        ends[side] = parameter_whole(kept, side, MOMENT_END, 0);
        if (!starts[side].first || !ends[side].first || !ends[side].is_ordered || ends[side].parts != starts->parts ||
            ends[side].count != starts->count)
            return;
    }
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        whole_subtract(&ends[side], &starts[side]);
        sum->changes[side] = hypot(sum->changes[side], whole_size(&ends[side]));
        sum->roundoff = MAX(sum->roundoff, ends[side].roundoff);
    }
    double gap = sketch_distance(ends->sketch, ends[SIDE_GOLDEN].sketch);
    sum->gap = hypot(sum->gap, gap);
    sum->start_gap = hypot(sum->start_gap, sketch_distance(starts->sketch, starts[SIDE_GOLDEN].sketch));
    sum->size = hypot(sum->size, starts[SIDE_GOLDEN].norm);
    if (gap > sum->worst_gap) {
        sum->worst = kept;
        sum->worst_gap = gap;
    }
}

static void judge_group(struct recorded_step *step, const struct model_parameter *group, size_t count, const char *what)
{
    struct kept_change sum = {.roundoff = MAX(step->roundoff, step->outcomes.start_error)};

    for (size_t i = 0; i < count; i++)
        add_change(&sum, &group[i]);
    double change = fmax(sum.changes[SIDE_TARGET], sum.changes[SIDE_GOLDEN]);
    double threshold =
        method.kept_change_share * change + method.margin_exact * sum.roundoff * sum.size + sum.start_gap;
    if (!sum.worst || sum.gap <= threshold)
        return;
    const struct parameter_part *part = sum.worst->parts->items;
    const char *reason =
        arena_printf(step->arena, "the change of %s is off by %s: its size is %.3g against %.3g", what,
                     PERCENT_TEXT(sum.gap / change), sum.changes[SIDE_TARGET], sum.changes[SIDE_GOLDEN])
            .data;
    step_add_cause(step, (struct recorded_cause){part->rank, part->parameter->call, CAUSE_PARAMETER, .reason = reason,
                                                 .module = sum.worst->module, .error = (float)(sum.gap / change),
                                                 .noise = sum.roundoff, .excess = (float)(sum.gap / threshold),
                                                 .has_effect = true});
}

/* With a decay near 1, three steps change an average by less than rounding does. Its constant is exact, though. */
static bool judge_decay(struct recorded_step *step, const struct parameter_part *part)
{
    struct recorded_rank *rank = part->rank;
    const struct recorded_tensor *end = part->parameter->tensors[MOMENT_END];

    if (!end || end->call == NO_INDEX || !rank->scopes[end->call] || rank->scopes[end->call]->is_rewritten)
        return false;
    struct lead lead = partner_argument(step, rank, end->call);
    if (lead.value)
        step_add_cause(step, (struct recorded_cause){rank, end->call, CAUSE_ARGUMENT,
                                                     arena_copy(step->arena, &lead, sizeof lead),
                                                     .details = "It updates a moving average of the weights.\n",
                                                     .excess = INFINITY, .has_effect = true});
    return lead.value != NULL;
}

static void judge_averages(struct recorded_step *step)
{
    size_t count, in_target = 0;
    const struct model_parameter *averages = parameters_list(step, LISTED_AVERAGES, &count);

    for (size_t i = 0; i < count; i++)
        in_target += averages[i].parts[SIDE_TARGET].count > 0;
    if (in_target && averages->parts[SIDE_GOLDEN].count && judge_decay(step, averages->parts->items))
        return;
    judge_group(step, averages, count, "the weights' moving average");
    if (in_target < count)
        step->outcomes.unjudged = arena_printf(step->arena, "Only the golden run updates a moving average of %.*s.",
                                               STR_ARG(averages[in_target].name))
                                      .data;
}

void kept_judge(struct recorded_step *step)
{
    size_t count;

    if (step_has_faults(step))
        return;
    judge_averages(step);
    /* A buffer follows the batches of its own rank, and one that counts tokens follows a changed selection. Without a
     * backward pass it is a cache, which the results vouch for. */
    if (!step_is_cut_alike(step) || step->flip_noise > 0 || !step->has_backward[SIDE_TARGET])
        return;
    const struct model_parameter *buffers = parameters_list(step, LISTED_BUFFERS, &count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && str_equal(buffers[end].module, buffers[first].module))
            end++;
        judge_group(step, buffers + first, end - first, "the module's buffers");
    }
}
