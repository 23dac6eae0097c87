#!/bin/sh
set -e
[ "$1" = configure ] || exit 0

if command -v systemd-sysusers >/dev/null; then
    systemd-sysusers drift.conf
elif ! getent passwd drift >/dev/null; then
    useradd --system --user-group --home-dir /var/lib/drift --shell /usr/sbin/nologin drift
fi
if command -v systemd-tmpfiles >/dev/null; then
    systemd-tmpfiles --create drift.conf || true
fi

for unit in driftd.socket driftd.service; do
    # True at the first installation, and false once an administrator has disabled the unit.
    if deb-systemd-helper --quiet was-enabled $unit; then
        deb-systemd-helper enable $unit >/dev/null || true
    else
        deb-systemd-helper update-state $unit >/dev/null || true
    fi
done
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # The socket stays open through an upgrade, so no client is turned away.
    deb-systemd-invoke start driftd.socket || true
    deb-systemd-invoke restart driftd.service || true
fi
