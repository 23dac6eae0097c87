#!/bin/sh
# Runs a command as root with a network, a host name, mounts and process ids of its own, so that the Slurm which it
# starts can reach no other, and nothing of it outlives the command.
set -eu

if [ "${1:-}" = --inside ]; then
    shift
    echo localhost >/proc/sys/kernel/hostname 2>/dev/null || hostname localhost
    ip link set lo up
    # Slurm resolves names with AI_ADDRCONFIG, which fails while 127.0.0.1 is the only address.
    ip address add 127.0.0.2/8 dev lo
    # Not with exec: the first process has to collect the orphans.
    DRIFT_TEST_ISOLATED=1 "$@"
    exit
fi

set -- unshare --net --uts --mount --pid --fork --kill-child --mount-proc "$0" --inside "$@"
[ "$(id -u)" = 0 ] || set -- sudo "$@"
PATH=$PATH:/usr/sbin:/sbin exec "$@"
