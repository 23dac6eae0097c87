#include "engine/measure/sketch_gap.h"

#include "base/percent.h"
#include "engine/model/recording.h"

/* The estimates are within a factor of two, and 16 bits leave a few percent. */
#define LARGE_ERROR 0.1
#define LARGE_ROW_ERROR 0.5
/* A small row, as a gradient has many, is held against this share of the mean row. */
#define LEAST_ROW_SHARE 0.25

struct row_distances {
    double gap, target, golden; /* Squares. */
};

static struct row_distances measure_row(struct row_sketches target, struct row_sketches golden, uint32_t row)
{
    float ours[SKETCH_SIDE], theirs[SKETCH_SIDE];
    struct row_distances squares = {0};

    row_sketch_get(target, row, ours);
    row_sketch_get(golden, row, theirs);
    for (size_t i = 0; i < SKETCH_SIDE; i++) {
        squares.gap += ((double)ours[i] - theirs[i]) * ((double)ours[i] - theirs[i]);
        squares.target += (double)ours[i] * ours[i];
        squares.golden += (double)theirs[i] * theirs[i];
    }
    return squares;
}

/* One wrong token among thousands hardly shows in the whole. Rows that are not finite count for nothing. */
static void measure_rows(struct sketch_gap *gap, const struct recorded_tensor *target,
                         const struct recorded_tensor *golden)
{
    double norm = golden->value.norm, mean = SKETCH_SIDE * norm * norm / golden->rows.count, total = 0;

    for (uint32_t row = 0; row < golden->rows.count; row++) {
        struct row_distances squares = measure_row(target->rows, golden->rows, row);
        double size = fmax(fmax(squares.target, squares.golden), LEAST_ROW_SHARE * LEAST_ROW_SHARE * mean);

        total += squares.gap;
        if (gap->wrong_row == NO_INDEX && squares.gap > LARGE_ROW_ERROR * LARGE_ROW_ERROR * size)
            gap->wrong_row = row;
    }
    if (gap->error < 0 && isfinite(total) && isfinite(norm))
        gap->error = total > 0 ? (float)(sqrt(total / SKETCH_SIDE) / norm) : 0;
}

static bool have_one_shape(const struct recorded_tensor *a, const struct recorded_tensor *b)
{
    return shape_equal(a->value.form->shape, b->value.form->shape) && a->shard.part == b->shard.part &&
           a->shard.whole_count == b->shard.whole_count && tensor_has_floats(a) == tensor_has_floats(b);
}

struct sketch_gap sketch_gap_measure(const struct value *target, const struct value *golden)
{
    const struct recorded_tensor *ours = target ? value_tensor(target) : NULL,
                                 *theirs = golden ? value_tensor(golden) : NULL;
    struct sketch_gap gap = {-1, NO_INDEX, false};

    if (!ours || !theirs || !have_one_shape(ours, theirs))
        return gap;
    const struct recorded_tensor *a = ours->measured, *b = theirs->measured;
    bool are_alike = a && b && have_one_shape(a, b);
    if (are_alike && a->sketch && b->sketch) {
        double distance = sketch_distance(a->sketch, b->sketch);

        if (isfinite(distance) && isfinite(b->value.norm))
            gap.error = distance > 0 ? (float)(distance / b->value.norm) : 0;
    } else if (are_alike) {
        gap = (struct sketch_gap){a->hash == b->hash ? 0.0F : 1.0F, NO_INDEX, true};
    }
    if (ours->rows.count && ours->rows.count == theirs->rows.count)
        measure_rows(&gap, ours, theirs);
    return gap;
}

bool sketch_gap_is_large(struct sketch_gap gap)
{
    return gap.error > LARGE_ERROR || gap.wrong_row != NO_INDEX;
}

void sketch_gap_add_text(struct buffer *out, struct sketch_gap gap)
{
    if (gap.has_hashes)
        buffer_add(out, STR("other integers, or in another order"));
    else if (gap.error > LARGE_ERROR)
        buffer_printf(out, "off by about %s", PERCENT_TEXT(gap.error));
    else
        buffer_printf(out, "row %u is off", gap.wrong_row);
}
