#include "server/systemd.h"

#include <sys/socket.h>
#include <systemd/sd-daemon.h>

bool systemd_take_socket(int *fd, struct error *err)
{
    int count = sd_listen_fds(true);

    *fd = count > 0 ? SD_LISTEN_FDS_START : -1;
    return count <= 0 || (count == 1 && sd_is_socket_unix(*fd, SOCK_STREAM, true, NULL, 0) > 0) ||
           error_set(err, "socket activation must pass exactly one listening Unix stream socket");
}

void systemd_notify(const char *state)
{
    sd_notify(false, state);
}

void systemd_pet_watchdog(void)
{
    if (sd_watchdog_enabled(false, NULL) > 0)
        systemd_notify("WATCHDOG=1");
}
