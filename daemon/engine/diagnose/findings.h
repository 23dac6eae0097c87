/* findings.h - turns a judgement into a unit's record: groups the candidates, explains them and counts the calls. */
#pragma once

#include "engine/diagnose/record.h"
#include "engine/model/stack.h"

/* Fills all but the first three fields, and the shortfalls of paths and files. `world` is the ranks of the step. It
 * reads stacks and tensor files where there is something to explain. */
void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 struct run_parts world, const struct meter *meter);
/* The part of that which concerns other ranks: the log, and the tensors that they may hold too. Returns the position
 * of each call. `outcomes` is NULL for a rank that was not judged by itself. */
struct comm_position *record_add_communication(struct unit_record *record, struct arena *arena, const struct tree *tree,
                                               const struct outcome *outcomes, struct run_parts world);

/* A damaged stack file costs only the source lines. `problem`, unless it is set, becomes a finding's sentence on that.
 */
const struct stacks *stacks_beside(struct arena *arena, const struct dump *dump, struct str *problem);
