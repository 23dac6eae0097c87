/* merge.h - `topo merge`: node files, or whole clusters, joined into one cluster file.
 *
 * Devices are numbered afresh in the order of the files. Every other key is kept as it is.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* With a `net_bandwidth` of 0, it is that of the slowest NIC in use. On failure `out` holds a part of the file. */
bool topo_merge(struct buffer *out, const char *const *paths, size_t count, double net_bandwidth, struct error *err);
/* The same for files that are in memory, which it may change. Without `texts` it reads them. */
bool topo_merge_texts(struct buffer *out, const char *const *paths, struct buffer *texts, size_t count,
                      double net_bandwidth, struct error *err);
