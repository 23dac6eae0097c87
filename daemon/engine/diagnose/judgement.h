/* judgement.h - what the judge makes of one rank's trace: an outcome for each call, and the calls that make errors. */
#pragma once

#include "engine/diagnose/ends.h"
#include "engine/diagnose/weight_drift.h"

enum cause {
    CAUSE_DATA,      /* Integer inputs differ: tokens, labels, positions. */
    CAUSE_PARAMETER, /* A weight differs. */
    CAUSE_ARGUMENT,  /* A number, flag or mode differs. */
    CAUSE_INPUT,     /* A tensor that no recorded call answers for is off. */
    CAUSE_OUTPUT,    /* The result is off although the inputs are not. */
    CAUSE_NONFINITE,
    CAUSE_SHAPE,
    CAUSE_EXTRA_CALL, /* What only the target calls changed a value. */
    CAUSE_BIAS,       /* All calls of one API lean the same way. */
    CAUSE_PRECISION,  /* A few calls use a coarser dtype than all the rest. */
    CAUSE_CHECKSUM,
    CAUSE_REPLICA, /* Ranks that should hold the same tensor do not. */
    CAUSE_COUNT
};

static inline const char *cause_name(enum cause cause)
{
    static const char *const names[CAUSE_COUNT] = {"data",   "parameter", "argument", "input",
                                                   "output", "nonfinite", "shape",    "extra_call",
                                                   "bias",   "precision", "checksum", "replica"};

    return names[cause];
}

enum call_status {
    CALL_CLEAN,
    CALL_CAUSE,
    CALL_INHERITS,
    CALL_UNMATCHED,
    CALL_ACCEPTED,
    CALL_RECEIVED, /* A communication call that brought an error. The pass over all ranks tells whose it is. */
    CALL_STATUS_COUNT
};

struct outcome {
    float error; /* The largest relative error of its outputs; for a cause, that of the evidence. */
    float noise; /* What rounding alone would give there. */
    float sent;  /* The largest error or noise among its inputs. */
    uint8_t status;
};

/* The evidence of a candidate that no threshold stands behind. */
enum exact_rule {
    EXACT_NONE,
    EXACT_CONSTANT,    /* One run has rounded a constant, and the other has not. */
    EXACT_TABLE,       /* The smallest entries of a table of constants differ. */
    EXACT_FORMULA,     /* A module's class, or an API's mode, picks another variant. */
    EXACT_FROZEN,      /* A weight needs a gradient in only one run. */
    EXACT_NO_GRADIENT, /* It gets one in only one run. */
    EXACT_DETACHED,    /* A module passes a gradient back to its input in only one run. */
    EXACT_TIED,        /* Two modules share a weight in only one run. */
    EXACT_IN_PLACE,    /* Only one run changes a weight here. */
    EXACT_ANGLE,       /* The dtype is too coarse for an angle this large. */
    EXACT_BOUND,       /* One run's values stop at a round number, and the other's go on. */
    EXACT_RANGE,       /* A packed run's values leave the range of a padded run's. */
    EXACT_SUM,         /* The ranks' gradients of a weight cannot add up to the other run's. */
    EXACT_RECOMPUTED,  /* A recomputation draws other random numbers than the first pass did. */
};

/* A call that makes an error. */
struct candidate {
    enum cause cause;
    uint32_t call;
    uint32_t start; /* The call at which it began, which orders candidates. */
    uint32_t value; /* The evidence. It belongs to a later call when this one has no partner. */
    float error, noise;
    float excess;          /* The error over its threshold, so above 1; infinite where there are no degrees. */
    uint32_t count;        /* The calls behind a bias, a change of precision or a run of extra calls. */
    uint8_t seen_in;       /* An enum statistic, SEEN_IN_ELEMENTS or SEEN_IN_PEAK. */
    uint8_t rule;          /* An enum exact_rule. */
    bool follows;          /* Its inputs were already spoiled. */
    bool is_from_outcomes; /* Only they show that it matters. */
    bool is_unseen;        /* Its own result could not be compared, and the evidence is the next that could. */
    bool is_weighting;     /* It is a loss, and the evidence lies in what was made of it. */
    bool is_received, is_accepted, is_withdrawn;
};

struct judge_options {
    bool follows_a_step;                  /* The same dumps hold an earlier step. */
    const struct accept_list *accept;     /* Or NULL. */
    size_t rank_count, golden_rank_count; /* Of the step. */
};

struct judgement {
    const struct trace *trace;
    struct judge_options options;
    struct census census;
    struct flow flow;
    struct weight_drift drift;
    struct ends ends;
    struct outcome *outcomes;     /* For each call. */
    struct candidate *candidates; /* In order of their start. */
    size_t candidate_count;
    float sensitivity; /* An error of scale this large would have been seen in nine outputs of ten. */
    uint32_t parameter_count, data_count; /* Distinct weights and integer inputs that were compared. */
    bool compares_bits;                   /* Both runs have checksums, and the same dtypes. */
    uint32_t first_unused;                /* The first call whose error lies in rows that nothing uses, or NO_INDEX. */
    uint32_t first_flip;                  /* The call at which rounding first changed a selection, or NO_INDEX. */
};
