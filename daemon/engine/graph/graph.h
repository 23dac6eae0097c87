/* graph.h - a graph is a tree (model/tree.h) that is made ready to be shown. */
#pragma once

#include "engine/job/summary.h"
#include "engine/model/tree.h"

enum overflow_level { OVERFLOW_NONE, OVERFLOW_MEDIUM, OVERFLOW_HIGH, OVERFLOW_CRITICAL };

/* Appends where its tensors are now, if the dump names a place: that is one on the machine which wrote it. */
void source_add_data_dir(struct buffer *out, const struct tree *source);

static inline bool node_is_distributed(const struct node *node)
{
    return str_starts_with(node->label, STR("Distributed"));
}
