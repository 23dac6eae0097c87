#include "engine/graph/links.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/report/node_row.h"

enum { UNSAVED_MAX = 256 << 10 };

struct linked_call {
    char *label;
    char state[12];
    enum transfer_role role; /* In a collective: its own, which is the opposite of the root's unless it is the root. */
    struct extent rows; /* Its row and those of the next calls, if it is the first of a run that was saved at once. */
};

static bool can_link(const struct node *node)
{
    for (size_t i = 0; node->call->comm && i < node->call->comm->transfer_count; i++)
        if (node->call->comm->transfers[i].link_key)
            return true;
    return false;
}

void links_fill(struct stored_graph *stored, const struct tree *graph)
{
    stored->log = (struct comm_log){.rank = stored->id.rank, .by_link_key = true};
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->order[i];

        if (!can_link(node))
            continue;
        const struct transfer *part = node->call->comm->transfers;
        bool is_root = part->role == TRANSFER_BOTH || part->peer == stored->id.rank;
        comm_log_add(&stored->log, (struct run_parts){0}, node->call);
        VECTOR_PUSH(stored->calls, (struct linked_call){.label = xstrdup_str(node->label),
                                                        .role = is_root ? part->role : part->role ^ TRANSFER_BOTH});
    }
    for (size_t i = 0, count = 0; count < stored->calls.count; i++)
        if (can_link(graph->order[i]))
            graph->order[i]->link = &stored->calls.items[count++];
}

void links_fini(struct stored_graph *stored)
{
    for (size_t i = 0; i < stored->calls.count; i++)
        free(stored->calls.items[i].label);
    free(stored->calls.items);
    comm_log_fini(&stored->log);
}

void links_pass(struct stored_graph *stored, const struct visdb *db, struct part *part)
{
    PART_PLAIN(part, *stored);
    comm_log_pass(&stored->log, part);
    PART_LENGTH(part, stored->calls);
    for (size_t i = 0; i < stored->calls.count; i++) {
        struct linked_call *call = &stored->calls.items[i];

        part_text(part, &call->label);
        PART_PLAIN(part, call->state);
        PART_PLAIN(part, call->role);
        visdb_pass_extent(db, &call->rows, part);
    }
}

void held_rows_add(struct held_rows *rows, struct visdb *db, const struct node *node, const struct visdb_node *row,
                   const char *state)
{
    snprintf(node->link->state, sizeof node->link->state, "%s", state);
    rows->first = rows->first ? rows->first : node->link;
    buffer_add_bytes(&rows->bytes, row, sizeof *row);
    for (size_t i = 0; i < VISDB_TEXT_COUNT; i++)
        buffer_add(&rows->bytes, row->texts[i]);
    if (rows->bytes.len >= UNSAVED_MAX)
        held_rows_save(rows, db);
}

void held_rows_save(struct held_rows *rows, struct visdb *db)
{
    if (rows->first)
        rows->first->rows = shared_file_append(visdb_scratch(db), buffer_str(&rows->bytes));
    buffer_free(&rows->bytes);
    *rows = (struct held_rows){0};
}

/* Returns where the next one starts. */
static const char *read_row(const char *bytes, struct visdb_node *row)
{
    memcpy(row, bytes, sizeof *row);
    bytes += sizeof *row;
    for (size_t i = 0; i < VISDB_TEXT_COUNT; i++) {
        row->texts[i].data = bytes;
        bytes += row->texts[i].len;
    }
    return bytes;
}

static enum transfer_role role_of(const struct linked_graphs *step, const struct comm_party *party)
{
    return party->role == TRANSFER_BOTH ? step->graphs[party->log].calls.items[party->call].role : party->role;
}

/* A sender's partners are the receivers, and the reverse. Among equals, all the others are. A rank is listed once. */
static void add_links(struct buffer *out, const struct linked_graphs *step, uint32_t graph, uint32_t call)
{
    const struct comm_log *log = &step->graphs[graph].log;
    const struct comm_meetings *meetings = &step->meetings;
    VECTOR(struct link_partner) links = {0};
    unsigned roles = 0;

    for (size_t i = 0; i < log->calls.items[call].exchange_count; i++) {
        const struct comm_exchange *exchange = &comm_exchanges(log, call)[i];
        enum transfer_role role = role_of(step, &(struct comm_party){graph, call, exchange->role});

        for (size_t k = meetings->first_party[exchange->meeting]; k < meetings->first_party[exchange->meeting + 1];
             k++) {
            const struct comm_party *party = &meetings->parties[k];
            const struct stored_graph *other = &step->graphs[party->log];
            const struct linked_call *partner = &other->calls.items[party->call];
            bool is_listed = false;

            if (role == TRANSFER_BOTH ? party->log == graph : role_of(step, party) == role)
                continue;
            roles |= role;
            for (size_t at = 0; i > 0 && at < links.count; at++)
                is_listed |= links.items[at].rank == other->id.rank;
            if (!is_listed)
                VECTOR_PUSH(links, (struct link_partner){other->id.rank, partner->state, partner->label});
        }
    }
    links_json_add(out, roles, links.items, links.count);
    free(links.items);
}

void links_write(const struct linked_graphs *step, uint32_t graph, struct visdb *db, struct visdb_writer *writer)
{
    const struct stored_graph *stored = &step->graphs[graph];
    struct buffer room = {0}, links = {0};
    const char *at = NULL;

    visdb_part_begin(writer, &stored->id, SHELF_LATE);
    for (uint32_t call = 0; call < stored->calls.count; call++) {
        struct extent rows = stored->calls.items[call].rows;
        struct visdb_node row;

        if (rows.size && shared_file_read(visdb_scratch(db), rows.offset, buffer_reserve(&room, rows.size), rows.size))
            at = room.data;
        else if (rows.size || !at)
            break;
        at = read_row(at, &row);
        links.len = 0;
        add_links(&links, step, graph, call);
        row.texts[VISDB_LINKS] = buffer_str(&links);
        visdb_add_node(writer, &row);
    }
    visdb_part_end(writer);
    buffer_free(&room);
    buffer_free(&links);
}
