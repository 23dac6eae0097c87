/* -cm and -dm, whose files are lines of "name in the target: name in the golden". */
#include <stdlib.h>

#include "engine/formats/spelling.h"
#include "engine/pair/mapping/mapping.h"
#include "engine/pair/mapping/needles.h"

/* `shape` completes "expected ...". */
static bool read_names(struct mapping *mapping, struct arena *arena, const char *shape, struct error *err)
{
    const struct yaml_file *file = mapping->file;

    if (!yaml_expect(file, &file->root, YAML_MAP, shape, err))
        return false;
    mapping->entries = ARENA_ARRAY(arena, struct mapping_entry, file->root.count);
    for (; mapping->count < file->root.count; mapping->count++) {
        const struct yaml_pair *pair = &file->root.pairs[mapping->count];
        struct mapping_entry *entry = &mapping->entries[mapping->count];
        /* '' removes a piece of text, while a value that is left out is a slip. */
        bool is_empty_text = pair->value.kind == YAML_TEXT && !pair->value.is_null && !pair->value.text.len;

        if (!is_empty_text && !yaml_expect(file, &pair->value, YAML_TEXT, "the name in the golden", err))
            return false;
        *entry = (struct mapping_entry){.line = pair->line, .from = pair->key, .to = pair->value.text};
        map_put(&mapping->index, pair->key, NULL)->pointer = entry;
    }
    return true;
}

bool read_cells(struct mapping *mapping, struct arena *arena, struct job_env *env, struct error *err)
{
    (void)env;
    if (!read_names(mapping, arena, "lines such as \"fc1.Dense: fc_in.Linear\"", err))
        return false;
    struct str *pieces = ARENA_ARRAY(arena, struct str, mapping->count);
    for (size_t i = 0; i < mapping->count; i++)
        pieces[i] = mapping->entries[i].from;
    mapping->pieces = needles_create(arena, pieces, mapping->count);
    return true;
}

/* The first entry, from `start` on, that occurs in the text. SIZE_MAX if none does. */
static size_t next_entry(const struct mapping *mapping, struct str text, size_t start)
{
    needle_hits hits = {0};
    size_t first = SIZE_MAX;

    needles_find(mapping->pieces, text, &hits);
    for (size_t i = 0; i < hits.count; i++)
        if (hits.items[i] >= start)
            first = MIN(first, hits.items[i]);
    free(hits.items);
    return first;
}

/* An entry for the whole text wins. Otherwise each in turn replaces its first occurrence in the text as it stands. */
static void rename_middle(struct translation *translation, struct mapping *mapping, size_t call, struct buffer *middle)
{
    struct mapping_entry *whole = map_get(&mapping->index, buffer_str(middle));
    size_t next = whole ? (size_t)(whole - mapping->entries) : next_entry(mapping, buffer_str(middle), 0);

    while (next < mapping->count) {
        struct mapping_entry *entry = &mapping->entries[next];
        size_t at = str_find(buffer_str(middle), entry->from), rest = middle->len - at - entry->from.len;

        buffer_reserve(middle, entry->to.len);
        memmove(middle->data + at + entry->to.len, middle->data + at + entry->from.len, rest);
        middle->len = at;
        buffer_add(middle, entry->to);
        middle->len += rest;
        VECTOR_PUSH(translation->renamings, (struct renaming){entry, call});
        next = whole ? SIZE_MAX : next_entry(mapping, buffer_str(middle), next + 1);
    }
}

void translate_cells(struct translation *translation, struct mapping *mapping)
{
    const struct dump *target = translation->target.dump, *golden = translation->golden.dump;
    struct str module_library = {0}; /* MindSpore says Cell for Module. */
    struct buffer middle = {0};
    struct label_parts parts;

    for (size_t i = 0; i < golden->call_count && !module_library.len; i++)
        if (call_is_module(&golden->calls[i]))
            module_library = golden->calls[i].callee->library;
    for (size_t i = 0; !target->is_debug && i < target->call_count; i++) {
        if (target->checkpoint)
            parts = (struct label_parts){.middle = translation->labels[i]};
        else if (!label_split(translation->labels[i], &parts))
            continue;
        middle.len = 0;
        buffer_add(&middle, parts.middle);
        rename_middle(translation, mapping, i, &middle);
        parts.middle = buffer_str(&middle);
        if (call_is_module(&target->calls[i]) && module_library.len)
            parts.library = module_library;
        translation->labels[i] =
            target->checkpoint ? arena_str(translation->arena, parts.middle) : label_join(translation->arena, &parts);
    }
    buffer_free(&middle);
}

bool read_values(struct mapping *mapping, struct arena *arena, struct job_env *env, struct error *err)
{
    (void)env;
    return read_names(mapping, arena, "lines such as \"<target row>: <golden row>\"", err);
}

void translate_values(struct translation *translation, struct mapping *mapping)
{
    const struct dump *target = translation->target.dump, *golden = translation->golden.dump;
    struct arena *arena = translation->arena;
    struct map by_name; /* To a call's index and its value's. */

    if (!mapping->count)
        return;
    map_init(&by_name, arena, golden->value_count);
    for (size_t i = golden->call_count; i-- > 0;)
        for (size_t k = golden->calls[i].value_count; k-- > 0;)
            map_put(&by_name, value_name(arena, golden->calls[i].label, &golden->calls[i].values[k]), NULL)->number =
                i << 32 | k;
    translation->calls = ARENA_ARRAY(arena, const struct call *, target->call_count);
    for (uint32_t i = 0; i < target->call_count; i++) {
        for (uint32_t k = 0; k < target->calls[i].value_count; k++) {
            struct mapping_entry *entry =
                map_get(&mapping->index, value_name(arena, target->calls[i].label, &target->calls[i].values[k]));

            if (!entry)
                continue;
            const struct map_entry *found = map_find(&by_name, entry->to);
            const struct call *call = found ? &golden->calls[found->number >> 32] : NULL;
            VECTOR_PUSH(translation->values,
                        (struct named_value){i, k, call, call ? &call->values[(uint32_t)found->number] : NULL});
            translation->calls[i] = translation->calls[i] ? translation->calls[i] : call;
            entry_mark(entry, call || str_equal(entry->to, STR("N/A")));
        }
    }
}
