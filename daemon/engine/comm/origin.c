#include "engine/comm/origin.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

enum stage { BEFORE_COMMUNICATION, DURING_COMMUNICATION, AFTER_COMMUNICATION };

void suspect_fini(struct suspect *suspect)
{
    free(suspect->label);
    free(suspect->fault);
    free(suspect->source);
    free(suspect->json);
}

struct origin_search origin_search_create(struct arena *arena, const struct plan *plan)
{
    struct origin_search search = {plan, ARENA_ARRAY(arena, struct comm_log, plan->count),
                                   ARENA_ARRAY(arena, struct suspect, plan->count)};

    for (size_t i = 0; i < plan->count; i++)
        search.logs[i].rank = MAX(plan->units[i].id.rank, 0);
    return search;
}

void origin_search_fini(struct origin_search *search)
{
    for (size_t i = 0; i < search->plan->count; i++) {
        comm_log_fini(&search->logs[i]);
        suspect_fini(&search->suspects[i]);
    }
}

void origin_search_pass(struct origin_search *search, size_t unit, struct part *part)
{
    struct suspect *suspect = &search->suspects[unit];

    comm_log_pass(&search->logs[unit], part);
    PART_PLAIN(part, *suspect);
    part_text(part, &suspect->label);
    part_text(part, &suspect->fault);
    part_text(part, &suspect->source);
    part_text(part, &suspect->json);
}

static enum stage stage_of(const struct origin *origin, size_t rank)
{
    struct comm_position position = origin->suspects[rank].position;

    if (!position.is_call && position.call == 0)
        return BEFORE_COMMUNICATION;
    return position.call < origin->logs[rank].calls.count ? DURING_COMMUNICATION : AFTER_COMMUNICATION;
}

static int compare_moments(const struct origin *origin, size_t a, size_t b)
{
    return moment_compare(causal_moment(&origin->order, a, origin->suspects[a].position),
                          causal_moment(&origin->order, b, origin->suspects[b].position));
}

/* Outside communication no rank can have infected another, so all that go wrong there do so on their own. */
static int compare_suspects(const struct origin *origin, size_t a, size_t b)
{
    enum stage first = stage_of(origin, a), second = stage_of(origin, b);

    return first == DURING_COMMUNICATION && first == second ? compare_moments(origin, a, b) : COMPARE(first, second);
}

struct origin origin_find(struct arena *arena, struct origin_search *search, const struct planned_step *step,
                          bool reports_ties)
{
    struct comm_log *logs = search->logs + step->first_unit;

    if (search->plan->has_recordings)
        comm_logs_align_ends(logs, step->unit_count);
    struct comm_meetings meetings = comm_meetings_find(arena, logs, step->unit_count);
    struct origin origin = {
        .step = search->plan->units[step->first_unit].id.step,
        .logs = logs,
        .suspects = search->suspects + step->first_unit,
        .order = causal_order_find(arena, logs, step->unit_count, &meetings),
        .ranks = ARENA_ARRAY(arena, size_t, step->unit_count),
    };

    for (size_t rank = 0; rank < step->unit_count; rank++) {
        if (!origin.suspects[rank].label)
            continue;
        int order = origin.tied_count ? compare_suspects(&origin, rank, origin.ranks[0]) : 0;
        if (order < 0)
            origin.tied_count = 0;
        if (order <= 0)
            origin.ranks[origin.tied_count++] = rank;
    }
    bool reports_all = reports_ties || stage_of(&origin, origin.ranks[0]) != DURING_COMMUNICATION;
    origin.reported_count = reports_all ? origin.tied_count : MIN(origin.tied_count, 1);
    return origin;
}

void origin_add_findings(const struct origin *origin, struct summary *summary)
{
    for (const size_t *rank = origin->ranks; rank < origin->ranks + origin->reported_count; rank++) {
        const struct suspect *suspect = &origin->suspects[*rank];
        char *reason = suspect->source ? xasprintf("%s; at %s", suspect->fault, suspect->source) : NULL;

        summary_add_finding(summary, (struct unit_id){origin->step, origin->logs[*rank].rank}, suspect->index,
                            VERDICT_ERROR, str_from(suspect->label), str_from(reason ? reason : suspect->fault));
        free(reason);
    }
}

void origin_remark(const struct origin *origin, struct summary *summary, const char *what)
{
    int64_t *tied = xcalloc(origin->tied_count, sizeof *tied);
    size_t first = origin->ranks[0], others = origin->reported_count - 1;

    assert(origin->reported_count > 0);
    for (size_t i = 0; i < origin->tied_count; i++) {
        tied[i] = origin->logs[origin->ranks[i]].rank;
        if (compare_moments(origin, origin->ranks[i], first) < 0)
            first = origin->ranks[i];
    }
    summary_set_first_ranks(summary, tied, origin->tied_count);
    free(tied);

    const struct suspect *suspect = &origin->suspects[first];
    summary_remark(summary, "%s first appears in %s on rank %" PRId64 "%s%s", what, suspect->label,
                   origin->logs[first].rank, suspect->source ? ", called at " : "",
                   suspect->source ? suspect->source : "");
    if (others)
        summary_remark(summary, "It begins at the same stage on %zu other rank%s.", others, others == 1 ? "" : "s");
}
