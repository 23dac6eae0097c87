/* view.h - answers the dashboard's questions about result files: graphs, tables and surveys.
 *
 * A view keeps what it last read in memory, and reads it again when the file changes. One thread uses it.
 * docs/http-api.md has each route's parameters and answer.
 */
#pragma once

#include "base/parallel.h"
#include "engine/view/query.h"

struct view;

struct view_route {
    const char *name; /* Such as "graph/children". */

    /* Returns NULL on failure. A route may fill query->text itself, and return json_null(). */
    json_t *(*answer)(struct view *view, struct query *query);
};

/* NULL if there is none of that name. */
const struct view_route *view_route_find(struct str name);

/* `parallel` may be NULL. */
struct view *view_create(struct parallel *parallel);
void view_destroy(struct view *view);

/* Leaves the answer in query->text, or says what is wrong in query->err and query->fault. */
bool view_answer(struct view *view, const struct view_route *route, struct query *query);
