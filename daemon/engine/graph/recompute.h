/* recompute.h - activation checkpointing runs a module again during the backward pass, and the dumper
 * records that call at the top. This moves it into the backward call that asked for it. */
#pragma once

#include "engine/graph/graph.h"

void graph_nest_recomputed(struct graph *graph);
