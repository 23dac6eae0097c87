#include "engine/diagnose/replicas.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "engine/diagnose/accept.h"

enum { FEW_IN = 10 };
/* Norms of equal tensors may be summed in another order. */
#define NORM_SLACK 1e-4

struct lister {
    struct unit_record *record;
    const struct comm_position *positions;
    struct map parameters; /* From a parameter_key() to the index in the record. */
    struct map gradients;  /* From a digest() to the parameter_key() of the last gradient that had it. */
};

static uint64_t digest(const struct value *value)
{
    double content[] = {(double)value->form->count, value->max + 0.0, value->min + 0.0};

    return str_hash(STR_BYTES(content)) ^ str_hash(value_checksum(value));
}

static void add_tensor(const struct lister *lister, const struct node *node, const struct value *value)
{
    const struct node *module = node_module(node);
    uint64_t name[] = {str_hash(node->label), str_hash(value->place->suffix)};
    bool is_parameter = value->place->section == SECTION_PARAMETERS;

    VECTOR_PUSH(lister->record->shared, (struct shared_tensor){
                                            .call = xstrdup_str(node->label),
                                            .place = xstrdup_str(place_text(value->place)),
                                            .module = module ? xstrdup_str(module->call->callee->path) : NULL,
                                            .name = str_hash(STR_BYTES(name)),
                                            .digest = digest(value),
                                            .norm = value->norm,
                                            .position = node->index,
                                            .start = lister->positions[node->index],
                                            .reduced_by = is_parameter ? NO_INDEX : lister->positions[node->index].call,
                                            .is_parameter = is_parameter,
                                            .is_matrix = is_parameter && value->form->shape.dims >= 2,
                                        });
}

static bool can_compare(const struct value *value)
{
    return value_roundoff(value) > 0 && (value_has_extremes(value) || value_checksum(value).len) &&
           value_finiteness(value) < SOME_INFINITY;
}

/* The same for a parameter and its gradient. */
static uint64_t parameter_key(const struct call *module, const struct value *value)
{
    return str_hash(value->place->name) + module->callee->index;
}

static const struct value *first_floats(const struct call *call, enum section section)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++)
        if (value->place->section == section && value_roundoff(value) > 0)
            return value;
    return NULL;
}

/* Ranks that sum a gradient are replicas of its parameter. */
static void add_reduction(const struct lister *lister, const struct node *node)
{
    const struct value *in = first_floats(node->call, SECTION_INPUT), *out = first_floats(node->call, SECTION_OUTPUT);

    /* Older dumpers record an asynchronous call before it has ended. */
    if (!in || !out || !can_compare(out) || values_are_same_tensor(in, out) || node->call->comm->may_be_subgroup)
        return;
    add_tensor(lister, node, out);

    uint64_t key = digest(in);
    const struct map_entry *gradient = map_find(&lister->gradients, STR_BYTES(key));
    const struct map_entry *parameter = gradient ? map_find(&lister->parameters, STR_BYTES(gradient->number)) : NULL;
    if (parameter)
        lister->record->shared.items[parameter->number].reduced_by = lister->positions[node->index].call;
}

void replicas_list_tensors(struct unit_record *record, const struct tree *tree, const struct comm_position *positions)
{
    struct lister lister = {record, .positions = positions};

    map_init(&lister.parameters, tree->arena, 0);
    map_init(&lister.gradients, tree->arena, 0);
    for (const struct node *node = tree->nodes; node < tree->nodes + tree->dump->call_count; node++) {
        const struct call *call = node->call;

        if (call->comm && call->callee->op->exchange == EXCHANGE_ALL_REDUCE)
            add_reduction(&lister, node);
        for (const struct value *value = call->values; call_is_module(call) && value < call->values + call->value_count;
             value++) {
            enum section section = value->place->section;
            bool added;

            if ((section != SECTION_PARAMETERS && section != SECTION_GRADIENTS) || !can_compare(value))
                continue;
            uint64_t key = section == SECTION_GRADIENTS ? digest(value) : parameter_key(call, value);
            struct map_entry *entry = map_put_copy(
                section == SECTION_GRADIENTS ? &lister.gradients : &lister.parameters, STR_BYTES(key), &added);
            if (section == SECTION_GRADIENTS) {
                entry->number = parameter_key(call, value);
            } else if (added) {
                entry->number = record->shared.count;
                add_tensor(&lister, node, value);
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
    for (const struct unit_record *record = step.items; record && record < step.items + step.count; record++) {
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
                                   .shown_error = gap > 0 ? gap : 0,
                                   .excess = INFINITY,
                                   .calls = (uint32_t)count,
                                   .is_communication = !tensor->is_parameter};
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
