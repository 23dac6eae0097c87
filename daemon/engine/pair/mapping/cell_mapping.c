#include "engine/pair/mapping/cell_mapping.h"

#include <stdlib.h>

#include "engine/formats/msprobe/labels.h"

const struct needles *cell_mapping_pieces(struct arena *arena, const struct name_table *table)
{
    struct str *keys = ARENA_ARRAY(arena, struct str, table->count);

    for (size_t i = 0; i < table->count; i++)
        keys[i] = table->entries[i].from;
    return needles_create(arena, keys, table->count);
}

void cell_renamer_init(struct cell_renamer *renamer, const struct name_table *table, const struct needles *pieces,
                       const struct dump *golden)
{
    *renamer = (struct cell_renamer){.table = table, .pieces = pieces, .module_prefix = STR("Module")};
    for (size_t i = 0; golden->framework != FRAMEWORK_PYTORCH && i < golden->call_count; i++) {
        if (call_is_module(&golden->calls[i])) {
            renamer->module_prefix = str_segment(golden->calls[i].label, 0);
            break;
        }
    }
}

void cell_renamer_fini(struct cell_renamer *renamer)
{
    buffer_free(&renamer->middle);
    buffer_free(&renamer->spare);
    free(renamer->used.items);
    free(renamer->hits.items);
}

/* Where the first segment that names a direction starts, less its dot. */
static size_t find_direction(struct str text)
{
    static const struct str directions[] = {STR_INIT("forward"), STR_INIT("backward"), STR_INIT("parameters_grad")};
    struct str rest = text;

    str_pop_first(&rest);
    while (rest.len) {
        size_t dot = text.len - rest.len - 1;

        if (str_is_one_of(str_pop_first(&rest), directions, ARRAY_LEN(directions)))
            return dot;
    }
    return STR_NOT_FOUND;
}

/* The first entry from `start` on that occurs in the middle, or the number of entries. */
static size_t next_entry(struct cell_renamer *renamer, struct str middle, size_t start)
{
    size_t first = renamer->table->count;

    needles_find(renamer->pieces, middle, &renamer->hits);
    for (size_t i = 0; i < renamer->hits.count; i++)
        if (renamer->hits.items[i] >= start)
            first = MIN(first, renamer->hits.items[i]);
    return first;
}

static struct str rename_middle(struct cell_renamer *renamer, struct str middle)
{
    struct entry_use *whole = map_get(&renamer->table->index, middle);

    if (whole) {
        VECTOR_PUSH(renamer->used, whole);
        return whole->to;
    }
    for (size_t i = 0; (i = next_entry(renamer, middle, i)) < renamer->table->count; i++) {
        struct entry_use *entry = &renamer->table->entries[i];
        size_t at = str_find(middle, entry->from);
        struct buffer next = renamer->spare;

        next.len = 0;
        buffer_add(&next, str_slice(middle, 0, at));
        buffer_add(&next, entry->to);
        buffer_add(&next, str_skip(middle, at + entry->from.len));
        renamer->spare = renamer->middle;
        renamer->middle = next;
        middle = buffer_str(&next);
        VECTOR_PUSH(renamer->used, entry);
    }
    return middle;
}

void cell_renamer_add_name(struct cell_renamer *renamer, struct buffer *out, struct str op_name)
{
    struct str rest = op_name, prefix = str_pop_first(&rest);
    size_t end = find_direction(rest);

    renamer->used.count = 0;
    if (end == STR_NOT_FOUND) {
        buffer_add(out, op_name);
        return;
    }
    buffer_add(out, name_is_module(op_name) ? renamer->module_prefix : prefix);
    buffer_add_char(out, '.');
    buffer_add(out, rename_middle(renamer, str_slice(rest, 0, end)));
    buffer_add(out, str_skip(rest, end));
}
