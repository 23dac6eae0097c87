/* parameters.h - which of an op's values are a node's parameters. */
#pragma once

#include "engine/model/tree.h"

/* Gives the node the op's values. Where a key repeats, the last value takes the first one's place. */
void node_take_op(struct arena *arena, struct node *node, const struct call *call);

/* Its file's name less the extension, else the node's name and its place. It follows a renamed node. */
struct str parameter_key(struct arena *arena, const struct node *node, const struct value *value);

/* The input with this suffix, such as ".input.dst", or NULL. */
const struct value *node_argument(const struct node *node, struct str suffix);
