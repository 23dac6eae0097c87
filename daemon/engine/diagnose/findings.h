/* findings.h - turns a judgement into a unit's record: groups the candidates, explains them and counts the calls. */
#pragma once

#include "engine/diagnose/record.h"
#include "engine/model/tree.h"

/* Adds what concerns other ranks: the log, and the tensors that they may hold too. `world` is the ranks of the step.
 * Returns the position of each call. */
struct comm_position *record_add_communication(struct unit_record *record, struct arena *arena, const struct tree *tree,
                                               struct run_parts world);
/* Then adds the rest, but for the shortfalls of paths and files. It reads stacks and tensor files where there is
 * something to explain. */
void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 const struct comm_position *positions, const struct meter *meter);

/* A damaged stack file costs only the source lines. `problem`, unless it is set, becomes a finding's sentence on that.
 */
const struct stacks *stacks_beside(struct arena *arena, const struct dump *dump, struct str *problem);
