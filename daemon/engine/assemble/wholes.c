#include "engine/assemble/wholes.h"

#include <math.h>

#include "engine/tensor/reader.h"

/* A sample has up to this many lines, and this many numbers on each side. */
enum { SAMPLE_WIDTH = 16, SAMPLE_SIZE_MAX = 1 << 20 };
/* Rounding leaves less discord than this, and unrelated numbers some 0.7. */
#define DISCORD_OF_ROUNDING 0.03

static bool has_files(const struct split *split)
{
    for (size_t i = 0; i < split->group->count; i++)
        if (!value_file(split_part(split, i)).len)
            return false;
    return true;
}

bool split_pair_has_files(const struct split_pair *pair)
{
    return has_files(&pair->target) && has_files(&pair->golden);
}

/* Keeps `span.count` indexes of one dimension of any tensor. There is at least one, and they lie inside it. */
static struct tensor narrow(struct arena *arena, const struct tensor *tensor, unsigned dim, struct span span)
{
    struct tensor view = *tensor;

    if (tensor->kind == TENSOR_FILE) {
        tensor_slice(&view, dim, span.first, span.count, 1);
        return view;
    }
    bool crosses_parts = tensor->kind == TENSOR_CONCATENATION && tensor->joined_dim == dim;
    size_t from = 0, to = tensor->part_count;
    if (crosses_parts) {
        for (; span.first >= tensor->parts[from].sizes[dim]; from++)
            span.first -= tensor->parts[from].sizes[dim];
        uint64_t reach = 0;
        for (to = from; reach < span.first + span.count; to++)
            reach += tensor->parts[to].sizes[dim];
    }
    struct tensor *parts = arena_alloc(arena, (to - from) * sizeof *parts);
    view.sizes[dim] = span.count;
    view.parts = parts;
    view.part_count = 0;
    for (const struct tensor *part = tensor->parts + from; part < tensor->parts + to; part++) {
        struct span own = {span.first, MIN(span.count, part->sizes[dim] - span.first)};

        if (own.count)
            parts[view.part_count++] = narrow(arena, part, dim, own);
        if (crosses_parts)
            span = (struct span){0, span.count - own.count};
    }
    return view;
}

/* The files have the shapes that made the pair fit, so joining them cannot fail. */
static struct tensor join(const struct tensor *parts, size_t count, unsigned dim)
{
    struct tensor whole;
    struct error impossible;

    tensor_concatenate(&whole, parts, count, dim, &impossible);
    return whole;
}

static struct tensor whole_of(struct wholes *wholes, const struct split *side, size_t turn)
{
    const struct operand *files = side == &wholes->pair.target ? wholes->target : wholes->golden;
    uint64_t sections = side->placement.kind == PLACEMENT_SLICED ? wholes->arrangement.count : 1;

    if (side->placement.kind == PLACEMENT_COPIED || side->placement.kind == PLACEMENT_UNKNOWN)
        return files[split_slice_in_turn(&wholes->pair, side, turn)].tensor;
    struct tensor *parts = arena_alloc(&wholes->arena, sections * side->group->count * sizeof *parts), sum;
    for (size_t i = 0; i < sections * side->group->count; i++) {
        parts[i] = files[i % side->group->count].tensor;
        if (sections > 1)
            parts[i] = narrow(
                &wholes->arena, &parts[i], side->placement.dim,
                arrangement_section(wholes->arrangement, parts[i].sizes[side->placement.dim], i / side->group->count));
    }
    if (side->placement.kind == PLACEMENT_SLICED)
        return join(parts, sections * side->group->count, side->placement.dim);
    struct error impossible;
    tensor_sum(&sum, parts, side->group->count, &impossible);
    return sum;
}

bool wholes_in_turn(struct wholes *wholes, size_t turn, struct tensor_pair *out)
{
    const struct split_pair *pair = &wholes->pair;

    *out = (struct tensor_pair){whole_of(wholes, &pair->target, turn), whole_of(wholes, &pair->golden, turn)};
    if (!tensor_count(&out->target) || !tensor_count(&out->golden))
        return false;
    if (pair->is_padded) {
        struct span kept = {0, MIN(out->target.sizes[pair->padded_dim], out->golden.sizes[pair->padded_dim])};

        out->target = narrow(&wholes->arena, &out->target, pair->padded_dim, kept);
        out->golden = narrow(&wholes->arena, &out->golden, pair->padded_dim, kept);
    }
    return tensor_shapes_agree(&out->target, &out->golden);
}

bool wholes_of_slice(struct wholes *wholes, size_t slice, struct tensor_pair *out)
{
    const struct split *side = &wholes->pair.target;
    uint64_t sections = wholes->arrangement.count, length = wholes->target[slice].tensor.sizes[side->placement.dim],
             before = 0;
    struct tensor *parts = arena_alloc(&wholes->arena, 2 * sections * sizeof *parts);

    for (size_t i = 0; i < slice; i++)
        before += wholes->target[i].tensor.sizes[side->placement.dim];
    if (!length || !wholes_in_turn(wholes, 0, out) || before >= out->target.sizes[side->placement.dim])
        return false;
    for (uint64_t i = 0; i < sections; i++) {
        struct span own = arrangement_section(wholes->arrangement, length, i);
        struct span span = {own.first * side->group->count + slice * own.count, own.count};

        if (sections == 1)
            span = (struct span){before, MIN(length, out->target.sizes[side->placement.dim] - before)};
        parts[i] = narrow(&wholes->arena, &out->target, side->placement.dim, span);
        parts[sections + i] = narrow(&wholes->arena, &out->golden, side->placement.dim, span);
    }
    *out = (struct tensor_pair){join(parts, sections, side->placement.dim),
                                join(parts + sections, sections, side->placement.dim)};
    return true;
}

/* Reads some lines along `dim` from the middle of the tensor, by index. NULL if a file fails. */
static const double *read_lines(struct arena *arena, struct tensor tensor, unsigned dim, size_t *width,
                                const struct meter *meter)
{
    uint64_t length = tensor.sizes[dim], room = MIN(SAMPLE_WIDTH, MAX(SAMPLE_SIZE_MAX / length, 1)), inner = 1;
    struct error ignored; /* The comparison meets it again. */

    *width = 1;
    for (unsigned other = tensor.dims; other--;) {
        uint64_t count = MIN(tensor.sizes[other], room / *width);

        if (other == dim)
            continue;
        tensor = narrow(arena, &tensor, other, (struct span){(tensor.sizes[other] - count) / 2, count});
        *width *= count;
        inner *= other > dim ? count : 1;
    }
    size_t size = length * *width;
    double *read = arena_alloc(arena, 2 * size * sizeof *read), *rows = read + size;
    if (!tensor_read(tensor_reader_create(arena, &tensor, size, meter->kernel), READ_REAL, 0, size, read, &ignored))
        return NULL;
    for (size_t i = 0; i < size; i++)
        rows[i / inner % length * *width + i / inner / length * inner + i % inner] = read[i];
    return rows;
}

/* The last index of a slice, and the first of the next, move under every arrangement but the plain one. */
static bool seam_fits(struct arena *arena, const struct tensor_pair *plain, unsigned dim, uint64_t seam,
                      const struct meter *meter)
{
    struct span span = {seam - 1, 2};
    size_t width;
    const double *target = read_lines(arena, narrow(arena, &plain->target, dim, span), dim, &width, meter);
    const double *golden = read_lines(arena, narrow(arena, &plain->golden, dim, span), dim, &width, meter);

    return target && golden && width > 1 && elements_discord(target, golden, 2 * width) < DISCORD_OF_ROUNDING;
}

/* How many equal slices a side has along `dim`: 1 if it has the whole, and 0 if they are unequal or lie another way. */
static size_t equal_slices(const struct split *side, const struct operand *files, unsigned dim)
{
    if (side->placement.kind != PLACEMENT_SLICED)
        return 1;
    for (size_t i = 0; i < side->group->count; i++)
        if (side->placement.dim != dim || files[i].tensor.sizes[dim] != files->tensor.sizes[dim])
            return 0;
    return side->group->count;
}

static struct arrangement find_arrangement(struct wholes *wholes, const struct meter *meter)
{
    const struct split_pair *pair = &wholes->pair;
    unsigned dim =
        pair->target.placement.kind == PLACEMENT_SLICED ? pair->target.placement.dim : pair->golden.placement.dim;
    struct sample target = {.slices = equal_slices(&pair->target, wholes->target, dim)};
    struct sample golden = {.slices = equal_slices(&pair->golden, wholes->golden, dim)};
    struct arrangement found = ARRANGEMENT_PLAIN;
    struct arena arena = {0};
    struct tensor_pair plain;
    size_t width;

    if (pair->is_padded || !target.slices || !golden.slices || target.slices == golden.slices ||
        !wholes_in_turn(wholes, 0, &plain) || plain.target.sizes[dim] > SAMPLE_SIZE_MAX)
        return found;
    uint64_t length = plain.target.sizes[dim];
    if (!seam_fits(&arena, &plain, dim, length / MAX(target.slices, golden.slices), meter) &&
        (target.rows = read_lines(&arena, plain.target, dim, &width, meter)) &&
        (golden.rows = read_lines(&arena, plain.golden, dim, &width, meter)))
        found = arrangement_find(target, golden, length, width);
    arena_free(&arena);
    return found;
}

static bool check_shape(const struct tensor *tensor, const struct value *value, const struct dump *dump,
                        struct error *err)
{
    struct buffer shape = {0};

    if (shape_equal(tensor_shape(tensor), value->form->shape))
        return true;
    shape_add_text(&shape, tensor_shape(tensor));
    error_set(err, "%s: holds the shape %s, but %s gives %.*s", tensor->path, buffer_cstr(&shape), dump->path,
              STR_ARG(value->form->shape_label));
    buffer_free(&shape);
    return false;
}

static bool open_side(const struct split *side, struct operand *files, struct error *err)
{
    for (size_t i = 0; i < side->group->count; i++) {
        const struct dump *dump = side->group->members[i].node->source->dump;

        if (!operand_open(&files[i], dump, split_part(side, i), err) ||
            !check_shape(&files[i].tensor, split_part(side, i), dump, err))
            return false;
    }
    return true;
}

bool wholes_open(struct wholes *wholes, const struct split_pair *pair, const struct meter *meter, struct error *err)
{
    *wholes = (struct wholes){*pair, ARRANGEMENT_PLAIN, .target = NULL};
    wholes->target = ARENA_ARRAY(&wholes->arena, struct operand, pair->target.group->count + pair->golden.group->count);
    wholes->golden = wholes->target + pair->target.group->count;
    if (!open_side(&pair->target, wholes->target, err) || !open_side(&pair->golden, wholes->golden, err))
        return false;
    wholes->arrangement = find_arrangement(wholes, meter);
    return true;
}

void wholes_close(struct wholes *wholes)
{
    for (size_t i = 0; wholes->target && i < wholes->pair.target.group->count + wholes->pair.golden.group->count; i++)
        operand_close(&wholes->target[i]);
    arena_free(&wholes->arena);
    wholes->target = NULL;
}

double difference_relative(const struct difference *difference)
{
    const struct sums *sums = &difference->sums;

    if (difference->nonfinite_differs)
        return INFINITY;
    return sums->error_square > 0 ? sqrt(sums->error_square / MAX(sums->target_square, sums->golden_square)) : 0;
}

bool wholes_measure(struct wholes *wholes, const struct meter *meter, struct extremes *extremes, struct error *err)
{
    for (size_t turn = 0; turn < split_pair_turns(&wholes->pair); turn++) {
        struct tensor_pair tensors;
        struct difference difference;

        wholes_in_turn(wholes, turn, &tensors);
        if (!tensors_measure(meter, &tensors.target, &tensors.golden, NULL, &difference, err))
            return false;
        if (!turn || difference_relative(&difference) < difference_relative(&extremes->best))
            extremes->best = difference;
        if (!turn || difference_relative(&difference) > difference_relative(&extremes->worst)) {
            extremes->worst = difference;
            extremes->worst_turn = turn;
        }
    }
    return true;
}
