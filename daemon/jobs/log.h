/* log.h - the daemon's log: one line for each event, on standard error. */
#pragma once

#include "base/macros.h"

/* Until this is called, and after log_stop, lines are written at once. Between the two a thread writes them, so
 * that a slow disk or an unread pipe never holds up the caller; what does not fit its buffer is dropped. */
void log_start(void);
void log_stop(void);

/* Users' text in the line is escaped. */
void log_line(const char *format, ...) PRINTF_LIKE(1, 2);
