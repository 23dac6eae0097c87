#include "engine/diagnose/replicas.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/diagnose/accept.h"

enum { FEW_IN = 10 };
/* Norms of equal tensors may be summed in another order. */
#define NORM_SLACK 1e-4

/* The ranks that should hold one tensor. A running vote finds the majority, if there is one. */
struct ballot {
    const struct holding *leader, *first_step;
    int64_t leader_rank;
    size_t finding, voters, agreeing;
    bool was_split; /* In the first step. */
};

struct checker {
    struct arena arena;
    struct map ballots;
    struct buffer key;
    const struct accept_list *accept;
    struct step_records first;
    uint32_t *classes; /* For each rank of the first step, the first rank that is its replica. */
};

static bool agree(const struct holding *a, const struct holding *b)
{
    return a->digest == b->digest && !(fabs(a->norm - b->norm) > NORM_SLACK * a->norm);
}

static bool same_name(const struct holding *a, const struct holding *b)
{
    return strcmp(a->op, b->op) == 0 && strcmp(a->place, b->place) == 0;
}

/* Tensor-parallel ranks share their vectors and a few matrices. */
static bool share_most_matrices(const struct unit_record *a, const struct unit_record *b)
{
    size_t matrices = 0, shared = 0;

    for (size_t i = 0; a->holdings.count == b->holdings.count && i < a->holdings.count; i++) {
        const struct holding *x = &a->holdings.items[i], *y = &b->holdings.items[i];

        matrices += x->is_parameter && x->is_matrix;
        shared += x->is_parameter && x->is_matrix && agree(x, y) && same_name(x, y);
    }
    return 2 * shared > matrices;
}

/* Fully sharded ranks are all unlike, so a rank is held only against those that first had one of its matrices. */
static void find_classes(struct checker *checker)
{
    const struct unit_record *ranks = checker->first.items;
    uint32_t *tried_by = ARENA_ARRAY(&checker->arena, uint32_t, checker->first.count);
    struct map holders;

    map_init(&holders, &checker->arena, 0);
    checker->classes = ARENA_ARRAY(&checker->arena, uint32_t, checker->first.count);
    for (uint32_t i = 0; i < checker->first.count; i++) {
        checker->classes[i] = i;
        for (size_t k = 0; k < ranks[i].holdings.count && checker->classes[i] == i; k++) {
            const struct holding *holding = &ranks[i].holdings.items[k];
            bool added = false;

            if (!holding->is_parameter || !holding->is_matrix)
                continue;
            struct map_entry *holder = map_put(&holders, STR_BYTES(holding->digest), &added);
            holder->number = added ? i : holder->number;
            uint32_t other = checker->classes[holder->number];
            if (other != i && tried_by[other] != i && share_most_matrices(&ranks[other], &ranks[i]))
                checker->classes[i] = other;
            tried_by[other] = i;
        }
    }
}

static int compare_with_record(const void *rank, const void *record)
{
    int64_t a = *(const int64_t *)rank, b = ((const struct unit_record *)record)->id.rank;

    return COMPARE(a, b);
}

/* NULL if nothing says who else holds it. */
static struct ballot *ballot_of(struct checker *checker, const struct unit_record *record,
                                const struct holding *holding)
{
    const struct unit_record *at_first =
        bsearch(&record->id.rank, checker->first.items, checker->first.count, sizeof *record, compare_with_record);
    uint32_t class = at_first ? checker->classes[at_first - checker->first.items] : NO_INDEX;
    const struct comm_call *call =
        holding->reduced_by < record->log.calls.count ? &record->log.calls.items[holding->reduced_by] : NULL;

    checker->key.len = 0;
    if (call && call->exchange_count)
        buffer_printf(&checker->key, "%d %u %u", holding->is_parameter, record->batch,
                      record->log.exchanges.items[call->first_exchange].meeting);
    else if (class != NO_INDEX && holding->is_parameter)
        buffer_printf(&checker->key, "class %u %s%s", class, holding->op, holding->place);
    else
        return NULL;
    struct map_entry *entry = map_put_copy(&checker->ballots, buffer_str(&checker->key), NULL);
    return entry->pointer ? entry->pointer : (entry->pointer = ARENA_NEW(&checker->arena, struct ballot));
}

enum round { ROUND_FIRST_STEP, ROUND_VOTE, ROUND_COUNT_VOTES };

static void hold_round(struct checker *checker, struct step_records step, enum round round)
{
    for (const struct unit_record *record = step.items; record < step.items + step.count; record++) {
        for (size_t i = 0; i < record->holdings.count; i++) {
            const struct holding *holding = &record->holdings.items[i];
            struct ballot *ballot = ballot_of(checker, record, holding);

            if (!ballot)
                continue;
            if (round == ROUND_FIRST_STEP) {
                ballot->first_step = ballot->first_step ? ballot->first_step : holding;
                ballot->was_split |= !agree(ballot->first_step, holding);
            } else if (round == ROUND_COUNT_VOTES) {
                ballot->agreeing += agree(ballot->leader, holding);
            } else if (ballot->voters++, ballot->finding == 0) {
                ballot->leader = holding;
                ballot->leader_rank = record->id.rank;
                ballot->finding = 1;
            } else {
                ballot->finding = agree(ballot->leader, holding) ? ballot->finding + 1 : ballot->finding - 1;
            }
        }
    }
}

static void add_finding(struct unit_record *record, const struct holding *holding, const struct ballot *ballot,
                        size_t count)
{
    bool is_outvoted = 2 * ballot->agreeing > ballot->voters;
    double gap = fabs(holding->norm - ballot->leader->norm) / MAX(holding->norm, ballot->leader->norm);
    struct unit_finding finding = {.cause = CAUSE_REPLICA,
                                   .position = holding->position,
                                   .start = holding->start,
                                   .error = gap > 0 ? (float)gap : 0,
                                   .excess = INFINITY,
                                   .calls = (uint32_t)count};
    struct buffer reason = {0};

    buffer_printf(&reason, "%s: the %s differs from that of rank %" PRId64, holding->place + (holding->place[0] == '.'),
                  holding->is_parameter ? "weight" : "reduced tensor", ballot->leader_rank);
    if (gap > 0)
        buffer_printf(&reason, " (Norm %.7g against %.7g)", holding->norm, ballot->leader->norm);
    finding.texts[FINDING_REASON] = buffer_release(&reason);
    finding.texts[FINDING_OP] = xstrdup(holding->op);
    finding.texts[FINDING_MODULE] = holding->module ? xstrdup(holding->module) : NULL;
    finding.texts[FINDING_API] = xstrdup(holding->is_parameter ? "parameters" : "all_reduce");
    finding.texts[FINDING_DETAILS] =
        is_outvoted
            ? xasprintf("%zu of the %zu ranks that should hold it agree with each other.\n", ballot->agreeing,
                        ballot->voters)
            : xasprintf("No majority of the %zu ranks that should hold it agrees, so any of them may be at fault.\n",
                        ballot->voters);
    VECTOR_PUSH(record->findings, finding);
}

/* Experts differ among ranks that are otherwise replicas. So a parameter that was never equal counts only if it
 * is one of a few, and the other ranks agree. */
static size_t check_rank(struct checker *checker, struct unit_record *record, bool is_first_step)
{
    const struct holding *odd[2] = {NULL, NULL}; /* For certain, and perhaps. */
    size_t counts[2] = {0, 0}, compared = 0, parameters = 0;

    for (size_t i = 0; i < record->holdings.count; i++) {
        const struct holding *holding = &record->holdings.items[i];
        const struct ballot *ballot = ballot_of(checker, record, holding);

        parameters += holding->is_parameter;
        compared += ballot && ballot->voters > 1;
        if (!ballot || agree(ballot->leader, holding))
            continue;
        bool is_guess = holding->reduced_by == NO_INDEX && ballot->was_split;
        /* A golden run has vouched for such a weight. */
        if ((is_guess && (!is_first_step || record->figures.has_golden ||
                          (ballot->voters > 2 && 2 * ballot->agreeing <= ballot->voters))) ||
            accept_list_excuses(checker->accept, str_from(holding->op),
                                str_from(holding->module ? holding->module : ""), CAUSE_REPLICA, 0))
            continue;
        if (counts[is_guess]++ == 0)
            odd[is_guess] = holding;
    }
    if (!odd[0] && counts[1] > MAX(parameters / FEW_IN, 1))
        return compared;
    if (odd[0] || odd[1])
        add_finding(record, odd[!odd[0]], ballot_of(checker, record, odd[!odd[0]]), counts[!odd[0]]);
    return compared;
}

size_t replicas_check(struct step_records first, struct step_records step, const struct accept_list *accept)
{
    struct checker checker = {.accept = accept, .first = first};
    size_t compared = 0;

    map_init(&checker.ballots, &checker.arena, 0);
    find_classes(&checker);
    hold_round(&checker, first, ROUND_FIRST_STEP);
    hold_round(&checker, step, ROUND_VOTE);
    hold_round(&checker, step, ROUND_COUNT_VOTES);
    for (size_t i = 0; i < step.count; i++)
        compared += check_rank(&checker, &step.items[i], first.items == step.items);
    buffer_free(&checker.key);
    arena_free(&checker.arena);
    return compared;
}
