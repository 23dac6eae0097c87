/* links.h - ties each communication node to its partners on other ranks.
 *
 * A graph leaves a short record of each such node, and can then be freed. The node's row waits in the database's
 * scratch file until all ranks have done so. Finding a link then takes time linear in the size of its group.
 */
#pragma once

#include "engine/comm/log.h"
#include "engine/model/tree.h"
#include "engine/report/visdb.h"

/* What stays of a graph until all ranks are read. All zeros is one without links. */
struct stored_graph {
    struct visdb_graph id;
    struct comm_log log;
    VECTOR(struct linked_call) calls; /* Beside those of the log. */
};

/* Sets `link` on each node of the arranged graph that could have a partner. */
void links_fill(struct stored_graph *stored, const struct tree *graph);
void links_fini(struct stored_graph *stored);
/* Saves it, or loads it, after visdb_pass(). */
void links_pass(struct stored_graph *stored, const struct visdb *db, struct part *part);

/* Rows of consecutive linked nodes on their way to the scratch file. All zeros is none. */
struct held_rows {
    struct buffer bytes;
    struct linked_call *first;
};

/* `state` is what partners show of the node. */
void held_rows_add(struct held_rows *rows, struct visdb *db, const struct node *node, const struct visdb_node *row,
                   const char *state);
/* After the last row. */
void held_rows_save(struct held_rows *rows, struct visdb *db);

/* The graphs of one side in one step, by ascending rank. */
struct linked_graphs {
    const struct stored_graph *graphs;
    struct comm_meetings meetings;
};

/* Writes the held rows of one of the graphs with their links. Any thread may. A failure shows in visdb_check(). */
void links_write(const struct linked_graphs *step, uint32_t graph, struct visdb *db, struct visdb_writer *writer);
