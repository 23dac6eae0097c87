#include "engine/pair/mapping/name_table.h"

bool name_table_load(struct name_table *table, struct arena *arena, const char *path, const char *example,
                     struct error *err)
{
    const struct yaml_file *file = yaml_file_load(arena, path, err);
    const char *shape = arena_printf(arena, "lines such as \"%s\"", example).data;

    if (!file || !yaml_expect(file, &file->root, YAML_MAP, shape, err))
        return false;
    *table = (struct name_table){file, ARENA_ARRAY(arena, struct entry_use, file->root.count), file->root.count, {0}};
    map_init(&table->index, arena, table->count);
    for (size_t i = 0; i < table->count; i++) {
        const struct yaml_pair *pair = &file->root.pairs[i];
        /* '' removes a piece of text, while a value that is left out is a slip. */
        bool is_empty_text = pair->value.kind == YAML_TEXT && !pair->value.is_null && !pair->value.text.len;

        if (!is_empty_text && !yaml_expect(file, &pair->value, YAML_TEXT, "the name in the golden", err))
            return false;
        table->entries[i].line = pair->line;
        table->entries[i].from = pair->key;
        table->entries[i].to = pair->value.text;
        map_put(&table->index, pair->key, NULL)->pointer = &table->entries[i];
    }
    return true;
}
