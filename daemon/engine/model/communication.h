/* communication.h - what a call exchanges with other ranks. Ranks are always global ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NO_RANK = -1 };

enum transfer_role { TRANSFER_SENDS = 1, TRANSFER_RECEIVES = 2, TRANSFER_BOTH = TRANSFER_SENDS | TRANSFER_RECEIVES };

struct rank_group {
    const int64_t *ranks;
    size_t count;
};

/* A send, a receive, or a rank's part in a collective. */
struct transfer {
    enum transfer_role role; /* In a collective, that of its root; TRANSFER_BOTH if it has none. */
    int64_t peer;            /* Or the root. NO_RANK if there is none, or it was not recorded. */
    uint64_t link_key;       /* A graph links only transfers with equal keys, and none whose key is 0. */
};

struct communication {
    struct rank_group group; /* Empty stands for all ranks. */
    bool may_be_subgroup;    /* It names a group whose members were not recorded. */
    size_t transfer_count;   /* 1, except in a batch. */
    struct transfer transfers[];
};
