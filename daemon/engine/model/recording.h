/* recording.h - what a recording knows beyond any dump: where each tensor came from, and its sketches.
 *
 * A tensor is a matrix X of rows by its last dimension. With fixed matrices A and B of random signs, its sketch is
 * A'XB and its row sketch XB. Both are linear, so the distance of two sketches estimates that of their tensors.
 */
#pragma once

#include "engine/model/call.h"

enum { SKETCH_SIDE = 8, SKETCH_SIZE = SKETCH_SIDE * SKETCH_SIDE };

/* In the precision that the files have. */
struct row_sketches {
    const float *scales;    /* Each row's largest magnitude. It is not finite if the row is not. */
    const int16_t *numbers; /* SKETCH_SIDE for each row, in units of its scale over INT16_MAX. */
    uint32_t count;         /* 0 if the tensor has none. */
};

static inline void row_sketch_get(struct row_sketches rows, uint32_t row, float numbers[SKETCH_SIDE])
{
    for (size_t i = 0; i < SKETCH_SIDE; i++)
        numbers[i] = rows.scales[row] / INT16_MAX * (float)rows.numbers[(size_t)row * SKETCH_SIDE + i];
}

/* Which part of a whole tensor a rank holds. The sketches of all parts add up to the whole's. */
struct shard {
    uint32_t part, part_count; /* 0 and 1 for a tensor that does not say that it is a part. */
    uint64_t whole_count;
};

/* What some memory held between two writes. */
struct recorded_tensor {
    struct value value;  /* It has no place. It has no statistics if nothing read it before it was written again. */
    const float *sketch; /* NULL for integers, for views of all of a source, and without statistics. */
    uint64_t hash;       /* Of integers that are no such view. */
    /* The tensor whose sketch or hash stands for it: itself, or the one that it is a view of. Or NULL. */
    const struct recorded_tensor *measured;
    struct row_sketches rows;
    struct shard shard;
    const uint32_t *sources; /* The tensors that it was made from. Each comes before it. */
    uint32_t source_count;
    uint32_t call;                   /* That made it, or NO_INDEX. */
    float kernel_error, kernel_bias; /* With `is_checked`: against the exact result, rounded once. */
    bool is_like;                    /* It is a view of all of its first source. */
    bool is_unseen;                  /* Its call only allocated it, so a kernel outside the dispatcher wrote it. */
    bool may_be_unwritten;           /* It is a buffer that nothing may have filled, or a view or copy of one. */
    bool is_checked;
};

static inline bool tensor_is_measured(const struct recorded_tensor *tensor)
{
    return tensor->value.stat_kinds[STAT_NORM] != SCALAR_ABSENT;
}

static inline bool tensor_has_floats(const struct recorded_tensor *tensor)
{
    return value_roundoff(&tensor->value) > 0;
}

enum stage { STAGE_FORWARD, STAGE_BACKWARD, STAGE_RECOMPUTED, STAGE_UPDATE, STAGE_COUNT };

/* Beside each call of the dump. The indexes are those of calls, or NO_INDEX. */
struct recorded_call {
    uint32_t parent;  /* A module call, which comes after it. */
    uint32_t forward; /* Of a backward call. It comes before it. */
    uint32_t stack;   /* Only the format knows what it counts. */
    uint32_t line;    /* A hash of the line of code that makes it. */
    enum stage stage;
    bool is_parameter; /* It is no operation, but lists what the step did to one parameter, buffer or average. */
    bool is_opaque;    /* It is a compiled region, of which only the borders are known. */
};

/* The gradient is taken before it is clipped, and again as the optimizer gets it. */
enum parameter_moment { MOMENT_START, MOMENT_GRADIENT, MOMENT_CLIPPED, MOMENT_END, MOMENT_COUNT };

struct recorded_parameter {
    struct str name;                                     /* "layers.0.fc.weight". */
    uint32_t call;                                       /* Its other values are the optimizer's settings. */
    const struct recorded_tensor *tensors[MOMENT_COUNT]; /* NULL where it has none. */
    bool is_average;                                     /* It is the moving average of the weight of that name. */
};

struct setting {
    struct str name, value;
};

struct recording {
    int64_t rank, world_size;
    const struct recorded_tensor *tensors;
    const struct recorded_call *calls;
    const struct recorded_parameter *parameters;
    const struct recorded_parameter *kept; /* Buffers, and moving averages of weights. They have no gradients. */
    const uint32_t *losses;                /* The tensors from which backward passes started. */
    const struct setting *settings;
    const struct str *lacks;     /* Sentences on what could not be recorded. */
    const struct str *unchecked; /* Operations that --check could not run again. */
    uint32_t tensor_count, parameter_count, kept_count, loss_count, setting_count, lack_count, unchecked_count;
    float product_roundoff; /* Of a float32 in a matrix product. It is larger with TF32. */
    float shaken_roundoff;  /* That --shake simulated, or 0. */
    bool is_checked, has_update, has_compiled;
    bool overflows, follows_overflow; /* A loss scaler skips an update in this step, or has in an earlier one. */
    const struct stack_tree *stacks;  /* For the format. */
};

/* Empty if it has none of that name. */
static inline struct str recording_setting(const struct recording *recording, struct str name)
{
    for (size_t i = 0; i < recording->setting_count; i++)
        if (str_equal(recording->settings[i].name, name))
            return recording->settings[i].value;
    return STR("");
}

/* NULL unless the value is a tensor of a recording. */
static inline const struct recorded_tensor *value_tensor(const struct value *value)
{
    return value->details ? value->details->tensor : NULL;
}

/* The norm of a - b, in which either may be NULL, as an estimate of that of their tensors. */
static inline double sketch_distance(const float *a, const float *b)
{
    double square = 0;

    for (size_t i = 0; i < SKETCH_SIZE; i++) {
        double gap = (double)(a ? a[i] : 0) - (b ? b[i] : 0);

        square += gap * gap;
    }
    return sqrt(square / SKETCH_SIZE);
}

static inline bool recording_moves_weights(const struct recording *recording)
{
    for (size_t i = 0; i < recording->parameter_count; i++) {
        const struct recorded_tensor *start = recording->parameters[i].tensors[MOMENT_START],
                                     *end = recording->parameters[i].tensors[MOMENT_END];

        if (start && end && start->sketch && end->sketch && start != end &&
            sketch_distance(start->sketch, end->sketch) != 0)
            return true;
    }
    return false;
}
