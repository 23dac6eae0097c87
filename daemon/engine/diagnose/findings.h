/* findings.h - turns a judgement into a unit's record: groups the candidates, explains them and counts the calls. */
#pragma once

#include "engine/diagnose/record.h"
#include "engine/model/tree.h"

/* Adds what concerns other ranks: the log, and the tensors that they may hold too. `world` is the ranks of the step.
 * Returns the position of each call. */
struct comm_position *record_add_communication(struct unit_record *record, struct arena *arena, const struct tree *tree,
                                               struct run_parts world);
/* Then adds the findings and figures. It reads tensor files where there is something to explain. */
void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 const struct comm_position *positions, const struct meter *meter);

/* Holds the stacks of the dump that it was last asked about: a large run's take tens of megabytes. All zeros to start.
 */
struct source_reader {
    struct arena arena; /* The owner frees it. */
    const char *folder;
    const struct stacks *stacks;
    struct error problem;
};

/* Sets one side's source line: the innermost outside the framework. A damaged file costs only
 * that. */
void finding_add_source(struct unit_finding *finding, enum side side, struct source_reader *reader, const char *folder,
                        struct str label);
/* Does so for the findings of a rank that was judged by itself. */
/* It may reset `reused`, and so needs only the trace's calls. */
void record_add_sources(struct unit_record *record, const struct trace *trace, struct arena *reused);
