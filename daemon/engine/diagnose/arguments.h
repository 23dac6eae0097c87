/* arguments.h - whether two calls of one API were given different numbers, flags or modes. */
#pragma once

#include "engine/diagnose/flow.h"

struct argument_slack {
    double relative; /* A float may come from a tensor, and carry its noise. */
    /* So may a count, once rounding can have changed a selection, and any integer once it has. */
    bool may_have_flipped, has_flipped;
};

/* The first argument whose difference could change the result, or NULL. */
const struct value_pair *call_differing_argument(const struct flow *flow, const struct call_pair *pair,
                                                 struct argument_slack slack);
