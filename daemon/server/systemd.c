#include "server/systemd.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "base/library.h"

// clang-format off
#define SD_FUNCTIONS(X) \
    X(sd_is_socket_unix) X(sd_listen_fds) X(sd_notify) X(sd_watchdog_enabled)
// clang-format on
static struct {
    SD_FUNCTIONS(LIBRARY_MEMBER)
} sd;

bool systemd_take_socket(int *fd, struct error *err)
{
    *fd = -1;
    if (!getenv("LISTEN_FDS") && !getenv("NOTIFY_SOCKET"))
        return true;
    if (!LIBRARY_LOAD(sd, SONAME_systemd, SD_FUNCTIONS, err))
        return false;
    int count = sd.sd_listen_fds(true);

    *fd = count > 0 ? SD_LISTEN_FDS_START : -1;
    return count <= 0 || (count == 1 && sd.sd_is_socket_unix(*fd, SOCK_STREAM, true, NULL, 0) > 0) ||
           error_set(err, "socket activation must pass exactly one listening Unix stream socket");
}

void systemd_notify(const char *state)
{
    if (sd.sd_notify)
        sd.sd_notify(false, state);
}

void systemd_pet_watchdog(void)
{
    if (sd.sd_watchdog_enabled && sd.sd_watchdog_enabled(false, NULL) > 0)
        systemd_notify("WATCHDOG=1");
}
