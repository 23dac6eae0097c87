#include "engine/compare/rows.h"

#include "engine/formats/msprobe/leaf.h"

struct rows rows_build(struct arena *arena, const struct dump *dump)
{
    struct rows rows = {.dump = dump, .items = arena_alloc(arena, dump->value_count * sizeof *rows.items)};

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        if (call->phase == PHASE_OTHER) {
            if (rows.skipped_op_count++ == 0)
                rows.first_skipped_op = call->label;
            continue;
        }
        for (size_t i = 0; i < call->value_count; i++) {
            struct str name = value_name(arena, call->label, &call->values[i]);
            rows.items[rows.count++] = (struct row){call, &call->values[i], name, name};
        }
    }
    return rows;
}

static void add_renumbered_name(struct buffer *out, const struct call *call, size_t number)
{
    bool number_is_last = !str_ends_with(call->label, STR(".backward"));

    buffer_add(out, call->callee->label);
    buffer_add(out, number_is_last ? STR(".backward.") : STR("."));
    buffer_add_int(out, (int64_t)number);
    if (!number_is_last)
        buffer_add(out, STR(".backward"));
}

void rows_renumber_backward(struct arena *arena, struct rows *rows)
{
    const struct dump *dump = rows->dump;
    struct buffer name = {0};
    struct map calls;
    size_t next = 0;

    map_init(&calls, arena, 0);
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        name.len = 0;
        if (call->phase == PHASE_BACKWARD)
            add_renumbered_name(&name, call, map_put(&calls, call->callee->label, NULL)->number++);
        for (; next < rows->count && rows->items[next].op == call; next++) {
            struct row *row = &rows->items[next];
            if (name.len && str_starts_with(row->key, call->label))
                row->key = arena_concat(arena, buffer_str(&name), str_skip(row->key, call->label.len));
        }
    }
    buffer_free(&name);
}

static struct str blur(struct arena *arena, struct str key)
{
    struct str word = str_contains(key, STR("forward")) ? STR("forward") : STR("backward");
    size_t at = str_find(key, word);

    if (at == STR_NOT_FOUND)
        return key;
    struct str head = str_slice(key, 0, at), tail = str_skip(key, at);
    for (int dropped = 0; dropped < 2 && str_contains(head, STR(".")); dropped++)
        str_pop_last(&head);
    size_t again = str_find(str_skip(tail, word.len), word);
    if (again != STR_NOT_FOUND)
        tail.len = word.len + again;
    return arena_concat(arena, head, tail);
}

void rows_blur_keys(struct arena *arena, struct rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        rows->items[i].key = blur(arena, rows->items[i].key);
}

size_t rows_op_end(const struct rows *rows, size_t index)
{
    const struct call *call = rows->items[index].op;

    while (index < rows->count && rows->items[index].op == call)
        index++;
    return index;
}
