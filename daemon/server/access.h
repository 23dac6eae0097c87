/* access.h - every decision about what a caller may do. Nothing else compares uids or groups.
 *
 * A private daemon serves its own user, who may do everything. A shared one decides from the configuration as it is
 * now, so a reload applies to open connections too. A refusal says why.
 */
#pragma once

#include "jobs/identity.h"
#include "server/config.h"

/* To make any call at all. */
bool access_may_connect(const struct config *config, const struct identity *who, struct error *err);
/* To have a runner started. */
bool access_may_run(const struct config *config, const struct identity *who, struct error *err);
/* To see and cancel everyone's jobs, and to stop the daemon. It gives no access to anyone's files. */
bool access_is_admin(const struct config *config, const struct identity *who);
/* Whose jobs they may see and cancel: their own uid, or ANY_USER. */
uid_t access_scope(const struct config *config, const struct identity *who);
