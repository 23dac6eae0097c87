#include "jobs/identity.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"

static struct identity *identity_create(uid_t uid, gid_t gid, size_t group_count)
{
    struct identity *identity = xmalloc(sizeof *identity + group_count * sizeof(gid_t));

    *identity = (struct identity){.references = 1, .uid = uid, .gid = gid, .group_count = group_count};
    return identity;
}

struct identity *identity_of_peer(int fd, struct error *err)
{
    struct ucred peer;
    socklen_t peer_size = sizeof peer, groups_size = 0;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) != 0) {
        error_errno(err, "the kernel does not tell who is calling");
        return NULL;
    }
    /* Asking with no room gives the size, which is fixed when the peer connects. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) != 0 && errno != ERANGE) {
        /* Linux before 4.13 and qemu-user cannot tell. Groups are needed only to serve other users. */
        if (peer.uid == geteuid())
            return identity_create(peer.uid, peer.gid, 0);
        error_errno(err, "the kernel does not tell the caller's groups, which Linux does since 4.13");
        return NULL;
    }
    if (groups_size / sizeof(gid_t) > IDENTITY_GROUPS_MAX) {
        error_set(err, "you are in more than %d groups", IDENTITY_GROUPS_MAX);
        return NULL;
    }
    struct identity *identity = identity_create(peer.uid, peer.gid, groups_size / sizeof(gid_t));
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, identity->groups, &groups_size) == 0)
        return identity;
    error_errno(err, "the kernel does not tell the caller's groups");
    free(identity);
    return NULL;
}

struct identity *identity_retain(struct identity *identity)
{
    identity->references++;
    return identity;
}

void identity_release(struct identity *identity)
{
    if (identity && --identity->references == 0)
        free(identity);
}

bool identity_has_group(const struct identity *identity, gid_t group)
{
    for (size_t i = 0; i < identity->group_count; i++) {
        if (identity->groups[i] == group)
            return true;
    }
    return identity->gid == group;
}

static void pack_id(struct buffer *out, uint32_t id)
{
    buffer_add_bytes(out, &(uint32_t){htonl(id)}, sizeof id);
}

void identity_pack(struct buffer *out, const struct identity *identity)
{
    pack_id(out, identity->uid);
    pack_id(out, identity->gid);
    for (size_t i = 0; i < identity->group_count; i++)
        pack_id(out, identity->groups[i]);
}

static uint32_t id_at(struct str bytes, size_t index)
{
    uint32_t id;

    memcpy(&id, bytes.data + index * sizeof id, sizeof id);
    return ntohl(id);
}

struct identity *identity_unpack(struct str bytes)
{
    size_t count = bytes.len / sizeof(uint32_t);

    if (bytes.len % sizeof(uint32_t) || count < 2 || count - 2 > IDENTITY_GROUPS_MAX)
        return NULL;
    struct identity *identity = identity_create(id_at(bytes, 0), id_at(bytes, 1), count - 2);
    for (size_t i = 2; i < count; i++)
        identity->groups[i - 2] = id_at(bytes, i);
    return identity;
}
