/* walk.h - the state of one walk through a trace. Only the judge's own files use it. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/noise.h"

/* Thresholds are counted in bins of an eighth of an octave, down from 1. */
enum { BINS_PER_OCTAVE = 8, THRESHOLD_BINS = 32 * BINS_PER_OCTAVE };

struct walk {
    struct arena *arena;
    const struct trace *trace;
    const struct flow *flow;
    const struct judge_options *options;
    struct judgement *judgement;

    struct ambient ambient;
    float calm;                /* The ambient error before anything was spoiled. */
    struct level *levels;      /* For each reading. */
    struct level *call_levels; /* The worst of each forward call's inputs and outputs. */
    struct map gradients;      /* The worst level among parameter gradients of about one size. */
    double weight_logs;        /* The sum of the logarithms of `weight_count` matrices' largest elements. */
    size_t weight_count;
    size_t cause_count; /* Charges that stand. */
    bool has_selected, has_gone_backward;

    VECTOR(struct charge) charges, doubts;
    uint32_t thresholds[THRESHOLD_BINS];
};

/* inflow.c: what goes into a tensor that is seen for the first time. */

struct inflow inflow_of_input(const struct walk *walk, const struct call *call, uint32_t reading, size_t ordinal);
/* `inputs` is the worst of the call's inputs. `ordinal` counts the outputs of floats. */
struct inflow inflow_of_output(const struct walk *walk, const struct call *call, const struct level *inputs,
                               uint32_t reading, size_t ordinal);
/* Whether it is the gradient of a parameter, on which nothing more in the pass depends. */
bool is_parameter_gradient(const struct walk *walk, const struct call *call, uint32_t reading, size_t ordinal);
void remember_gradient(struct walk *walk, uint32_t reading);

/* patterns.c: causes that show only over many calls. Both add charges once the walk has ended. */

void charge_biases(struct walk *walk);
void charge_precision(struct walk *walk);

/* Adds a charge, which the accept list may excuse. Returns whether it stands. */
bool walk_charge(struct walk *walk, struct charge charge);
