/* blame.h - hands a finding in the whole model to the ranks that answer for it, under its name on each. */
#pragma once

#include "engine/diagnose/layouts/joints.h"
#include "engine/diagnose/record.h"

struct blaming {
    struct arena *arena;
    const struct model *target, *golden;
    const struct joints *joints;
    const struct judgement *judgement;
    const struct meter *meter;
    struct unit_record *const *records; /* For the target's ranks, in their order. */
    struct map stacks;                  /* By folder. All zeros to start. */
};

/* The finding stays the caller's. */
void finding_blame(struct blaming *blaming, const struct unit_finding *finding);
