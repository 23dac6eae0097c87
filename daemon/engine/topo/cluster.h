/* cluster.h - a cluster with what follows from its file: its meshes, and the faults of its devices. */
#pragma once

#include "base/map.h"
#include "engine/formats/cluster/cluster_file.h"

/* NULL, with an error that names the file and the place, if it is not sound. */
const struct cluster *cluster_load(struct arena *arena, const char *path, struct error *err);

/* Adds a machine to the set of that name, which begins at `sets[names->count]` if it is new. Returns its index. */
size_t machine_sets_add(struct machine_set *sets, struct map *names, struct str name, const struct cluster *cluster,
                        size_t machine);
