/* Finds the borders that both runs have, and sorts their tensors into the families and batches of tokens.h. */
#include "engine/diagnose/recorded/tokens.h"

#include <stdlib.h>

struct border_finder {
    struct recorded_step *step;
    struct map keys, occurrences, families, batches;
    VECTOR(struct border *) borders;
};

static uint64_t hash_rows_shape(struct shape shape)
{
    return str_hash((struct str){(const char *)shape.sizes, (shape.dims - 1) * sizeof *shape.sizes});
}

static bool has_comparable_rows(const struct value *value)
{
    return value_tensor(value) && value_tensor(value)->rows.count && !value_is_mask(value);
}

static struct border_key *key_of(struct border_finder *finder, const struct site *site, const char *role,
                                 uint32_t ordinal, const struct value *value)
{
    struct shape shape = value->form->shape;
    struct buffer text = {0};

    buffer_printf(&text, "%s %u %ju %.*s", role, ordinal, (uintmax_t)shape.sizes[shape.dims - 1], STR_ARG(site->key));
    struct map_entry *entry = map_put_copy(&finder->keys, buffer_str(&text), NULL);
    buffer_free(&text);
    if (!entry->pointer)
        entry->pointer =
            arena_copy(finder->step->arena, &(struct border_key){.text = entry->key}, sizeof(struct border_key));
    return entry->pointer;
}

/* Two experts may get equally many tokens, but not the same ones. They take them as a matrix, and have a number. */
static uint64_t hash_owner(struct str path, struct shape shape)
{
    for (struct str rest = path; shape.dims == 2 && rest.len; path = rest)
        if (str_is_digits(str_pop_last(&rest)))
            return str_hash(path);
    return 0;
}

static void add_border(struct border_finder *finder, struct border_key *key, struct recorded_rank *rank, uint32_t call,
                       const struct value *value)
{
    const struct border border = {key, rank, call, value, .shape = hash_rows_shape(value->form->shape)};
    const uint64_t occurrence[] = {(uintptr_t)key, rank->side, (uint64_t)rank->number, rank->scopes[call]->pass,
                                   border.shape};
    bool added;

    map_put_copy(&finder->occurrences, STR_BYTES(occurrence), &added);
    if (added)
        key->batches += str_hash(str_skip(STR_BYTES(occurrence), sizeof *occurrence)) ^
                        hash_owner(rank->scopes[call]->site->path, value->form->shape);
    key->sides |= BIT(rank->side);
    VECTOR_PUSH(finder->borders, arena_copy(finder->step->arena, &border, sizeof border));
}

/* Its gradient is then that of all who use the input. */
static bool is_passed_through(const struct call *call, const struct value *result)
{
    for (const struct value *value = call->values; value->place->section == SECTION_INPUT; value++)
        if (value_tensor(value) == value_tensor(result))
            return true;
    return false;
}

/* A result counts among those that have rows, so that a loss in front of the logits changes nothing. */
static void add_module(struct border_finder *finder, struct recorded_rank *rank, uint32_t index)
{
    const struct recorded_call *recorded = &rank->recording->calls[index];
    bool is_backward = recorded->stage == STAGE_BACKWARD, has_input = is_backward;
    const struct call *call = &rank->dump->calls[index],
                      *forward = is_backward ? &rank->dump->calls[recorded->forward] : call;
    const struct site *site = rank->scopes[index]->site;
    uint32_t ordinal = 0;

    for (const struct value *value = forward->values; value < forward->values + forward->value_count; value++) {
        if (value->place->section == SECTION_INPUT && !has_input && value_roundoff(value) > 0) {
            has_input = true;
            if (has_comparable_rows(value))
                add_border(finder, key_of(finder, site, "input", 0, value), rank, index, value);
        }
        if (value->place->section != SECTION_OUTPUT || !has_comparable_rows(value))
            continue;
        struct border_key *key = key_of(finder, site, "result", ordinal++, value);
        if (!is_backward)
            add_border(finder, key, rank, index, value);
        if (is_passed_through(forward, value))
            continue;
        for (const struct value *gradient = call->values; is_backward && gradient < call->values + call->value_count;
             gradient++) {
            if (gradient->place->index != value->place->index || !value_tensor(gradient) ||
                !value_tensor(gradient)->rows.count || !shape_equal(gradient->form->shape, value->form->shape))
                continue;
            struct border_key *own = key_of(finder, site, "gradient", ordinal - 1, gradient);
            own->result = key;
            add_border(finder, own, rank, index, gradient);
        }
    }
}

static bool is_shared(const struct border_key *key)
{
    return key->sides == (BIT(SIDE_TARGET) | BIT(SIDE_GOLDEN));
}

static void join_family(struct border_finder *finder, struct border_key *key)
{
    struct arena *arena = finder->step->arena;

    if (key->family || !is_shared(key) || (key->result && !key->result->family))
        return;
    struct map_entry *entry =
        map_put_copy(&finder->families, STR_BYTES((key->result ? key->result : key)->batches), NULL);
    struct token_family *family = key->family = entry->pointer =
        entry->pointer ? entry->pointer : ARENA_NEW(arena, struct token_family);
    family->keys = arena_make_room(arena, family->keys, family->key_count, &family->key_capacity, sizeof(void *));
    key->index = (uint32_t)family->key_count;
    family->keys[family->key_count++] = key;
}

static void join_batch(struct border_finder *finder, struct border *border)
{
    struct arena *arena = finder->step->arena;
    struct token_family *family = border->key->family;
    const struct recorded_tensor *tensor = value_tensor(border->value);
    uint32_t pass = border->rank->scopes[border->call]->pass, rows = tensor->rows.count;
    const uint64_t place[] = {(uintptr_t)family, (uintptr_t)border->rank, pass, border->shape, rows};
    struct map_entry *entry = map_put_copy(&finder->batches, STR_BYTES(place), NULL);
    struct batch_list *list = &family->batches[border->rank->side];

    if (!entry->pointer) {
        const struct token_batch batch = {family,
                                          border->rank,
                                          pass,
                                          rows,
                                          border->shape,
                                          ARENA_ARRAY(arena, const struct recorded_tensor *, family->key_count),
                                          ARENA_ARRAY(arena, struct token, rows),
                                          ARENA_ARRAY(arena, float, rows),
                                          .uses = ARENA_ARRAY(arena, uint8_t, rows)};

        list->items = arena_make_room(arena, list->items, list->count, &list->capacity, sizeof(void *));
        list->items[list->count++] = entry->pointer = arena_copy(arena, &batch, sizeof batch);
        list->row_count += rows;
    }
    border->batch = entry->pointer;
    if (!border->batch->tensors[border->key->index])
        border->batch->tensors[border->key->index] = tensor;
    border->batch->has_gradients |= border->key->result != NULL;
    if (border->rank->side == SIDE_TARGET) {
        border->next = state_of(border->rank, tensor)->borders;
        state_of(border->rank, tensor)->borders = border;
    }
}

void borders_find(struct recorded_step *step)
{
    struct border_finder finder = {.step = step};
    struct map *maps[] = {&finder.keys, &finder.occurrences, &finder.families, &finder.batches};

    for (size_t i = 0; i < ARRAY_LEN(maps); i++)
        map_init(maps[i], step->arena, 0);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (struct recorded_rank *rank = step->sides[side].items;
             rank < step->sides[side].items + step->sides[side].count; rank++) {
            rank->pass_partners = ARENA_ARRAY(step->arena, struct pass_partner *, rank->pass_count + 1);
            for (uint32_t i = 0; i < rank->dump->call_count; i++)
                if (call_is_module(&rank->dump->calls[i]) && rank->scopes[i] &&
                    !map_find(&rank->holds_parts, rank->scopes[i]->site->path))
                    add_module(&finder, rank, i);
        }
    }
    for (size_t i = 0; i < finder.borders.count; i++)
        join_family(&finder, finder.borders.items[i]->key);
    for (size_t i = 0; i < finder.borders.count; i++)
        if (finder.borders.items[i]->key->family)
            join_batch(&finder, finder.borders.items[i]);
    tokens_match(step, &finder.families);
    step->gradient_scale = 1;
    step->gradient_scale = gradient_scale_find(step, finder.borders.items, finder.borders.count);
    free(finder.borders.items);
}
