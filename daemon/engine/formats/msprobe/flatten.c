/* Recursion here follows a value's nesting, which the reader bounds (PYJSON_DEPTH_MAX). */
#include "engine/formats/msprobe/flatten.h"

#include "engine/formats/msprobe/leaf.h"

#include <stdlib.h>

static const struct {
    struct str key, suffix;
    enum section section;
} op_keys[] = {
    [KEY_INPUT_ARGS] = {STR_INIT("input_args"), STR_INIT(".input"), SECTION_INPUT},
    [KEY_INPUT_KWARGS] = {STR_INIT("input_kwargs"), STR_INIT(".input"), SECTION_INPUT},
    [KEY_INPUT] = {STR_INIT("input"), STR_INIT(".input"), SECTION_INPUT},
    [KEY_PARAMETERS] = {STR_INIT("parameters"), STR_INIT(".parameters"), SECTION_PARAMETERS},
    [KEY_OUTPUT] = {STR_INIT("output"), STR_INIT(".output"), SECTION_OUTPUT},
    [KEY_GRADIENTS] = {STR_INIT(""), STR_INIT(""), SECTION_GRADIENTS},
    [KEY_DEBUG] = {STR_INIT(""), STR_INIT(""), SECTION_DEBUG},
};

bool op_key_named(struct str name, enum op_key *key)
{
    for (*key = KEY_INPUT_ARGS; *key <= KEY_OUTPUT; ++*key)
        if (str_equal(name, op_keys[*key].key))
            return true;
    return false;
}

void flattener_init(struct flattener *flattener, struct arena *arena)
{
    *flattener = (struct flattener){.arena = arena};
    forms_init(&flattener->forms, arena, &flattener->scratch);
    map_init(&flattener->named_paths, &flattener->scratch, 0);
    for (enum op_key key = KEY_INPUT_ARGS; key <= KEY_DEBUG; key++) {
        flattener->roots[key] = ARENA_NEW(arena, struct path);
        flattener->roots[key]->place =
            (struct place){.suffix = op_keys[key].suffix, .key = key, .section = op_keys[key].section};
    }
}

void flattener_fini(struct flattener *flattener)
{
    forms_fini(&flattener->forms);
    buffer_free(&flattener->path_key);
    free(flattener->values.items);
    arena_free(&flattener->scratch);
}

static struct path *create_path(struct flattener *flattener, const struct path *parent, uint32_t index,
                                struct str addition)
{
    static const struct str peers[] = {STR_INIT("src"), STR_INIT("dst"), STR_INIT("group_src"), STR_INIT("group_dst")};
    struct path *path = ARENA_NEW(flattener->arena, struct path);

    path->place = parent->place;
    path->place.suffix = arena_concat(flattener->arena, parent->place.suffix, addition);
    if (path->place.depth++ == 0)
        path->place.index = index;
    struct str rest = path->place.suffix;
    path->names_a_peer = str_is_one_of(str_pop_last(&rest), peers, ARRAY_LEN(peers));
    return path;
}

struct path *flattener_item_path(struct flattener *flattener, struct path *list, uint32_t index)
{
    if (index >= list->item_capacity) {
        size_t capacity = MAX((size_t)index * 2, 4);
        struct path **items = ARENA_ARRAY(&flattener->scratch, struct path *, capacity);
        for (size_t i = 0; i < list->item_capacity; i++)
            items[i] = list->items[i];
        list->items = items;
        list->item_capacity = capacity;
    }
    if (!list->items[index]) {
        struct buffer *addition = &flattener->path_key;
        addition->len = 0;
        if (list->place.section != SECTION_GRADIENTS)
            buffer_printf(addition, ".%u", index);
        list->items[index] = create_path(flattener, list, index, buffer_str(addition));
    }
    return list->items[index];
}

struct path *flattener_member_path(struct flattener *flattener, const struct path *object, uint32_t index,
                                   struct str name)
{
    struct buffer *key = &flattener->path_key;

    key->len = 0;
    buffer_add_bytes(key, &object, sizeof object);
    buffer_add_bytes(key, &index, sizeof index);
    size_t addition_at = key->len;
    buffer_add_char(key, '.');
    buffer_add(key, name);
    struct map_entry *entry = map_put_copy(&flattener->named_paths, buffer_str(key), NULL);
    if (!entry->pointer) {
        struct path *path = create_path(flattener, object, index, str_skip(buffer_str(key), addition_at));
        if (object->place.depth == 0)
            path->place.name = str_skip(path->place.suffix, object->place.suffix.len + 1);
        path->place.in_object |= object->place.depth > 0;
        entry->pointer = path;
    }
    return entry->pointer;
}

static void add_value(struct flattener *flattener, const struct path *path, const struct pyval *json,
                      const struct pyval *p2p)
{
    struct value value;

    forms_read_leaf(&flattener->forms, (struct leaf_source){json, p2p, path->names_a_peer}, &value);
    value.place = &path->place;
    VECTOR_PUSH(flattener->values, value);
}

static bool walk(struct flattener *flattener, struct path *path, const struct pyval *json)
{
    const struct pyval *fields;
    bool ok = true;

    if (path->place.suffix.len > NAME_SIZE_MAX)
        return false;
    if (json_is_leaf(json, &fields)) {
        add_value(flattener, path, fields, json->kind == PY_DICT && fields != json ? json : NULL);
    } else if (json->kind == PY_LIST) {
        for (uint32_t i = 0; ok && i < json->count; i++)
            ok = walk(flattener, flattener_item_path(flattener, path, i), &json->items[i]);
    } else if (json->kind == PY_DICT) {
        for (uint32_t i = 0; ok && i < json->count; i++)
            ok = walk(flattener, flattener_member_path(flattener, path, i, json->members[i].key),
                      &json->members[i].value);
    }
    return ok;
}

bool flatten_op(struct flattener *flattener, const struct pyval *json, struct call *call)
{
    bool ok = true;

    flattener->values.count = 0;
    if (call->phase == PHASE_GRADIENTS || call->phase == PHASE_DEBUG) {
        ok = walk(flattener, flattener->roots[call->phase == PHASE_DEBUG ? KEY_DEBUG : KEY_GRADIENTS], json);
    } else {
        for (enum op_key key = KEY_INPUT_ARGS; ok && key <= KEY_OUTPUT; key++) {
            const struct pyval *part = pyval_get(json, op_keys[key].key);
            ok = !part || walk(flattener, flattener->roots[key], part);
        }
    }
    call->value_count = flattener->values.count;
    call->values = arena_copy(flattener->arena, flattener->values.items, call->value_count * sizeof *call->values);
    return ok;
}
