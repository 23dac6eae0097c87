/* rank_lines.h - judges the calls that a merged node stands for, each as its own rank dumped it.
 *
 * A node shows one value for each place: a single rank's, or several ranks' combined. What is wrong on one rank may not
 * show in that, so a comparison goes back to the calls. It is linear in their values.
 */
#pragma once

#include "engine/graph/comparison.h"

/* Fills the comparison's fields for merged graphs, once they are matched. It parts transfers that only look alike. */
void comparison_take_merges(struct comparison *comparison, const struct assembly *target,
                            const struct assembly *golden);

struct rank_finding {
    enum verdict verdict;
    unsigned notes;
    struct str name, reason; /* Of the worst value. They live in the arena. */
};

/* What the node's own `lines`, which have been judged, do not say yet. It raises the lines of the same places, and
 * gives the node remarks that live as long as `arena`. The node may be unmatched. */
struct rank_finding rank_lines_judge(const struct comparison *comparison, struct arena *arena, const struct node *node,
                                     struct line *lines);
