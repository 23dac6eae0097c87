/* pairing.h - which golden call each target call meets, and which golden value each target value.
 *
 * compare, graph_visualize and diagnose all read this one result, and differ only in the policy that they ask for. It
 * takes time linear in the size of the dumps, and nothing for a value whose partner is at the same index of its call.
 * A pairing lives as long as its arena and its dumps, and any thread may read it.
 */
#pragma once

#include "engine/model/tree.h"
#include "engine/pair/mapping/mapping.h"

enum pair_method {
    PAIR_BY_LABEL,
    /* The same, but backward calls go by their turn and not by their number, which recomputation changes. */
    PAIR_BY_TURN,
    /* Modules by their path, and APIs by their order inside a module, so that an extra call shifts nothing. */
    PAIR_BY_STRUCTURE,
    PAIR_WITH_INFERENCE, /* A training run against an inference run of the same model. It takes no mapping. */
};

/* The framework of that training run. */
enum backend { BACKEND_NONE, BACKEND_FSDP, BACKEND_MEGATRON };

struct pair_policy {
    enum pair_method method;
    enum backend backend;
    struct mapping *mapping;    /* Or NULL. */
    bool looks_through_modules; /* The APIs in a module without a partner count as those of the module around it. */
    bool refuses_unlike_dtypes; /* Unless -dm or -lm has named the values that should meet. */
};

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
    struct call_match *calls; /* By target call. */
    bool *golden_is_paired;   /* By golden call. */
    bool refuses_unlike_dtypes;
    bool is_by_layers; /* -lm found a module tree on both sides. */
};

/* Whether the policy needs the trees of these two dumps. It does not if they made the same calls in the same order. */
bool pairing_needs_trees(const struct pair_policy *policy, const struct dump *target, const struct dump *golden);

/* Loads the side's tree, and for -lm its stacks unless they are given. `mapping` and `stacks` may be NULL. */
bool pair_side_load(struct pair_side *side, struct arena *arena, const struct mapping *mapping,
                    const struct stacks *stacks, struct error *err);

/* Only the pairing with an inference run can fail. For any other, `err` may be NULL. */
bool pairing_make(struct pairing *pairing, struct arena *arena, struct pair_side target, struct pair_side golden,
                  const struct pair_policy *policy, struct error *err);

/* `index` is below the value_count of that target call's match. */
struct value_match pairing_value(const struct pairing *pairing, size_t call, size_t index);

/* For each golden call, how many of its values no target value meets. */
const uint32_t *pairing_count_golden_only(const struct pairing *pairing, struct arena *arena);
