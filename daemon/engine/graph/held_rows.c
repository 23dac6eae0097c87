#include "engine/graph/held_rows.h"

#include <stdlib.h>

enum { UNSAVED_MAX = 256 << 10 };

/* Its texts follow it. */
struct held_row {
    struct visdb_node row;
    size_t call;
};

static void save(struct held_rows *rows, struct visdb *db)
{
    if (rows->unsaved.len)
        VECTOR_PUSH(rows->saved, shared_file_append(visdb_scratch(db), buffer_str(&rows->unsaved)));
    rows->unsaved.len = 0;
}

void held_rows_add(struct held_rows *rows, struct visdb *db, const struct visdb_node *row,
                   const struct linked_call *call)
{
    const struct held_row held = {*row, call_number(call)};

    buffer_add_bytes(&rows->unsaved, &held, sizeof held);
    for (size_t i = 0; i < VISDB_TEXT_COUNT; i++)
        buffer_add(&rows->unsaved, row->texts[i]);
    if (rows->unsaved.len >= UNSAVED_MAX)
        save(rows, db);
}

void held_rows_save(struct held_rows *rows, struct visdb *db)
{
    save(rows, db);
    buffer_free(&rows->unsaved);
}

void held_rows_take(struct held_rows *rows, struct held_rows *later)
{
    for (size_t i = 0; i < later->saved.count; i++)
        VECTOR_PUSH(rows->saved, later->saved.items[i]);
    held_rows_fini(later);
}

void held_rows_fini(struct held_rows *rows)
{
    buffer_free(&rows->unsaved);
    free(rows->saved.items);
    *rows = (struct held_rows){0};
}

void held_rows_pass(struct held_rows *rows, const struct visdb *db, struct part *part)
{
    if (part->loading)
        rows->unsaved = (struct buffer){0};
    PART_LENGTH(part, rows->saved);
    for (size_t i = 0; i < rows->saved.count; i++)
        visdb_pass_extent(db, &rows->saved.items[i], part);
}

/* Returns where the next one starts. */
static const char *read_row(const char *bytes, struct held_row *held)
{
    memcpy(held, bytes, sizeof *held);
    bytes += sizeof *held;
    for (size_t i = 0; i < VISDB_TEXT_COUNT; i++) {
        held->row.texts[i].data = bytes;
        bytes += held->row.texts[i].len;
    }
    return bytes;
}

void held_rows_release(const struct held_rows *rows, struct visdb *db, struct visdb_writer *writer,
                       const struct visdb_graph *graph, const struct call_log *own, struct peers peers)
{
    struct buffer room = {0}, links = {0};

    visdb_part_begin(writer, graph, SHELF_LATE);
    for (size_t i = 0; i < rows->saved.count; i++) {
        struct extent extent = rows->saved.items[i];
        char *bytes = buffer_reserve(&room, extent.size);

        if (!shared_file_read(visdb_scratch(db), extent.offset, bytes, extent.size))
            break;
        for (const char *at = bytes; at < bytes + extent.size;) {
            struct held_row held;

            at = read_row(at, &held);
            links.len = 0;
            call_add_links(&links, own->calls.items[held.call], own, peers);
            held.row.texts[VISDB_LINKS] = buffer_str(&links);
            visdb_add_node(writer, &held.row);
        }
    }
    visdb_part_end(writer);
    buffer_free(&room);
    buffer_free(&links);
}
