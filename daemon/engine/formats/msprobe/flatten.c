/* Recursion here follows a value's nesting, which the reader bounds (PYJSON_DEPTH_MAX). */
#include "engine/formats/msprobe/flatten.h"

#include <stdlib.h>

enum { LIST_DEPTH_MAX = 16, MEMBERS_MAX = 16 };

_Static_assert(2 * LIST_DEPTH_MAX + CACHED_LEAF_SIZE_MAX / 2 < PYJSON_DEPTH_MAX, "a cached leaf is never too deep");

/* The places met so far form a tree, so a value finds its place without building its name. */
struct place_node {
    struct place place;
    bool names_a_peer;
    struct place_node **items; /* By position in a list. */
    size_t item_count, item_capacity;
};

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

void flattener_init(struct flattener *flattener, struct arena *arena)
{
    *flattener = (struct flattener){.arena = arena};
    forms_init(&flattener->forms, arena, &flattener->scratch);
    leaf_cache_init(&flattener->leaves, &flattener->scratch);
    call_cache_init(&flattener->calls, &flattener->scratch);
    map_init(&flattener->members, &flattener->scratch, 0);
    for (enum op_key key = KEY_INPUT_ARGS; key <= KEY_DEBUG; key++) {
        flattener->roots[key] = ARENA_NEW(arena, struct place_node);
        flattener->roots[key]->place =
            (struct place){.suffix = op_keys[key].suffix, .key = key, .section = op_keys[key].section};
    }
}

void flattener_fini(struct flattener *flattener)
{
    forms_fini(&flattener->forms);
    buffer_free(&flattener->key);
    call_cache_fini(&flattener->calls);
    free(flattener->found.values.items);
    free(flattener->found.statistics.items);
    arena_free(&flattener->scratch);
}

static struct place_node *create_place(struct flattener *flattener, const struct place_node *parent, uint32_t index,
                                       struct str addition)
{
    static const struct str peers[] = {STR_INIT("src"), STR_INIT("dst"), STR_INIT("group_src"), STR_INIT("group_dst")};
    struct place_node *node = ARENA_NEW(flattener->arena, struct place_node);

    node->place = parent->place;
    node->place.suffix = arena_concat(flattener->arena, parent->place.suffix, addition);
    if (node->place.depth++ == 0)
        node->place.index = index;
    struct str rest = node->place.suffix;
    node->names_a_peer = str_is_one_of(str_pop_last(&rest), peers, ARRAY_LEN(peers));
    return node;
}

/* A list's items are met in order, so `index` is at most one past those that have a place. */
static inline struct place_node *item_place(struct flattener *flattener, struct place_node *list, uint32_t index)
{
    if (UNLIKELY(index == list->item_count)) {
        struct str addition =
            list->place.section == SECTION_GRADIENTS ? STR("") : arena_printf(&flattener->scratch, ".%u", index);

        list->items =
            arena_make_room(&flattener->scratch, list->items, index, &list->item_capacity, sizeof *list->items);
        list->items[list->item_count++] = create_place(flattener, list, index, addition);
    }
    return list->items[index];
}

static struct place_node *member_place(struct flattener *flattener, const struct place_node *object, uint32_t index,
                                       struct str name)
{
    struct buffer *key = &flattener->key;

    key->len = 0;
    buffer_add_bytes(key, &object, sizeof object);
    buffer_add_bytes(key, &index, sizeof index);
    size_t addition_at = key->len;
    buffer_add_char(key, '.');
    buffer_add(key, name);
    struct map_entry *entry = map_put_copy(&flattener->members, buffer_str(key), NULL);
    if (!entry->pointer) {
        struct place_node *node = create_place(flattener, object, index, str_skip(buffer_str(key), addition_at));
        if (object->place.depth == 0)
            node->place.name = str_skip(node->place.suffix, object->place.suffix.len + 1);
        node->place.in_object |= object->place.depth > 0;
        entry->pointer = node;
    }
    return entry->pointer;
}

static bool walk(struct flattener *flattener, struct place_node *node, const struct pyval *json)
{
    const struct pyval *fields;
    bool ok = true;

    if (node->place.suffix.len > NAME_SIZE_MAX)
        return false;
    if (json_is_leaf(json, &fields)) {
        struct leaf_source leaf = {fields, json->kind == PY_DICT && fields != json ? json : NULL, node->names_a_peer};
        struct value *value = VECTOR_GROW(flattener->found.values);

        forms_read_leaf(&flattener->forms, leaf, value);
        value->place = &node->place;
    } else if (json->kind == PY_LIST) {
        for (uint32_t i = 0; ok && i < json->count; i++)
            ok = walk(flattener, item_place(flattener, node, i), &json->items[i]);
    } else if (json->kind == PY_DICT) {
        for (uint32_t i = 0; ok && i < json->count; i++)
            ok = walk(flattener, member_place(flattener, node, i, json->members[i].key), &json->members[i].value);
    }
    return ok;
}

/* A file has a call's keys in any order, and the model in that of enum op_key. */
static void keep_values(struct flattener *flattener, struct call *call)
{
    const struct value *found = flattener->found.values.items;
    size_t count = call->value_count = flattener->found.values.count;
    struct value *kept = arena_copy(flattener->arena, found, count * sizeof *found);

    call->values = kept;
    for (enum op_key key = KEY_INPUT_ARGS; flattener->found.is_shuffled && key <= KEY_OUTPUT; key++)
        for (size_t i = 0; i < count; i++)
            if (found[i].place->key == key)
                *kept++ = found[i];
}

bool flatten_json(struct flattener *flattener, const struct pyval *json, struct call *call)
{
    bool ok = true;

    flattener->found.values.count = 0;
    if (call->phase == PHASE_GRADIENTS || call->phase == PHASE_DEBUG) {
        ok = walk(flattener, flattener->roots[call->phase == PHASE_DEBUG ? KEY_DEBUG : KEY_GRADIENTS], json);
    } else {
        for (enum op_key key = KEY_INPUT_ARGS; ok && key <= KEY_OUTPUT; key++) {
            const struct pyval *part = pyval_get(json, op_keys[key].key);
            ok = !part || walk(flattener, flattener->roots[key], part);
        }
    }
    keep_values(flattener, call);
    return ok;
}

/* Like the grammar's, the functions below start at a token and return where it ends. NULL gives the call up. */

static const char *skim_leaf(struct flattener *flattener, struct place_node *node, const char *at, unsigned depth)
{
    struct found_values *found = &flattener->found;
    struct syntax *syntax = flattener->syntax;
    struct found_statistics statistics = {.value = found->values.count};
    struct value *value = VECTOR_GROW(found->values);
    const char *end =
        node->names_a_peer ? NULL : leaf_cache_read(&flattener->leaves, syntax, at, value, &statistics.text);
    const struct pyval *fields;
    struct pyval json;

    value->place = &node->place;
    if (!end) {
        found->values.count--;
        if (!(end = syntax_value(syntax, at, depth, &json)) || !walk(flattener, node, &json))
            return NULL;
        if (!node->names_a_peer && json_is_leaf(&json, &fields) && (json.kind == PY_NONE || fields == &json))
            leaf_cache_learn(&flattener->leaves, syntax, (struct str){at, (size_t)(end - at)}, fields, value,
                             &statistics.text);
    }
    if (statistics.text.len)
        VECTOR_PUSH(found->statistics, statistics);
    return end;
}

/* From the end of an item or a member to the start of the next, or to `closer`. */
static inline const char *skip_separator(const char *at, char closer)
{
    if (!at)
        return NULL;
    at = syntax_skip_space(at);
    if (*at != ',')
        return *at == closer ? at : NULL;
    at = syntax_skip_space(at + 1);
    return *at == closer ? NULL : at;
}

static const char *skim_leaves(struct flattener *flattener, struct place_node *node, const char *at, unsigned depth)
{
    if (node->place.suffix.len > NAME_SIZE_MAX || depth > LIST_DEPTH_MAX)
        return NULL;
    if (*at != '[')
        return skim_leaf(flattener, node, at, depth);
    at = syntax_skip_space(at + 1);
    for (uint32_t i = 0; at && *at != ']'; i++)
        at = skip_separator(skim_leaves(flattener, item_place(flattener, node, i), at, depth + 1), ']');
    return at ? at + 1 : NULL;
}

/* Keyword arguments, parameters or gradients. An object with one of `leaf_keys` may itself be a leaf. */
static const char *skim_members(struct flattener *flattener, struct place_node *node, const char *at, unsigned depth)
{
    static const struct str leaf_keys[] = {STR_INIT("type"), STR_INIT("class_type")};
    struct str names[MEMBERS_MAX];

    at = syntax_skip_space(at + 1);
    for (uint32_t i = 0; at && *at != '}'; i++) {
        if (i == MEMBERS_MAX || !(at = syntax_key(flattener->syntax, at, &names[i])) ||
            str_is_one_of(names[i], names, i) || str_is_one_of(names[i], leaf_keys, ARRAY_LEN(leaf_keys)))
            return NULL;
        at = skip_separator(skim_leaves(flattener, member_place(flattener, node, i, names[i]), at, depth + 1), '}');
    }
    return at ? at + 1 : NULL;
}

static const char *skim_part(struct flattener *flattener, enum op_key key, const char *at, unsigned depth)
{
    return (*at == '{' ? skim_members : skim_leaves)(flattener, flattener->roots[key], at, depth);
}

/* False unless it is a key under which a forward or backward call has values. */
static inline bool key_named(struct str name, enum op_key *key)
{
#pragma GCC unroll 5
    for (*key = KEY_INPUT_ARGS; *key <= KEY_OUTPUT; ++*key)
        if (name.len == op_keys[*key].key.len && memcmp(name.data, op_keys[*key].key.data, op_keys[*key].key.len) == 0)
            return true;
    return false;
}

static const char *skim_parts(struct flattener *flattener, const char *at, unsigned depth)
{
    unsigned keys_seen = 0;

    for (at = syntax_skip_space(at + 1); at && *at != '}'; at = skip_separator(at, '}')) {
        struct str name;
        struct pyval ignored;
        enum op_key key;

        if (!(at = syntax_key(flattener->syntax, at, &name)))
            return NULL;
        if (key_named(name, &key)) {
            at = keys_seen & BIT(key) ? NULL : skim_part(flattener, key, at, depth + 1);
            flattener->found.is_shuffled |= keys_seen > BIT(key);
            keys_seen |= BIT(key);
        } else {
            at = syntax_value(flattener->syntax, at, depth + 1, &ignored);
        }
    }
    return at ? at + 1 : NULL;
}

static const char *skim_call(void *context, struct syntax *syntax, const char *at, unsigned depth)
{
    struct flattener *flattener = context;
    bool of_gradients = flattener->phase == PHASE_GRADIENTS;
    const char *end = call_cache_read(&flattener->calls, syntax, at, of_gradients, &flattener->found);

    if (end)
        return end;
    flattener->syntax = syntax;
    if (*at == '{')
        end = of_gradients ? skim_part(flattener, KEY_GRADIENTS, at, depth) : skim_parts(flattener, at, depth);
    call_cache_learn(&flattener->calls, (struct str){at, end ? (size_t)(end - at) : 0}, of_gradients,
                     end ? &flattener->found : NULL);
    return end;
}

bool flatten_text(struct flattener *flattener, struct pyjson *reader, struct call *call)
{
    flattener->found.values.count = flattener->found.statistics.count = 0;
    flattener->phase = call->phase;
    flattener->found.is_shuffled = false;
    if (call->phase == PHASE_DEBUG || !pyjson_try(reader, skim_call, flattener))
        return false;
    keep_values(flattener, call);
    return true;
}
