#!/bin/sh
set -e
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
if [ "$1" = purge ]; then
    deb-systemd-helper purge driftd.socket driftd.service >/dev/null || true
    rm -rf /var/lib/drift
fi
