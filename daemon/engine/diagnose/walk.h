/* walk.h - the state of one walk through a trace. Only the judge's own files use it. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/noise.h"

/* Thresholds are counted in bins of an eighth of an octave, down from 1. */
enum { BINS_PER_OCTAVE = 8, THRESHOLD_BINS = 32 * BINS_PER_OCTAVE };

/* An error this near its threshold takes the blame for one that is charged within a few calls downstream. */
#define DOUBT_EXCESS 0.6F
enum { DOUBT_REACH = 16 };

struct walk {
    struct arena *arena;
    const struct trace *trace;
    const struct flow *flow;
    struct judgement *judgement;

    struct ambient ambient;
    float calm;                /* The ambient error before anything was spoiled. */
    struct level *levels;      /* For each reading. */
    struct level *call_levels; /* The worst of each forward call's inputs and outputs. */
    struct map gradients;      /* The worst level among parameter gradients of about one size. */
    double weight_logs;        /* The sum of the logarithms of `weight_count` matrices' largest elements. */
    size_t weight_count;
    size_t cause_count;          /* Charges that stand. */
    size_t forward_recent_count; /* The ambient's `recent_count` after the latest forward call. */
    bool has_selected, has_gone_backward;

    VECTOR(struct charge) charges, doubts;
    uint32_t thresholds[THRESHOLD_BINS];
};

/* One call under judgement. */
struct hearing {
    uint32_t index;
    const struct call_pair *call;
    enum kind kind;
    struct level inputs, outputs;
    struct charge charge; /* The best so far; its excess is 0 while there is none. */
    struct ruling ruling;
    bool counts_differ, bits_differ; /* Among its inputs. */
};

/* values.c: a call's tensors, in order. `ordinal` counts those of floats among its inputs, or its outputs. */

void hear_input(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal);
void hear_output(struct walk *walk, struct hearing *hearing, uint32_t index, size_t ordinal);
/* Whether an earlier reading already answers for the same tensor. */
bool walk_is_repeat(const struct walk *walk, uint32_t index);

/* charges.c: which call takes the blame. */

void hearing_offer(struct hearing *hearing, enum cause cause, uint32_t reading, const struct assessment *assessment);
/* For a difference that has no degrees. */
void hearing_offer_certain(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                           const struct level *inflow);
void hearing_offer_traced(const struct walk *walk, struct hearing *hearing, enum cause cause, uint32_t reading,
                          const struct level *inflow, const struct assessment *assessment);
void charge_move_to_extra_calls(const struct walk *walk, struct charge *charge, uint32_t start);
/* Keeps the hearing's charge, which fell short, for what may show downstream. */
void raise_doubt(struct walk *walk, const struct hearing *hearing);
void withdraw_guesses(struct walk *walk, struct hearing *hearing);
/* Adds a charge, which the accept list may excuse. Returns whether it stands. */
bool walk_charge(struct walk *walk, struct charge charge);

/* inflow.c: what goes into a tensor that is seen for the first time. */

struct inflow inflow_of_input(const struct walk *walk, const struct call_pair *call, uint32_t reading, size_t ordinal);
/* `inputs` is the worst of the call's inputs. `ordinal` counts the outputs of floats. */
struct inflow inflow_of_output(const struct walk *walk, const struct call_pair *call, const struct level *inputs,
                               uint32_t reading, size_t ordinal);
/* Whether it is the gradient of a parameter, on which nothing more in the pass depends. */
bool is_parameter_gradient(const struct walk *walk, const struct call_pair *call, uint32_t reading, size_t ordinal);
void remember_gradient(struct walk *walk, uint32_t reading);

/* detours.c: calls that only one run makes. */

/* Raises the assessment of an input that such calls have changed, while the other run passes it on as it was. */
void weigh_detour(const struct walk *walk, uint32_t index, struct assessment *assessment);

/* For an input that no recorded call made: the latest call in the same module that only the target makes, and whose
 * result no recorded call took. NO_INDEX if there is none. */
uint32_t find_loose_end(const struct walk *walk, uint32_t index);

/* patterns.c: causes that show only over many calls. Both add charges once the walk has ended. */

void charge_biases(struct walk *walk);
void charge_precision(struct walk *walk);
