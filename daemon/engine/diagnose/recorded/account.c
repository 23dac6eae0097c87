#include "engine/diagnose/recorded/account.h"

#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/recorded/partners.h"

static const char *const side_names[SIDE_COUNT] = {"target", "golden run"};

char *recorded_misfit(const struct recorded_step *step, bool is_whole_step)
{
    const struct recorded_ranks *sides = step->sides;
    bool are_alike = sides[SIDE_GOLDEN].count == sides->count &&
                     sides[SIDE_GOLDEN].items->recording->world_size == sides->items->recording->world_size;

    for (size_t i = 0; are_alike && i < sides->count; i++)
        are_alike = sides->items[i].recording->rank == sides[SIDE_GOLDEN].items[i].recording->rank;
    for (enum side side = 0; side < SIDE_COUNT && sides[side].count; side++) {
        int64_t world = sides[side].items->recording->world_size;

        for (size_t i = 1; i < sides[side].count; i++)
            if (sides[side].items[i].recording->world_size != world)
                return xasprintf("%s and %s come from different jobs, of %jd and %jd ranks. Record each job into a "
                                 "folder of its own.",
                                 sides[side].items->dump->folder, sides[side].items[i].dump->folder, (intmax_t)world,
                                 (intmax_t)sides[side].items[i].recording->world_size);
        if ((int64_t)sides[side].count < world && (is_whole_step || (sides[SIDE_GOLDEN].count && !are_alike)))
            return xasprintf("The %s has %jd ranks, but only %zu of them %s in %s. Gather all ranks' folders, or name "
                             "the same rank's folder of two runs that are split alike.",
                             side_names[side], (intmax_t)world, sides[side].count,
                             sides[side].count == 1 ? "is" : "are", is_whole_step ? "the step's folder" : "the path");
        if (sides[!side].count && sides[!side].items->recording->has_update &&
            !sides[side].items->recording->has_update && recording_moves_weights(sides[side].items->recording))
            return xasprintf("The %s updates its weights without an optimizer, so all of it is one step. Use an "
                             "optimizer in both runs, or in neither.",
                             side_names[side]);
    }
    return NULL;
}

char *recorded_noise_misfit(struct recorded_ranks ranks, bool is_whole_step)
{
    for (const struct recorded_rank *rank = ranks.items; rank < ranks.items + ranks.count; rank++)
        if (rank->recording->lack_count || (is_whole_step && rank->recording->world_size != (int64_t)ranks.count))
            return xasprintf(
                "The run of --noise is not complete in the step of %s, so what it lacks would pass for noise.",
                rank->dump->folder);
    return NULL;
}

/* The largest error of its results, and what rounding would leave there. The error is negative if none was measured. */
static struct outcome outcome_of(const struct recorded_step *step, const struct recorded_rank *rank, uint32_t index)
{
    const struct call *call = &rank->dump->calls[index];
    bool is_gradient = call_is_module(call) && call->phase == PHASE_BACKWARD;
    struct outcome outcome = {-1, step->roundoff / 2, .status = rank->statuses[index]};
    bool inherits = false;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct tensor_state *state = value_tensor(value) ? state_of(rank, value_tensor(value)) : NULL;

        if (!state || (value->place->section != SECTION_OUTPUT && !is_gradient) || state->error <= outcome.error)
            continue;
        outcome.error = MIN(state->error, 1);
        outcome.noise = MIN(state->noise, 1);
        inherits = (state->cause || state->lead) && state->error > method.margin_inherited * state->noise;
    }
    if (outcome.status == CALL_CLEAN && inherits)
        outcome.status = CALL_INHERITS;
    else if (outcome.status == CALL_CLEAN && outcome.error < 0 && step->sides[SIDE_GOLDEN].count &&
             rank->partners[index] == NO_INDEX && !rank->recording->calls[index].is_parameter)
        outcome.status = CALL_UNMATCHED;
    return outcome;
}

static void add_figures(const struct recorded_step *step, const struct recorded_rank *rank)
{
    struct unit_figures *figures = &rank->record->figures;
    const struct step_outcomes *outcomes = &step->outcomes;

    figures->has_golden = step->sides[SIDE_GOLDEN].count > 0;
    figures->has_apis = figures->has_modules = figures->has_rank = true;
    figures->basis = BASIS_SKETCHES;
    figures->parameters = outcomes->parameters;
    figures->parameters_differ |= outcomes->starts_apart;
    figures->data = step->compared_rows > 0;
    figures->result_error = outcomes->loss_error;
    figures->gradient_error = outcomes->gradient_error;
    figures->update_error = outcomes->update_error;
    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        enum call_status status = outcome_of(step, rank, i).status;

        figures->statuses[status]++;
        figures->compared_calls += status != CALL_UNMATCHED;
    }
}

static void add_outcomes(const struct recorded_step *step, char **texts)
{
    const struct step_outcomes *outcomes = &step->outcomes;

    if (outcomes->loss_error == 0)
        texts[OUTCOME_LOSS] = xasprintf("Loss: %.6g in both runs.", outcomes->losses[SIDE_GOLDEN]);
    else if (outcomes->loss_error > 0)
        texts[OUTCOME_LOSS] = xasprintf("Loss: %.6g against %.6g, off by %s.", outcomes->losses[SIDE_TARGET],
                                        outcomes->losses[SIDE_GOLDEN], PERCENT_TEXT(outcomes->loss_error));
    if (outcomes->gradient_factor)
        texts[OUTCOME_GRADIENTS] =
            xasprintf("Gradients: all are %.4g times the golden ones.", outcomes->gradient_factor);
    else if (outcomes->worst_gradient.len)
        texts[OUTCOME_GRADIENTS] =
            xasprintf("Gradients: the median is off by %s, and the worst matrix's by %s (%.*s).",
                      PERCENT_TEXT(outcomes->gradient_error), PERCENT_TEXT(outcomes->worst_gradient_error),
                      STR_ARG(outcomes->worst_gradient));
    else if (outcomes->gradient_error == 0)
        texts[OUTCOME_GRADIENTS] = xstrdup("Gradients: the same in both runs.");
    if (outcomes->update_error >= 0)
        texts[OUTCOME_UPDATE] = outcomes->update_error > 0 ? xasprintf("Updates: the median matrix's is off by %s.",
                                                                       PERCENT_TEXT(outcomes->update_error))
                                                           : xstrdup("Updates: the same in both runs.");
}

static void add_settings(const struct recorded_step *step, struct unit_record *record)
{
    const struct recording *ours = step->sides[SIDE_TARGET].items->recording,
                           *theirs = step->sides[SIDE_GOLDEN].items->recording;

    for (size_t i = 0; i < ours->setting_count + theirs->setting_count; i++) {
        struct str name =
            i < ours->setting_count ? ours->settings[i].name : theirs->settings[i - ours->setting_count].name;
        struct str target = recording_setting(ours, name), golden = recording_setting(theirs, name);

        if (!str_equal(target, golden) && (i < ours->setting_count || !target.len))
            VECTOR_PUSH(record->settings,
                        (struct differing_setting){xstrdup_str(name), xstrdup_str(target), xstrdup_str(golden)});
    }
}

static void add_notes(const struct recorded_step *step, char **notes)
{
    const struct recording *recording = step->sides->items->recording;

    if (step->has_compiled)
        notes[UNIT_NOTE_LAYOUTS] =
            xstrdup("Compiled regions are compared at their borders, and by their weights' gradients.");
    if (step->flip_noise > 0)
        notes[UNIT_NOTE_FLIP] = xstrdup(
            "Rounding has sent a few tokens another way, such as to other experts or across the kink of a ReLU.");
    if (step->lone_rows[SIDE_TARGET] + step->lone_rows[SIDE_GOLDEN] > step->compared_rows / 100)
        notes[UNIT_NOTE_PADDING] =
            xasprintf("Some tokens are only in the %s, as padding would be, and were not compared.",
                      side_names[step->lone_rows[SIDE_GOLDEN] > step->lone_rows[SIDE_TARGET]]);
    if (recording->unchecked_count)
        notes[UNIT_NOTE_NO_RULE] = xasprintf("--check could not run %u operation%s in higher precision, such as %.*s.",
                                             recording->unchecked_count, recording->unchecked_count == 1 ? "" : "s",
                                             STR_ARG(*recording->unchecked));
    for (size_t i = 0; i < step->causes.count && !notes[UNIT_NOTE_UNUSED_ROWS]; i++) {
        struct recorded_cause *cause = step->causes.items[i];

        if (!cause_stands(step, cause) && !cause_first(cause)->is_pick)
            notes[UNIT_NOTE_UNUSED_ROWS] = xasprintf("%.*s differs, but what is made from it agrees.",
                                                     STR_ARG(cause->rank->dump->calls[cause->call].label));
    }
}

static char *find_lack(const struct recorded_step *step)
{
    if (step->overflows || step->follows_overflow)
        return xstrdup("The scaled gradients overflowed, so GradScaler skipped an update. Lower its init_scale; if "
                       "that does not help, overflow_check names the call.");
    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (const struct recorded_rank *rank = step->sides[side].items;
             rank < step->sides[side].items + step->sides[side].count; rank++)
            if (rank->recording->lack_count)
                return xasprintf("The recording %s is not complete. %.*s.", rank->dump->folder,
                                 STR_ARG(*rank->recording->lacks));
            else if (!rank->dump->value_count)
                return xasprintf("The recording %s holds no values.", rank->dump->folder);
    return NULL;
}

static char *find_gap_in_calls(const struct recorded_step *step)
{
    const struct step_outcomes *outcomes = &step->outcomes;
    size_t modules = 0, absent = 0, compared = 0;
    struct str first = {0};

    for (size_t i = 0; i < step->sites.count; i++) {
        const struct site *site = step->sites.entries[i].pointer;

        modules += site->modules[SIDE_GOLDEN] != NULL;
        if (site->modules[SIDE_GOLDEN] && !site->is_in_target && !absent++)
            first = site->path;
    }
    for (const struct recorded_rank *rank = step->sides->items; rank < step->sides->items + step->sides->count; rank++)
        for (size_t i = 0; i < rank->recording->tensor_count; i++)
            compared += rank->states[i].error >= 0 && !rank->states[i].is_weight;
    if (step->has_backward[SIDE_TARGET] != step->has_backward[SIDE_GOLDEN])
        return xasprintf("Only the %s has a backward pass. Record the same work in both.",
                         side_names[step->has_backward[SIDE_GOLDEN]]);
    if ((double)outcomes->uncompared > method.missed_share * (outcomes->uncompared + outcomes->parameters))
        return xasprintf("%u of the golden run's %u parameters have no partner of their size, such as %.*s. Record the "
                         "same model in both runs.",
                         outcomes->uncompared, outcomes->uncompared + outcomes->parameters,
                         STR_ARG(outcomes->first_uncompared));
    if (!step->compared_rows && outcomes->gradient_error < 0)
        return xstrdup(compared ? "No module has a result that both runs share, and no weight a gradient. Record a "
                                  "call of the same model in both."
                                : "Nothing in the two runs pairs up. Record the same model in both.");
    /* Gradients vouch for the modules that one run has fused or compiled away. */
    if ((double)absent > method.missed_share * (double)modules && outcomes->gradient_error < 0 && !step->has_compiled)
        return xasprintf("The target lacks %zu of the golden run's %zu modules, such as %.*s.", absent, modules,
                         STR_ARG(first));
    if (step->is_search_cut)
        return xstrdup(
            "The tokens are too many, and in too different an order, to match them all. Record a smaller batch.");
    if ((double)step->lone_rows[SIDE_GOLDEN] > method.lone_share * (double)step->compared_rows ||
        step->lone_rows[SIDE_TARGET] > step->compared_rows)
        return xasprintf(
            "Many of the %s's tokens have no partner, and no gradient shows that they are padding. Record the same "
            "inputs in both runs.",
            side_names[(double)step->lone_rows[SIDE_GOLDEN] > method.lone_share * (double)step->compared_rows]);
    return outcomes->unjudged ? xstrdup(outcomes->unjudged) : NULL;
}

static int compare_floats(const void *a, const void *b)
{
    return COMPARE(*(const float *)a, *(const float *)b);
}

static void add_shortfalls(struct recorded_step *step, struct unit_record *record)
{
    const struct step_outcomes *outcomes = &step->outcomes;
    float limit = step_is_coarse(step) ? method.end_limit_16_bits : method.end_limit_32_bits;
    char **shortfalls = record->shortfalls;

    limit = MAX(limit, MIN(step->flip_noise, 2 * limit));
    VECTOR_SORT(step->thresholds, compare_floats);
    record->figures.sensitivity =
        step->thresholds.count ? MIN(step->thresholds.items[step->thresholds.count * 9 / 10], 1) : 0;
    if (step->overflows || step->follows_overflow) /* That explains all the rest. */
        return;
    shortfalls[SHORTFALL_CALLS] = find_gap_in_calls(step);
    if (outcomes->starts_apart)
        shortfalls[SHORTFALL_START] = xasprintf("The weights differ from the first recorded step on, by %s. Record "
                                                "from the step in which both runs load the same weights.",
                                                PERCENT_TEXT(outcomes->start_error));
    if (outcomes->is_nonfinite_in_both)
        shortfalls[SHORTFALL_NONFINITE] = xstrdup("Both runs have NaN or infinity. Diagnose each run without -gp.");
    if (outcomes->loss_error > limit || outcomes->gradient_error > limit)
        shortfalls[SHORTFALL_FAR_APART] = xasprintf(
            "The runs end far apart: %s is off by %s, and a match allows %s. Record the first step in float32.",
            outcomes->loss_error > limit ? "the loss" : "the median gradient",
            PERCENT_TEXT(outcomes->loss_error > limit ? outcomes->loss_error : outcomes->gradient_error),
            PERCENT_TEXT(limit));
    else if (outcomes->result_error > limit)
        shortfalls[SHORTFALL_FAR_APART] = xasprintf(
            "The runs end far apart: the model's result is off by %s, and a match allows %s. Record both in float32.",
            PERCENT_TEXT(outcomes->result_error), PERCENT_TEXT(limit));
    for (size_t i = 0; i < step->causes.count && !shortfalls[SHORTFALL_NOISE]; i++)
        if (step->causes.items[i]->is_pick)
            shortfalls[SHORTFALL_NOISE] =
                xasprintf("The runs agree until they pick different tokens, as rounding can make them, before %.*s. "
                          "Feed both the same tokens.",
                          STR_ARG(step->causes.items[i]->rank->dump->calls[step->causes.items[i]->call].label));
    if (record->figures.sensitivity >= 1 && !shortfalls[SHORTFALL_NOISE])
        shortfalls[SHORTFALL_NOISE] = xstrdup("At more than one border in ten, only an error of 100% would have shown. "
                                              "Record the first step in float32.");
}

void recorded_account(struct recorded_step *step)
{
    struct recorded_ranks ranks = step->sides[SIDE_TARGET];
    struct unit_record *first = ranks.items->record;

    for (size_t i = 0; i < ranks.count; i++)
        add_figures(step, &ranks.items[i]);
    first->figures.replicated_tensors = step->outcomes.replicated;
    first->shortfalls[SHORTFALL_VALUES] = find_lack(step);
    add_notes(step, first->notes);
    if (!step->sides[SIDE_GOLDEN].count)
        return;
    add_outcomes(step, first->outcomes);
    add_settings(step, first);
    add_shortfalls(step, first);
}

/* The value of the call that made the tensor, or one that it is a view of. */
static uint32_t find_source(const struct recorded_rank *rank, const uint32_t *results,
                            const struct recorded_tensor *tensor)
{
    while (!results[tensor_index(rank, tensor)] && tensor->source_count)
        tensor = &rank->recording->tensors[tensor->sources[tensor->source_count - 1]];
    return results[tensor_index(rank, tensor)] - 1;
}

bool recorded_feed_sink(const struct recorded_step *step, const struct recorded_rank *rank, struct run_parts world,
                        const struct diagnose_sink *sink, struct error *err)
{
    const struct dump *dump = rank->dump;
    struct arena arena = {0};
    struct trace trace = {dump,
                          step->sides[SIDE_GOLDEN].count ? step->sides[SIDE_GOLDEN].items->dump : NULL,
                          ARENA_ARRAY(&arena, struct call_pair, dump->call_count),
                          ARENA_ARRAY(&arena, struct value_pair, dump->value_count),
                          (uint32_t)dump->call_count,
                          .loss_scale = 1};
    struct judgement judgement = {
        &trace, .flow = {&trace, ARENA_ARRAY(&arena, struct link, dump->value_count), .has_apis = true},
        .outcomes = ARENA_ARRAY(&arena, struct outcome, dump->call_count)};
    uint32_t *results =
        ARENA_ARRAY(&arena, uint32_t, rank->recording->tensor_count); /* By tensor: its value, plus 1. */

    for (uint32_t i = 0; i < dump->call_count; i++) {
        const struct call *call = &dump->calls[i];

        trace.calls[i] = (struct call_pair){call,
                                            partner_call(rank, i),
                                            trace.value_count,
                                            call->value_count,
                                            rank->recording->calls[i].forward,
                                            NO_INDEX,
                                            .parent = rank->recording->calls[i].parent};
        judgement.outcomes[i] = outcome_of(step, rank, i);
        for (uint32_t k = 0; k < call->value_count; k++, trace.value_count++) {
            const struct recorded_tensor *tensor = value_tensor(&call->values[k]);
            struct value_pair *pair = &trace.values[trace.value_count];

            value_pair_measure(pair, &call->values[k], NULL);
            pair->error = tensor ? MIN(MAX(state_of(rank, tensor)->error, 0), 1) : 0;
            pair->gap = tensor && state_of(rank, tensor)->error >= 0 ? GAP_MEASURED : GAP_UNKNOWN;
            judgement.flow.links[trace.value_count] =
                (struct link){tensor ? find_source(rank, results, tensor) : NO_INDEX, NO_INDEX, NO_INDEX, .call = i};
            if (tensor && pair->is_output && tensor->call == i)
                results[tensor_index(rank, tensor)] = trace.value_count + 1;
        }
        judgement.outcomes[i].error = MAX(judgement.outcomes[i].error, 0);
    }
    bool ok =
        sink->take_rank(sink->context,
                        &(struct judged_rank){rank->record->id, rank->tree->dump, tree_list_modules(&arena, rank->tree),
                                              .judgement = &judgement, .world = world},
                        err);
    arena_free(&arena);
    return ok;
}
