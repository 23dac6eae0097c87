/* merge_info.h - msprobe's parallel_merge_info: how the values of a merged node came from those of its ranks. */
#pragma once

#include "base/buffer.h"
#include "engine/model/tree.h"

/* Replaces `out` with a JSON list of sentences, or with nothing if there are none. Takes the nodes of any tree. */
struct str merge_info_print(struct buffer *out, const struct node *node);
