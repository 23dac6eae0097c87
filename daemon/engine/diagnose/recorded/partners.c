/* Pairs the ops of each scope with those of the golden scope that has the same tokens, or else of any at that site. */
#include "engine/diagnose/recorded/partners.h"

#include <stdlib.h>

#include "engine/pair/sequence.h"

static void find_scope_partner(const struct recorded_step *step, struct scope *scope)
{
    const struct recorded_ranks *sides = step->sides;
    const struct recorded_rank *rank = scope->rank;
    const struct pass_partner *link = rank->pass_partners[scope->pass];
    const struct recorded_rank *twin =
        &sides[SIDE_GOLDEN].items[(size_t)(rank - sides->items) % sides[SIDE_GOLDEN].count];
    /* Without rows to tell, runs that are cut alike are taken to have their tokens alike. */
    const struct pass_partner alike = {twin, scope->pass,
                                       .is_aligned = twin->pass_count == rank->pass_count &&
                                                     sides->count == sides[SIDE_GOLDEN].count};
    enum stage stage = scope->stage == STAGE_RECOMPUTED ? STAGE_FORWARD : scope->stage;

    for (link = link ? link : &alike; link && !scope->partner; link = link->next) {
        scope->partner = scope_find(step, scope->site, link->rank, link->pass, stage);
        scope->is_aligned = scope->partner && link->is_aligned;
    }
    if (!scope->partner)
        scope->partner = scope->site->first_golden[stage];
}

/* Views and casts would only blur the pairing, since dtypes and layouts add them freely. */
static struct call_list list_ops(struct arena *arena, const struct scope *scope, bool moving)
{
    struct call_list list = {.items = ARENA_ARRAY(arena, struct listed_call, scope->op_count)};

    for (size_t i = 0; i < scope->op_count; i++) {
        const struct node *node = &scope->rank->tree->nodes[scope->ops[i]];

        if (call_only_moves(node->call) == moving)
            list.items[list.count++] = (struct listed_call){node, node->call->callee->label};
    }
    return list;
}

/* The calls of one API from one line of code, in each run. */
struct line_calls {
    size_t counts[SIDE_COUNT];
};

static struct str line_key(struct arena *arena, const struct node *node)
{
    const uint64_t key[] = {str_hash(node->call->callee->label),
                            node->source->dump->recording->calls[node->index].line};

    return arena_str(arena, STR_BYTES(key));
}

/* Where both runs make an API's calls equally often from one line, those meet in turn, whatever their shapes. It takes
 * them off the lists. */
static void pair_by_line(struct arena *arena, struct call_list lists[SIDE_COUNT], uint32_t *partners)
{
    struct map lines, waiting;

    map_init(&lines, arena, 0);
    map_init(&waiting, arena, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; i < lists[side].count; i++) {
            struct map_entry *entry = map_put(&lines, line_key(arena, lists[side].items[i].node), NULL);

            entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(arena, struct line_calls);
            ((struct line_calls *)entry->pointer)->counts[side]++;
        }
    }
    for (enum side side = SIDE_COUNT; side-- > 0;) {
        size_t kept = 0;

        for (size_t i = 0; i < lists[side].count; i++) {
            /* The golden calls are stacked from the last, so that the first comes off first. */
            const struct node *node = lists[side].items[side == SIDE_GOLDEN ? lists[side].count - 1 - i : i].node;
            struct str key = line_key(arena, node);
            const struct line_calls *calls = map_get(&lines, key);

            if (calls->counts[SIDE_TARGET] == calls->counts[SIDE_GOLDEN] && side == SIDE_GOLDEN)
                map_push(&waiting, key, (void *)node);
            else if (calls->counts[SIDE_TARGET] == calls->counts[SIDE_GOLDEN])
                partners[node->index] = node_call_index(map_pop(&waiting, key));
        }
        for (size_t i = 0; i < lists[side].count; i++) {
            const struct line_calls *calls = map_get(&lines, line_key(arena, lists[side].items[i].node));

            if (calls->counts[SIDE_TARGET] != calls->counts[SIDE_GOLDEN])
                lists[side].items[kept++] = lists[side].items[i];
        }
        lists[side].count = kept;
    }
}

static bool have_same_names(const struct call_list lists[SIDE_COUNT])
{
    for (size_t i = 0; lists->count == lists[SIDE_GOLDEN].count && i < lists->count; i++)
        if (!str_equal(lists->items[i].name, lists[SIDE_GOLDEN].items[i].name))
            return false;
    return lists->count == lists[SIDE_GOLDEN].count;
}

static void pair_ops(struct arena *scratch, struct scope *scope)
{
    for (int moving = 0; moving <= 1; moving++) {
        struct call_list lists[SIDE_COUNT] = {list_ops(scratch, scope, moving),
                                              list_ops(scratch, scope->partner, moving)};
        const struct node **partners = ARENA_ARRAY(scratch, const struct node *, lists->count);

        if (!have_same_names(lists)) {
            pair_by_line(scratch, lists, scope->rank->partners);
            if (moving)
                break;
        }
        sequences_pair(lists[SIDE_TARGET], lists[SIDE_GOLDEN], partners);
        scope->is_rewritten |= lists->count != lists[SIDE_GOLDEN].count;
        for (size_t i = 0; i < lists->count; i++) {
            scope->rank->partners[lists->items[i].node->index] = node_call_index(partners[i]);
            scope->is_rewritten |= !partners[i];
        }
    }
    arena_reset(scratch);
}

const struct value *partner_value(const struct call *call, const struct call *golden, uint32_t index)
{
    enum { REACH = 16 };
    const struct place *place = call->values[index].place;

    for (uint32_t i = index > REACH ? index - REACH : 0; golden && i < MIN(golden->value_count, index + REACH); i++)
        if (str_equal(golden->values[i].place->suffix, place->suffix))
            return &golden->values[i];
    return NULL;
}

/* Those of a golden op's n-th value. `turn` counts the calls of its API in its scope. */
static struct size_sums *sums_of(struct recorded_step *step, const struct scope *scope, const struct call *call,
                                 uint32_t turn, size_t value)
{
    const uint64_t key[] = {(uintptr_t)scope->site, scope->stage, str_hash(call->callee->word), turn, value};
    struct map_entry *entry = map_put_copy(&step->sizes, STR_BYTES(key), NULL);

    return entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(step->arena, struct size_sums);
}

static void add_size(struct size_sums *sums, enum side side, const struct value *value)
{
    sums->squares[side] += value->norm * value->norm;
    sums->counts[side] += (double)value->form->count;
}

static bool is_new_result(const struct value *value, uint32_t call)
{
    return value_tensor(value) && value->place->section == SECTION_OUTPUT && value_tensor(value)->call == call;
}

/* Returns each op's turn. */
static uint32_t *add_golden_sizes(struct recorded_step *step, const struct recorded_rank *rank)
{
    uint32_t *turns = ARENA_ARRAY(step->arena, uint32_t, rank->dump->call_count);
    struct map counts;

    map_init(&counts, step->arena, 0);
    for (uint32_t i = 0; i < rank->dump->call_count; i++) {
        const struct call *call = &rank->dump->calls[i];
        const void *key[] = {rank->scopes[i], call->callee};

        if (!rank->scopes[i] || call_is_module(call) || call_only_moves(call))
            continue;
        turns[i] = (uint32_t)map_put_copy(&counts, STR_BYTES(key), NULL)->number++;
        for (size_t k = 0; k < call->value_count; k++)
            if (is_new_result(&call->values[k], i))
                add_size(sums_of(step, rank->scopes[i], call, turns[i], k), SIDE_GOLDEN, &call->values[k]);
    }
    return turns;
}

/* A tensor that no call made has its golden value from the first call that takes it. */
static void pair_values(struct recorded_step *step, struct recorded_rank *rank, uint32_t index, uint32_t turn)
{
    const struct call *call = &rank->dump->calls[index], *golden = partner_call(rank, index);
    const struct scope *scope = rank->scopes[index];

    for (uint32_t k = 0; k < call->value_count; k++) {
        const struct recorded_tensor *tensor = value_tensor(&call->values[k]);
        const struct value *other = tensor ? partner_value(call, golden, k) : NULL;

        if (!other || !value_tensor(other) || tensor_has_floats(tensor) != tensor_has_floats(value_tensor(other)))
            continue;
        uint32_t at = tensor_index(rank, tensor);
        bool is_leaf = tensor->call == NO_INDEX && !tensor->source_count;
        if (scope->is_aligned && !rank->goldens[at] && (is_leaf || is_new_result(&call->values[k], index)))
            rank->goldens[at] = other;
        /* With as many elements from other tokens, it is a sum over the batch, or the same in every pass. */
        if (is_new_result(&call->values[k], index) && !call_only_moves(call) && scope->stage != STAGE_RECOMPUTED &&
            (scope->is_aligned || other->form->count != tensor->value.form->count)) {
            rank->sizes[at] = sums_of(step, scope->partner, golden, turn, (size_t)(other - golden->values));
            add_size(rank->sizes[at], SIDE_TARGET, &tensor->value);
        }
    }
}

static bool is_whole_number(double number)
{
    return number == floor(number);
}

/* Such as a dtype's epsilon, its smallest number, or the number that masks a score. */
static bool may_follow_dtype(double number)
{
    int exponent;

    return is_mask_number(number) || (frexp(number, &exponent) == 0.5 && exponent < -5);
}

static bool arguments_differ(const struct recorded_step *step, const struct scope *scope, const struct value *ours,
                             const struct value *theirs)
{
    const struct scalar *a = &ours->form->scalar, *b = &theirs->form->scalar;

    if (ours->form->kind != VALUE_SCALAR || theirs->form->kind != VALUE_SCALAR || scalar_equal(a, b))
        return false;
    if (a->kind == SCALAR_TEXT || b->kind == SCALAR_TEXT) /* Shapes, dtypes and devices have types of their own. */
        return str_equal(ours->form->type_label, STR("str")) && str_equal(theirs->form->type_label, STR("str"));
    if (may_follow_dtype(a->number) || may_follow_dtype(b->number) ||
        (!scope->is_aligned && is_whole_number(a->number) && is_whole_number(b->number) && a->kind != SCALAR_BOOL))
        return false;
    /* A number may have come out of a tensor, with its noise. */
    return fabs(a->number - b->number) > method.margin_argument * step->roundoff * fabs(b->number);
}

struct lead partner_argument(const struct recorded_step *step, struct recorded_rank *rank, uint32_t index)
{
    const struct call *call = &rank->dump->calls[index], *golden = partner_call(rank, index);

    for (uint32_t k = 0; golden && !call->callee->is_distributed && k < call->value_count; k++) {
        const struct value *other = call->values[k].form->kind == VALUE_SCALAR ? partner_value(call, golden, k) : NULL;

        if (other && arguments_differ(step, rank->scopes[index], &call->values[k], other))
            return (struct lead){rank, index, SIGN_ARGUMENT, &call->values[k], .golden = other};
    }
    return (struct lead){0};
}

/* The same code with another constant is a fault even if 16 bits hide its effect. Counts and sizes, and whatever the
 * top level or the backward pass is given, may follow the layout. */
static void judge_argument(struct recorded_step *step, struct recorded_rank *rank, uint32_t index)
{
    const struct scope *scope = rank->scopes[index];
    const struct call *call = &rank->dump->calls[index];

    if (scope->stage != STAGE_FORWARD || scope->is_rewritten || !scope->site->modules[SIDE_TARGET] ||
        !call->value_count || call->values->form->shape.dims < 2 || !step_is_coarse(step) || call_only_moves(call))
        return;
    struct lead lead = partner_argument(step, rank, index);
    if (lead.value && lead.value->form->scalar.kind != SCALAR_BOOL &&
        !(is_whole_number(lead.value->form->scalar.number) && is_whole_number(lead.golden->form->scalar.number)))
        step_add_cause(step,
                       (struct recorded_cause){rank, index, CAUSE_ARGUMENT, arena_copy(step->arena, &lead, sizeof lead),
                                               .excess = INFINITY, .has_effect = true});
}

/* The coarsest of the dtypes that the call's first input had since it was computed. */
static float roundoff_on_the_way(const struct recorded_rank *rank, const struct call *call)
{
    float roundoff = 0;

    for (const struct recorded_tensor *tensor = call->value_count ? value_tensor(call->values) : NULL; tensor;) {
        bool is_moved =
            tensor->source_count && (tensor->call == NO_INDEX || call_only_moves(&rank->dump->calls[tensor->call]));

        roundoff = MAX(roundoff, value_roundoff(&tensor->value));
        tensor = is_moved ? &rank->recording->tensors[*tensor->sources] : NULL;
    }
    return roundoff;
}

/* Rounding a large angle is no small error in its sine, so it must not pass for noise. */
static void judge_angle(struct recorded_step *step, struct recorded_rank *rank, uint32_t index)
{
    const struct call *call = &rank->dump->calls[index];

    if (!call_has(call, OP_PERIODIC) || rank->scopes[index]->stage != STAGE_FORWARD)
        return;
    float roundoff = roundoff_on_the_way(rank, call);
    if (roundoff > roundoff_on_the_way(rank->scopes[index]->partner->rank, partner_call(rank, index)) &&
        value_top(call->values) * roundoff > method.angle_error_most)
        step_add_cause(
            step, (struct recorded_cause){
                      rank, index, CAUSE_PRECISION,
                      .reason = arena_printf(
                                    step->arena,
                                    "its angles reach %.3g, in a dtype whose rounding moves them by up to %.2g radians",
                                    value_top(call->values), value_top(call->values) * roundoff)
                                    .data,
                      .excess = INFINITY, .has_effect = true});
}

static void judge_formula(struct recorded_step *step, struct recorded_rank *rank, uint32_t index)
{
    const struct callee *const *modules = rank->scopes[index]->site->modules;
    const char *ours = modules[SIDE_TARGET]->class_op->formula;
    const char *theirs = modules[SIDE_GOLDEN] ? modules[SIDE_GOLDEN]->class_op->formula : NULL;

    if (ours && theirs && ours != theirs)
        step_add_cause(
            step, (struct recorded_cause){
                      rank, index, CAUSE_ARGUMENT,
                      .reason = arena_printf(step->arena, "it computes %s, and the golden run %s", ours, theirs).data,
                      .excess = INFINITY, .has_effect = true});
}

void partners_find(struct recorded_step *step)
{
    struct recorded_ranks targets = step->sides[SIDE_TARGET], goldens = step->sides[SIDE_GOLDEN];
    uint32_t **turns = ARENA_ARRAY(step->arena, uint32_t *, goldens.count);
    struct arena scratch = {0};

    map_init(&step->sizes, step->arena, 0);
    for (size_t i = 0; i < goldens.count; i++)
        turns[i] = add_golden_sizes(step, &goldens.items[i]);
    for (size_t i = 0; goldens.count && i < step->scopes.count; i++) {
        struct scope *scope = step->scopes.entries[i].pointer;

        if (scope->rank->side == SIDE_TARGET)
            find_scope_partner(step, scope);
        if (scope->partner)
            pair_ops(&scratch, scope);
    }
    for (struct recorded_rank *rank = targets.items; rank < targets.items + targets.count; rank++) {
        for (uint32_t i = 0; i < rank->dump->call_count; i++) {
            if (rank->partners[i] != NO_INDEX) {
                pair_values(step, rank, i, turns[rank->scopes[i]->partner->rank - goldens.items][rank->partners[i]]);
                judge_argument(step, rank, i);
                judge_angle(step, rank, i);
            } else if (call_is_module(&rank->dump->calls[i]) && rank->recording->calls[i].stage == STAGE_FORWARD) {
                judge_formula(step, rank, i);
            }
        }
    }
    arena_free(&scratch);
}
