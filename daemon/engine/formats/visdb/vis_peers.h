/* vis_peers.h - the partners of a collective on the default group, to which a vis.db has no links.
 *
 * The k-th call of an API without a group meets the k-th such call on each other rank. Finding them reads the rows of
 * that API on each rank.
 */
#pragma once

#include "engine/formats/visdb/vis_file.h"

enum { VIS_PEERS_MAX = 64 };

/* As the column matched_distributed would have them, for the first VIS_PEERS_MAX ranks. NULL if the node has none. */
json_t *vis_default_group_links(const struct vis_file *file, struct unit_id unit, enum side side,
                                const struct node *node);
