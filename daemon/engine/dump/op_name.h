/* op_name.h - what an op's name tells. */
#pragma once

#include "base/buffer.h"

/* Replaces `out` with the name of the forward op that a backward op belongs to. False for any other name. */
bool op_forward_name(struct buffer *out, struct str name);
