#include "engine/diagnose/flow.h"

#include "engine/formats/msprobe/leaf.h"
#include "engine/infer/garbage.h"

/* How many tensors of one identity are told apart by their norms, and how many outputs may have given a part. */
enum { NAMESAKES_MAX = 8, RECENT_OUTPUTS = 16, AWAITED_MAX = 4 };

/* From an identity to the latest value pair that has it, and from there to earlier ones. */
struct identities {
    struct identity_slot {
        uint32_t check, value; /* The value pair plus 1. */
    } * slots;
    uint32_t *earlier;
    size_t mask;
    bool of_target;
};

struct finder {
    struct flow flow;
    struct identities golden, target, parameters;
    bool needs_target; /* Some calls have no golden side. */
    uint32_t recent[RECENT_OUTPUTS];
    uint32_t awaited[AWAITED_MAX]; /* Receive buffers, plus 1. */
    size_t recent_count, awaited_count;
};

static struct identities identities_create(struct arena *arena, size_t entries, size_t values, bool of_target)
{
    size_t size = 16;

    while (size < entries + entries / 2)
        size *= 2;
    return (struct identities){ARENA_ARRAY(arena, struct identity_slot, size),
                               arena_alloc(arena, (values + 1) * sizeof(uint32_t)), size - 1, of_target};
}

static const struct value *profile_in(const struct identities *identities, const struct value_pair *value)
{
    return identities->of_target ? value->target : value_reference(value);
}

static struct identity_slot *slot_of(const struct identities *identities, const struct value_pair *value)
{
    const struct value *profile = profile_in(identities, value);
    const struct value *side = identities->of_target || !value->golden ? value->target : value->golden;
    double key[] = {(double)profile->form->count, profile->max + 0.0, profile->min + 0.0, value->content};
    uint64_t hash = str_hash(value_has_extremes(profile) ? STR_BYTES(key) : value_checksum(side));
    uint32_t check = (uint32_t)(hash >> 32) | 1;

    for (size_t at = hash;; at++) {
        struct identity_slot *slot = &identities->slots[at & identities->mask];

        if (!slot->value)
            slot->check = check;
        if (slot->check == check)
            return slot;
    }
}

static void identities_add(struct identities *identities, const struct trace *trace, uint32_t index)
{
    struct identity_slot *slot = slot_of(identities, &trace->values[index]);

    identities->earlier[index] = slot->value - 1;
    slot->value = index + 1;
}

/* Norms and means are summed in another order after a transpose, and rounded anew after a cast. */
static bool sums_agree(const struct value *a, const struct value *b)
{
    double slack = 2.5 * MAX(value_roundoff(a), value_roundoff(b)) + 1e-4;

    return !(fabs(a->norm - b->norm) > slack * b->norm && isfinite(a->norm - b->norm)) &&
           !(fabs(a->mean - b->mean) > slack * (fabs(b->mean) + value_rms(b) / 16) + 0x1p-24);
}

static uint32_t identities_find(const struct identities *identities, const struct trace *trace, uint32_t index)
{
    const struct value_pair *value = &trace->values[index];
    const struct value *profile = profile_in(identities, value);
    uint32_t candidate = slot_of(identities, value)->value - 1, found = NO_INDEX;

    for (size_t i = 0; candidate != NO_INDEX && i < NAMESAKES_MAX; i++, candidate = identities->earlier[candidate]) {
        const struct value *other = profile_in(identities, &trace->values[candidate]);

        if (other->form->count != profile->form->count || !sums_agree(profile, other))
            continue;
        if (values_repeat(value, &trace->values[candidate]))
            return candidate;
        if (found == NO_INDEX)
            found = candidate;
    }
    return found;
}

static bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

bool values_repeat(const struct value_pair *a, const struct value_pair *b)
{
    if (!value_has_extremes(a->target))
        return str_equal(value_checksum(a->target), value_checksum(b->target));
    return a->target->form->count == b->target->form->count && same_number(a->target->max, b->target->max) &&
           same_number(a->target->min, b->target->min) && sums_agree(a->target, b->target);
}

static bool has_identity(const struct value_pair *value)
{
    return value->content != CONTENT_OTHER &&
           (value_has_extremes(value_reference(value)) || value_checksum(value->target).len);
}

static bool shares_extreme(double number, const struct value *whole)
{
    /* Whole numbers, such as a probability of 1, are shared by chance. */
    return (fabs(number) == fabs(whole->max) || fabs(number) == fabs(whole->min)) && number != floor(number);
}

static uint32_t find_whole(const struct finder *finder, const struct value_pair *part)
{
    const struct value *profile = value_reference(part);

    for (size_t i = 1; part->content == CONTENT_FLOATS && i <= MIN(finder->recent_count, RECENT_OUTPUTS); i++) {
        uint32_t index = finder->recent[(finder->recent_count - i) % RECENT_OUTPUTS];
        const struct value *whole = value_reference(&finder->flow.trace->values[index]);

        if (shares_extreme(profile->max, whole) || shares_extreme(profile->min, whole))
            return index;
    }
    return NO_INDEX;
}

static bool is_receive_buffer(const struct call_pair *call, const struct value_pair *value)
{
    struct p2p_op p2p;

    if (value->target->form->leaf->p2p.kind != PY_NONE)
        return p2p_op_read(&value->target->form->leaf->p2p, &p2p) && !p2p.sends;
    return str_ends_with(call->target->callee->label, STR("recv")) &&
           !str_contains(call->target->callee->label, STR("send"));
}

/* The dumper records some receives before they have ended, so the tensor first shows where it is used. */
static void await_arrival(struct finder *finder, const struct call_pair *call, uint32_t index)
{
    const struct value_pair *value = &finder->flow.trace->values[index];
    struct link *link = &finder->flow.links[index];

    if (value_is_output(value)) {
        if (flow_op(&finder->flow, link->call)->exchange && link->source != NO_INDEX && is_receive_buffer(call, value))
            finder->awaited[finder->awaited_count++ % AWAITED_MAX] = index + 1;
        return;
    }
    for (size_t i = 0; link->source == NO_INDEX && !link->is_parameter && i < MIN(finder->awaited_count, AWAITED_MAX);
         i++) {
        uint32_t *buffer = &finder->awaited[(finder->awaited_count - 1 - i) % AWAITED_MAX];

        if (*buffer && finder->flow.trace->values[*buffer - 1].target->form->count == value->target->form->count &&
            !flow_may_hold_garbage(&finder->flow, index)) {
            link->source = *buffer - 1;
            link->is_part = link->is_arrival = true;
            *buffer = 0;
        }
    }
}

static void remember(struct finder *finder, uint32_t index)
{
    const struct trace *trace = finder->flow.trace;

    if (trace->values[index].golden)
        identities_add(&finder->golden, trace, index);
    if (finder->needs_target)
        identities_add(&finder->target, trace, index);
}

static void link_value(struct finder *finder, const struct call_pair *call, uint32_t index)
{
    const struct trace *trace = finder->flow.trace;
    const struct value_pair *value = &trace->values[index];
    struct link *links = finder->flow.links, *link = &links[index];
    bool is_api = flow_op(&finder->flow, link->call) != &op_module, is_output = value_is_output(value);

    if (value->golden)
        link->source = identities_find(&finder->golden, trace, index);
    if (finder->needs_target && (link->source == NO_INDEX || !values_repeat(value, &trace->values[link->source]))) {
        uint32_t in_target = identities_find(&finder->target, trace, index);
        if (in_target != NO_INDEX && (!value->golden || !trace->values[in_target].golden))
            link->source = in_target;
    }
    bool is_new = link->source == NO_INDEX || !values_repeat(value, &trace->values[link->source]) ||
                  (value->golden && !trace->values[link->source].golden);
    if (!is_output)
        link->is_parameter =
            is_new ? identities_find(&finder->parameters, trace, index) != NO_INDEX : links[link->source].is_parameter;
    await_arrival(finder, call, index);
    if (link->source == NO_INDEX && !link->is_parameter && !(is_output && is_api)) {
        link->source = find_whole(finder, value);
        link->is_part = link->source != NO_INDEX;
    }
    if (is_new || (is_output && is_api))
        remember(finder, index);
    if (is_output && is_new) {
        finder->recent[finder->recent_count++ % RECENT_OUTPUTS] = index;
    } else if (!is_output && is_api && call->target->phase == PHASE_FORWARD) {
        struct link *used = link->source == NO_INDEX ? link : &links[link->source];
        link->previous_use = used->last_use;
        used->last_use = index;
    }
}

static void find_parameters(struct arena *arena, struct finder *finder)
{
    const struct trace *trace = finder->flow.trace;
    size_t count = 0;

    for (uint32_t i = 0; i < trace->value_count; i++)
        count += trace->values[i].target->place->section == SECTION_PARAMETERS;
    finder->parameters = identities_create(arena, count, trace->value_count, false);
    for (uint32_t i = 0; i < trace->value_count; i++)
        if (trace->values[i].target->place->section == SECTION_PARAMETERS && has_identity(&trace->values[i]) &&
            identities_find(&finder->parameters, trace, i) == NO_INDEX)
            identities_add(&finder->parameters, trace, i);
}

struct flow flow_find(struct arena *arena, const struct trace *trace)
{
    struct finder finder = {.flow = {trace, arena_alloc(arena, (trace->value_count + 1) * sizeof(struct link)),

                                     ARENA_ARRAY(arena, uint32_t, trace->call_count + 1), false}};
    struct flow *flow = &finder.flow;

    memset(flow->backward, 0xff, trace->call_count * sizeof *flow->backward);
    for (uint32_t i = 0; i < trace->call_count && !flow->has_apis; i++)
        flow->has_apis = !call_is_module(trace->calls[i].target);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *call = &trace->calls[i];

        finder.needs_target |= !call->golden;
        if (call->target->phase == PHASE_BACKWARD && call->forward != NO_INDEX)
            flow->backward[call->forward] = i;
    }
    finder.golden = identities_create(arena, trace->value_count, trace->value_count, false);
    if (finder.needs_target)
        finder.target = identities_create(arena, trace->value_count, trace->value_count, true);
    find_parameters(arena, &finder);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *call = &trace->calls[i];

        for (uint32_t index = call->first_value; index < call->first_value + call->value_count; index++) {
            flow->links[index] = (struct link){i, NO_INDEX, NO_INDEX, NO_INDEX, false, false, false};
            if (has_identity(&trace->values[index]))
                link_value(&finder, call, index);
        }
    }
    return *flow;
}

uint32_t flow_producer(const struct flow *flow, uint32_t value)
{
    /* A cast or a slice is first seen as an input, which in turn has a source. */
    for (size_t i = 0; i < NAMESAKES_MAX && (value = flow->links[value].source) != NO_INDEX; i++)
        if (value_is_output(&flow->trace->values[value]))
            return flow->links[value].call;
    return NO_INDEX;
}

bool flow_may_hold_garbage(const struct flow *flow, uint32_t value)
{
    return value_garbage(flow->trace->calls[flow->links[value].call].target, flow->trace->values[value].target) ==
           GARBAGE_IGNORED;
}

const struct value_pair *call_floats(const struct trace *trace, const struct call_pair *call, bool output, size_t n)
{
    /* Operands come first and results last, so a call with a long list of tensors costs no more than another. */
    enum { REACH = 24 };
    const struct value_pair *value = trace->values + call->first_value, *end = value + call->value_count;

    if (call->value_count > REACH && output)
        value = end - REACH;
    else if (call->value_count > REACH)
        end = value + REACH;
    for (; value < end; value++)
        if (value->content == CONTENT_FLOATS && value_is_output(value) == output && n-- == 0)
            return value;
    return NULL;
}
