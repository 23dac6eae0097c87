/* parameters.h - which of a call's values are a node's parameters. */
#pragma once

#include "engine/model/tree.h"

/* Gives the node its call's values. Where a key repeats, the last value takes the first one's place. */
void node_take_values(struct arena *arena, struct node *node);

/* Its file's name less the extension, else the node's name and its place. It follows a renamed node. */
struct str parameter_key(struct arena *arena, const struct node *node, const struct value *value);
