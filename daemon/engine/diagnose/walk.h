/* walk.h - the state of one walk through a trace. Only judge.c and the files that it calls use it. */
#pragma once

#include "base/alloc.h"
#include "engine/diagnose/judgement.h"
#include "engine/diagnose/noise.h"

/* Thresholds are counted in bins of an eighth of an octave, down from 1. */
enum { BINS_PER_OCTAVE = 8, THRESHOLD_BINS = 32 * BINS_PER_OCTAVE };

/* The call under judgement. */
struct call_check {
    uint32_t index;
    const struct call_pair *pair;
    const struct op *op;
    enum phase phase;
    bool is_module;
    struct estimate inputs;          /* The worst of them. */
    struct candidate candidate;      /* The best so far; its excess is 0 while there is none. */
    float error, noise;              /* For its outcome. */
    bool counts_differ, bits_differ; /* Among its inputs. */
};

struct walk {
    struct arena *arena;
    const struct trace *trace;
    const struct flow *flow;
    struct judgement *judgement;
    struct call_check check;

    struct background background;
    float baseline;                  /* The background error before anything was spoiled. */
    struct estimate *estimates;      /* For each value pair. */
    struct estimate *call_estimates; /* The worst of each call's inputs and outputs. */
    struct map gradients;            /* The worst estimate among parameter gradients of about one size. */
    double weight_logs;              /* The sum of the logarithms of `weight_count` matrices' largest elements. */
    size_t weight_count;
    size_t cause_count;          /* Candidates that are neither accepted nor withdrawn. */
    size_t forward_recent_count; /* The background's `recent_count` after the latest forward call. */
    bool has_selected, has_used_weights, has_gone_backward;

    struct candidate set_aside; /* One that seemed to have no effect. Its excess is 0 if there is none. */
    VECTOR(struct candidate) candidates, near_misses;
    uint32_t thresholds[THRESHOLD_BINS];
};

static inline struct estimate *estimate_of(const struct walk *walk, const struct value_pair *value)
{
    return &walk->estimates[value_index(walk->trace, value)];
}

static inline const struct link *link_of(const struct walk *walk, const struct value_pair *value)
{
    return &walk->flow->links[value_index(walk->trace, value)];
}

/* Whether the same tensor, and not only one that it is a part of, was seen before. */
static inline bool has_whole_source(const struct link *link)
{
    return link->source != NO_INDEX && !link->is_part;
}
