#include "engine/diagnose/updates.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/median.h"
#include "base/percent.h"
#include "engine/diagnose/accept.h"
#include "engine/diagnose/findings.h"

static uint64_t name_of(const struct call *module, const struct value *value)
{
    return str_hash(module->callee->path) + 3 * str_hash(value->place->name);
}

static void add_weight(struct unit_record *record, const struct call_pair *pair, uint32_t position,
                       const struct value_pair *value, float gradient_error)
{
    const struct value *t = value->target, *g = value->golden;
    double root = sqrt((double)g->form->count), top = value_pair_top(value);
    double roundoff = 2 * value_pair_roundoff(value) + method.margin_inherited * MAX(value->healthy_error, 0);
    struct weight_state weight = {
        xstrdup_str(pair->target->label),
        xstrdup_str(place_text(t->place)),
        xstrdup_str(pair->target->callee->path),
        name_of(pair->target, t),
        MAX(record->id.rank, 0),
        position,
        .floors = {roundoff * top, roundoff * top,
                   roundoff * (fabs(g->mean) + value_rms(g) / root) + method.summing_weight * value_rms(g),
                   (roundoff + method.summing_weight * root + value_norm_loss(g)) * g->norm},
        .root = root,
        .next_gradient_error = gradient_error,
        .is_matrix = g->form->shape.dims > 1,
        .is_bias = str_contains(t->place->name, STR("bias"))};

    memcpy(weight.stats[SIDE_TARGET], t->stats, sizeof t->stats);
    memcpy(weight.stats[SIDE_GOLDEN], g->stats, sizeof g->stats);
    VECTOR_PUSH(record->weights, weight);
}

void updates_list_weights(struct unit_record *record, const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    float usual = MAX(judgement->ends.gradient_error, judgement->census.roundoff);
    struct arena scratch = {0};
    struct map weights;
    bool has_gone_backward = false;

    /* Moments from before the first dumped step may differ as its weights do. */
    usual = judgement->drift.starts_moved ? MAX(usual, method.drift_per_update) : usual;
    map_init(&weights, &scratch, 0);
    for (uint32_t i = 0; trace->golden && i < trace->call_count; i++) {
        const struct call_pair *pair = &trace->calls[i];

        has_gone_backward |= pair->target->phase == PHASE_BACKWARD;
        if (has_gone_backward && !pair->golden && op_is_reduction(pair->target->callee->op) &&
            !record->extra_reduction && pair->value_count && pair->target->values->form->count > 1) {
            record->extra_reduction = xstrdup_str(pair->target->label);
            record->extra_reduction_position = i;
        }
        for (const struct value_pair *value = call_values(trace, pair);
             call_is_module(pair->target) && value < call_end(trace, pair); value++) {
            enum section section = value->target->place->section;

            if ((section != SECTION_PARAMETERS && section != SECTION_GRADIENTS) || value->content != CONTENT_FLOATS ||
                value->gap != GAP_MEASURED || !value_has_extremes(value->target))
                continue;
            uint64_t name[] = {pair->target->callee->index, name_of(pair->target, value->target)};
            struct map_entry *entry = map_put_copy(&weights, STR_BYTES(name), NULL);
            struct weight_state *weight = entry->number ? &record->weights.items[entry->number - 1] : NULL;

            if (weight && section == SECTION_GRADIENTS) {
                weight->next_gradient_error = MAX(weight->next_gradient_error, value->error);
            } else if (!weight && section == SECTION_PARAMETERS) {
                add_weight(record, pair, i, value, usual);
                entry->number = record->weights.count;
            }
        }
    }
    arena_free(&scratch);
}

/* One weight's update, as its statistics show it. Each is scaled to move as far as a typical element does. */
struct update {
    const struct weight_state *weight;
    double sizes[SIDE_COUNT], product; /* Sums of squares, and of the two sides' products. */
    double error, second_error;        /* Over the larger side's size; the latter of the second worst statistic. */
    size_t statistic_count;            /* That show it. */
    bool is_unchanged[SIDE_COUNT];
};

static struct update update_of(const struct weight_state *before, const struct weight_state *after)
{
    struct update update = {after, .is_unchanged = {true, true}};
    double gaps = 0, worst = 0;

    for (enum statistic i = 0; i < STAT_COUNT; i++) {
        double scale = i == STAT_MEAN ? after->root : 1, floor = scale * MAX(before->floors[i], after->floors[i]);
        double t = scale * (after->stats[SIDE_TARGET][i] - before->stats[SIDE_TARGET][i]);
        double g = scale * (after->stats[SIDE_GOLDEN][i] - before->stats[SIDE_GOLDEN][i]),
               gap = MAX(fabs(t - g) - floor, 0);

        update.is_unchanged[SIDE_TARGET] &= t == 0;
        update.is_unchanged[SIDE_GOLDEN] &= g == 0;
        if (!(MAX(fabs(t), fabs(g)) > method.update_over_floor * floor) || !isfinite(t - g))
            continue;
        update.statistic_count++;
        update.sizes[SIDE_TARGET] += t * t;
        update.sizes[SIDE_GOLDEN] += g * g;
        update.product += t * g;
        gaps += gap * gap;
        update.second_error = MAX(update.second_error, MIN(worst, gap));
        worst = MAX(worst, gap);
    }
    double size = sqrt(MAX(update.sizes[SIDE_TARGET], update.sizes[SIDE_GOLDEN]));
    update.error = size > 0 ? sqrt(gaps) / size : 0;
    update.second_error = size > 0 ? update.second_error / size : 0;
    return update;
}

/* Adam steps by the sign of a gradient. An error of e flips a share e of the signs, which moves an update by the root
 * of that. */
static double allowed_for(double gradient_error)
{
    return method.margin_update * sqrt(gradient_error);
}

static bool has_stopped(const struct update *update)
{
    return update->statistic_count && update->is_unchanged[SIDE_TARGET] != update->is_unchanged[SIDE_GOLDEN];
}

/* A bias may have a true gradient of zero, and is then stepped by rounding alone. */
static bool is_wrong_by_itself(const struct update *update, bool are_adjacent)
{
    const struct weight_state *weight = update->weight;

    return !weight->is_bias &&
           (has_stopped(update) || (are_adjacent && update->statistic_count > 2 &&
                                    update->second_error > MAX(allowed_for(weight->gradient_error), 2 / weight->root)));
}

/* The updates of one record. */
struct update_review {
    const struct update *first_wrong; /* Or NULL. */
    size_t wrong_count, count, stopped_count;
    double error, gradient_error; /* Of the median matrix. */
    double factor;                /* By which all are too large, or 0. */
};

static struct update_review review(const struct update *updates, size_t count, bool are_adjacent, struct arena *arena)
{
    float *errors = ARENA_ARRAY(arena, float, count), *gradients = ARENA_ARRAY(arena, float, count),
          *factors = ARENA_ARRAY(arena, float, count);
    struct update_review found = {.error = -1};
    size_t along = 0;

    for (const struct update *update = updates; update < updates + count; update++) {
        if (!update->weight->is_matrix || !update->statistic_count)
            continue;
        errors[found.count] = (float)update->error;
        factors[found.count] = (float)(update->product / MAX(update->sizes[SIDE_GOLDEN], 1e-300));
        gradients[found.count++] = update->weight->gradient_error;
        found.stopped_count += has_stopped(update);
    }
    if (found.count) {
        found.error = median_of(errors, found.count);
        found.gradient_error = median_of(gradients, found.count);
        double factor = median_of(factors, found.count);
        for (size_t i = 0; i < found.count; i++)
            along += fabs(factors[i] - factor) < fabs(factor - 1) / 10;
        found.factor = 3 * along > 2 * found.count && factor > 0 ? factor : 0;
    }
    bool are_most_wrong = are_adjacent && (double)found.count >= method.update_matrices &&
                          found.error > allowed_for(found.gradient_error);
    for (const struct update *update = updates; update < updates + count; update++) {
        if (is_wrong_by_itself(update, are_adjacent) ||
            (are_most_wrong && update->weight->is_matrix && update->error > found.error / 2))
            found.first_wrong = found.wrong_count++ ? found.first_wrong : update;
    }
    return found;
}

static struct unit_record *record_of_rank(struct step_records step, int64_t rank)
{
    struct unit_record *record = step.items;

    while (record + 1 < step.items + step.count && MAX(record->id.rank, 0) != rank)
        record++;
    return record;
}

static char *reason_of(const struct update_review *found, size_t rank_count)
{
    const struct update *update = found->first_wrong;
    char *reason = xasprintf("%s, a weight: ", update->weight->place);

    if (has_stopped(update))
        text_append(&reason, "only the %s has updated it since the step before",
                    update->is_unchanged[SIDE_TARGET] ? "golden run" : "target");
    else if (found->factor > 0 && 2 * found->wrong_count > found->count)
        text_append(&reason, "its update is %.3g times the golden run's%s", found->factor,
                    factor_meaning(found->factor, rank_count, NULL));
    else
        text_append(&reason, "its update is off by %s of itself", PERCENT_TEXT(update->error));
    return reason;
}

/* A sum in place of a mean shows as a factor. Then an all-reduce that only the target makes is the likely cause. */
static void add_finding(struct step_records before, struct step_records after, const struct unit_record *earlier,
                        const struct update_review *found)
{
    const struct weight_state *weight = found->first_wrong->weight;
    bool is_reduction = earlier->extra_reduction && *factor_meaning(found->factor, after.count, NULL);
    struct unit_record *record =
        is_reduction ? record_of_rank(before, earlier->id.rank) : record_of_rank(after, weight->rank);
    struct source_reader reader = {0};
    struct unit_finding finding = {
        .texts = {[FINDING_OP] = xstrdup(is_reduction ? earlier->extra_reduction : weight->call),
                  [FINDING_MODULE] = is_reduction ? NULL : xstrdup(weight->module),
                  [FINDING_API] = xstrdup("updates"),
                  [FINDING_REASON] = reason_of(found, after.count)},
        .cause = is_reduction ? CAUSE_EXTRA_CALL : CAUSE_PARAMETER,
        .position = is_reduction ? earlier->extra_reduction_position : weight->position,
        .error = (float)found->first_wrong->error,
        .shown_error = found->factor > 1 ? found->factor - 1 : found->first_wrong->error,
        .noise = sqrtf(weight->gradient_error),
        .excess = INFINITY,
        .calls = (uint32_t)found->wrong_count,
        .is_communication = is_reduction,
        .is_update = true,
    };

    text_append(&finding.texts[FINDING_DETAILS],
                "Its gradients agreed to %s, so %s is at fault, even if that is not in the dump.\n",
                PERCENT_TEXT(weight->gradient_error),
                is_reduction      ? "their reduction"
                : after.count > 1 ? "their reduction or the optimizer"
                                  : "the optimizer");
    finding_add_source(&finding, SIDE_TARGET, &reader, record->folder, str_from(finding.texts[FINDING_OP]));
    arena_free(&reader.arena);
    VECTOR_PUSH(record->findings, finding);
}

static void check_record(struct step_records before, struct step_records after, struct unit_record *record,
                         const struct accept_list *accept)
{
    const struct unit_record *earlier = record_of_rank(before, MAX(record->id.rank, 0));
    struct arena scratch = {0};
    struct update *updates = ARENA_ARRAY(&scratch, struct update, record->weights.count);
    struct map by_name;
    size_t count = 0;

    map_init(&by_name, &scratch, earlier->weights.count);
    for (size_t i = earlier->weights.count; earlier->id.rank == record->id.rank && i-- > 0;)
        map_push(&by_name, STR_BYTES(earlier->weights.items[i].name), &earlier->weights.items[i]);
    for (struct weight_state *weight = record->weights.items;
         weight && weight < record->weights.items + record->weights.count; weight++) {
        struct weight_state *last = map_pop(&by_name, STR_BYTES(weight->name));

        if (!last)
            continue;
        /* This step's own gradient has no part in the update before it, but an optimizer's moments remember all earlier
         * ones. */
        weight->next_gradient_error = MAX(weight->next_gradient_error, last->next_gradient_error);
        weight->gradient_error = last->next_gradient_error;
        updates[count] = update_of(last, weight);
        count +=
            updates[count].error == 0 || !accept_list_excuses(accept, str_from(weight->call), str_from(weight->module),
                                                              CAUSE_PARAMETER, updates[count].error);
    }
    struct update_review found = review(updates, count, record->id.step == earlier->id.step + 1, &scratch);
    record->figures.update_error = (float)found.error;
    if (found.error == 0)
        record->outcomes[OUTCOME_UPDATE] =
            xasprintf("Update after step %" PRId64 ": the median matrix's agrees within rounding.", earlier->id.step);
    else if (found.error > 0)
        record->outcomes[OUTCOME_UPDATE] =
            xasprintf("Update after step %" PRId64 ": the median matrix's is off by %s of itself.", earlier->id.step,
                      PERCENT_TEXT(found.error));
    if (found.first_wrong) {
        record->figures.parameters_differ = true;
        add_finding(before, after, earlier, &found);
    }
    arena_free(&scratch);
}

void updates_check(struct step_records before, struct step_records after, const struct accept_list *accept)
{
    for (size_t i = 0; i < after.count; i++)
        if (after.items[i].weights.count)
            check_record(before, after, &after.items[i], accept);
}
