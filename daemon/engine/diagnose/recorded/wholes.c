#include "engine/diagnose/recorded/wholes.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/formats/spelling.h"

struct parameter_lister {
    struct arena *arena;
    struct map by_name;
    struct model_parameter *items;
    size_t count, capacity;
};

static void list_part(struct parameter_lister *lister, struct str name, struct parameter_part part)
{
    bool added;
    struct map_entry *entry = map_put(&lister->by_name, name, &added);

    if (added) {
        struct str module = name;

        str_pop_last(&module);
        lister->items =
            arena_make_room(lister->arena, lister->items, lister->count, &lister->capacity, sizeof *lister->items);
        lister->items[entry->number = lister->count++] = (struct model_parameter){name, module, .gradient_error = -1};
        for (enum side side = 0; side < SIDE_COUNT; side++) /* Loops add to it, which NULL does not allow. */
            lister->items[entry->number].parts[side].items = ARENA_ARRAY(lister->arena, struct parameter_part, 0);
    }
    assert(lister->items);
    struct parameter_parts *parts = &lister->items[entry->number].parts[part.rank->side];
    parts->items = arena_make_room(lister->arena, parts->items, parts->count, &parts->capacity, sizeof *parts->items);
    parts->items[parts->count++] = part;
}

struct model_parameter *parameters_list(const struct recorded_step *step, enum listed which, size_t *count)
{
    struct parameter_lister lister = {.arena = step->arena};

    map_init(&lister.by_name, step->arena, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (struct recorded_rank *rank = step->sides[side].items;
             rank < step->sides[side].items + step->sides[side].count; rank++) {
            const struct recording *recording = rank->recording;

            for (size_t i = 0; which == LISTED_WEIGHTS && i < recording->parameter_count; i++)
                list_part(&lister, rank->names[i], (struct parameter_part){rank, &recording->parameters[i]});
            for (size_t i = 0; which != LISTED_WEIGHTS && i < recording->kept_count; i++)
                if (recording->kept[i].is_average == (which == LISTED_AVERAGES))
                    list_part(&lister, module_plain_path(step->arena, recording->kept[i].name),
                              (struct parameter_part){rank, &recording->kept[i]});
        }
    }
    *count = lister.count;
    return lister.items;
}

static void add_part(struct whole_tensor *whole, const struct parameter_part *part,
                     const struct recorded_tensor *tensor)
{
    whole->first = whole->first ? whole->first : part;
    for (size_t i = 0; i < SKETCH_SIZE; i++)
        whole->sketch[i] += tensor->sketch[i];
    whole->norm = hypot(whole->norm, tensor->value.norm);
    whole->max = fmax(whole->max, tensor->value.max);
    whole->min = fmin(whole->min, tensor->value.min);
    whole->count += tensor->value.form->count;
    whole->roundoff = value_roundoff(&tensor->value);
}

static const struct recorded_tensor *tensor_at(const struct parameter_part *part, enum parameter_moment moment)
{
    const struct recorded_tensor *tensor = part->parameter->tensors[moment];

    return tensor && tensor->sketch ? tensor : NULL;
}

static uint64_t largest_count(const struct model_parameter *parameter)
{
    uint64_t count = 0;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        for (size_t i = 0; i < parameter->parts[side].count; i++)
            if (tensor_at(&parameter->parts[side].items[i], MOMENT_START))
                count = MAX(count, tensor_at(&parameter->parts[side].items[i], MOMENT_START)->shard.whole_count);
    return count;
}

/* FullyShardedDataParallel flattens a matrix, which gives it another sketch. */
static bool is_flattened(const struct model_parameter *parameter, const struct recorded_tensor *tensor)
{
    for (enum side side = 0; tensor->value.form->shape.dims == 1 && side < SIDE_COUNT; side++) {
        const struct recorded_tensor *other =
            parameter->parts[side].count ? tensor_at(parameter->parts[side].items, MOMENT_START) : NULL;

        if (other && other->value.form->shape.dims > 1 &&
            other->value.form->count > other->value.form->shape.sizes[other->value.form->shape.dims - 1])
            return true;
    }
    return false;
}

/* Each slice is on equally many ranks, so their squares add up to a multiple of the whole's. */
static void add_unplaced_slices(struct whole_tensor *whole, const struct parameter_parts *parts,
                                enum parameter_moment moment, uint64_t needed)
{
    uint64_t total = 0;

    for (size_t i = 0; i < parts->count; i++)
        total += tensor_at(&parts->items[i], moment) ? tensor_at(&parts->items[i], moment)->value.form->count : 0;
    for (size_t i = 0; total % needed == 0 && i < parts->count; i++)
        if (tensor_at(&parts->items[i], moment))
            add_part(whole, &parts->items[i], tensor_at(&parts->items[i], moment));
    whole->norm *= sqrt((double)needed / (double)MAX(total, 1));
    whole->count = needed;
}

struct whole_tensor parameter_whole(const struct model_parameter *parameter, enum side side,
                                    enum parameter_moment moment, size_t copy)
{
    const struct parameter_parts *parts = &parameter->parts[side];
    struct whole_tensor whole = {.max = -INFINITY, .min = INFINITY, .is_ordered = true};
    const struct recorded_tensor *first = NULL;
    uint64_t needed = largest_count(parameter), total = 0;
    bool is_partial = false;

    for (size_t i = 0; i < parts->count; i++) {
        first = first ? first : tensor_at(&parts->items[i], moment);
        total += tensor_at(&parts->items[i], moment) ? tensor_at(&parts->items[i], moment)->value.form->count : 0;
    }
    if (!first || first->shard.part_count > (1U << 20))
        return whole;
    whole.is_ordered = !is_flattened(parameter, first);
    if (first->shard.whole_count < needed && total % needed == 0) {
        whole.is_ordered = false;
        if (copy == 0)
            add_unplaced_slices(&whole, parts, moment, needed);
        return whole;
    }
    size_t *seen = xcalloc(first->shard.part_count, sizeof *seen), found = 0;
    for (const struct parameter_part *part = parts->items; part < parts->items + parts->count; part++) {
        const struct recorded_tensor *tensor = tensor_at(part, moment);

        if (!tensor || tensor->shard.part >= first->shard.part_count || seen[tensor->shard.part]++ != copy)
            continue;
        add_part(&whole, part, tensor);
        whole.parts += str_hash(STR_BYTES(tensor->shard.part));
        is_partial |= value_is_unfinished(&tensor->value);
        found++;
    }
    free(seen);
    /* A rank's shard may be empty, and then it has no numbers. */
    if (found == first->shard.part_count || (!is_partial && whole.count == first->shard.whole_count)) {
        whole.parts = 0;
        whole.count = first->shard.whole_count;
    }
    if (is_partial)
        whole.norm = NAN;
    return whole;
}
