/* view.h - answers the dashboard's questions about result files: graphs, tables and surveys.
 *
 * A view keeps what it last read in memory, and reads it again when the file changes. One thread uses it.
 * docs/http-api.md has each route's parameters and answer.
 */
#pragma once

#include "base/parallel.h"
#include "engine/view/query.h"

struct view;
struct diagnosis;

/* `parallel` may be NULL. */
struct view *view_create(struct parallel *parallel);
void view_destroy(struct view *view);

/* Answers a route such as "graph/children" in query->text, or says what is wrong in query->err and query->fault. */
bool view_answer(struct view *view, const char *route, struct query *query);

/* What the verdict view asks of a survey, answered in advance for a report that has no daemon behind it:
 * "steps", "figures", "hops" and "units", with the suspects' steps and ranks before the others. NULL on failure. */
json_t *survey_snapshot(const char *path, const struct diagnosis *diagnosis, struct error *err);
