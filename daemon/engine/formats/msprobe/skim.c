/* Like the grammar's, the functions here start at a token and return where it ends. NULL gives the op up. */
#include "engine/formats/msprobe/skim.h"

#include "engine/formats/msprobe/leaf.h"

#include <stdlib.h>

enum { LIST_DEPTH_MAX = 16, MEMBERS_MAX = 16 };

_Static_assert(2 * LIST_DEPTH_MAX + CACHED_LEAF_SIZE_MAX / 2 < PYJSON_DEPTH_MAX, "a cached leaf is never too deep");

struct skim {
    struct skimmer *skimmer;
    struct flattener *flattener;
    struct syntax *syntax;
    struct call *op;
    /* The values under each of the op's keys, which the file has in any order. */
    struct part {
        bool is_present;
        size_t start, end;
    } parts[KEY_GRADIENTS + 1];
};

void skimmer_init(struct skimmer *skimmer, struct flattener *flattener)
{
    *skimmer = (struct skimmer){.flattener = flattener};
    leaf_cache_init(&skimmer->cache, &flattener->scratch);
}

void skimmer_fini(struct skimmer *skimmer)
{
    free(skimmer->new_leaves.items);
}

static const char *skim_leaf(struct skim *skim, const struct path *path, const char *at, unsigned depth)
{
    struct value *value = VECTOR_GROW(skim->flattener->values);
    const char *end = path->names_a_peer ? NULL : leaf_cache_read(&skim->skimmer->cache, skim->syntax, at, value);

    value->place = &path->place;
    if (end)
        return end;
    struct new_leaf *leaf = VECTOR_GROW(skim->skimmer->new_leaves);
    const struct pyval *fields;
    end = syntax_value(skim->syntax, at, depth, &leaf->json);
    if (!end || !json_is_leaf(&leaf->json, &fields) || (leaf->json.kind == PY_DICT && fields != &leaf->json))
        return NULL;
    leaf->index = skim->flattener->values.count - 1;
    leaf->path = path;
    leaf->text = (struct str){at, (size_t)(end - at)};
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

static const char *skim_leaves(struct skim *skim, struct path *path, const char *at, unsigned depth)
{
    if (path->place.suffix.len > NAME_SIZE_MAX || depth > LIST_DEPTH_MAX)
        return NULL;
    if (*at != '[')
        return skim_leaf(skim, path, at, depth);
    at = syntax_skip_space(at + 1);
    for (uint32_t i = 0; at && *at != ']'; i++)
        at = skip_separator(skim_leaves(skim, flattener_item_path(skim->flattener, path, i), at, depth + 1), ']');
    return at ? at + 1 : NULL;
}

/* Keyword arguments, parameters or gradients. An object with one of `leaf_keys` may itself be a leaf. */
static const char *skim_members(struct skim *skim, struct path *path, const char *at, unsigned depth)
{
    static const struct str leaf_keys[] = {STR_INIT("type"), STR_INIT("class_type")};
    struct str names[MEMBERS_MAX];

    at = syntax_skip_space(at + 1);
    for (uint32_t i = 0; at && *at != '}'; i++) {
        if (i == MEMBERS_MAX || !(at = syntax_key(skim->syntax, at, &names[i])) || str_is_one_of(names[i], names, i) ||
            str_is_one_of(names[i], leaf_keys, ARRAY_LEN(leaf_keys)))
            return NULL;
        struct path *member = flattener_member_path(skim->flattener, path, i, names[i]);
        at = skip_separator(skim_leaves(skim, member, at, depth + 1), '}');
    }
    return at ? at + 1 : NULL;
}

static const char *skim_part(struct skim *skim, enum op_key key, const char *at, unsigned depth)
{
    struct part *part = &skim->parts[key];

    if (part->is_present)
        return NULL;
    part->is_present = true;
    part->start = skim->flattener->values.count;
    at = (*at == '{' ? skim_members : skim_leaves)(skim, skim->flattener->roots[key], at, depth);
    part->end = skim->flattener->values.count;
    return at;
}

static const char *skim_parts(struct skim *skim, const char *at, unsigned depth)
{
    for (at = syntax_skip_space(at + 1); at && *at != '}'; at = skip_separator(at, '}')) {
        struct str name;
        struct pyval ignored;
        enum op_key key;

        at = syntax_key(skim->syntax, at, &name);
        if (at)
            at = op_key_named(name, &key) ? skim_part(skim, key, at, depth + 1)
                                          : syntax_value(skim->syntax, at, depth + 1, &ignored);
    }
    return at ? at + 1 : NULL;
}

static void read_new_leaves(struct skim *skim, const struct part *part)
{
    struct skimmer *skimmer = skim->skimmer;

    for (size_t i = 0; i < skimmer->new_leaves.count; i++) {
        const struct new_leaf *leaf = &skimmer->new_leaves.items[i];
        const struct pyval *json = leaf->json.kind == PY_DICT ? &leaf->json : NULL;
        struct value *value = &skim->flattener->values.items[leaf->index];

        if (leaf->index < part->start || leaf->index >= part->end)
            continue;
        forms_read_leaf(&skim->flattener->forms, (struct leaf_source){json, NULL, leaf->path->names_a_peer}, value);
        value->place = &leaf->path->place;
        if (!leaf->path->names_a_peer)
            leaf_cache_learn(&skimmer->cache, skim->syntax, leaf->text, json, value);
    }
}

static void keep_values(struct skim *skim)
{
    struct flattener *flattener = skim->flattener;
    struct value *values = arena_alloc(flattener->arena, flattener->values.count * sizeof *values);

    skim->op->values = values;
    skim->op->value_count = flattener->values.count;
    for (const struct part *part = skim->parts; part < skim->parts + ARRAY_LEN(skim->parts); part++) {
        if (part->start == part->end)
            continue;
        read_new_leaves(skim, part);
        memcpy(values, flattener->values.items + part->start, (part->end - part->start) * sizeof *values);
        values += part->end - part->start;
    }
}

static const char *skim_text(void *context, struct syntax *syntax, const char *at, unsigned depth)
{
    struct skim *skim = context;

    if (*at != '{')
        return NULL;
    skim->syntax = syntax;
    at = skim->op->phase == PHASE_GRADIENTS ? skim_part(skim, KEY_GRADIENTS, at, depth) : skim_parts(skim, at, depth);
    if (at)
        keep_values(skim);
    return at;
}

bool skim_op(struct skimmer *skimmer, struct pyjson *reader, struct call *call)
{
    struct skim skim = {.skimmer = skimmer, .flattener = skimmer->flattener, .op = call};

    skimmer->flattener->values.count = skimmer->new_leaves.count = 0;
    return call->phase != PHASE_DEBUG && pyjson_try(reader, skim_text, &skim);
}
