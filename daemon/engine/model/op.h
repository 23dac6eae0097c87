/* op.h - what an operation does, whichever framework spells it. Each is one row of op_table.c, and no other file tests
 * an operation's name. Rows are constant, so any thread may read them. */
#pragma once

#include "engine/model/value.h"

enum op_trait {
    OP_ADDS = 1 << 0,           /* Adds or subtracts its tensors. */
    OP_MULTIPLIES = 1 << 1,     /* Element by element. */
    OP_PRODUCT = 1 << 2,        /* Sums products of two tensors: a matrix product or a convolution. */
    OP_CONVOLVES = 1 << 3,      /* Its weight has more than two dimensions. */
    OP_TAKES_WEIGHT = 1 << 4,   /* As a layer, it takes trained tensors after its input. */
    OP_NORMALISES = 1 << 5,     /* Divides by the input's own size, as layer_norm does. */
    OP_SOFTMAX = 1 << 6,        /* Turns scores into probabilities. */
    OP_LOSS = 1 << 7,           /* Computes a loss from logits. */
    OP_SELECTS = 1 << 8,        /* Picks elements by their size, so rounding can change the pick. */
    OP_EXACT = 1 << 9,          /* Asks what rounding does not change, as isnan does. */
    OP_RANDOM = 1 << 10,        /* Draws random numbers. */
    OP_DROPOUT = 1 << 11,       /* Draws them only in training, and at a rate above zero. */
    OP_LINEAR = 1 << 12,        /* Its slope does not depend on its tensors. */
    OP_UNINITIALISED = 1 << 13, /* Returns memory that nothing has written. */
    OP_RESIZES = 1 << 14,       /* Returns its input's memory, and perhaps more that nothing has written. */
    OP_CUTS = 1 << 15,          /* Can cut a part out of a flat buffer before that is filled. */
    OP_WRITES_PART = 1 << 16,   /* Writes into a part of its first argument, and keeps the rest. */
    OP_ASYNC = 1 << 17,         /* A send or receive that returns before it has ended. */
    OP_RETURNS_SEED = 1 << 18,  /* Its fifth and sixth outputs are a random seed and its offset. */
    OP_COMMUTES = 1 << 19,      /* Its first two operands may be swapped. */
    /* A backward kernel that the dump lists as a call of its own. It takes the incoming gradient, then the forward
     * operands or result, and returns the operands' gradients in order. */
    OP_GRADIENT = 1 << 20,
    OP_ATTENDS = 1 << 21, /* Fused attention. Kernels differ in what they give for a row that is masked throughout. */
    OP_DIVIDES = 1 << 23,
    OP_MOVES = 1 << 30,    /* It only views, copies or casts. */
    OP_PERIODIC = 1 << 22, /* Takes an angle, whose absolute error counts. */

    OP_RETURNS_GARBAGE = OP_UNINITIALISED | OP_RESIZES,
};

/* How it moves data between ranks. Only a distributed callee does. */
enum exchange {
    EXCHANGE_NONE,
    EXCHANGE_SEND,
    EXCHANGE_RECEIVE,
    EXCHANGE_BATCH, /* Of sends and receives. The rest are collectives. */
    EXCHANGE_BROADCAST,
    EXCHANGE_SCATTER,
    EXCHANGE_GATHER,
    EXCHANGE_REDUCE,
    EXCHANGE_ALL_GATHER,
    EXCHANGE_ALL_REDUCE,
    EXCHANGE_REDUCE_SCATTER,
    EXCHANGE_ALL_TO_ALL,
};

enum { BY_KEYWORD_ONLY = -1 };

/* Which argument plays a role. The operation has no such argument if `keyword` is NULL. */
struct op_argument {
    int position;
    const char *keyword;
};

enum unread_when {
    UNREAD_ALWAYS,
    UNREAD_IN_PLACE,    /* The spelling without a final underscore reads it. */
    UNREAD_IF_BETA_0,   /* It is scaled by `beta`, and at 0 not even a NaN in it counts. */
    UNREAD_IF_BUFFER,   /* If there is a second tensor. Some of MindSpore's take only one, and return a new one. */
    UNREAD_IF_REPLACED, /* The root sends the tensor that the other ranks receive into. */
};

struct gain_facts;
typedef struct gain gain_formula(const struct gain_facts *facts);

struct op {
    const char *names;       /* Separated by spaces. op_table.c says how they are matched. */
    gain_formula *gain;      /* From op_gain.h, or NULL if it passes errors on as they are. */
    const char *formula;     /* Tells it from variants that differ by less than 16 bits can show. Or NULL. */
    struct op_argument mode; /* A text that picks such a variant. Leaving it out means "none". */
    unsigned traits;
    enum exchange exchange;
    unsigned first_factor;     /* Of a product: how many tensors of floats come before its two factors. */
    struct op_argument unread; /* A buffer that it fills, or a tensor of which it takes only the shape. */
    enum unread_when unread_when;
    struct op_argument reduced;     /* The one tensor that it adds up over the ranks. */
    struct op_argument group_sizes; /* Tells how many rows of its tensors are in use. */
};

/* The rows of an API that the table lacks, and of a module, whose calls inside do the work. Neither has a trait. */
extern const struct op op_unknown, op_module;

/* msprobe's reports treat some spellings specially. drift follows it in the reports that it shares with msprobe. */
enum op_listing {
    LISTED_UNJUDGED = 1 << 0,         /* compare applies no rule to its values, */
    LISTED_INPUTS_UNJUDGED = 1 << 1,  /* or none to its inputs. */
    LISTED_NONDETERMINISTIC = 1 << 2, /* compare's advice suspects it of that. */
    LISTED_NO_ORIGIN = 1 << 3,        /* It is never named as the first call to overflow or to differ. */
    LISTED_MATMUL = 1 << 4,           /* A merge of ranks gives it the result of the reduction that follows. */
    LISTED_BUFFER = 1 << 5,           /* -oc passes over its first value, and over its keywords, */
    LISTED_NAMED_BUFFER = 1 << 6,     /* or only over the keyword that is its buffer. */
};

struct op_list {
    enum op_listing listing;
    const char *names; /* Patterns for "Library.name", as it is spelled. */
};

/* The table. Each list ends with a row without names. */
extern const struct op op_rows[], op_distributed_rows[];
extern const struct op_list op_lists[];

/* What the usual names of a language model's parts tell. */
enum callee_role {
    CALLEE_EMBEDDING = 1 << 0,       /* Its weight has a row for each token, */
    CALLEE_OUTPUT_LAYER = 1 << 1,    /* and so has this one's. */
    CALLEE_COLUMN_PARALLEL = 1 << 2, /* Each tensor-parallel rank computes a slice of its output, */
    CALLEE_ROW_PARALLEL = 1 << 3,    /* or takes a slice of its input. */
    CALLEE_EXPERT = 1 << 4,          /* Data-parallel ranks may hold different ones. */
    CALLEE_8_BITS = 1 << 5,          /* Its weight is quantised that far, */
    CALLEE_4_BITS = 1 << 6,          /* or that far. */
};

/* Whether it has any of the traits. */
static inline bool op_has(const struct op *op, unsigned traits)
{
    return op->traits & traits;
}

static inline bool op_is_collective(const struct op *op)
{
    return op->exchange > EXCHANGE_BATCH;
}

/* Whether every rank gets a sum over the ranks, or a part of one. */
static inline bool op_is_reduction(const struct op *op)
{
    return op->exchange == EXCHANGE_ALL_REDUCE || op->exchange == EXCHANGE_REDUCE_SCATTER;
}
