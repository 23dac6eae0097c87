/* Without a backward pass, no gradient vouches for what the rows at the borders leave open: a result that has no rows,
 * such as a score or a loss, the order of a result's rows, and what the job computes from the results. So these ends
 * are judged by their sketches, where both runs have the same samples in the same places. */
#include "base/percent.h"
#include "engine/diagnose/recorded/edges.h"
#include "engine/diagnose/recorded/partners.h"

static bool is_pass(const struct recorded_rank *rank, uint32_t call)
{
    return call_is_module(&rank->dump->calls[call]) && rank->recording->calls[call].parent == NO_INDEX &&
           rank->recording->calls[call].stage == STAGE_FORWARD;
}

/* Negative if the two cannot be compared. Integers that floats have picked can only agree. */
static float result_error(const struct tensor_state *state, const struct recorded_tensor *ours,
                          const struct recorded_tensor *theirs)
{
    if (!theirs || !ours->measured || !theirs->measured ||
        !shape_equal(ours->value.form->shape, theirs->value.form->shape) ||
        !shape_equal(ours->measured->value.form->shape, theirs->measured->value.form->shape) ||
        !ours->measured->sketch != !theirs->measured->sketch || ours->shard.part != theirs->shard.part ||
        value_is_mask(&ours->value) || value_is_unfinished(&ours->value))
        return -1;
    ours = ours->measured;
    theirs = theirs->measured;
    if (!ours->sketch)
        return ours->hash == theirs->hash ? 0.0F : state->flip_share > 0 ? -1.0F : 1.0F;
    double gap = sketch_distance(ours->sketch, theirs->sketch);
    return isfinite(gap) ? (float)(gap > 0 ? gap / fmax(ours->value.norm, theirs->value.norm) : 0) : -1;
}

/* Its excess is at most 1 if rounding explains the error. */
static struct recorded_cause weigh_error(struct recorded_step *step, struct recorded_rank *rank, uint32_t call,
                                         const struct tensor_state *state, float error)
{
    float noise = MAX(MAX(state->noise, method.roundoff_rows), MAX(state->flip_noise, step->flip_noise));

    noise = MAX(noise, step_healthy_error(step, rank->dump->calls[call].callee->label, error));
    struct recorded_cause cause = {rank,
                                   call,
                                   CAUSE_OUTPUT,
                                   lead_is_live(state->lead) ? state->lead : NULL,
                                   .error = error,
                                   .noise = noise,
                                   .excess = error / noise / (float)method.margin_exact,
                                   .has_effect = true};
    if (cause.excess > 1)
        cause.reason = arena_printf(step->arena, "the result is off by %s, where rounding would leave %s",
                                    PERCENT_TEXT(error), PERCENT_TEXT(noise))
                           .data;
    return cause;
}

static void leave_unjudged(struct recorded_step *step, const struct call *call)
{
    if (!step->outcomes.unjudged)
        step->outcomes.unjudged = arena_printf(step->arena,
                                               "The result of %.*s could not be compared, and no gradient vouches for "
                                               "it. Give both runs the same batches.",
                                               STR_ARG(call->label))
                                      .data;
}

/* `golden` is the pass that has the same samples in the same places, or NULL. Returns whether it found a fault. */
static bool judge_pass(struct recorded_step *step, struct recorded_rank *rank, uint32_t index,
                       const struct call *golden)
{
    const struct call *call = &rank->dump->calls[index];
    bool has_result = false, is_compared = false;

    for (uint32_t k = 0; k < call->value_count; k++) {
        const struct recorded_tensor *tensor = value_tensor(&call->values[k]);

        if (!tensor || call->values[k].place->section != SECTION_OUTPUT)
            continue;
        const struct tensor_state *state = state_of(rank, tensor);
        const struct value *other = partner_value(call, golden, k);
        float error = other ? result_error(state, tensor, value_tensor(other)) : -1;
        struct recorded_cause cause = weigh_error(step, rank, index, state, error);
        has_result = true;
        is_compared |= error >= 0 || (state->borders && state->error >= 0);
        if (!golden && tensor_has_floats(tensor) && !tensor->value.form->shape.dims) /* Such as a loss. */
            leave_unjudged(step, call);
        if (state->borders && state->flip_noise == 0)
            step->outcomes.result_error = MAX(step->outcomes.result_error, state->error);
        if (cause.excess > 1) {
            cause.details = state->borders
                                ? "Each of its rows is one that the golden run has, so they have changed places.\n"
                                : NULL;
            step_add_cause(step, cause);
            return true;
        }
    }
    if (has_result && !is_compared)
        leave_unjudged(step, call);
    return false;
}

/* `golden_passes` has the call of each pass of each golden rank. */
static bool judge_passes(struct recorded_step *step, struct recorded_rank *rank, uint32_t *const *golden_passes)
{
    struct recorded_ranks goldens = step->sides[SIDE_GOLDEN];

    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        const struct scope *scope = rank->scopes[i], *other = scope ? scope->partner : NULL;

        if (!other || !is_pass(rank, i) || map_find(&rank->holds_parts, scope->site->path))
            continue;
        uint32_t at = golden_passes[other->rank - goldens.items][other->pass];
        bool is_alike = scope->is_aligned && step->sides->count == goldens.count && other->rank->scopes[at] == other;
        if (judge_pass(step, rank, i, is_alike ? &other->rank->dump->calls[at] : NULL))
            return true;
    }
    return false;
}

/* What the job makes from the model's results, and then uses for nothing else, is what it is run for. If the runs make
 * it by other ops, the two may mean different things. */
static void judge_last_tensors(struct recorded_step *step, struct recorded_rank *rank)
{
    const struct recording *recording = rank->recording;
    bool *is_used = ARENA_ARRAY(step->arena, bool, recording->tensor_count);
    bool *is_from_model = ARENA_ARRAY(step->arena, bool, recording->tensor_count);

    for (uint32_t i = recording->tensor_count; i-- > 0;)
        for (size_t k = 0; (is_used[i] || !recording->tensors[i].is_like) && k < recording->tensors[i].source_count;
             k++)
            is_used[recording->tensors[i].sources[k]] = true;
    for (uint32_t i = 0; i < recording->tensor_count; i++) {
        const struct recorded_tensor *tensor = &recording->tensors[i];
        const struct call *call = tensor_maker(rank, tensor);
        const struct tensor_state *state = &rank->states[i];
        bool is_inside = call && recording->calls[tensor->call].parent != NO_INDEX;

        is_from_model[i] = is_inside;
        for (size_t k = 0; k < tensor->source_count; k++)
            is_from_model[i] |= is_from_model[tensor->sources[k]];
        if (!call || !is_from_model[i] || !tensor->sketch)
            continue;
        if (is_inside || is_used[i] || state->is_picked || !rank->scopes[tensor->call])
            continue;
        if (tensor->value.form->count == 1 && !rank->scopes[tensor->call]->is_aligned) /* Such as a loss. */
            leave_unjudged(step, call);
        if (!rank->goldens[i] || !lead_is_live(state->lead))
            continue;
        struct recorded_cause cause = weigh_error(step, rank, tensor->call, state, state->error);
        if (cause.excess > 1 && !rank->scopes[tensor->call]->is_rewritten) {
            step_add_cause(step, cause);
            return;
        }
        if (cause.excess > 1)
            step->outcomes.unjudged =
                arena_printf(step->arena, "The runs compute different things from the model's results: in %.*s, %s.",
                             STR_ARG(call->label), cause.reason)
                    .data;
    }
}

void results_judge(struct recorded_step *step)
{
    struct recorded_ranks goldens = step->sides[SIDE_GOLDEN];

    if (step->has_backward[SIDE_TARGET] || step_has_faults(step))
        return;
    uint32_t **passes = ARENA_ARRAY(step->arena, uint32_t *, goldens.count);
    for (size_t i = 0; i < goldens.count; i++) {
        const struct recorded_rank *rank = &goldens.items[i];

        passes[i] = ARENA_ARRAY(step->arena, uint32_t, rank->pass_count + 1);
        for (uint32_t call = 0; call < rank->dump->call_count; call++)
            if (is_pass(rank, call))
                passes[i][rank->scopes[call]->pass] = call;
    }
    for (struct recorded_rank *rank = step->sides->items; rank < step->sides->items + step->sides->count; rank++)
        if (!judge_passes(step, rank, passes))
            judge_last_tensors(step, rank);
}
