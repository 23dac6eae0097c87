/* shortfall.h - the reasons why a run without suspects is still no match. Each makes the verdict inconclusive. */
#pragma once

#include "engine/diagnose/judgement.h"

/* In the order in which they are told. */
enum shortfall {
    SHORTFALL_SAME_FILES,
    SHORTFALL_MISFIT,   /* So few calls pair up that suspects mean nothing either. */
    SHORTFALL_PART,     /* One dump seems to hold only a part of the batch or the model, and the same goes for it. */
    SHORTFALL_LEFT_OUT, /* Steps or ranks. */
    SHORTFALL_CALLS,    /* Many calls have no partner. */
    SHORTFALL_VALUES,   /* Many tensors have nothing to compare or to check. */
    SHORTFALL_FILES,    /* Tensor files could not be read. */
    SHORTFALL_START,    /* The weights differ from the first step on. */
    /* The rest depend on one step's numbers, so the next step may be free of them. */
    SHORTFALL_NONFINITE, /* In both runs. */
    SHORTFALL_FAR_APART,
    SHORTFALL_NOISE, /* Only an error of 100% would have shown. */
    SHORTFALL_COUNT
};

/* Sets the texts of those that the judgement shows, on the heap. Each says what is missing and what to record next. */
void shortfalls_find(char *shortfalls[SHORTFALL_COUNT], const struct judgement *judgement);

static inline bool shortfalls_void_suspects(char *const shortfalls[SHORTFALL_COUNT])
{
    return shortfalls[SHORTFALL_MISFIT] || shortfalls[SHORTFALL_PART];
}

/* The text of SHORTFALL_SAME_FILES, or NULL. `golden` and `healthy` may be NULL. */
char *shortfall_of_paths(const char *target, const char *golden, const char *healthy);
