/* sink.h - what a diagnose_sink is shown: how each call of one rank was judged. */
#pragma once

#include "engine/comm/log.h"
#include "engine/diagnose/judgement.h"
#include "engine/model/run.h"

/* What the step comes to. Each is NaN if the dump does not show it. */
struct step_figures {
    double loss, golden_loss, loss_error, loss_noise, gradient_error, gradient_noise, weight_error, weight_noise;
};

struct judged_rank {
    struct unit_id id;
    const struct dump *dump;           /* The rank's own. A position is an index of its calls. */
    const uint32_t *modules;           /* From tree_list_modules(), so that the tree need not be kept. */
    const struct judgement *judgement; /* Of the rank, or of the whole replica that it is a part of. */
    /* From a position to the judgement's call and back, with NO_INDEX for none. NULL if they are the same. */
    const uint32_t *calls, *positions;
    bool is_cleared;        /* Other ranks answer for whatever the judgement blames. */
    struct run_parts world; /* The ranks of its step. Empty if the judgement has no communication. */
    /* If a graph would merge it with other ranks: what that calls each call of the judgement, and its first rank. */
    const struct str *whole_labels;
    int64_t head;
    /* Each is NULL if it follows from the rest. The log is that of all its calls in `world`, as the judge aligned it.
     */
    const struct step_figures *figures;
    const struct comm_log *log;
};

/* NULL for a call that was not judged. */
static inline const struct call_pair *judged_pair(const struct judged_rank *rank, uint32_t position)
{
    uint32_t call = rank->calls ? rank->calls[position] : position;

    return call == NO_INDEX ? NULL : &rank->judgement->trace->calls[call];
}

static inline struct outcome judged_outcome(const struct judged_rank *rank, uint32_t position)
{
    const struct call_pair *pair = judged_pair(rank, position);

    return pair ? rank->judgement->outcomes[pair - rank->judgement->trace->calls]
                : (struct outcome){.status = CALL_UNMATCHED};
}

struct diagnosis;

/* Sees every call of every rank. */
struct diagnose_sink {
    void *context;
    /* NULL for none. It runs on any worker, for several ranks at once, and all that it is given is
     * gone afterwards. Returning false fails the unit. */
    bool (*take_rank)(void *context, const struct judged_rank *rank, struct error *err);
    /* Under --follow, after each reading of a step: its verdict, or NULL if what was seen of it does not count. */
    void (*settle)(void *context, const struct diagnosis *diagnosis);
};
