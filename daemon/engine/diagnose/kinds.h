/* kinds.h - what an op's name says about how it treats a rounding error. */
#pragma once

#include "engine/formats/msprobe/labels.h"
#include "engine/model/dump.h"

enum kind {
    KIND_PLAIN, /* Passes errors on as they are. Also whatever is not known. */
    KIND_MODULE,
    KIND_ADD,
    KIND_MULTIPLY,
    KIND_DIVIDE,
    KIND_POWER,
    KIND_ROOT,
    KIND_PRODUCT,     /* Sums of products of its first two tensors. */
    KIND_ADD_PRODUCT, /* The same of its last two. */
    KIND_CONVOLUTION,
    KIND_GATHER,
    KIND_SUM,
    KIND_MEAN,
    KIND_SPREAD, /* Subtracts a mean first. */
    KIND_NORMALISE,
    KIND_SOFTMAX,
    KIND_LOSS,
    KIND_ATTENTION,
    KIND_RECURRENT,
    KIND_EXP,
    KIND_LOG,
    KIND_PERIODIC,
    KIND_SMOOTH,     /* An activation with a continuous slope. */
    KIND_SATURATING, /* Its slope is computed from an output near 1. */
    KIND_KINKED,     /* Continuous, but its slope jumps. */
    KIND_STEPPED,    /* Its value jumps. */
    KIND_SELECT,     /* Picks elements by their size. */
    KIND_TEST,       /* Asks what rounding does not change, such as isnan. */
    KIND_SOLVE,      /* Ill-conditioned, by how much its statistics do not tell. */
    KIND_DROPOUT,
    KIND_RANDOM,
    KIND_UNINITIALISED,
    KIND_OVERWRITE, /* Writes into a part of its first argument, and keeps the rest. */
    KIND_COMMUNICATE,
};

static inline bool kind_is_product(enum kind kind)
{
    return kind >= KIND_PRODUCT && kind <= KIND_CONVOLUTION;
}

/* An API's name without its number and direction: "Functional.gelu". A module's class. */
struct str op_api(const struct call *call);
/* What all spellings of an API share: "add" for Tensor.__iadd__, Tensor.add_ and Torch.add. */
struct str op_word(const struct call *call);

/* `known` remembers the names that were asked for. With `by_class`, for dumps without APIs, a module such as ReLU
 * has the kind of the API of that name. */
enum kind op_kind_of(struct map *known, const struct call *call, bool by_class);
