/* systemd.h - socket activation, readiness and the watchdog. Without systemd each of these does nothing. */
#pragma once

#include "base/error.h"

/* The listening socket that was handed over, or -1 in `fd` if there is none. Before any thread exists.
 * A daemon that does not call it tells systemd nothing, as befits one that a command within some other unit started. */
bool systemd_take_socket(int *fd, struct error *err);
/* Such as "READY=1". */
void systemd_notify(const char *state);
/* From the loop, so that it shows the loop to be alive. */
void systemd_pet_watchdog(void);
