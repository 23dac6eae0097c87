/* node_row.h - a node as a row of the database. */
#pragma once

#include "base/alloc.h"
#include "engine/model/communication.h"
#include "engine/model/tree.h"
#include "engine/report/parameter_text.h"
#include "engine/report/visdb.h"

struct path_step {
    const struct node *node;
    size_t end; /* Of its name in the path's text. */
};

/* Belongs to one thread. All zeros is ready for row_printer_reset(). */
struct row_printer {
    struct parameter_printer parameters;
    struct buffer children, input, output, merge_info;
    /* From the root to the last match, since the next one shares most of the way. */
    struct buffer path;
    VECTOR(struct path_step) steps;
    const struct tree *source; /* The one that `data_dir` is of. */
    struct buffer data_dir;
};

/* Needed before the nodes of other graphs. `mode` is the comparison's, or MODE_STRUCTURE in a build. */
void row_printer_reset(struct row_printer *printer, enum dump_mode mode);
void row_printer_fini(struct row_printer *printer);

/* Appends where its tensors are now, if the dump names a place: that is one on the machine which wrote it. */
void source_add_data_dir(struct buffer *out, const struct tree *source);

/* Fills all but the row's stack and its links. Its texts last until the next call. `lines` may be NULL. */
struct visdb_node node_row(struct row_printer *printer, const struct node *node, const struct line *lines);

/* The column parallel_merge_info: how the values of a merged node came from those of its ranks. Replaces `out` with a
 * JSON list of sentences, or with nothing if there are none. Takes the nodes of any tree. */
struct str merge_info_print(struct buffer *out, const struct node *node);

struct link_partner {
    int64_t rank;
    const char *state, *label;
};

/* The column matched_distributed. `role` is what the node itself does with its partners. */
void links_json_add(struct buffer *out, enum transfer_role role, const struct link_partner *partners, size_t count);
