/* updates.h - holds the change of each weight from one step to the next against the golden run's.
 *
 * That checks the reduction of the gradients and the optimizer, also where the dump shows neither. An update may be off
 * as far as the gradients that went into it were, and no further.
 */
#pragma once

#include "engine/diagnose/record.h"

/* Adds the weights to a unit's record, with the errors of their gradients. */
void updates_list_weights(struct unit_record *record, const struct judgement *judgement);

/* For the records of two steps in a row. Adds findings, mostly to the later one, and its outcome. */
void updates_check(struct step_records before, struct step_records after, const struct accept_list *accept);
