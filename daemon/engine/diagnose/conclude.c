#include "engine/diagnose/conclude.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "engine/comm/causal_order.h"
#include "engine/diagnose/recorded_facts.h"
#include "engine/diagnose/replicas.h"
#include "engine/diagnose/updates.h"

struct ranked {
    struct step_records step;
    const struct unit_record *record;
    const struct unit_finding *finding;
    struct moment moment;
    uint32_t meeting; /* Of a received error, or NO_INDEX. */
    bool gives_way, is_from_outside, is_outweighed;
};

struct concluder {
    struct diagnosis *diagnosis;
    struct arena *arena;
    struct unit_record *records;
    size_t count;
    VECTOR(struct ranked) ranking;
};

static const char *keep(struct arena *arena, const char *text)
{
    return text ? arena_str(arena, str_from(text)).data : "";
}

static float *sent_to_meetings(struct arena *arena, struct step_records step, const struct comm_meetings *meetings)
{
    float *sent = ARENA_ARRAY(arena, float, meetings->count + 1);

    for (size_t m = 0; m < meetings->count; m++)
        for (size_t i = meetings->first_party[m]; i < meetings->first_party[m + 1]; i++)
            if (meetings->parties[i].role & TRANSFER_SENDS)
                sent[m] = MAX(sent[m], step.items[meetings->parties[i].log].sent.items[meetings->parties[i].call]);
    return sent;
}

/* False if the senders answer for what the call brought. */
static bool weigh_received(struct ranked *ranked, const struct comm_meetings *meetings, const float *sent)
{
    const struct comm_log *log = &ranked->record->log;
    const struct comm_call *call = &log->calls.items[ranked->finding->start.call];

    ranked->is_from_outside = true;
    for (uint32_t i = call->first_exchange; i < call->first_exchange + call->exchange_count; i++) {
        uint32_t meeting = log->exchanges.items[i].meeting;
        float margin = ranked->finding->cause == CAUSE_NONFINITE ? 1 : (float)method.margin_received;

        if (sent[meeting] > 0 && ranked->finding->error <= margin * sent[meeting])
            return false;
        ranked->meeting = meeting;
        ranked->is_from_outside &= meetings->first_party[meeting + 1] - meetings->first_party[meeting] < 2;
    }
    /* The sender's noise is not known. */
    return !ranked->is_from_outside || ranked->finding->excess > method.excess_strong;
}

static bool has_findings(struct step_records step)
{
    for (size_t i = 0; i < step.count; i++)
        if (step.items[i].findings.count)
            return true;
    return false;
}

static struct comm_log *logs_of(struct arena *arena, struct step_records step)
{
    struct comm_log *logs = ARENA_ARRAY(arena, struct comm_log, step.count);

    for (size_t i = 0; i < step.count; i++)
        logs[i] = step.items[i].log;
    return logs;
}

void step_settle(struct step_records first, struct step_records before, struct step_records step,
                 const struct accept_list *accept)
{
    struct arena arena = {0};

    bool is_sound = !has_findings(step);

    /* What a golden run shows in this step explains replicas that differ in it. */
    if (step.count > 1 && (is_sound || !step.items->figures.has_golden)) {
        comm_meetings_find(&arena, logs_of(&arena, step), step.count);
        step.items->figures.replicated_tensors += replicas_check(first, step, accept);
    }
    /* Replicas that have come apart say more than the update that did it. */
    if (before.count && !has_findings(before) && is_sound != has_findings(step))
        updates_check(before, step, accept);
    bool is_done_with = before.items != first.items && !has_findings(before);
    for (size_t i = 0; i < before.count; i++) {
        record_drop_weights(&before.items[i]);
        if (is_done_with)
            record_drop_shared(&before.items[i]);
    }
    arena_free(&arena);
}

static void gather_step(struct concluder *concluder, struct step_records step)
{
    struct arena arena = {0};
    struct comm_log *logs = logs_of(&arena, step);
    struct comm_meetings meetings = comm_meetings_find(&arena, logs, step.count);
    struct causal_order order = causal_order_find(&arena, logs, step.count, &meetings);
    const float *sent = sent_to_meetings(&arena, step, &meetings);

    for (size_t i = 0; i < step.count; i++) {
        for (size_t k = 0; k < step.items[i].findings.count; k++) {
            const struct unit_finding *finding = &step.items[i].findings.items[k];
            struct ranked ranked = {step, &step.items[i], finding, causal_moment(&order, i, finding->start),
                                    .meeting = NO_INDEX};

            if (!finding->is_received || weigh_received(&ranked, &meetings, sent))
                VECTOR_PUSH(concluder->ranking, ranked);
        }
    }
    arena_free(&arena);
}

static bool came_unrecorded(const struct ranked *ranked)
{
    return ranked->is_from_outside || (ranked->finding->is_entry && ranked->record->id.rank != 0) ||
           (ranked->finding->is_entry && ranked->finding->position > 0);
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    int order = moment_compare(a->moment, b->moment);

    if (a->gives_way != b->gives_way)
        return a->gives_way - b->gives_way;
    if (a->record->batch != b->record->batch)
        return a->record->batch < b->record->batch ? -1 : 1;
    if (a->finding->is_update != b->finding->is_update)
        return b->finding->is_update - a->finding->is_update;
    if (order)
        return order;
    if (a->is_outweighed != b->is_outweighed)
        return a->is_outweighed - b->is_outweighed;
    return a->record != b->record ? COMPARE(a->record, b->record) : COMPARE(a->finding, b->finding);
}

static bool same_moment(const struct ranked *a, const struct ranked *b)
{
    return a->gives_way == b->gives_way && a->record->batch == b->record->batch &&
           a->finding->is_update == b->finding->is_update && moment_compare(a->moment, b->moment) == 0;
}

static double peak_excess(const struct ranked *first, const struct ranked *end)
{
    double peak = 0;

    for (; first < end; first++)
        peak = fmax(peak, first->finding->excess);
    return peak;
}

/* Each rank is held against the strongest of its moment: "twice as strong" between any two would be no order. */
static void mark_outweighed(struct ranked *first, const struct ranked *end)
{
    double peak = peak_excess(first, end);

    for (struct ranked *next = first; first < end;) {
        while (next < end && next->record == first->record)
            next++;
        for (double own = peak_excess(first, next); first < next; first++)
            first->is_outweighed = peak > method.excess_outweighs * own;
    }
}

static void sort_ranking(struct ranked *ranking, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ranking[i].is_outweighed = false;
    qsort(ranking, count, sizeof *ranking, compare_ranked);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && same_moment(&ranking[first], &ranking[end]))
            end++;
        mark_outweighed(ranking + first, ranking + end);
    }
    qsort(ranking, count, sizeof *ranking, compare_ranked);
}

static bool same_group(const struct ranked *a, const struct ranked *b)
{
    return a->record->batch == b->record->batch && a->finding->cause == b->finding->cause &&
           strcmp(a->finding->texts[FINDING_API], b->finding->texts[FINDING_API]) == 0;
}

/* An error of shape, data or finiteness follows from a small one as easily as from a large one. */
static bool is_strong(const struct ranked *ranked)
{
    const struct unit_finding *finding = ranked->finding;

    return finding->excess > method.excess_strong &&
           (!finding->follows || (finding->cause == CAUSE_OUTPUT && isfinite(finding->excess)) ||
            finding->cause == CAUSE_ARGUMENT || finding->cause == CAUSE_PARAMETER);
}

/* Everything after a fault is spoiled, so time ranks the findings. But a finding that only just passed its threshold
 * may be noise, and what a rank starts with may come from another rank's fault. */
static void rank_findings(struct concluder *concluder)
{
    struct ranked *ranking = concluder->ranking.items;
    size_t count = concluder->ranking.count;
    const struct ranked *strong = NULL, *own = NULL;

    if (!count)
        return;
    sort_ranking(ranking, count);
    for (const struct ranked *ranked = ranking + count; ranked-- > ranking;) {
        strong = is_strong(ranked) ? ranked : strong;
        own = !came_unrecorded(ranked) && !ranked->finding->follows ? ranked : own;
    }
    for (struct ranked *ranked = ranking; ranked < ranking + count; ranked++) {
        const struct unit_finding *finding = ranked->finding;

        if (strong && ranked < strong && finding->excess < method.excess_weak && finding->calls == 1 &&
            (finding->cause == CAUSE_OUTPUT || finding->cause == CAUSE_INPUT) &&
            ranked->record->batch == strong->record->batch)
            ranked->gives_way = true;
        if (own && ranked < own && own->record != ranked->record && own->record->batch == ranked->record->batch &&
            (came_unrecorded(ranked) || finding->follows))
            ranked->gives_way = true;
    }
    sort_ranking(ranking, count);
}

static const char *spread_of(const struct concluder *concluder, const struct ranked *ranked,
                             const struct diagnosed_suspect *suspect)
{
    const struct unit_finding *finding = ranked->finding;
    size_t ranks = ranked->step.count;
    struct buffer text = {0};

    if (finding->calls > 1 && !finding->api_calls)
        buffer_printf(&text, "%u tensors", finding->calls);
    else if (finding->calls > 1 && finding->calls >= finding->api_calls)
        buffer_printf(&text, "every %s (%u calls)", finding->texts[FINDING_API], finding->calls);
    else if (finding->api_calls > 1)
        buffer_printf(&text, "%u of %u calls of %s", finding->calls, finding->api_calls, finding->texts[FINDING_API]);
    if (ranks > 1 && text.len)
        buffer_add(&text, STR(", "));
    if (ranks > 1 && suspect->rank_count == 1)
        buffer_printf(&text, "on rank %" PRId64 " only", suspect->unit.rank);
    else if (ranks > 1 && suspect->rank_count == ranks)
        buffer_printf(&text, "on all %zu ranks", ranks);
    else if (ranks > 1)
        buffer_printf(&text, "on %zu of %zu ranks", suspect->rank_count, ranks);
    return buffer_move_to(&text, concluder->arena).data;
}

static void split_details(struct arena *arena, const struct ranked *ranked, struct diagnosed_suspect *suspect)
{
    const char *text = ranked->finding->texts[FINDING_DETAILS] ? ranked->finding->texts[FINDING_DETAILS] : "";

    suspect->details = ARENA_ARRAY(arena, const char *, strlen(text) + 1);
    for (const char *end; (end = strchr(text, '\n')); text = end + 1)
        suspect->details[suspect->detail_count++] = arena_str(arena, (struct str){text, (size_t)(end - text)}).data;
    if (ranked->finding->is_received)
        suspect->details[suspect->detail_count++] =
            ranked->is_from_outside ? "The rank that sent this is not in the dump, and the fault may lie there."
                                    : "What the ranks in the dump sent does not explain what arrived.";
}

static void list_group(struct arena *arena, const struct ranked *ranked, struct diagnosed_suspect *suspect)
{
    suspect->group = ARENA_ARRAY(arena, int64_t, ranked->step.count);
    for (size_t rank = 0; rank < ranked->step.count; rank++) {
        const struct comm_log *log = &ranked->step.items[rank].log;
        bool takes_part = false;

        for (size_t i = 0; i < log->exchanges.count; i++)
            takes_part |= log->exchanges.items[i].meeting == ranked->meeting;
        if (takes_part)
            suspect->group[suspect->group_size++] = log->rank;
    }
}

static struct diagnosed_suspect suspect_of(const struct concluder *concluder, const struct ranked *ranked)
{
    struct arena *arena = concluder->arena;
    const struct unit_finding *finding = ranked->finding;
    const struct ranked *end = concluder->ranking.items + concluder->ranking.count;
    bool *is_listed = xcalloc(concluder->count, sizeof *is_listed);
    struct diagnosed_suspect suspect = {
        .unit = {ranked->record->id.step, MAX(ranked->record->id.rank, 0)},
        .position = finding->position,
        .op = keep(arena, finding->texts[FINDING_OP]),
        .golden_op = keep(arena, finding->texts[FINDING_GOLDEN_OP]),
        .module = keep(arena, finding->texts[FINDING_MODULE]),
        .kind = cause_name(finding->cause),
        .reason = keep(arena, finding->texts[FINDING_REASON]),
        .source = keep(arena, finding->texts[FINDING_SOURCE]),
        .golden_source = keep(arena, finding->texts[FINDING_GOLDEN_SOURCE]),
        .error = finding->shown_error,
        .noise = finding->noise,
        .calls = finding->calls,
        .token_errors =
            finding->token_count ? arena_copy(arena, finding->token_errors, sizeof finding->token_errors) : NULL,
        .token_count = finding->token_count,
        .is_communication = finding->is_communication,
        .ranks = ARENA_ARRAY(arena, int64_t, ranked->step.count),
    };

    for (const struct ranked *other = ranked; other < end; other++) {
        if (same_group(ranked, other) && other->finding->follows <= finding->follows &&
            !is_listed[other->record - concluder->records]) {
            is_listed[other->record - concluder->records] = true;
            suspect.ranks[suspect.rank_count++] = MAX(other->record->id.rank, 0);
        }
    }
    free(is_listed);
    suspect.spread = spread_of(concluder, ranked, &suspect);
    split_details(arena, ranked, &suspect);
    if (ranked->meeting != NO_INDEX && !ranked->is_from_outside)
        list_group(arena, ranked, &suspect);
    return suspect;
}

static void put_list_of_one(struct json_writer *json, const char *key, int64_t number)
{
    json_open(json, key, '[');
    if (number >= 0)
        json_put_int(json, NULL, number);
    json_close(json, ']');
}

static const char *dumper_config(struct arena *arena, const struct ranked *ranked)
{
    const struct unit_figures *figures = &ranked->record->figures;
    struct buffer text = {0};
    struct json_writer json = {.out = &text};

    json_open(&json, NULL, '{');
    json_put_text(&json, "task", STR("tensor"));
    json_put_text(&json, "dump_path", STR("./suspect_dump"));
    put_list_of_one(&json, "rank", figures->has_rank ? ranked->record->id.rank : -1);
    put_list_of_one(&json, "step", ranked->record->id.step);
    json_put_text(&json, "level", !figures->has_modules ? STR("L1") : figures->has_apis ? STR("mix") : STR("L0"));
    json_open(&json, "tensor", '{');
    json_put_encoded(&json, "scope", STR("[]"));
    json_put_encoded(&json, "list", str_from(ranked->finding->texts[FINDING_SCOPE]));
    json_put_encoded(&json, "data_mode", STR("[\"all\"]"));
    json_close(&json, '}');
    json_close(&json, '}');
    return buffer_move_to(&text, arena).data;
}

static void list_suspects(struct concluder *concluder)
{
    struct diagnosis *diagnosis = concluder->diagnosis;
    const struct ranked *listed[DIAGNOSIS_SUSPECTS_MAX], *first = concluder->ranking.items;

    diagnosis->suspects = ARENA_ARRAY(concluder->arena, struct diagnosed_suspect, DIAGNOSIS_SUSPECTS_MAX);
    for (size_t i = 0; i < concluder->ranking.count && diagnosis->suspect_count < DIAGNOSIS_SUSPECTS_MAX; i++) {
        const struct ranked *ranked = &concluder->ranking.items[i];
        /* Later steps start from spoiled weights. */
        bool is_told =
            i && (ranked->record->batch > first->record->batch || (ranked->finding->follows && !is_strong(ranked)));

        for (size_t k = 0; k < diagnosis->suspect_count; k++)
            is_told |= same_group(listed[k], ranked) || (listed[k]->record == ranked->record &&
                                                         listed[k]->finding->position == ranked->finding->position);
        if (!is_told) {
            listed[diagnosis->suspect_count] = ranked;
            diagnosis->suspects[diagnosis->suspect_count++] = suspect_of(concluder, ranked);
        }
    }
    diagnosis->tensors_pattern = keep(concluder->arena, first ? first->finding->texts[FINDING_TENSORS] : NULL);
    diagnosis->dumper_config =
        first && first->finding->texts[FINDING_SCOPE] ? dumper_config(concluder->arena, first) : "";
}

static const char *sameness(bool differs, bool is_known)
{
    return differs ? "different" : is_known ? "same" : "unknown";
}

static void add_up(struct concluder *concluder)
{
    static const char *const bases[] = {"statistics", "checksums", "sketches", "tensors"};
    struct diagnosis *diagnosis = concluder->diagnosis;
    struct unit_figures total = {.basis = BASIS_TENSORS};
    uint32_t last = concluder->ranking.count ? concluder->ranking.items->record->batch : UINT32_MAX;

    diagnosis->result_error = diagnosis->gradient_error = -1;
    for (const struct unit_record *record = concluder->records; record < concluder->records + concluder->count;
         record++) {
        const struct unit_figures *figures = &record->figures;

        if (record->has_failed)
            continue;
        for (size_t i = 0; i < CALL_STATUS_COUNT; i++)
            diagnosis->calls += figures->statuses[i];
        diagnosis->replicated_tensors += figures->replicated_tensors;
        if (figures->has_golden != diagnosis->has_golden)
            continue;
        diagnosis->has_xor |= figures->has_xor;
        diagnosis->compared_calls += figures->compared_calls;
        diagnosis->accepted_calls += figures->statuses[CALL_ACCEPTED];
        diagnosis->inheriting_calls += concluder->ranking.count ? figures->statuses[CALL_INHERITS] : 0;
        diagnosis->sensitivity = MAX(diagnosis->sensitivity, figures->sensitivity);
        diagnosis->result_error = MAX(diagnosis->result_error, figures->result_error);
        diagnosis->gradient_error = MAX(diagnosis->gradient_error, figures->gradient_error);
        total.basis = MIN(total.basis, figures->basis);
        total.parameters |= figures->parameters;
        total.data |= figures->data;
        total.parameters_differ |= figures->parameters_differ && record->batch <= last;
        total.data_differ |= figures->data_differ && record->batch <= last;
    }
    diagnosis->basis = bases[total.basis];
    diagnosis->weights = sameness(total.parameters_differ, total.parameters);
    diagnosis->batch = sameness(total.data_differ, total.data);
}

static float outcome_error(const struct unit_figures *figures, enum outcome_kind kind)
{
    return kind == OUTCOME_LOSS        ? figures->result_error
           : kind == OUTCOME_GRADIENTS ? figures->gradient_error
                                       : figures->update_error;
}

/* Each is that of the worst rank and step, up to the first suspect's. */
static void gather_outcomes(struct concluder *concluder)
{
    struct diagnosis *diagnosis = concluder->diagnosis;
    const struct ranked *first = concluder->ranking.items;
    /* An update shows only in the step after it. */
    uint32_t last =
        first ? first->record->batch + (first->finding->is_update && first->finding->is_communication) : UINT32_MAX;
    uint32_t last_sound = first && first->finding->is_update && last ? last - 1 : last;

    for (enum outcome_kind kind = 0; kind < OUTCOME_KIND_COUNT; kind++) {
        const struct unit_record *worst = NULL;

        for (const struct unit_record *record = concluder->records; record < concluder->records + concluder->count;
             record++)
            if (record->outcomes[kind] && record->batch <= (kind == OUTCOME_UPDATE ? last : last_sound) &&
                (!worst || outcome_error(&record->figures, kind) > outcome_error(&worst->figures, kind)))
                worst = record;
        if (worst)
            diagnosis->outcomes[diagnosis->outcome_count++] = keep(concluder->arena, worst->outcomes[kind]);
        else if (kind == OUTCOME_UPDATE && !first && diagnosis->gradient_error >= 0 && diagnosis->steps == 1)
            diagnosis->outcomes[diagnosis->outcome_count++] =
                "Updated weights: not seen. Two steps in a row would check the reduction and the optimizer.";
    }
}

static void gather_notes(struct concluder *concluder)
{
    struct diagnosis *diagnosis = concluder->diagnosis;

    diagnosis->notes = ARENA_ARRAY(concluder->arena, const char *, UNIT_NOTE_COUNT + 1) /* One for the plan. */;
    for (size_t note = 0; note < UNIT_NOTE_COUNT; note++) {
        size_t i = 0;

        while (i < concluder->count && !concluder->records[i].notes[note])
            i++;
        if (i < concluder->count)
            diagnosis->notes[diagnosis->note_count++] = keep(concluder->arena, concluder->records[i].notes[note]);
    }
}

/* Each kind is said once, for the first unit that has it. */
static void gather_shortfalls(struct concluder *concluder)
{
    struct diagnosis *diagnosis = concluder->diagnosis;

    diagnosis->missing = ARENA_ARRAY(concluder->arena, const char *, SHORTFALL_COUNT);
    for (size_t kind = 0; !diagnosis->suspect_count && kind < SHORTFALL_COUNT; kind++) {
        const struct unit_record *record = concluder->records, *end = record + concluder->count;
        struct buffer text = {0};

        while (record < end && !record->shortfalls[kind])
            record++;
        if (record == end)
            continue;
        if (concluder->count > 1 && kind > SHORTFALL_LEFT_OUT && record->id.step >= 0)
            buffer_printf(&text, "Step %" PRId64 ", rank %" PRId64 ": ", record->id.step, MAX(record->id.rank, 0));
        else if (concluder->count > 1 && kind > SHORTFALL_LEFT_OUT)
            buffer_printf(&text, "Rank %" PRId64 ": ", MAX(record->id.rank, 0));
        buffer_add(&text, str_from(record->shortfalls[kind]));
        diagnosis->missing[diagnosis->missing_count++] = buffer_move_to(&text, concluder->arena).data;
        diagnosis->is_hopeless |= kind < SHORTFALL_NONFINITE;
    }
}

void diagnosis_conclude(struct diagnosis *diagnosis, struct arena *arena, struct unit_record *records, size_t count)
{
    struct concluder concluder = {diagnosis, arena, records, count, {0}};

    *diagnosis = (struct diagnosis){.has_golden = diagnosis->has_golden};
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && records[end].batch == records[start].batch)
            end++;
        struct step_records step = {records + start, end - start};
        if (has_findings(step))
            gather_step(&concluder, step);
        diagnosis->steps++;
        diagnosis->ranks = MAX(diagnosis->ranks, (uint32_t)step.count);
    }
    rank_findings(&concluder);
    list_suspects(&concluder);
    add_up(&concluder);
    gather_outcomes(&concluder);
    gather_notes(&concluder);
    diagnosis_gather_recorded(diagnosis, arena, records, count);
    gather_shortfalls(&concluder);
    free(concluder.ranking.items);
}

void diagnosis_summarise(const struct diagnosis *diagnosis, struct summary *summary)
{
    const struct diagnosed_suspect *first = diagnosis->suspects;

    for (size_t i = 0; i < diagnosis->suspect_count; i++)
        summary_add_finding(summary, first[i].unit, first[i].position, i ? VERDICT_WARNING : VERDICT_ERROR,
                            str_from(first[i].op), str_from(first[i].reason));
    summary_set_first_ranks(summary, first->ranks, first->rank_count);
    summary->blame.is_communication = first->is_communication;
    if (first->group_size)
        summary_blame_collective(summary, str_from(first->op), first->group, first->group_size);
}
