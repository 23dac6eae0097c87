/* cluster_file.h - the cluster file, which is Paddle's format extended. A node file is a cluster of one.
 *
 * Reading takes n log n in the file's size. Errors name the file and the place.
 */
#pragma once

#include "base/error.h"
#include "base/json_writer.h"
#include "engine/model/cluster.h"

enum { CLUSTER_FILE_MAX = 512 << 20 };

/* What the file states, without meshes or faults. NULL if it is not sound. */
struct cluster *cluster_read(struct arena *arena, const char *path, struct error *err);

/* Joins files into one, with the devices numbered afresh in the order of the files, and every other key as it is.
 * `texts` is NULL, or holds the files and may change. With a `net_bandwidth` of 0, it is that of the slowest NIC in
 * use. On failure `out` holds a part of the file. */
bool cluster_merge(struct buffer *out, const char *const *paths, struct buffer *texts, size_t count,
                   double net_bandwidth, struct error *err);

/* People edit these files, so each device or link has a line of its own. The caller adds to it, and closes it. */
#define CLUSTER_WRITER(buffer) ((struct json_writer){.out = (buffer), .indent = 2, .ends_line = true})
void cluster_open_device(struct json_writer *json, uint64_t global_id, uint64_t local_id, enum device_type type);
void cluster_open_link(struct json_writer *json, uint64_t source_id, uint64_t target_id, enum link_type type,
                       double bandwidth);
