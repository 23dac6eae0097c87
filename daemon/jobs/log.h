/* log.h - the daemon's log: one line for each event, on standard error. */
#pragma once

#include <sys/types.h>

#include "base/macros.h"

/* Until this is called, and after log_stop, lines are written at once. Between the two a thread writes them, so
 * that a slow disk or an unread pipe never holds up the caller; what does not fit its buffer is dropped. */
void log_start(void);
void log_stop(void);

/* Users' text in the line is escaped. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* The same, ending in "user=NAME uid=N". The name is looked up on the log's thread, since that may ask the network. */
void log_user_line(uid_t uid, const char *format, ...) PRINTF_LIKE(2, 3);
