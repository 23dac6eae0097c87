/* walk.h - the state of one walk through a trace. Only the judge's own files use it. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"
#include "engine/diagnose/judge.h"
#include "engine/diagnose/noise.h"

/* Thresholds are counted in bins of an eighth of an octave, down from 1. */
enum { BINS_PER_OCTAVE = 8, THRESHOLD_BINS = 32 * BINS_PER_OCTAVE };

/* An error this near its threshold takes the blame for one that is reported within a few calls downstream. */
#define NEAR_MISS_EXCESS 0.6F
enum { NEAR_MISS_REACH = 16 };

struct walk {
    struct arena *arena;
    const struct trace *trace;
    const struct flow *flow;
    struct judgement *judgement;

    struct background background;
    float baseline;                  /* The background error before anything was spoiled. */
    struct estimate *estimates;      /* For each value pair. */
    struct estimate *call_estimates; /* The worst of each forward call's inputs and outputs. */
    struct map gradients;            /* The worst estimate among parameter gradients of about one size. */
    double weight_logs;              /* The sum of the logarithms of `weight_count` matrices' largest elements. */
    size_t weight_count;
    size_t cause_count;          /* Candidates that stand. */
    size_t forward_recent_count; /* The background's `recent_count` after the latest forward call. */
    bool has_selected, has_gone_backward;

    VECTOR(struct candidate) candidates, near_misses;
    uint32_t thresholds[THRESHOLD_BINS];
};

/* One call under judgement. */
struct call_check {
    uint32_t index;
    const struct call_pair *call;
    const struct op *op;
    struct estimate inputs, outputs;
    struct candidate candidate; /* The best so far; its excess is 0 while there is none. */
    struct outcome outcome;
    bool counts_differ, bits_differ; /* Among its inputs. */
};

/* values.c: a call's tensors, in order. `ordinal` counts those of floats among its inputs, or its outputs. */

void check_input(struct walk *walk, struct call_check *check, uint32_t index, size_t ordinal);
void check_output(struct walk *walk, struct call_check *check, uint32_t index, size_t ordinal);
/* Whether an earlier value pair already answers for the same tensor. */
bool walk_is_repeat(const struct walk *walk, uint32_t index);

/* candidates.c: which call takes the blame. */

void propose(struct call_check *check, enum cause cause, uint32_t value, const struct assessment *assessment);
/* For a difference that has no degrees. */
void propose_certain(const struct walk *walk, struct call_check *check, enum cause cause, uint32_t value,
                     const struct estimate *inherited);
void propose_traced(const struct walk *walk, struct call_check *check, enum cause cause, uint32_t value,
                    const struct estimate *inherited, const struct assessment *assessment);
void move_to_extra_calls(const struct walk *walk, struct candidate *candidate, uint32_t start);
/* Keeps the check's candidate, which fell short, for what may show downstream. */
void add_near_miss(struct walk *walk, const struct call_check *check);
void withdraw_guesses(struct walk *walk, struct call_check *check);
/* Adds a candidate, which the accept list may excuse. Returns whether it stands. */
bool add_candidate(struct walk *walk, struct candidate candidate);

/* inherited.c: what goes into a tensor that is seen for the first time. */

struct inherited inherited_by_input(const struct walk *walk, const struct call_pair *call, uint32_t value,
                                    size_t ordinal);
/* `inputs` is the worst of the call's inputs. `ordinal` counts the outputs of floats. */
struct inherited inherited_by_output(const struct walk *walk, const struct call_pair *call,
                                     const struct estimate *inputs, uint32_t value, size_t ordinal);
/* Whether it is the gradient of a parameter, on which nothing more in the pass depends. */
bool is_parameter_gradient(const struct walk *walk, const struct call_pair *call, uint32_t value, size_t ordinal);
void remember_gradient(struct walk *walk, uint32_t value);

/* detours.c: calls that only one run makes. */

/* Raises the assessment of an input that such calls have changed, while the other run passes it on as it was. */
void weigh_detour(const struct walk *walk, uint32_t index, struct assessment *assessment);

/* For an input that no recorded call made: the latest call in the same module that only the target makes, and whose
 * result no recorded call took. NO_INDEX if there is none. */
uint32_t find_loose_end(const struct walk *walk, uint32_t index);

/* patterns.c: causes that show only over many calls. Both add candidates once the walk has ended. */

void find_biases(struct walk *walk);
void find_precision_loss(struct walk *walk);
