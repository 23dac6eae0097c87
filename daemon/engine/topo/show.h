/* show.h - the answers of `topo show`, `path` and `cost`, as JSON or as text that is safe for a terminal. */
#pragma once

#include "engine/topo/cost.h"

/* The arena is for what they need while they write. */
void topo_show_json(struct buffer *out, struct arena *arena, const struct cluster *cluster);
void topo_show_text(struct buffer *out, struct arena *arena, const struct cluster *cluster);

void topo_path_json(struct buffer *out, const struct cluster *cluster, size_t from, size_t to);
void topo_path_text(struct buffer *out, struct arena *arena, const struct cluster *cluster, size_t from, size_t to);

void topo_cost_json(struct buffer *out, const struct device_group *group, const struct cost *cost, double size);
void topo_cost_text(struct buffer *out, struct arena *arena, const struct cluster *cluster,
                    const struct device_group *group, const struct cost *cost, double size);
