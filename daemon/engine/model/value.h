/* value.h - one argument, parameter or result of a call.
 *
 * A rank has up to a million, and most differ only in their statistics. So what a value has in common with others is
 * kept once: its place in the call, and its form.
 */
#pragma once

#include <math.h>

#include "base/arena.h"
#include "engine/model/communication.h"
#include "engine/model/dtype.h"
#include "engine/model/mesh.h"
#include "engine/model/shape.h"

enum statistic { STAT_MAX, STAT_MIN, STAT_MEAN, STAT_NORM, STAT_COUNT };
/* "Max", "Min", "Mean", "Norm". */
extern const struct str statistic_keys[STAT_COUNT];

/* How a value was passed or returned, in the order in which values are listed. */
enum op_key {
    KEY_INPUT_ARGS,
    KEY_INPUT_KWARGS,
    KEY_INPUT,
    KEY_PARAMETERS,
    KEY_OUTPUT,
    KEY_GRADIENTS, /* Those of a module's parameters. */
    KEY_DEBUG,     /* A variable that the user saved by hand. */
};

enum section { SECTION_INPUT, SECTION_PARAMETERS, SECTION_OUTPUT, SECTION_GRADIENTS, SECTION_DEBUG, SECTION_COUNT };
/* "input", "parameters", "output", "parameters_grad", "debug". */
struct str section_name(enum section section);

struct place {
    struct str suffix; /* For display, after the call's label: ".input.2.0", ".input.dim", ".weight". */
    struct str name;   /* Of the keyword argument or the parameter that holds it; empty for the others. */
    enum op_key key;
    enum section section;
    uint32_t index; /* Of the argument, keyword or output that holds the value, under its key. */
    uint32_t depth; /* 1 for that argument itself, more inside it, 0 if the key holds a bare leaf. */
    bool in_object; /* An object lies between that argument and the value, not only lists. */
};

/* As messages name it: "input.2.0". */
static inline struct str place_text(const struct place *place)
{
    return str_skip(place->suffix, place->suffix.len > 0);
}

enum value_kind {
    VALUE_NULL,
    VALUE_TENSOR, /* Whatever has a dtype, NumPy arrays too. */
    VALUE_SIZE,
    VALUE_SLICE,
    VALUE_ELLIPSIS,
    VALUE_PEER,  /* An argument named src, dst, group_src or group_dst. */
    VALUE_GROUP, /* torch.ProcessGroup. */
    VALUE_SCALAR,
};

enum requires_grad { GRAD_ABSENT, GRAD_FALSE, GRAD_TRUE };

/* A dump that has several kinds counts as having the last. */
enum checksum_kind {
    CHECKSUM_NONE,
    CHECKSUM_CRC, /* The CRC-32 of a tensor's bytes, beside its statistics. */
    /* The XOR of a tensor's 64-bit words, without statistics. Changes that come in pairs cancel, such as flipped signs.
     * A 0-d float has its number instead, which is its statistics too. */
    CHECKSUM_XOR,
};

enum scalar_kind { SCALAR_ABSENT, SCALAR_FLOAT, SCALAR_INTEGER, SCALAR_BOOL, SCALAR_TEXT, SCALAR_OTHER };

/* What a value holds that is no tensor, or one statistic. */
struct scalar {
    enum scalar_kind kind;
    double number;   /* NaN unless it is a float, an integer or a bool. */
    struct str text; /* As the program would print it. */
    int64_t integer; /* With `fits_int64`: all of an integer, which a double may round. */
    bool fits_int64;
};

/* For a statistic, whose texts are all numbers such as "inf". A bool is none. */
static inline bool scalar_is_number(const struct scalar *scalar)
{
    return scalar->kind == SCALAR_FLOAT || scalar->kind == SCALAR_INTEGER || scalar->kind == SCALAR_TEXT;
}

struct form {
    enum value_kind kind;
    enum dtype dtype;
    struct shape shape; /* Of a tensor. */
    uint64_t count;     /* Of its elements. */
    struct placements placements;
    struct scalar scalar;
    struct rank_group group;       /* The members of a process group, if they were recorded. */
    enum transfer_role batch_role; /* Of a tensor that a batch sends or receives; otherwise 0. */
    bool is_device;
    bool is_pending;      /* The result of a collective that had not ended, so it has no statistics. */
    bool is_folded;       /* It stands for the tensors of several ranks or passes, one after the other. */
    bool is_torch_tensor; /* A torch.Tensor itself, and no parameter or array. */
    enum requires_grad requires_grad;
    uint32_t index; /* Below the dump's form_count, so that a writer can cache by form. */
    /* For display only: "torch.Tensor", "torch.float32" or "<class 'int'>", "[2, 3]". */
    struct str type_label, dtype_label, shape_label;
    struct str checksum; /* Stands in where a value has none: a CRC of a scalar, a peer's text, "00000000", "N/A". */
    const struct leaf *leaf; /* What only its format and the reports know of it. */
};

/* What few values have. */
struct value_details {
    struct str checksum;
    enum checksum_kind checksum_kind; /* As the checksum was read. */
    struct str file;                  /* Names the saved tensor to its format. Not checked: it may hold "/" or NUL. */
    const struct recorded_tensor *tensor; /* In a recording (recording.h), or NULL. */
    const struct scalar *statistics;      /* All four, if one is a text or an integer that a double would round. */
};

struct value {
    const struct place *place;
    const struct form *form;
    const struct value_details *details; /* Or NULL. */
    union {                              /* NaN where absent. A number has itself for all four. */
        double stats[STAT_COUNT];
        struct {
            double max, min, mean, norm;
        };
    };
    uint8_t stat_kinds[STAT_COUNT]; /* The enum scalar_kind of each. SCALAR_OTHER was recorded, but is no number. */
};

/* Empty if there is none. */
static inline struct str value_checksum(const struct value *value)
{
    return value->details ? value->details->checksum : (struct str){0};
}

/* What a comparison of checksums shows and compares, for a value of any kind. */
static inline struct str value_shown_checksum(const struct value *value)
{
    return value_checksum(value).len ? value_checksum(value) : value->form->checksum;
}

/* Empty if the tensor was not saved. */
static inline struct str value_file(const struct value *value)
{
    return value->details ? value->details->file : (struct str){0};
}

/* Tells a recorded NaN from an absent statistic. */
static inline bool value_has_statistic(const struct value *value, enum statistic statistic)
{
    return value->stat_kinds[statistic] != SCALAR_ABSENT && value->stat_kinds[statistic] != SCALAR_OTHER;
}

/* With its text, unless it is a float. The kind is that of `stat_kinds`. */
struct scalar value_statistic(const struct value *value, enum statistic statistic);
/* Whether two print alike, as True and "True" do. Two NaN do, and so do 0.0 and -0.0. */
bool scalars_look_alike(const struct scalar *a, const struct scalar *b);
void scalar_add_text(struct buffer *out, const struct scalar *scalar);

static inline void value_set_statistic(struct value *value, enum statistic statistic, double number)
{
    value->stats[statistic] = number;
    value->stat_kinds[statistic] = SCALAR_FLOAT;
}

static inline void value_clear_statistic(struct value *value, enum statistic statistic)
{
    value->stats[statistic] = NAN;
    value->stat_kinds[statistic] = SCALAR_ABSENT;
}

/* Whether it is a tensor of a known dtype with a Max and a Min. */
static inline bool value_has_extremes(const struct value *value)
{
    return value_has_statistic(value, STAT_MAX) && value_has_statistic(value, STAT_MIN) &&
           value->form->dtype != DTYPE_UNKNOWN;
}

/* The larger magnitude of its Max and Min. NaN if it has neither. */
static inline double value_top(const struct value *value)
{
    return fabs(value->max) > fabs(value->min) || isnan(value->min) ? fabs(value->max) : fabs(value->min);
}

/* The root mean square, guessed from the extremes where the norm is absent or has overflowed. */
static inline double value_rms(const struct value *value)
{
    return isfinite(value->norm) && value->form->count ? value->norm / sqrt((double)value->form->count)
                                                       : value_top(value) / 4;
}

/* The share by which a recorded Norm may be too low. A CPU adds the squares up one by one in float32, and loses ever
 * more of each: 1.5% of the norm at 2^24 elements. Tensors with heavy tails lose several times that. */
static inline double value_norm_loss(const struct value *value)
{
    double load = (double)value->form->count * 0x1p-24;

    return value->form->count < 1024 ? 0 : MIN((0.06 * load + 0x1p-12) * sqrt(load), 0.5);
}

/* 0 for integers, and for what is no tensor. */
static inline float value_roundoff(const struct value *value)
{
    return dtypes[value->form->dtype].roundoff;
}

/* From the least to the most alarming. Minus infinity may be a healthy mask. */
enum finiteness { ALL_FINITE, SOME_MINUS_INFINITY, ALL_MINUS_INFINITY, SOME_INFINITY, SOME_NAN };

/* By a tensor's Max and Min. NULL, any other value, and a tensor without them count as finite. */
static inline enum finiteness value_finiteness(const struct value *value)
{
    if (!value || (isfinite(value->max) && isfinite(value->min)) || value->form->kind != VALUE_TENSOR)
        return ALL_FINITE;
    double max = value_has_statistic(value, STAT_MAX) ? value->max : 0;
    double min = value_has_statistic(value, STAT_MIN) ? value->min : 0;

    if (isnan(max) || isnan(min))
        return SOME_NAN;
    if (max == INFINITY || min == INFINITY)
        return SOME_INFINITY;
    return max == -INFINITY ? ALL_MINUS_INFINITY : min == -INFINITY ? SOME_MINUS_INFINITY : ALL_FINITE;
}

/* Whether it is a tensor with something to record and compare. */
static inline bool value_has_elements(const struct value *value)
{
    return value->form->kind == VALUE_TENSOR && (value->form->count || !value->form->shape.is_known);
}

/* A tensor with elements whose statistics were not written: never flushed, or of a kind that the dumper skips. */
static inline bool value_lacks_statistics(const struct value *value)
{
    return !value->stat_kinds[STAT_MAX] && !value->stat_kinds[STAT_NORM] && value_has_elements(value);
}

/* Whether a rank holds only a term of it, or nothing yet, as its own record says. A later value stands for it. */
static inline bool value_is_unfinished(const struct value *value)
{
    for (size_t i = 0; i < value->form->placements.count; i++)
        if (value->form->placements.on_axes[i].kind == PLACEMENT_PARTIAL)
            return true;
    return value->form->is_pending;
}

static inline bool value_lacks_checksum(const struct value *value)
{
    return value_checksum(value).len == 0 && value_has_elements(value);
}

/* Gives a copy of a value details of its own, to be changed. */
struct value_details *value_own_details(struct arena *arena, struct value *value);

void value_copy_statistics(struct arena *arena, struct value *value, const struct value *from);

/* Two NaN are equal. */
bool value_same_statistics(const struct value *a, const struct value *b);

/* Whether the statistics are sure to print alike. Texts count as the same only where they share their memory. */
static inline bool value_same_bits(const struct value *a, const struct value *b)
{
    return !a->details && !b->details &&
           (a->form == b->form || (a->form->kind == VALUE_TENSOR && b->form->kind == VALUE_TENSOR)) &&
           str_equal(STR_BYTES(a->stats), STR_BYTES(b->stats)) &&
           memcmp(a->stat_kinds, b->stat_kinds, sizeof a->stat_kinds) == 0;
}

/* Of one kind and content. Two NaN are equal, and so are 0.0 and -0.0. */
bool scalar_equal(const struct scalar *a, const struct scalar *b);
