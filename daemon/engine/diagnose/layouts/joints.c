#include "engine/diagnose/layouts/joints.h"

#include <stdlib.h>

#include "base/first_error.h"
#include "engine/diagnose/flow.h"
#include "engine/formats/msprobe/leaf.h"

/* Larger integer arguments are sizes and offsets. */
enum { AXIS_MAX = 8, OPERANDS_MAX = 8 };

struct joiner {
    struct joints *joints;
    struct trace *trace;
    const struct model *target, *golden;
    const struct meter *meter;
    struct vocabulary vocabulary;
    uint32_t
        *next_settled; /* By call: the first module call from it on, in its pass, with an output that is not open. */
    struct first_error unread;
};

static bool slices_differ(const struct joiner *joiner)
{
    return joiner->target->slice_count != joiner->golden->slice_count;
}

static bool all_are(const struct split *split, enum value_kind kind)
{
    for (size_t i = 0; i < split->count; i++)
        if (!split->pieces[i].value || split->pieces[i].value->form->kind != kind)
            return false;
    return true;
}

static struct split_pair pair_of(const struct joiner *joiner, const struct call_pair *call,
                                 const struct value_pair *value)
{
    return (struct split_pair){.target = model_split(joiner->target, call->target, value->target),
                               .golden = model_split(joiner->golden, call->golden, value->golden)};
}

static void learn_vocabulary(struct joiner *joiner, const struct call_pair *call)
{
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        const struct value_pair *value = &joiner->trace->values[i];

        if (!value->golden || value->target->place->section != SECTION_PARAMETERS)
            continue;
        struct split_pair pair = pair_of(joiner, call, value);
        if (all_are(&pair.target, VALUE_TENSOR) && all_are(&pair.golden, VALUE_TENSOR))
            vocabulary_learn(&joiner->vocabulary, call->target->label, &pair);
    }
}

/* A rank with another argument than the golden run stands for all. Counts of heads and the like follow the layout. */
static void join_argument(const struct joiner *joiner, struct value_pair *value, const struct split_pair *pair)
{
    const struct pyval *golden = value_content(value->golden);

    for (size_t i = 0; golden && all_are(&pair->target, VALUE_SCALAR) && i < pair->target.count; i++) {
        const struct pyval *own = value_content(pair->target.pieces[i].value);

        if (!own || pyval_equal(own, slices_differ(joiner) || !all_are(&pair->golden, VALUE_SCALAR)
                                         ? golden
                                         : value_content(pair->golden.pieces[i].value)))
            continue;
        value->target = pair->target.pieces[i].value;
        if (slices_differ(joiner) && own->kind == PY_INT && golden->kind == PY_INT &&
            (i > 0 || MAX(own->integer, golden->integer) > AXIS_MAX ||
             (double)own->integer * (double)pair->target.count == (double)golden->integer * (double)pair->golden.count))
            value->golden = NULL;
        return;
    }
}

static void fit_call(void *context, size_t index, unsigned worker)
{
    const struct joiner *joiner = context;
    const struct call_pair *call = &joiner->trace->calls[index];

    (void)worker;
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        struct value_pair *value = &joiner->trace->values[i];
        struct joint *joint = &joiner->joints->items[i];

        if (!value->golden)
            continue;
        joint->pair = pair_of(joiner, call, value);
        if (value->content == CONTENT_OTHER) {
            join_argument(joiner, value, &joint->pair);
            continue;
        }
        joint->state = JOINT_UNTOLD;
        if (!all_are(&joint->pair.target, VALUE_TENSOR) || !all_are(&joint->pair.golden, VALUE_TENSOR))
            continue;
        if (split_pair_fit(&joint->pair, call->target->label, &joiner->vocabulary)) {
            joint->state = JOINT_TOLD;
        } else if (!slices_differ(joiner)) { /* Runs that are sliced alike have the same shapes, unless one is wrong. */
            joint->state = JOINT_TOLD;
            joint->pair.target.kind = joint->pair.golden.kind = SPLIT_UNLIKE;
        }
    }
}

static uint32_t first_output(const struct joiner *joiner, const struct call_pair *call)
{
    const struct value_pair *output = call_floats(joiner->trace, call, true, 0);

    return output ? (uint32_t)(output - joiner->trace->values) : NO_INDEX;
}

static void find_settled_calls(struct joiner *joiner)
{
    const struct provenance *provenances = joiner->target->slices->provenances;
    uint32_t next = NO_INDEX;

    for (uint32_t i = joiner->trace->call_count; i--;) {
        const struct call_pair *call = &joiner->trace->calls[i];
        uint32_t output = call_is_module(call->target) && call->target->phase != PHASE_GRADIENTS
                              ? first_output(joiner, call)
                              : NO_INDEX;

        if (next != NO_INDEX && provenances[next].pass != provenances[i].pass)
            next = NO_INDEX;
        if (output != NO_INDEX && joiner->joints->items[output].state == JOINT_TOLD &&
            !split_pair_is_open(&joiner->joints->items[output].pair))
            next = i;
        joiner->next_settled[i] = next;
    }
    joiner->next_settled[joiner->trace->call_count] = NO_INDEX;
}

/* Whether the model adds an open value up before any module gives a settled result. */
static bool is_reduced_later(const struct joiner *joiner, uint32_t index, uint32_t value)
{
    const struct split_pair *pair = &joiner->joints->items[value].pair;
    const struct call_pair *call = &joiner->trace->calls[index];
    uint32_t next = joiner->next_settled[index + value_is_output(&joiner->trace->values[value])];
    bool in_target = pair->target.kind == SPLIT_UNLIKE;
    const struct model *model = in_target ? joiner->target : joiner->golden;

    if (next == NO_INDEX)
        return false;
    const struct call_pair *settled = &joiner->trace->calls[next];
    if (model_member(model, in_target ? settled->target : settled->golden, 0)->reductions_before >
        model_member(model, in_target ? call->target : call->golden, 0)->reductions_before)
        return true;
    /* Where reductions are not recorded, their result is: the same tensor on every rank. */
    const struct split_pair *result = &joiner->joints->items[first_output(joiner, settled)].pair;
    return (!model->slices->reduction_count || next == index) && !split_pair_has(result, SPLIT_SLICES) &&
           result->target.pieces->value->form->count == pair->target.pieces->value->form->count;
}

/* For the gradients of a module's weights, what counts is whether its output is sliced. */
static bool takes_slices(const struct joiner *joiner, const struct call_pair *call, bool in_target)
{
    bool of_weights = call->target->phase == PHASE_GRADIENTS;

    if (of_weights && call->forward != NO_INDEX)
        call = &joiner->trace->calls[call->forward];
    /* Operands come first and results last. */
    for (uint32_t i = 0; i < MIN(call->value_count, OPERANDS_MAX); i++) {
        uint32_t index = call->first_value + (of_weights ? call->value_count - 1 - i : i);
        const struct joint *joint = &joiner->joints->items[index];

        if (joint->state == JOINT_TOLD && value_is_output(&joiner->trace->values[index]) == of_weights &&
            (in_target ? &joint->pair.target : &joint->pair.golden)->kind == SPLIT_SLICES)
            return true;
    }
    return false;
}

static void find_surroundings(const struct joiner *joiner, uint32_t index, const struct op *op)
{
    const struct call_pair *call = &joiner->trace->calls[index];
    /* Inside a module, token numbers are made local to a rank's part of the vocabulary. Selections count, unless
     * they are made in a slice. */
    bool has_local_integers = !call_is_module(call->target) && !op_has(op, OP_SELECTS) &&
                              (slices_differ(joiner) || (joiner->target->stage_count != joiner->golden->stage_count &&
                                                         call->parent == NO_INDEX));

    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        struct joint *joint = &joiner->joints->items[i];

        joint->may_be_local = has_local_integers && joiner->trace->values[i].content == CONTENT_INTEGERS;
        if (joint->state != JOINT_TOLD || !split_pair_is_open(&joint->pair))
            continue;
        joint->is_product = call->target->phase == PHASE_FORWARD && op_has(op, OP_PRODUCT);
        joint->takes_slices = takes_slices(joiner, call, joint->pair.target.kind == SPLIT_UNLIKE);
        joint->may_be_local |= joint->takes_slices && joiner->trace->values[i].content == CONTENT_INTEGERS;
        joint->is_reduced_later = is_reduced_later(joiner, index, i);
    }
}

static void settle_call(void *context, size_t index, unsigned worker)
{
    struct joiner *joiner = context;
    struct joints *joints = joiner->joints;
    const struct call_pair *call = &joiner->trace->calls[index];
    const struct joint_site site = {joiner->target, joiner->golden, call, &joiner->vocabulary, joiner->meter};

    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++) {
        struct error err;

        if (!joint_measure(&joints->items[i], &joiner->trace->values[i], &site, &joints->arenas[worker], &err))
            first_error_offer(&joiner->unread, i, &err);
    }
}

/* The module call, other than the embedding's own, that uses the embedding's weight too. */
static const struct call *find_tied(const struct dump *dump, const struct call **embedding)
{
    const struct value *weight = NULL;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        for (size_t i = 0; call_is_module(call) && call->phase == PHASE_FORWARD && i < call->value_count; i++) {
            const struct value *value = &call->values[i];

            if (!str_ends_with(value->place->suffix, STR(".weight")) || value->form->kind != VALUE_TENSOR)
                continue;
            if (weight && !str_equal(call->callee->label, (*embedding)->callee->label) && values_agree(value, weight))
                return call;
            if (!weight && str_contains(call->label, STR("mbed"))) {
                weight = value;
                *embedding = call;
            }
        }
    }
    return NULL;
}

/* One device adds both gradients of a tied weight up at once. A pipeline does so after the backward pass. */
static void excuse_tied_gradients(struct joiner *joiner)
{
    const struct call *embedding = NULL, *head = find_tied(joiner->trace->target, &embedding);
    const struct call_pair *calls = joiner->trace->calls;

    if (!head || (joiner->target->stage_count > 1) == (joiner->golden->stage_count > 1))
        return;
    joiner->joints->has_tied_weights = true;
    for (const struct call_pair *call = calls; call < calls + joiner->trace->call_count; call++) {
        struct str stem = call->target->callee->label;

        if (call->target->phase != PHASE_GRADIENTS ||
            (!str_equal(stem, embedding->callee->label) && !str_equal(stem, head->callee->label)))
            continue;
        for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++)
            if (joiner->joints->items[i].state)
                joiner->joints->items[i].state = JOINT_UNTOLD;
    }
}

void joints_make(struct joints *joints, struct trace *trace, const struct model *target, const struct model *golden,
                 const struct meter *meter)
{
    struct joiner joiner = {joints, trace, target, golden, meter, .unread = FIRST_ERROR(&joints->first_unread)};
    struct arena scratch = {0};

    joints->arena_count = parallel_workers(meter->parallel);
    joints->arenas = xcalloc(joints->arena_count, sizeof *joints->arenas);
    joints->items = ARENA_ARRAY(joints->arenas, struct joint, trace->value_count + 1);
    joiner.next_settled = ARENA_ARRAY(&scratch, uint32_t, trace->call_count + 1);
    for (uint32_t i = 0; i < trace->call_count; i++)
        learn_vocabulary(&joiner, &trace->calls[i]);
    parallel_for(meter->parallel, trace->call_count, fit_call, &joiner);
    excuse_tied_gradients(&joiner);
    find_settled_calls(&joiner);
    for (uint32_t i = 0; i < trace->call_count; i++)
        find_surroundings(&joiner, i, trace->calls[i].target->callee->op);
    parallel_for(meter->parallel, trace->call_count, settle_call, &joiner);
    joints->unread_count = joiner.unread.count;
    arena_free(&scratch);
}

void joints_fini(struct joints *joints)
{
    for (size_t i = 0; i < joints->arena_count; i++)
        arena_free(&joints->arenas[i]);
    free(joints->arenas);
}
