/* old_check_lookup.h - gives a runner its user's old checks from the job database, for runner/history/user_file.h.
 *
 * The user is the one that the runner was started as, and is never taken from a message. Loop thread only.
 */
#pragma once

#include "jobs/child.h"
#include "jobs/store.h"

struct old_check_lookup;

/* Answers the report's old_check_wanted, if it has one. `pending` is NULL but while an answer is on its way, and a
 * second question is then refused. */
bool old_check_lookup_answer(struct old_check_lookup **pending, const Drift__Report *report, struct store *store,
                             uid_t uid, struct child *child, struct error *err);
/* When the child has ended. */
void old_check_lookup_cancel(struct old_check_lookup **pending);
