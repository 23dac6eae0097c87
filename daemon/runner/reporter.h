/* reporter.h - tells the daemon what the workers do, at most twenty times a second however often they call.
 *
 * Its thread also watches the socket, and ends the process at once when the daemon has gone.
 */
#pragma once

#include "engine/run/run.h"

/* The longest text of a message or a result, in bytes. */
enum { REPORT_TEXT_MAX = 4096 };

struct reporter;

struct reporter *reporter_create(int socket, double last_pass_share, struct error *err);
struct run_observer reporter_observer(struct reporter *reporter);
/* Sends what is still unsent. The workers must have ended. */
void reporter_destroy(struct reporter *reporter);
