/* checkpoint.h - saved tensors that have names and no calls: a model's weights, or activations from someone's hooks.
 *
 * Its dump has one call for each tensor, with the tensor's name as its label and the tensor as its one value. This is
 * what travels beside that dump: what the names tell, and where the elements lie.
 */
#pragma once

#include "engine/model/dump.h"

/* A box of a tensor's elements that lies in one file. The arrays have an item for each dimension. */
struct stored_piece {
    const char *path;
    int fd;         /* Or -1: there are too many files to keep all open. */
    uint64_t start; /* Of the first element, in bytes. */
    const uint64_t *offsets, *sizes, *strides;
    /* In the whole's row-major order: its first element, and the end of all pieces up to this one. */
    uint64_t first, reach;
};

struct stored_tensor {
    enum dtype dtype;
    struct shape shape;
    uint64_t count;
    const struct stored_piece *pieces; /* By `first`. They hold each element once. */
    size_t piece_count;
    bool big_endian, negated, conjugated;
};

/* What the usual names of a language model's weights tell. The parts of a fused one are in their usual order. */
enum weight_role {
    WEIGHT_UNKNOWN,
    WEIGHT_EMBEDDING,
    WEIGHT_HEAD,
    WEIGHT_QUERY,
    WEIGHT_KEY,
    WEIGHT_VALUE,
    WEIGHT_GATE, /* From here on, models disagree about some of the names. */
    WEIGHT_UP,
    WEIGHT_OUTPUT,
    WEIGHT_ATTENTION_NORM,
    WEIGHT_MLP_NORM,
    WEIGHT_QUERY_NORM,
    WEIGHT_KEY_NORM,
    WEIGHT_POSITIONS,
    WEIGHT_QKV, /* These two are fused. */
    WEIGHT_GATE_UP,
    WEIGHT_ROLE_COUNT
};

/* How a tensor of that name usually holds queries, keys and values. */
enum qkv_order { QKV_UNKNOWN, QKV_IN_A_ROW, QKV_BY_GROUP };

enum tensor_use {
    USE_STORED,   /* A conversion keeps it exactly. */
    USE_TRAINING, /* The state of an optimizer or of random numbers, which a conversion may drop. */
    USE_DERIVED,  /* A buffer that a model does as well without, such as a table of frequencies. */
    USE_COMPUTED, /* An activation, with the rounding errors of its run. */
};

enum { NAME_NUMBERS_MAX = 6 };

struct tensor_name {
    struct str plain;                   /* Without wrappers. The ranks' copies of a tensor have the same. */
    struct str family;                  /* The same, with a `*` for each number. */
    uint32_t numbers[NAME_NUMBERS_MAX]; /* Of its layer, its expert, its rank. The rest are 0. */
    uint32_t number_count;
    bool is_copy; /* Its last number is then its rank. */
    /* Hashes that tensors share if they have the same numbers, but for a copy's rank; families that differ only in the
     * last part but one; and names that differ in "weight" and "bias". */
    uint64_t layer, siblings, owner;
    enum weight_role role;
    enum qkv_order qkv_order;
    bool is_weight, is_bias, is_parameter;
    bool rotates_neighbours; /* Rotary embeddings under such a name pair neighbouring rows, and not halves of a head. */
    /* Of a name without numbers: the same with its first digits taken for one, as in "unit3.weight". Or NULL. */
    const struct tensor_name *numbered;
};

struct saved_tensor {
    struct str label;
    struct tensor_name name;
    struct stored_tensor stored;
    enum tensor_use use;
    bool may_be_weight;    /* Its name is an activation's, but the shapes around it are a model's. */
    uint32_t fused_groups; /* In how many blocks its format keeps each part that is fused in it. 0 if unknown. */
    const char *problem;   /* Why its elements cannot be read, or NULL. It then has none. */
};

struct checkpoint {
    const struct saved_tensor *tensors; /* By call. */
    size_t count;
    const char *const *unread; /* What was passed over on purpose: files, and parts of them. */
    size_t unread_count;
    const int *fds;
    size_t fd_count;
};
