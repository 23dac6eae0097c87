/* diagnosis.h - the answer of `drift diagnose`. Its texts are never NULL, and live in the caller's arena. */
#pragma once

#include "engine/job/summary.h"
#include "engine/model/dtype.h"

enum { DIAGNOSIS_SUSPECTS_MAX = 10, TOKEN_BINS = 256 };

/* How many tokens in a row share one of a suspect's `token_errors`. */
static inline uint32_t token_bin_size(uint32_t token_count)
{
    return (token_count + TOKEN_BINS - 1) / TOKEN_BINS;
}

/* A version, a device or a switch of two recordings. A side that lacks it has "". */
struct differing_setting {
    char *name, *target, *golden;
};

/* What --check measured of one op in one dtype: the worst of its calls. */
struct kernel_error {
    char *op;
    enum dtype dtype;
    uint32_t calls;
    float error, bias;
};

/* What no layout changes. */
enum outcome_kind { OUTCOME_LOSS, OUTCOME_GRADIENTS, OUTCOME_UPDATE, OUTCOME_KIND_COUNT };

struct diagnosed_suspect {
    struct unit_id unit;
    uint32_t position; /* In the unit's order of execution. */
    const char *op, *golden_op, *module, *kind, *reason, *source, *golden_source;
    const char *spread; /* "every Functional.layer_norm (5 calls), on all 4 ranks", or "". */
    const char **details;
    size_t detail_count;
    double error, noise;
    uint32_t calls; /* With the same finding, on its rank. */
    int64_t *ranks; /* With the same finding, earliest first. */
    size_t rank_count;
    /* In recordings: the worst error among each few tokens, where it shows; negative for those that were left out. */
    const float *token_errors;
    uint32_t token_count;
    bool is_communication;
    /* The ranks of a communication call whose inputs do not explain its output. */
    int64_t *group;
    size_t group_size;
};

struct diagnosis {
    bool has_golden;
    struct diagnosed_suspect *suspects; /* Best first. */
    size_t suspect_count;
    /* Without suspects: why this is no match, and what to record next. */
    const char **missing;
    size_t missing_count;
    bool is_hopeless;                /* No later step would be a match either. */
    bool has_xor;                    /* Its checksums are those of summary_mode xor. */
    const char *weights, *batch;     /* "same", "different" or "unknown". */
    const char *basis;               /* "statistics", "checksums", "tensors" or "checkpoints". */
    const char *layouts[SIDE_COUNT]; /* In words, or "". */
    const char *outcomes[OUTCOME_KIND_COUNT];
    size_t outcome_count;
    const char **notes;
    size_t note_count;
    uint32_t steps, ranks;
    uint64_t calls, compared_calls, inheriting_calls, accepted_calls, replicated_tensors;
    double sensitivity;                  /* 0 if unknown. */
    double result_error, gradient_error; /* Negative if unknown. */
    /* The settings, the kernels and the pattern are for recordings. */
    struct differing_setting *settings;
    struct kernel_error *kernels; /* The worst first. */
    size_t setting_count, kernel_count;
    const char *tensors_pattern; /* For drift record --tensors, or "". */
    const char *dumper_config;   /* JSON, or "". */
};

static inline const char *diagnosis_verdict(const struct diagnosis *diagnosis)
{
    return diagnosis->suspect_count ? "diverged" : diagnosis->missing_count ? "inconclusive" : "match";
}
