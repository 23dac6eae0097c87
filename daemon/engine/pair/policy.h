/* policy.h - the ways to pair two dumps. Each takes time linear in their size. */
#pragma once

#include "engine/pair/mapping/mapping.h"
#include "engine/pair/pairing.h"

enum pair_method {
    PAIR_BY_LABEL,
    /* The same, but backward calls go by their turn and not by their number, which recomputation changes. */
    PAIR_BY_TURN,
    /* Modules by their path, and APIs by their order inside a module, so that an extra call shifts nothing. */
    PAIR_BY_STRUCTURE,
    PAIR_BY_CONTENT,     /* Of checkpoints: by label, and then by their elements (content/content.h). */
    PAIR_WITH_INFERENCE, /* A training run against an inference run of the same model. It takes no mapping. */
};

struct pair_policy {
    enum pair_method method;
    enum backend backend;
    struct mapping *mapping;    /* Or NULL. */
    bool looks_through_modules; /* The APIs in a module without a partner count as those of the module around it. */
    bool refuses_unlike_dtypes; /* Unless -dm or -lm has named the values that should meet. */
    const struct content_options *content; /* For PAIR_BY_CONTENT. */
};

/* Whether the policy needs the trees of these two dumps. It does not if they made the same calls in the same order. */
bool pairing_needs_trees(const struct pair_policy *policy, const struct dump *target, const struct dump *golden);

/* Loads the side's tree, and for -lm its stacks unless they are given. `mapping` and `stacks` may be NULL. */
bool pair_side_load(struct pair_side *side, struct arena *arena, const struct mapping *mapping,
                    const struct stacks *stacks, struct error *err);

/* Only the pairings by content and with an inference run can fail. For any other, `err` may be NULL. */
bool pairing_make(struct pairing *pairing, struct arena *arena, struct pair_side target, struct pair_side golden,
                  const struct pair_policy *policy, struct error *err);
