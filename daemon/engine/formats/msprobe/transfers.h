/* transfers.h - finds the peers and the group in the arguments of a distributed call. Only the loader uses it. */
#pragma once

#include "engine/formats/json/pyval.h"
#include "engine/model/call.h"

/* For a call that moves data between ranks, and whose values are read. Only a batch of P2POps needs the call's `json`.
 */
struct communication *communication_read(struct arena *arena, const struct call *call, const struct pyval *json);

/* From a leaf's group_ranks. Empty for NULL. */
struct rank_group rank_group_read(struct arena *arena, const struct pyval *json);

/* 0 unless it is a P2POp that sends or receives. */
enum transfer_role p2p_role(const struct pyval *json);
