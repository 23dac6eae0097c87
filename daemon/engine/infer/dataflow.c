#include "engine/infer/dataflow.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "engine/infer/garbage.h"

/* How many tensors with the same extremes are told apart by their norms, how many of the latest outputs may have given
 * a part, and how many receives may be under way. */
enum { LOOKALIKES_MAX = 8, RECENT_OUTPUTS = 16, AWAITED_MAX = 4 };

struct tensor_entry {
    uint32_t value, earlier;
};

/* From a tensor's key to the latest value that has it, and from there to earlier ones. Entry 0 stands for none. */
struct tensor_index {
    struct key_slot {
        uint32_t key, entry;
    } * slots;
    size_t slot_count, key_count;
    VECTOR(struct tensor_entry) entries;
    bool prefers_golden;
};

struct inference {
    struct dataflow_input input;
    struct link *links;
    struct tensor_index golden, own, parameters;
    struct known_tensor {
        const struct value *value; /* NULL in a free place. */
        uint32_t index;
    } recent[RECENT_OUTPUTS], awaited[AWAITED_MAX];
    size_t recent_count, awaited_count;
};

static struct value_sides sides_of(const struct inference *inference, uint32_t value)
{
    return inference->input.sides_of(inference->input.context, value);
}

static const struct value *side(struct value_sides sides, bool prefers_golden)
{
    return prefers_golden && sides.golden ? sides.golden : sides.own;
}

static bool can_be_known(struct value_sides sides)
{
    return sides.own->form->dtype != DTYPE_UNKNOWN &&
           (value_has_extremes(side(sides, true)) || value_checksum(sides.own).len);
}

static uint32_t key_of(const struct value *value)
{
    /* Adding 0.0 turns -0.0 into 0.0. */
    double facts[] = {(double)value->form->count, value->max + 0.0, value->min + 0.0, value_roundoff(value) > 0};

    return (uint32_t)str_hash(value_has_extremes(value) ? STR_BYTES(facts) : value_checksum(value));
}

/* The key's slot, or the free one where it belongs. */
static struct key_slot *slot_of(const struct tensor_index *index, uint32_t key)
{
    for (size_t at = key;; at++) {
        struct key_slot *slot = &index->slots[at & (index->slot_count - 1)];

        if (!slot->entry || slot->key == key)
            return slot;
    }
}

static void index_grow(struct tensor_index *index)
{
    struct key_slot *old = index->slots;
    size_t old_count = index->slot_count;

    index->slot_count = MAX(2 * old_count, 1024);
    index->slots = xcalloc(index->slot_count, sizeof *index->slots);
    for (size_t i = 0; i < old_count; i++)
        if (old[i].entry)
            *slot_of(index, old[i].key) = old[i];
    free(old);
}

static void index_add(struct tensor_index *index, struct value_sides sides, uint32_t value)
{
    uint32_t key = key_of(side(sides, index->prefers_golden));

    if (3 * index->key_count >= 2 * index->slot_count)
        index_grow(index);
    struct key_slot *slot = slot_of(index, key);
    index->key_count += !slot->entry;
    VECTOR_PUSH(index->entries, (struct tensor_entry){value, slot->entry});
    *slot = (struct key_slot){key, (uint32_t)index->entries.count};
}

static void index_fini(struct tensor_index *index)
{
    free(index->slots);
    free(index->entries.items);
}

/* Norms and means are summed in another order after a transpose, and rounded anew after a cast. */
static bool sums_agree(const struct value *a, const struct value *b)
{
    if (a->norm == b->norm && a->mean == b->mean)
        return true;
    double slack = 2.5 * MAX(value_roundoff(a), value_roundoff(b)) + 1e-4;

    return !(fabs(a->norm - b->norm) > (slack + value_norm_loss(b)) * b->norm && isfinite(a->norm - b->norm)) &&
           (a->mean == b->mean || !(fabs(a->mean - b->mean) > slack * (fabs(b->mean) + value_rms(b) / 16) + 0x1p-24));
}

static bool same_number(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

bool values_are_same_tensor(const struct value *a, const struct value *b)
{
    if (!value_has_extremes(a))
        return str_equal(value_checksum(a), value_checksum(b));
    return a->form->count == b->form->count && same_number(a->max, b->max) && same_number(a->min, b->min) &&
           sums_agree(a, b);
}

struct source {
    uint32_t value; /* Or NO_INDEX. */
    bool is_same;   /* In the dump itself, and not only on the golden side. */
    bool has_golden;
};

/* The latest value that is the same tensor, or else the latest that is so on the index's side. */
static struct source index_find(const struct inference *inference, const struct tensor_index *index,
                                struct value_sides sides)
{
    const struct value *wanted = side(sides, index->prefers_golden);
    uint32_t entry = index->key_count ? slot_of(index, key_of(wanted))->entry : 0;
    struct source found = {.value = NO_INDEX};

    for (size_t i = 0; entry && i < LOOKALIKES_MAX && !found.is_same; i++) {
        struct tensor_entry candidate = index->entries.items[entry - 1];
        struct value_sides theirs = sides_of(inference, candidate.value);
        const struct value *other = side(theirs, index->prefers_golden);

        entry = candidate.earlier;
        if (other->form->count != wanted->form->count || !sums_agree(wanted, other))
            continue;
        bool is_same = values_are_same_tensor(sides.own, theirs.own);
        if (is_same || found.value == NO_INDEX)
            found = (struct source){candidate.value, is_same, theirs.golden != NULL};
    }
    return found;
}

/* The dump's own statistics count only where one of the two values has no golden side. */
static struct source find_source(const struct inference *inference, struct value_sides sides)
{
    struct source in_golden =
        sides.golden ? index_find(inference, &inference->golden, sides) : (struct source){.value = NO_INDEX};

    if (in_golden.is_same)
        return in_golden;
    struct source in_own = index_find(inference, &inference->own, sides);
    return in_own.value != NO_INDEX && !(sides.golden && in_own.has_golden) ? in_own : in_golden;
}

static bool shares_extreme(double number, const struct value *whole)
{
    /* Whole numbers, such as a probability of 1, are shared by chance. */
    return (fabs(number) == fabs(whole->max) || fabs(number) == fabs(whole->min)) && number != floor(number);
}

static void link_to_whole(const struct inference *inference, struct link *link, const struct value *part)
{
    for (size_t i = 1; i <= MIN(inference->recent_count, RECENT_OUTPUTS) && !link->is_part; i++) {
        struct known_tensor whole = inference->recent[(inference->recent_count - i) % RECENT_OUTPUTS];

        link->is_part = shares_extreme(part->max, whole.value) || shares_extreme(part->min, whole.value);
        link->source = link->is_part ? whole.index : NO_INDEX;
    }
}

/* The dumper records some receives before they have ended, so the tensor first shows where it is used. */
static void link_to_receive(struct inference *inference, struct link *link, const struct call *call,
                            const struct value *value)
{
    for (size_t i = 1; i <= MIN(inference->awaited_count, AWAITED_MAX) && !link->is_arrival; i++) {
        struct known_tensor *buffer = &inference->awaited[(inference->awaited_count - i) % AWAITED_MAX];

        if (buffer->value && buffer->value->form->count == value->form->count &&
            value_garbage(call, value) != GARBAGE_IGNORED) {
            link->source = buffer->index;
            link->is_part = link->is_arrival = true;
            buffer->value = NULL;
        }
    }
}

static void link_value(struct inference *inference, const struct call *call, struct value_sides sides, uint32_t index)
{
    struct link *links = inference->links, *link = &links[index];
    struct source source = find_source(inference, sides);
    bool is_api = (inference->input.has_apis ? call->callee->op : call->callee->class_op) != &op_module;
    bool is_output = sides.own->place->section >= SECTION_OUTPUT, is_made = is_output && is_api;
    bool is_new = !source.is_same || (sides.golden && !source.has_golden);

    link->source = source.value;
    if (!is_output)
        link->is_parameter = is_new ? index_find(inference, &inference->parameters, sides).value != NO_INDEX
                                    : links[source.value].is_parameter;
    if (link->source == NO_INDEX && !link->is_parameter && !is_output)
        link_to_receive(inference, link, call, sides.own);
    if (link->source == NO_INDEX && !link->is_parameter && !is_made && value_roundoff(sides.own) > 0)
        link_to_whole(inference, link, side(sides, true));

    if ((is_new || is_made) && sides.golden)
        index_add(&inference->golden, sides, index);
    if ((is_new || is_made) && !inference->input.is_fully_paired)
        index_add(&inference->own, sides, index);
    if (is_output && is_new)
        inference->recent[inference->recent_count++ % RECENT_OUTPUTS] = (struct known_tensor){side(sides, true), index};
    if (is_output && source.value != NO_INDEX && value_is_received(call, sides.own))
        inference->awaited[inference->awaited_count++ % AWAITED_MAX] = (struct known_tensor){sides.own, index};
    if (!is_output && is_api && call->phase == PHASE_FORWARD) {
        struct link *used = link->source == NO_INDEX ? link : &links[link->source];

        link->previous_use = used->last_use;
        used->last_use = index;
    }
}

/* A module is listed after the calls that use its parameters, so those are collected first. Returns the value count. */
static uint32_t index_parameters(struct inference *inference)
{
    const struct dump *dump = inference->input.dump;
    uint32_t first = 0;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; first += call++->value_count) {
        for (uint32_t i = 0; call_is_module(call) && i < call->value_count; i++) {
            if (call->values[i].place->section != SECTION_PARAMETERS)
                continue;
            struct value_sides sides = sides_of(inference, first + i);
            if (can_be_known(sides) && index_find(inference, &inference->parameters, sides).value == NO_INDEX)
                index_add(&inference->parameters, sides, first + i);
        }
    }
    return first;
}

struct link *dataflow_infer(struct arena *arena, const struct dataflow_input *input)
{
    struct inference inference = {.input = *input, .golden.prefers_golden = true, .parameters.prefers_golden = true};
    uint32_t index = 0;

    assert(input->dump->call_count < 1 << 29);
    inference.links = arena_alloc(arena, ((size_t)index_parameters(&inference) + 1) * sizeof(struct link));
    for (uint32_t i = 0; i < input->dump->call_count; i++) {
        const struct call *call = &input->dump->calls[i];

        for (uint32_t end = index + call->value_count; index < end; index++) {
            struct value_sides sides = sides_of(&inference, index);

            inference.links[index] = (struct link){NO_INDEX, NO_INDEX, NO_INDEX, .call = i};
            if (can_be_known(sides))
                link_value(&inference, call, sides, index);
        }
    }
    index_fini(&inference.golden);
    index_fini(&inference.own);
    index_fini(&inference.parameters);
    return inference.links;
}
