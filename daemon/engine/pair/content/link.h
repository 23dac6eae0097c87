/* link.h - a part of a target tensor, the part of a golden tensor that it stands for, and how alike their elements are.
 */
#pragma once

#include "engine/model/run.h"
#include "engine/tensor/metrics.h"
#include "engine/tensor/stored.h"

/* A tensor as `count` lines along one dimension: its rows, its columns, or single elements. */
struct line_cut {
    uint64_t length, step, count; /* `step` leads from one element of a line to the next. */
};

static inline uint64_t line_address(struct line_cut cut, uint64_t line)
{
    return line / cut.step * cut.length * cut.step + line % cut.step;
}

static inline uint64_t line_at(struct line_cut cut, uint64_t address)
{
    return address / (cut.length * cut.step) * cut.step + address % cut.step;
}

enum likeness {
    LIKENESS_DIFFERENT,
    LIKENESS_UNDERFLOWED, /* A conversion of the dtype explains it, but has lost much. */
    LIKENESS_DOUBTFUL,    /* Activations that are further apart than rounding usually leaves them. */
    LIKENESS_CLOSE,       /* Activations that differ by rounding. */
    LIKENESS_EXACT,       /* But for the dtypes and the factor. */
};

struct tensor_link {
    const struct saved_tensor *tensors[SIDE_COUNT];
    struct tensor_view views[SIDE_COUNT]; /* Of the same sizes. */
    struct tensor_link *next[SIDE_COUNT]; /* Of the same tensor on that side. */

    /* If it was found line by line; otherwise all zeros. The views' last dimension then runs along a line. */
    struct line_cut cuts[SIDE_COUNT];
    uint64_t run_starts[SIDE_COUNT], run_length; /* The first lines that are neighbours on both sides. */

    /* From 1 to 3 if both tensors are fused from queries, keys and values, and this is one of the three. Else 0. */
    unsigned qkv_part;

    /* If only a part of each head is interleaved, that part has one link and the rest another. */
    enum { HEAD_WHOLE, HEAD_ROTARY, HEAD_REST } head_part;
    uint32_t head_length, rotary_start; /* In lines. 0 if the heads are not all alike. */

    /* Of keys or values: that side has each block of so many lines several times in a row. Else 0. */
    uint64_t repeated_lines[SIDE_COUNT];

    bool is_transposed;
    bool is_interleaved, is_reordered; /* Its lines have others between them; and they are in another order. */
    bool is_misplaced;                 /* Their order has no pattern. The run is the first that has moved. */
    bool is_misshapen;                 /* The elements are in their order, but no reshaping keeps the rows. */
    bool is_ambiguous;                 /* Another golden tensor would fit as well. */
    bool is_guess;                     /* The two were the last of their size. */
    bool follows_weight;               /* A bias or a norm whose elements must lie as the rows of its weight do. */

    /* Set by link_measure(). */
    enum likeness likeness;
    enum dtype through;         /* One that a side was rounded to on its way, or DTYPE_UNKNOWN. */
    struct tolerance tolerance; /* Its factor is the link's. */
    int offset;                 /* What the target adds to a norm's weight: 1, -1 or 0. */
    struct difference difference;
    double row_error; /* Of an activation's worst row, if that alone makes it doubtful. Else 0. */
};

struct link_meter {
    const struct meter *meter;
    double noise;      /* The relative error that rounding may leave in an activation. */
    bool wants_ranges; /* Of every link. */
};

/* The noise of runs whose coarsest dtype has this roundoff. */
double activation_noise(double roundoff);

/* Of two tensors with the same number of elements, in their order. */
struct tensor_link link_of_wholes(const struct saved_tensor *target, const struct saved_tensor *golden);
/* The same for a matrix and its transpose. False if their shapes do not allow that. */
bool link_transpose(struct tensor_link *link);
/* Whether one shape only joins dimensions of the other. */
bool shapes_nest(struct shape a, struct shape b);

/* The link has its tensors and cuts. Gives it the views that join lines[SIDE_TARGET][i], which rise, with
 * lines[SIDE_GOLDEN][i]; or finds it misplaced. */
void link_fit(struct tensor_link *link, uint32_t *const lines[SIDE_COUNT], size_t count);

bool link_measure(const struct link_meter *meter, struct tensor_link *link, struct error *err);

static inline bool link_holds(const struct tensor_link *link)
{
    return link->likeness >= LIKENESS_CLOSE && !link->is_misplaced && !link->is_misshapen;
}

static inline bool link_covers(const struct tensor_link *link, enum side side)
{
    return view_count(&link->views[side]) == link->tensors[side]->stored.count;
}

static inline bool link_is_whole(const struct tensor_link *link)
{
    return link_covers(link, SIDE_TARGET) && link_covers(link, SIDE_GOLDEN);
}

static inline bool link_is_matrix(const struct tensor_link *link)
{
    return link->views->dims > 1 && link->cuts->length != 1 && link->tensors[SIDE_GOLDEN]->stored.shape.dims > 1;
}

/* Such as CLIP's `text_projection`, which code multiplies from the right, against a linear layer's `weight`. */
static inline bool link_is_bare(const struct tensor_link *link)
{
    const struct saved_tensor *ours = link->tensors[SIDE_TARGET], *theirs = link->tensors[SIDE_GOLDEN];
    const struct saved_tensor *bare = ours->name.is_weight ? theirs : ours;

    return ours->name.is_weight != theirs->name.is_weight && !bare->name.is_parameter && !bare->name.number_count &&
           bare->stored.shape.dims == 2 && str_contains(bare->name.plain, STR("proj"));
}

static inline bool link_is_scaled(const struct tensor_link *link)
{
    return link->tolerance.factor != 1;
}

/* Whether the name on either side has one of the roles, which are bits. */
static inline bool link_has_role(const struct tensor_link *link, unsigned roles)
{
    return roles & (BIT(link->tensors[SIDE_TARGET]->name.role) | BIT(link->tensors[SIDE_GOLDEN]->name.role));
}

/* Of one that was found line by line. */
static inline uint64_t link_line_count(const struct tensor_link *link)
{
    return view_count(link->views) / link->cuts->length;
}

/* Of two reordered links: whether their lines move in the same way within each head. */
bool links_rotate_alike(const struct tensor_link *a, const struct tensor_link *b);

static inline bool link_is_computed(const struct tensor_link *link)
{
    return link->tensors[SIDE_TARGET]->use == USE_COMPUTED && link->tensors[SIDE_GOLDEN]->use == USE_COMPUTED;
}

/* Beside a name with numbers, the digits in one without are a number too. */
static inline const struct tensor_name *link_name(const struct tensor_link *link, enum side side)
{
    const struct tensor_name *name = &link->tensors[side]->name;

    return name->numbered && link->tensors[!side]->name.number_count ? name->numbered : name;
}

/* The distance over the golden norm; 1 where that says nothing. */
double link_error(const struct tensor_link *link);

/* The n-th line of a link that was found line by line. */
static inline uint64_t link_line(const struct tensor_link *link, enum side side, uint64_t n)
{
    return line_at(link->cuts[side], view_address(&link->views[side], n * link->cuts[side].length));
}

/* The same views in as few dimensions as possible, in the order of one side. */
void link_simplify(const struct tensor_link *link, enum side side, struct tensor_view views[SIDE_COUNT]);

static inline bool tensor_may_be_norm(const struct saved_tensor *tensor)
{
    return tensor->stored.shape.dims == 1 && tensor->name.is_parameter && !tensor->name.is_bias;
}

static inline bool share_storage(const struct saved_tensor *a, const struct saved_tensor *b)
{
    return a->stored.pieces->path == b->stored.pieces->path && a->stored.pieces->start == b->stored.pieces->start;
}

/* Whether two equal tensors of one side may be one tied weight, if the other side holds it only as `partner`. */
static inline bool tensors_may_be_tied(const struct saved_tensor *a, const struct saved_tensor *b,
                                       const struct saved_tensor *partner)
{
    /* Otherwise it is one layer more. */
    return share_storage(a, b) || !str_equal(a->name.family, b->name.family) || a->name.layer == b->name.layer ||
           partner->name.number_count - partner->name.is_copy < a->name.number_count - a->name.is_copy;
}
