/* spawner.h - the one part of a shared daemon that has privileges: a process that starts runners as other users.
 *
 * It holds CAP_SETUID, CAP_SETGID and CAP_KILL. It runs one program, this one, with fixed arguments; it refuses system
 * accounts; and it signals only its own children. It reads nothing but the records below, and trusts none of them.
 * When the daemon's end of its socket closes, it kills its children and exits.
 */
#pragma once

#include <stdint.h>

#include "jobs/identity.h"

struct spawner_policy {
    uid_t least_uid, service_uid;
    bool allow_root;
};

/* One packet, cut after its last group. SPAWNER_START comes with the runner's socket. */
struct spawner_order {
    uint64_t token; /* The daemon's name for the process. */
    enum { SPAWNER_START = 1, SPAWNER_KILL } verb;
    uid_t uid;
    gid_t gid;
    gid_t groups[IDENTITY_GROUPS_MAX];
};

/* One for each SPAWNER_START, when the process has ended or could not be made. */
struct spawner_news {
    uint64_t token;
    int wait_status, errno_value;
};

bool spawner_accepts(const struct spawner_policy *policy, uid_t uid);

/* Forks the spawner, so call it before any thread exists, with the three capabilities. Returns the daemon's end of the
 * socket, or -1. */
int spawner_start(const struct spawner_policy *policy, struct error *err);
