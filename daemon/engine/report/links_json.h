/* links_json.h - the column matched_distributed of a .vis.db. */
#pragma once

#include "base/buffer.h"
#include "engine/model/communication.h"

struct link_partner {
    int64_t rank;
    const char *state, *label;
};

/* `role` is what the node itself does with its partners. */
void links_json_add(struct buffer *out, enum transfer_role role, const struct link_partner *partners, size_t count);
