/* guilty_ranks.h - which tensor-parallel ranks answer for an error in a whole tensor. */
#pragma once

#include "engine/diagnose/judgement.h"
#include "engine/diagnose/layouts/whole_values.h"

/* The arrays have an item for each rank, and live in the arena. */
struct guilty_ranks {
    double *scores;                /* How likely it is at fault. 0 clears it. */
    const struct node **transfers; /* Its communication call that brought the error, or NULL. */
    size_t likeliest;
    struct str details; /* Sentences, each ended by a newline. */
};

struct guilty_ranks guilty_ranks_find(struct arena *arena, const struct assembly *target,
                                      const struct whole_values *values, const struct judgement *judgement,
                                      const struct candidate *candidate, const struct meter *meter);
