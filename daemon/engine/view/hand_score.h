/* hand_score.h - judges two nodes from what a vis.db keeps of them, by the rules that graph_visualize applies. */
#pragma once

#include "engine/view/vis_file.h"

/* Removes the fields that a comparison appended to the record's values. */
void record_forget_score(struct vis_record *record);

/* Appends those fields to the target's values. Returns the worst enum verdict, or TREE_UNJUDGED without values. */
unsigned records_score(enum dump_mode mode, const struct tree_node *const nodes[TREE_SIDES],
                       struct vis_record records[TREE_SIDES], struct parallel *parallel);
