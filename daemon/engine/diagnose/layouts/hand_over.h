/* hand_over.h - turns the judgement of a whole replica into a record for each of its ranks, under their own names. */
#pragma once

#include "engine/diagnose/findings.h"
#include "engine/diagnose/layouts/whole_values.h"
#include "engine/diagnose/sink.h"

struct handing {
    struct arena *arena;
    struct assembly *target, *golden;
    const struct whole_values *values;
    const struct meter *meter;
    struct tree *(*load)(struct arena *arena, const struct run_part *rank,
                         struct error *err); /* For ranks that were folded away. */
    struct unit_record *const *records;      /* For the target's ranks, in their order. */

    /* The rest starts as zeros. */
    const struct judgement *judgement;
    char *misfit;
    struct str *whole_labels; /* As in struct judged_rank, or NULL. */
    struct source_reader sources[SIDE_COUNT];
};

/* Before the trace is judged. */
void handing_begin(struct handing *handing, const struct trace *trace);
/* Once the first record has been filled from the judgement. `world` is the ranks of the step. Only the sink can fail.
 */
bool hand_over(struct handing *handing, const struct judgement *judgement, struct run_parts world,
               const struct diagnose_sink *sink, struct error *err);
