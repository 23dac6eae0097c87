/* graph.h - a graph is a tree (model/tree.h) that is made ready to be shown. */
#pragma once

#include "engine/job/summary.h"
#include "engine/model/tree.h"

static inline bool node_is_distributed(const struct node *node)
{
    return str_starts_with(node->label, STR("Distributed"));
}
