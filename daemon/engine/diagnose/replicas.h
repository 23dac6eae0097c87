/* replicas.h - tensors that should be equal on several ranks of one run, and are not.
 *
 * A dump does not say which ranks are replicas. They are those that sum a parameter's gradient, and those that
 * held most of their matrices in common in the first step.
 */
#pragma once

#include "engine/diagnose/record.h"

struct accept_list;

/* Adds the unit's parameters and the results of its all-reduces to the record. `positions` is by call. It works in
 * the tree's arena. */
void replicas_list_tensors(struct unit_record *record, const struct tree *tree, const struct comm_position *positions);

/* Adds a finding to each rank of `step` that is the odd one out, and returns how many tensors had another to be
 * compared with. The logs' meetings must be numbered. `first` is the run's first step, which may be `step`. */
size_t replicas_check(struct step_records first, struct step_records step, const struct accept_list *accept);
