/* pairing.h - which golden call each target call meets, and which golden value each target value.
 *
 * compare, graph_visualize and diagnose differ only in the policy (policy.h) by which they have it made. A value whose
 * partner is at the same index of its call takes no memory. A pairing lives as long as its arena and its dumps, and any
 * thread may read it.
 */
#pragma once

#include "engine/model/dump.h"

/* The framework of a training run that is paired with an inference run. */
enum backend { BACKEND_NONE, BACKEND_FSDP, BACKEND_MEGATRON };

/* One side of a pair of values. */
struct dumped_value {
    const struct call *call;
    const struct value *value;       /* NULL if that side has none. */
    const struct dumped_value *next; /* The other side has fused this with the next, as q with k and v. Or NULL. */
};

struct value_match {
    struct dumped_value target, golden;
    bool dtype_refused; /* There was a golden value, but of an unlike dtype. */
};

struct call_match {
    const struct call *golden;        /* Or NULL. A recomputed call may share it with the call that it repeats. */
    const struct value_match *values; /* Read them with pairing_value(). */
    /* The target call's own count. Against inference, fused values count once and golden-only ones count too. */
    uint32_t value_count;
    bool is_guess; /* Both runs have calls around it that the other lacks, or they spell one differently. */
};

struct pairing {
    const struct dump *target, *golden;
    struct call_match *calls;              /* By target call. */
    bool *golden_is_paired;                /* By golden call. */
    const struct content_pairing *content; /* Of checkpoints, whose tensors may have several partners. Else NULL. */
    bool refuses_unlike_dtypes;
    bool is_by_layers; /* -lm found a module tree on both sides. */
};

/* `index` is below the value_count of that target call's match. */
struct value_match pairing_value(const struct pairing *pairing, size_t call, size_t index);

/* For each golden call, how many of its values no target value meets. */
const uint32_t *pairing_count_golden_only(const struct pairing *pairing, struct arena *arena);
