#include "engine/report/parameters.h"

#include "engine/assemble/assembly.h"
#include "engine/formats/msprobe/leaf.h"

enum { FEW_VALUES = 16 }; /* Up to here, comparing all pairs beats hashing. */

/* The key without the call's label, which is nearly always its start. */
static struct str short_key(const struct call *call, const struct value *value)
{
    if (!value_is_named_by_file(value))
        return value->place->suffix;
    struct str key = value_name(NULL, call->label, value); /* A file name needs no arena. */
    return str_starts_with(key, call->label) ? str_skip(key, call->label.len) : key;
}

static bool few_distinct_keys(const struct call *call)
{
    struct str keys[FEW_VALUES];

    if (call->value_count > FEW_VALUES)
        return false;
    for (size_t i = 0; i < call->value_count; i++) {
        struct str key = keys[i] = short_key(call, &call->values[i]);

        for (size_t k = 0; k < i; k++) {
            if (keys[k].len == key.len && (!key.len || keys[k].data[key.len - 1] == key.data[key.len - 1]) &&
                str_equal(keys[k], key))
                return false;
        }
    }
    return true;
}

static void drop_repeats(struct arena *arena, struct node *node)
{
    const struct call *call = node->call;
    struct arena scratch = {0};
    struct value *kept = ARENA_ARRAY(&scratch, struct value, call->value_count);
    struct map places;
    size_t count = 0;

    map_init(&places, &scratch, call->value_count);
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        bool added;
        struct map_entry *entry = map_put(&places, short_key(call, value), &added);

        if (added || kept[entry->number].place->section != value->place->section)
            entry->number = count++;
        kept[entry->number] = *value;
    }
    if (count < call->value_count) {
        node->values = arena_copy(arena, kept, count * sizeof *kept);
        node->value_count = count;
    }
    arena_free(&scratch);
}

void node_take_values(struct arena *arena, struct node *node)
{
    node->values = node->call->values;
    node->value_count = node->call->value_count;
    if (!few_distinct_keys(node->call))
        drop_repeats(arena, node);
}

struct str parameter_key(struct arena *arena, const struct node *node, const struct value *value)
{
    struct str key = value_name(arena, node->label, value);

    if (!node->assembled || !value_is_named_by_file(value))
        return key;
    struct str dumped = node_origin(node, value->place->section)->label;
    return str_starts_with(key, dumped) ? arena_concat(arena, node->label, str_skip(key, dumped.len)) : key;
}
