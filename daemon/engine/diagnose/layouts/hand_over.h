/* hand_over.h - hands a finding in the whole model to the ranks that answer for it, under its name on each. */
#pragma once

#include "engine/diagnose/layouts/whole_values.h"
#include "engine/diagnose/record.h"

/* What the findings of one replica share. */
struct handing {
    struct arena *arena;
    const struct assembly *target, *golden;
    const struct whole_values *values;
    const struct judgement *judgement;
    const struct meter *meter;
    struct unit_record *const *records; /* For the target's ranks, in their order. */
    struct map stacks;                  /* By folder. All zeros to start. */
};

/* The finding stays the caller's. */
void finding_hand_over(struct handing *handing, const struct unit_finding *finding);
