/* rules.h - the rules behind a line's verdict. A line's `rules` holds BIT(rule) for each that fired. */
#pragma once

#include "base/macros.h"

enum rule {
    RULE_NONFINITE,
    RULE_NORM,
    RULE_RATIO,
    RULE_REQUIRES_GRAD,
    RULE_SCALAR,
    RULE_DTYPE,
    RULE_SHAPE,
    RULE_CHECKSUM,
    RULE_COPIES, /* Only a merge fires it, on a line whose golden side is another rank's copy. */
    RULE_GROWTH,
    RULE_COSINE,
    RULE_CHECKSUM_ABSENT,
    RULE_COUNT
};

enum { LARGE_PERCENT = 50 }; /* A relative error above this is large. */
#define LEAST_COSINE 0.9     /* So is the error behind a cosine below this. */

enum {
    WARNING_RULES = BIT(RULE_GROWTH) | BIT(RULE_COSINE) | BIT(RULE_CHECKSUM_ABSENT),
    ERROR_RULES = (BIT(RULE_COUNT) - 1) & ~WARNING_RULES,
};
