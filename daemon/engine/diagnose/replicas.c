#include "engine/diagnose/replicas.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/diagnose/accept.h"

enum { FEW_IN = 10 };
/* Norms of equal tensors may be summed in another order. */
#define NORM_SLACK 1e-4

static struct shared_tensor describe(const struct judgement *judgement, const struct value_pair *pair,
                                     const struct op_position *positions)
{
    const struct trace *trace = judgement->trace;
    const struct value *value = pair->target;
    uint32_t position = judgement->flow.links[pair - trace->values].call;
    const struct call_pair *module = call_module(trace, &trace->calls[position]);
    struct str label = trace->calls[position].target->label;
    uint64_t name[] = {str_hash(label), str_hash(value->place->suffix)};
    double content[] = {(double)value->form->count, value->max + 0.0, value->min + 0.0};

    return (struct shared_tensor){
        .call = xstrdup_str(label),
        .place = xstrdup_str(place_text(value->place)),
        .module = module ? xstrdup_str(module->target->callee->path) : NULL,
        .name = str_hash(STR_BYTES(name)),
        .digest = str_hash(STR_BYTES(content)) ^ str_hash(value_checksum(value)),
        .norm = value->norm,
        .position = position,
        .start = positions[position],
        .reduced_by = value_is_output(pair) ? positions[position].call : NO_INDEX,
        .is_parameter = !value_is_output(pair),
        .is_matrix = !value_is_output(pair) && value->form->shape.dims >= 2,
    };
}

static bool can_compare(const struct value_pair *pair)
{
    return pair->content == CONTENT_FLOATS && (value_has_extremes(pair->target) || value_checksum(pair->target).len) &&
           value_finiteness(pair->target) < SOME_INFINITY;
}

/* The same for a parameter and its gradient. */
static uint64_t parameter_key(const struct call *module, const struct value *value)
{
    return str_hash(value->place->name) + module->callee->index;
}

/* Ranks that sum a gradient are replicas of its parameter. */
static void add_reduction(struct unit_record *record, const struct judgement *judgement, const struct map *parameters,
                          uint32_t index, const struct op_position *positions)
{
    const struct trace *trace = judgement->trace;
    const struct call_pair *pair = &trace->calls[index];
    const struct value_pair *in = call_floats(trace, pair, false, 0), *out = call_floats(trace, pair, true, 0);

    /* Older dumpers record an asynchronous call before it has ended. */
    if (!in || !out || !can_compare(out) || values_repeat(in, out) || pair->target->comm->may_be_subgroup)
        return;
    VECTOR_PUSH(record->shared, describe(judgement, out, positions));
    const struct link *link = &judgement->flow.links[in - trace->values];
    if (link->source == NO_INDEX || link->is_part)
        return;
    const struct call *maker = trace->calls[judgement->flow.links[link->source].call].target;
    uint64_t key = parameter_key(maker, trace->values[link->source].target);
    const struct map_entry *parameter = map_find(parameters, STR_BYTES(key));
    if (parameter && maker->phase == PHASE_GRADIENTS)
        record->shared.items[parameter->number].reduced_by = positions[index].call;
}

void replicas_list_tensors(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                           const struct op_position *positions)
{
    const struct trace *trace = judgement->trace;
    struct map parameters;

    map_init(&parameters, arena, 0);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *pair = &trace->calls[i];

        if (pair->target->comm && pair->target->callee->op->exchange == EXCHANGE_ALL_REDUCE)
            add_reduction(record, judgement, &parameters, i, positions);
        for (uint32_t k = 0; k < pair->value_count; k++) {
            const struct value_pair *value = &trace->values[pair->first_value + k];
            bool added;

            if (value->target->place->section != SECTION_PARAMETERS || !can_compare(value))
                continue;
            uint64_t key = parameter_key(pair->target, value->target);
            struct map_entry *parameter = map_put_copy(&parameters, STR_BYTES(key), &added);
            if (added) {
                parameter->number = record->shared.count;
                VECTOR_PUSH(record->shared, describe(judgement, value, positions));
            }
        }
    }
}

/* The ranks that should hold one tensor. A running vote finds the majority, if there is one. */
struct ballot {
    const struct shared_tensor *leader, *first_step;
    int64_t leader_rank;
    size_t finding, voters, agreeing;
    bool was_split; /* In the first step. */
};

struct checker {
    struct arena arena;
    struct map ballots;
    const struct accept_list *accept;
    struct step_records first;
    uint32_t *classes; /* For each rank of the first step, the first rank that is its replica. */
};

static bool agree(const struct shared_tensor *a, const struct shared_tensor *b)
{
    return a->digest == b->digest && !(fabs(a->norm - b->norm) > NORM_SLACK * a->norm);
}

/* Tensor-parallel ranks share their vectors and a few matrices. */
static bool share_most_matrices(const struct unit_record *a, const struct unit_record *b)
{
    size_t matrices = 0, shared = 0;

    for (size_t i = 0; a->shared.count == b->shared.count && i < a->shared.count; i++) {
        const struct shared_tensor *x = &a->shared.items[i], *y = &b->shared.items[i];

        matrices += x->is_matrix;
        shared += x->is_matrix && agree(x, y) && x->name == y->name;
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
        for (size_t k = 0; k < ranks[i].shared.count && checker->classes[i] == i; k++) {
            const struct shared_tensor *tensor = &ranks[i].shared.items[k];
            bool added = false;

            if (!tensor->is_matrix)
                continue;
            struct map_entry *holder = map_put(&holders, STR_BYTES(tensor->digest), &added);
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
                                const struct shared_tensor *tensor)
{
    const struct unit_record *at_first =
        bsearch(&record->id.rank, checker->first.items, checker->first.count, sizeof *record, compare_with_record);
    uint32_t class = at_first ? checker->classes[at_first - checker->first.items] : NO_INDEX;
    uint64_t key[3] = {NO_INDEX, class, tensor->name};

    if (tensor->reduced_by != NO_INDEX) {
        key[0] = record->batch;
        key[1] = comm_exchanges(&record->log, tensor->reduced_by)->meeting;
        key[2] = tensor->is_parameter;
    } else if (class == NO_INDEX) {
        return NULL;
    }
    struct map_entry *entry = map_put_copy(&checker->ballots, STR_BYTES(key), NULL);
    return entry->pointer ? entry->pointer : (entry->pointer = ARENA_NEW(&checker->arena, struct ballot));
}

enum round { ROUND_FIRST_STEP, ROUND_VOTE, ROUND_COUNT_VOTES };

static void run_round(struct checker *checker, struct step_records step, enum round round)
{
    for (const struct unit_record *record = step.items; record < step.items + step.count; record++) {
        for (size_t i = 0; i < record->shared.count; i++) {
            const struct shared_tensor *tensor = &record->shared.items[i];
            struct ballot *ballot = ballot_of(checker, record, tensor);

            if (!ballot)
                continue;
            if (round == ROUND_FIRST_STEP) {
                ballot->first_step = ballot->first_step ? ballot->first_step : tensor;
                ballot->was_split |= !agree(ballot->first_step, tensor);
            } else if (round == ROUND_COUNT_VOTES) {
                ballot->agreeing += agree(ballot->leader, tensor);
            } else if (ballot->voters++, ballot->finding == 0) {
                ballot->leader = tensor;
                ballot->leader_rank = record->id.rank;
                ballot->finding = 1;
            } else {
                ballot->finding = agree(ballot->leader, tensor) ? ballot->finding + 1 : ballot->finding - 1;
            }
        }
    }
}

static void add_finding(struct unit_record *record, const struct shared_tensor *tensor, const struct ballot *ballot,
                        size_t count)
{
    bool is_outvoted = 2 * ballot->agreeing > ballot->voters;
    double gap = fabs(tensor->norm - ballot->leader->norm) / MAX(tensor->norm, ballot->leader->norm);
    struct unit_finding finding = {.cause = CAUSE_REPLICA,
                                   .position = tensor->position,
                                   .start = tensor->start,
                                   .error = gap > 0 ? (float)gap : 0,
                                   .excess = INFINITY,
                                   .calls = (uint32_t)count};
    struct buffer reason = {0};

    buffer_printf(&reason, "%s: the %s differs from that of rank %" PRId64, tensor->place,
                  tensor->is_parameter ? "weight" : "reduced tensor", ballot->leader_rank);
    if (gap > 0)
        buffer_printf(&reason, " (Norm %.7g against %.7g)", tensor->norm, ballot->leader->norm);
    finding.texts[FINDING_REASON] = buffer_release(&reason);
    finding.texts[FINDING_OP] = xstrdup(tensor->call);
    finding.texts[FINDING_MODULE] = tensor->module ? xstrdup(tensor->module) : NULL;
    finding.texts[FINDING_API] = xstrdup(tensor->is_parameter ? "parameters" : "all_reduce");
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
    const struct shared_tensor *odd[2] = {NULL, NULL}; /* For certain, and perhaps. */
    size_t counts[2] = {0, 0}, compared = 0, parameters = 0;

    for (size_t i = 0; i < record->shared.count; i++) {
        const struct shared_tensor *tensor = &record->shared.items[i];
        const struct ballot *ballot = ballot_of(checker, record, tensor);

        parameters += tensor->is_parameter;
        compared += ballot && ballot->voters > 1;
        if (!ballot || agree(ballot->leader, tensor))
            continue;
        bool is_guess = tensor->reduced_by == NO_INDEX && ballot->was_split;
        /* A golden run has vouched for such a weight. */
        if ((is_guess && (!is_first_step || record->figures.has_golden ||
                          (ballot->voters > 2 && 2 * ballot->agreeing <= ballot->voters))) ||
            accept_list_excuses(checker->accept, str_from(tensor->call), str_from(tensor->module ? tensor->module : ""),
                                CAUSE_REPLICA, 0))
            continue;
        if (counts[is_guess]++ == 0)
            odd[is_guess] = tensor;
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
    run_round(&checker, first, ROUND_FIRST_STEP);
    run_round(&checker, step, ROUND_VOTE);
    run_round(&checker, step, ROUND_COUNT_VOTES);
    for (size_t i = 0; i < step.count; i++)
        compared += check_rank(&checker, &step.items[i], first.items == step.items);
    arena_free(&checker.arena);
    return compared;
}
