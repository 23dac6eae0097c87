/* identity.h - who someone is to the kernel: the user and groups that their jobs run with.
 *
 * An identity never changes. Its references are counted on the loop's thread only.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

enum { IDENTITY_GROUPS_MAX = 8192 };

/* In place of a uid, where a search may be limited to one user. */
#define ANY_USER ((uid_t)-1)

struct identity {
    unsigned references;
    uid_t uid;
    gid_t gid;
    size_t group_count;
    gid_t groups[];
};

/* Whoever connected the other end of a Unix socket. NULL on failure. */
struct identity *identity_of_peer(int fd, struct error *err);
struct identity *identity_retain(struct identity *identity);
/* Takes NULL. */
void identity_release(struct identity *identity);

bool identity_has_group(const struct identity *identity, gid_t group);

/* For the job database: uid, gid and groups, as four big-endian bytes each. */
void identity_pack(struct buffer *out, const struct identity *identity);
/* NULL if the bytes are not a packed identity. */
struct identity *identity_unpack(struct str bytes);
