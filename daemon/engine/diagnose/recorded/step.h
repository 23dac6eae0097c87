/* step.h - all ranks of two recordings in one step, while they are held against each other.
 *
 * Recordings need none of the guesses that dumps do, and no layout is worked out. A row of a module's result is the
 * same token on whichever rank and in whichever batch it lies, and the sketches of a weight's shards add up. So:
 *
 *   sites.c     gives each call a place in the model that both runs share;
 *   borders.c   finds the borders of modules that both runs have, and tokens.c the golden row of each row there;
 *   partners.c  finds the golden op of each op;
 *   edges.c     follows the edges; predict.c gives each tensor its noise, and observe.c sees where an error passes it;
 *   weights.c   does the same for parameters and their updates, and gradients.c for their gradients;
 *   kept.c      judges buffers and averages of weights, and results.c the ends of a step without gradients;
 *   explain.c   puts the causes into words.
 *
 * Only borders, results, what a step keeps, the loss and exact arguments can raise an alarm. The ops between them may
 * be written in any way, so what they show only tells which of them takes the blame. One thread uses a step.
 */
#pragma once

#include "engine/diagnose/record.h"
#include "engine/model/recording.h"
#include "engine/model/tree.h"

/* A module, or the top level after one, with the number of times that the pass has been there before. */
struct site {
    struct str path, key;
    const struct callee *modules[SIDE_COUNT]; /* The innermost of its wrappers. NULL at the top level. */
    struct scope *first_golden[STAGE_COUNT];
    bool is_in_target;
};

/* The ops that a site makes itself, in one stage of one pass. A pass is a call of a module that no module calls. */
struct scope {
    struct site *site;
    struct recorded_rank *rank;
    uint32_t pass;
    enum stage stage;
    uint32_t *ops;
    size_t op_count, op_capacity;
    const struct scope *partner; /* Of the target: in the golden run, or NULL. */
    bool is_aligned;             /* Its partner has the same tokens in the same places. */
    bool is_rewritten;           /* The two make other ops, beyond views and casts. */
};

/* A golden pass that shares tokens with one of the target. */
struct pass_partner {
    const struct recorded_rank *rank;
    uint32_t pass;
    bool is_aligned;
    struct pass_partner *next;
};

/* Where the evidence against a call lies. */
enum sign {
    SIGN_SKETCH, /* In the sketch or the hash of an op's result, or of an input that no op made. */
    SIGN_SIZE,   /* In the size of an op's results over all ranks and passes. */
    SIGN_ARGUMENT,
    SIGN_EXTRA,  /* The golden run does not make the call. */
    SIGN_UNSEEN, /* A kernel outside the dispatcher wrote what the call allocated. */
    SIGN_COARSE, /* Its dtype is coarser than the rest of both runs. */
    SIGN_NONFINITE,
};

/* A call that differs from the golden run. It takes the blame if an error comes of it. */
struct lead {
    struct recorded_rank *rank;
    uint32_t call;
    enum sign sign;
    const struct value *value, *golden; /* Either may be NULL. */
    float error, noise;
    uint64_t order;  /* In the walk. */
    bool is_refuted; /* What was made from it agrees. */
};

/* An error over its threshold, that no earlier one explains. */
struct recorded_cause {
    struct recorded_rank *rank;
    uint32_t call; /* Where it shows. */
    enum cause cause;
    const struct lead *lead;     /* Or NULL. */
    const struct border *border; /* Or NULL, and then `reason` says what it is. */
    const char *reason, *details;
    struct str module; /* If it is not that of the call. */
    float error, noise, excess;
    uint32_t count;                /* Of the calls or parameters that it stands for. */
    struct recorded_cause *joined; /* An earlier one whose error has met its own. The first has what follows. */
    bool vanishes;                 /* It is absent from a border where it should have been plain. */
    bool fades;                    /* It has become too small to show at another. */
    bool is_at_start;              /* It comes before all calls of the step. */
    bool has_effect;               /* It reaches the model's result, the loss or a parameter. */
    bool is_pick;                  /* Rounding may have picked another token, which was then fed back. */
};

/* What the walk knows of one of the target's tensors. Errors are relative to its own norm. */
struct tensor_state {
    float error;       /* As seen, or negative. */
    float noise, peak; /* What a healthy run may have: in all its rows, and in the worst. */
    /* Rounding can change a selection. This share of its rows may then be anything, and has added this much noise. */
    float flip_share, flip_noise;
    float carried;                 /* How much of its cause's error should have come this far. */
    struct lead *lead, *nonfinite; /* The second made the NaN or infinity that it holds. Either may be NULL. */
    struct recorded_cause *cause;  /* Of the error that it holds, or NULL. */
    bool is_weight;                /* It is a parameter as the step found it, which weights.c has judged. */
    bool is_picked;                /* It was made from a selection outside the model, with no border in between. */
    struct border *borders;
};

struct recorded_rank {
    enum side side;
    int64_t number;
    const struct tree *tree;
    const struct dump *dump;
    const struct recording *recording;
    struct str *paths;      /* By callee: a module's path as the golden run has it, without wrappers. */
    struct str *names;      /* The same by parameter. */
    struct map holds_parts; /* The paths of the modules of which other ranks hold the rest, as in a pipeline. */
    struct scope **scopes;  /* By call; a module's is that of its ops. NULL for a call that has no site. */
    uint32_t pass_count;

    /* The rest is for the target. */
    struct unit_record *record;
    const struct comm_position *positions;
    struct pass_partner **pass_partners;
    uint32_t *partners;           /* By call: the golden call, on the rank of its scope's partner; or NO_INDEX. */
    uint8_t *statuses;            /* By call: CALL_CAUSE, CALL_ACCEPTED, or else CALL_CLEAN. */
    const struct value **goldens; /* By tensor: the golden value in its place, or NULL. */
    uint32_t *first_users;        /* By tensor: the first op with a partner that takes it, or NO_INDEX. */
    struct size_sums **sizes;     /* By tensor, or NULL. */
    struct tensor_state *states;  /* By tensor. */
};

struct recorded_ranks {
    struct recorded_rank *items;
    size_t count;
};

/* What became of the two runs' parameters and losses. */
struct step_outcomes {
    double losses[SIDE_COUNT];
    float loss_error, gradient_error, update_error, start_error; /* Medians but for the first; or negative. */
    float worst_gradient_error;
    struct str worst_gradient;
    double gradient_factor; /* By which all gradients are too large, or 0. */
    uint32_t parameters, uncompared, replicated;
    struct str first_uncompared;
    float result_error;   /* Without a backward pass: the largest of the model's results. */
    const char *unjudged; /* Why something that the step leaves behind has no verdict, or NULL. */
    bool starts_apart, is_nonfinite_in_both;
};

struct recorded_step {
    struct arena *arena;
    struct recorded_ranks sides[SIDE_COUNT]; /* A run on its own has no golden ranks. */
    int64_t number;
    bool follows_a_step;
    bool has_backward[SIDE_COUNT], has_update[SIDE_COUNT], has_compiled;
    bool moves_weights[SIDE_COUNT];   /* With an optimizer or by hand. */
    bool overflows, follows_overflow; /* In either run. */
    float roundoff;                   /* That most of either run's products have. */
    double gradient_scale; /* By which the target's backward pass is larger, as with a loss scale or micro-batches. */
    struct map sites, scopes, sizes;
    struct model_parameter *parameters;
    size_t parameter_count;
    struct map *healthy_errors; /* For --noise, by the key of a border or a parameter; or NULL. */
    bool is_healthy;            /* The target is that run, and fills them. */

    /* Each row counts once for each border that it passes. */
    uint64_t compared_rows, unused_rows, lone_rows[SIDE_COUNT];
    bool is_search_cut;                     /* The tokens were too many and too shuffled to match them all. */
    VECTOR(struct recorded_cause *) causes; /* Parameters' first, and then in the order of the walk. */
    VECTOR(float) thresholds;               /* Of the borders. */
    struct map local_gradients;             /* See edges.h. */
    VECTOR(struct lead *) leads;
    float weight_noise; /* The error of all sound matrices together, as the step finds them. */
    float flip_noise;   /* The most that changed selections have added at any border. */
    struct step_outcomes outcomes;
};

static inline bool step_is_coarse(const struct recorded_step *step)
{
    return step->roundoff > method.roundoff_coarse;
}

static inline uint32_t tensor_index(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    return (uint32_t)(tensor - rank->recording->tensors);
}

static inline struct tensor_state *state_of(const struct recorded_rank *rank, const struct recorded_tensor *tensor)
{
    return &rank->states[tensor_index(rank, tensor)];
}

/* Whether the runs have equally many ranks and passes. */
static inline bool step_is_cut_alike(const struct recorded_step *step)
{
    return step->sides->count == step->sides[SIDE_GOLDEN].count &&
           step->sides->items->pass_count == step->sides[SIDE_GOLDEN].items->pass_count;
}

/* Whether the call computes nothing: it takes a view, copies, casts or moves data between ranks. */
static inline bool call_only_moves(const struct call *call)
{
    return call_has(call, OP_MOVES | OP_RETURNS_GARBAGE | OP_CUTS) || call->callee->is_distributed;
}

/* Each of these needs those before it. */
void sites_find(struct recorded_step *step);
void borders_find(struct recorded_step *step);
void partners_find(struct recorded_step *step);
void weights_judge_start(struct recorded_step *step);
void edges_walk(struct recorded_step *step);
void weights_judge_ends(struct recorded_step *step);
void kept_judge(struct recorded_step *step);
void results_judge(struct recorded_step *step);
void soundness_judge(struct recorded_step *step); /* In place of those three, for a run on its own. */
void kernels_judge(struct recorded_step *step);
void causes_explain(struct recorded_step *step, const struct accept_list *accept, const struct meter *meter);

/* Whether the cause is to be reported, and whether any so far spoils the step. */
bool cause_stands(const struct recorded_step *step, struct recorded_cause *cause);
bool step_has_faults(const struct recorded_step *step);

/* The call that has the line of the first backward(), or NO_INDEX. */
uint32_t find_start_of_backward(const struct recorded_rank *rank);
/* The first call of the module at that path, or NO_INDEX. */
uint32_t find_module_call(const struct recorded_rank *rank, struct str path);

/* The scope of that site on a rank, or NULL. */
struct scope *scope_find(const struct recorded_step *step, const struct site *site, const struct recorded_rank *rank,
                         uint32_t pass, enum stage stage);

/* Takes a copy, which it returns. */
static inline struct recorded_cause *step_add_cause(struct recorded_step *step, struct recorded_cause cause)
{
    cause.count = MAX(cause.count, 1);
    VECTOR_PUSH(step->causes, arena_copy(step->arena, &cause, sizeof cause));
    return step->causes.items[step->causes.count - 1];
}

/* The one that stands for all that have met it. */
static inline struct recorded_cause *cause_first(struct recorded_cause *cause)
{
    while (cause->joined)
        cause = cause->joined = cause->joined->joined ? cause->joined->joined : cause->joined;
    return cause;
}

/* The error that the healthy run has under that key, or 0. For the healthy run itself, it keeps `error` there. */
float step_healthy_error(const struct recorded_step *step, struct str key, float error);
