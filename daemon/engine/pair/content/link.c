#include "engine/pair/content/link.h"

#include <math.h>

enum {
    NOISE_ROUNDOFFS = 8,  /* Two healthy bfloat16 runs are up to 5 apart in their last layers. */
    DOUBT_NOISES = 4,     /* Up to here, a deep or ill-conditioned model may explain an error. */
    SCALED_ROUNDOFFS = 8, /* The product is rounded, and so is the factor that is found from it. */
    FEW = 100,            /* One element in so many. */
    MANY = 64,            /* Elements, of which a chance factor or pattern is not to be expected. */
    ROW_LEAST = 16,
    EXPONENTS = 256,
    SMALL_ROW_EXPONENTS = 6, /* An eighth of the norm. */
};

double activation_noise(double roundoff)
{
    /* A sum in float32 collects many roundings, and 8 bits are only for storage. */
    return NOISE_ROUNDOFFS * fmin(fmax(roundoff, 0x1p-19), 0x1p-8);
}

static struct tensor_view whole_view(const struct stored_tensor *stored)
{
    struct tensor_view view = {0};
    uint64_t inner = stored->count;

    for (uint32_t dim = 0; dim < stored->shape.dims && inner > 1; dim++) {
        uint64_t size = view.dims + 1 == VIEW_DIMS_MAX ? inner : stored->shape.sizes[dim];

        inner /= size;
        view.sizes[view.dims] = size;
        view.strides[view.dims] = inner;
        view.dims += size > 1;
    }
    return view;
}

struct tensor_link link_of_wholes(const struct saved_tensor *target, const struct saved_tensor *golden)
{
    struct tensor_view view = whole_view(&target->stored);

    return (struct tensor_link){
        {target, golden}, {view, view}, .is_misshapen = !shapes_nest(target->stored.shape, golden->stored.shape)};
}

bool link_transpose(struct tensor_link *link)
{
    struct tensor_view *ours = link->views, theirs = whole_view(&link->tensors[SIDE_GOLDEN]->stored);

    if (ours->dims != 2 || theirs.dims != 2 || ours->sizes[0] != theirs.sizes[1])
        return false;
    link->views[SIDE_GOLDEN].strides[0] = 1;
    link->views[SIDE_GOLDEN].strides[1] = ours->sizes[0];
    link->is_transposed = true;
    link->is_misshapen = false;
    return true;
}

static bool shape_joins(struct shape coarse, struct shape fine)
{
    uint64_t ours = 1, theirs = 1;

    for (uint32_t dim = 0, at = 0; dim < coarse.dims && ours == theirs; dim++)
        for (ours *= coarse.sizes[dim]; theirs < ours && at < fine.dims;)
            theirs *= fine.sizes[at++];
    return ours == theirs;
}

bool shapes_nest(struct shape a, struct shape b)
{
    return shape_joins(a, b) || shape_joins(b, a);
}

static void add_dimension(struct tensor_link *link, uint64_t size, const uint64_t *strides)
{
    for (struct tensor_view *view = link->views; view < link->views + SIDE_COUNT; view++, strides++) {
        memmove(view->sizes + 1, view->sizes, view->dims * sizeof *view->sizes);
        memmove(view->strides + 1, view->strides, view->dims++ * sizeof *view->strides);
        view->sizes[0] = size;
        view->strides[0] = *strides;
    }
}

/* Finds nested loops from the innermost outward, each as long as its steps stay the same. */
static bool fit_views(struct tensor_link *link, uint32_t *const lines[SIDE_COUNT], size_t count)
{
    const struct line_cut *cuts = link->cuts;
    bool fits = true;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        link->views[side] =
            (struct tensor_view){line_address(cuts[side], lines[side][0]), 1, {cuts[side].length}, {cuts[side].step}};
    for (size_t block = 1, size; block < count; block *= size) {
        uint64_t steps[SIDE_COUNT];
        bool goes_on = true;

        for (enum side side = 0; side < SIDE_COUNT; side++)
            steps[side] = line_address(cuts[side], lines[side][block]) - link->views[side].start;
        for (size = 1; goes_on && size * block < count; size += goes_on)
            for (enum side side = 0; side < SIDE_COUNT; side++)
                goes_on &=
                    line_address(cuts[side], lines[side][size * block]) == link->views[side].start + size * steps[side];
        if (steps[SIDE_GOLDEN] > INT64_MAX || link->views->dims == VIEW_DIMS_MAX || count % (size * block))
            return false;
        add_dimension(link, size, steps);
    }
    for (size_t i = 0; fits && i < count; i++)
        for (enum side side = 0; side < SIDE_COUNT; side++)
            fits &= view_address(&link->views[side], i * cuts[side].length) == line_address(cuts[side], lines[side][i]);
    return fits;
}

static void find_run(struct tensor_link *link, uint32_t *const lines[SIDE_COUNT], size_t first, size_t count)
{
    const uint32_t *ours = lines[SIDE_TARGET] + first, *theirs = lines[SIDE_GOLDEN] + first;
    size_t length = 1;

    while (first + length < count && ours[length] == ours[0] + length && theirs[length] == theirs[0] + length)
        length++;
    link->run_starts[SIDE_TARGET] = ours[0];
    link->run_starts[SIDE_GOLDEN] = theirs[0];
    link->run_length = length;
}

void link_fit(struct tensor_link *link, uint32_t *const lines[SIDE_COUNT], size_t count)
{
    const uint32_t *theirs = lines[SIDE_GOLDEN];
    size_t moved = count;
    uint32_t least_later = UINT32_MAX;

    for (size_t i = count; i-- > 0; least_later = MIN(least_later, theirs[i]))
        moved = theirs[i] > least_later ? i : moved;
    find_run(link, lines, 0, count);
    link->is_transposed = (link->cuts[SIDE_TARGET].step == 1) != (link->cuts[SIDE_GOLDEN].step == 1);
    if (fit_views(link, lines, count)) {
        struct shape ours = link->tensors[SIDE_TARGET]->stored.shape, golden = link->tensors[SIDE_GOLDEN]->stored.shape;
        /* With more dimensions, as in a kernel or in [sequence, batch, hidden], a transposition moves the lines too. */
        bool is_permuted = link_covers(link, SIDE_TARGET) && link_covers(link, SIDE_GOLDEN) &&
                           MAX(ours.dims, golden.dims) > 2 && (link->is_transposed || !shapes_nest(ours, golden));

        link->is_transposed |= is_permuted && moved < count;
        link->is_misshapen = is_permuted && !link->is_transposed;
        link->is_interleaved = link->run_length < count && !is_permuted;
        link->is_reordered = moved < count && !is_permuted;
        return;
    }
    link->is_misplaced = true;
    size_t first = moved < count ? moved : link->run_length % count;
    find_run(link, lines, first, count);
    if (link->tensors[SIDE_TARGET]->stored.count == link->tensors[SIDE_GOLDEN]->stored.count)
        link->views[SIDE_TARGET] = link->views[SIDE_GOLDEN] = whole_view(&link->tensors[SIDE_TARGET]->stored);
    else
        fit_views(link, (uint32_t *const[]){lines[SIDE_TARGET] + first, lines[SIDE_GOLDEN] + first}, 1);
}

void link_simplify(const struct tensor_link *link, enum side side, struct tensor_view views[SIDE_COUNT])
{
    const struct tensor_view *leader = &link->views[side];
    unsigned done = 0, kept = 0;

    for (enum side own = 0; own < SIDE_COUNT; own++)
        views[own] = (struct tensor_view){.start = link->views[own].start};
    for (unsigned turn = 0; turn < leader->dims; turn++) {
        unsigned dim = VIEW_DIMS_MAX;

        for (unsigned i = 0; i < leader->dims; i++)
            dim = !(done & BIT(i)) && (dim == VIEW_DIMS_MAX || leader->strides[i] > leader->strides[dim]) ? i : dim;
        done |= BIT(dim);
        uint64_t size = leader->sizes[dim];
        bool joins = kept > 0;
        for (enum side own = 0; joins && own < SIDE_COUNT; own++)
            joins = views[own].strides[kept - 1] == size * link->views[own].strides[dim];
        kept += size > 1 && !joins;
        for (enum side own = 0; size > 1 && own < SIDE_COUNT; own++) {
            views[own].sizes[kept - 1] = joins ? views[own].sizes[kept - 1] * size : size;
            views[own].strides[kept - 1] = link->views[own].strides[dim];
            views[own].dims = kept;
        }
    }
}

bool links_rotate_alike(const struct tensor_link *a, const struct tensor_link *b)
{
    const struct tensor_view *ours = a->views, *theirs = b->views;

    /* The last dimension runs along a line, and a reordering needs two more. */
    return ours->dims > 2 && theirs->dims > 2 && a->head_length == b->head_length &&
           a->rotary_start == b->rotary_start &&
           !memcmp(ours->sizes + ours->dims - 3, theirs->sizes + theirs->dims - 3, 2 * sizeof *ours->sizes);
}

double link_error(const struct tensor_link *link)
{
    const struct sums *sums = &link->difference.sums;
    double error = sums->error_square == 0 ? 0 : sqrt(sums->error_square / sums->golden_square);

    return isfinite(error) && !link->difference.nonfinite_differs ? error : 1;
}

struct link_trial {
    const struct link_meter *meter;
    struct tensor_link *link;
    struct tensor sides[SIDE_COUNT];
    double roundoff, least; /* Of the coarser dtype. 0 unless both are floats. */
    struct error *err;
};

static bool check(struct link_trial *trial, const struct tolerance *tolerance, struct difference *difference)
{
    return tensors_check(trial->meter->meter, &trial->sides[SIDE_TARGET], &trial->sides[SIDE_GOLDEN], tolerance,
                         difference, trial->err);
}

/* A wider dtype holds the golden numbers exactly. If it does so nearly everywhere, the rest is no rounding. */
static bool is_edited_copy(const struct link_trial *trial)
{
    const struct difference *difference = &trial->link->difference;
    double ours = dtypes[trial->sides[SIDE_TARGET].dtype].roundoff;

    return ours < trial->roundoff && ours <= dtypes[DTYPE_FLOAT32].roundoff && difference->elements.unequal &&
           difference->elements.unequal * (MANY / 4) <= difference->count &&
           link_error(trial->link) < trial->roundoff / 8;
}

static bool try_factor(struct link_trial *trial)
{
    struct tensor_link *link = trial->link;
    const struct sums *sums = &link->difference.sums;
    double factor = sums->product / sums->golden_square, slack = SCALED_ROUNDOFFS * MAX(trial->roundoff, 0x1p-24);
    struct tolerance tolerance = {factor, slack, trial->least * MAX(fabs(factor), 1), true};
    struct difference scaled;

    if (!isnormal(factor) || fabs(factor - 1) <= slack ||
        sums->target_square - factor * sums->product > MAX(slack * slack, 1e-10) * sums->target_square)
        return true;
    if (!check(trial, &tolerance, &scaled))
        return false;
    /* Any constant is a multiple of any other. */
    if (!scaled.elements.intolerable &&
        scaled.elements.ranges[SIDE_GOLDEN].max > scaled.elements.ranges[SIDE_GOLDEN].min) {
        link->likeness = LIKENESS_EXACT;
        link->tolerance = tolerance;
        link->difference = scaled;
    }
    return true;
}

struct offset_trial {
    double roundoff;
    bool fits_above, fits_below;
};

static void check_offsets(void *context, double *target, double *golden, size_t count)
{
    struct offset_trial *offsets = context;

    for (size_t i = 0; i < count; i++) {
        double slack = offsets->roundoff * (fabs(target[i]) + fabs(golden[i]));

        offsets->fits_above &= fabs(target[i] - golden[i] - 1) <= slack;
        offsets->fits_below &= fabs(target[i] - golden[i] + 1) <= slack;
    }
}

/* Some norms multiply by their weight plus 1, and a port may store that sum. */
static bool try_offset(struct link_trial *trial)
{
    struct tensor_link *link = trial->link;
    const struct saved_tensor *golden = link->tensors[SIDE_GOLDEN];
    struct offset_trial offsets = {trial->roundoff, true, true};

    if (!tensor_may_be_norm(golden) || golden->stored.count < ROW_LEAST ||
        fabs(link->difference.sums.error_square / (double)link->difference.count - 1) > 0.1)
        return true;
    if (!tensors_visit(trial->meter->meter, &trial->sides[SIDE_TARGET], &trial->sides[SIDE_GOLDEN], check_offsets,
                       &offsets, &(struct difference){0}, trial->err))
        return false;
    link->offset = offsets.fits_above - offsets.fits_below;
    link->likeness = link->offset ? LIKENESS_EXACT : link->likeness;
    return true;
}

struct rounding {
    enum dtype dtype;
    bool keeps[SIDE_COUNT]; /* That side has only numbers of the dtype. */
};

static void round_both(void *context, double *target, double *golden, size_t count)
{
    struct rounding *rounding = context;

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (double *number = side == SIDE_TARGET ? target : golden, *end = number + count; number < end; number++) {
            double rounded = dtype_round(rounding->dtype, *number);

            rounding->keeps[side] &= rounded == *number || isnan(rounded);
            *number = rounded;
        }
    }
}

/* Tries one line first, because this pass is slow and mostly fails. */
static bool try_rounding(struct link_trial *trial, enum dtype dtype)
{
    struct tensor_link *link = trial->link;
    struct tensor line[SIDE_COUNT] = {trial->sides[SIDE_TARGET], trial->sides[SIDE_GOLDEN]};
    const struct tensor *const turns[] = {line, trial->sides};
    double roundoff = dtypes[dtype].roundoff;

    if (link->likeness == LIKENESS_EXACT || trial->roundoff >= roundoff || link_error(link) > roundoff ||
        link->difference.elements.unequal * 4 < link->difference.count)
        return true;
    for (unsigned dim = 0; dim + 1 < line->dims; dim++)
        line[SIDE_TARGET].sizes[dim] = line[SIDE_GOLDEN].sizes[dim] = 1;
    for (size_t i = 0; i < ARRAY_LEN(turns); i++) {
        struct rounding rounding = {dtype, {true, true}};
        struct difference rounded;

        if (!tensors_visit(trial->meter->meter, &turns[i][SIDE_TARGET], &turns[i][SIDE_GOLDEN], round_both, &rounding,
                           &rounded, trial->err))
            return false;
        if (rounded.sums.max_error != 0 || !(rounding.keeps[SIDE_TARGET] || rounding.keeps[SIDE_GOLDEN]))
            return true;
    }
    link->likeness = LIKENESS_EXACT;
    link->through = dtype;
    return true;
}

static enum likeness activation_likeness(const struct link_trial *trial)
{
    const struct difference *difference = &trial->link->difference;
    const struct sums *sums = &difference->sums;
    const struct element_range *range = &difference->elements.ranges[SIDE_GOLDEN];
    double noise = MAX(trial->meter->noise, trial->roundoff), top = MAX(fabs(range->max), fabs(range->min));
    /* Rounding touches most elements a little, and leans to neither side. */
    bool is_sparse = difference->elements.intolerable * FEW <= difference->count;
    double excess = MAX(link_error(trial->link) / noise, sums->max_error / (top * (is_sparse ? noise / 4 : 2 * noise)));

    if (difference->count >= MANY &&
        fabs(sums->product / sums->golden_square - 1) > MAX(noise / 4, link_error(trial->link) / 2))
        return LIKENESS_DIFFERENT;
    return excess <= 1 ? LIKENESS_CLOSE : excess <= DOUBT_NOISES ? LIKENESS_DOUBTFUL : LIKENESS_DIFFERENT;
}

/* By the exponent of their squared norm. */
struct worst_rows {
    uint64_t length, seen, rows;
    double error_square, golden_square; /* Of the row in hand. */
    uint64_t counts[EXPONENTS];
    double worst[EXPONENTS];
};

static void measure_rows(void *context, double *target, double *golden, size_t count)
{
    struct worst_rows *rows = context;

    for (size_t i = 0; i < count; i++) {
        if (isfinite(golden[i])) {
            rows->error_square += (target[i] - golden[i]) * (target[i] - golden[i]);
            rows->golden_square += golden[i] * golden[i];
        }
        if (++rows->seen < rows->length)
            continue;
        if (isnormal(rows->golden_square)) {
            int at = MIN(MAX(ilogb(rows->golden_square) + EXPONENTS / 2, 0), EXPONENTS - 1);

            rows->rows++;
            rows->counts[at]++;
            rows->worst[at] = MAX(rows->worst[at], rows->error_square / rows->golden_square);
        }
        rows->seen = 0;
        rows->error_square = rows->golden_square = 0;
    }
}

/* One token is often a thousand times the others, and would hide their errors. Rows far below the median may be what
 * is left of a cancellation. */
static bool check_rows(struct link_trial *trial)
{
    const struct tensor *sides = trial->sides;
    struct worst_rows rows = {.length = sides->dims > 1 ? sides->sizes[sides->dims - 1] : 0};
    double worst = 0;
    int median = 0;

    if (rows.length < ROW_LEAST)
        return true;
    if (!tensors_visit(trial->meter->meter, &sides[SIDE_TARGET], &sides[SIDE_GOLDEN], measure_rows, &rows,
                       &(struct difference){0}, trial->err))
        return false;
    for (uint64_t below = rows.counts[0]; 2 * below < rows.rows;)
        below += rows.counts[++median];
    for (int at = MAX(median - SMALL_ROW_EXPONENTS, 0); at < EXPONENTS; at++)
        worst = MAX(worst, rows.worst[at]);
    if (sqrt(worst) > DOUBT_NOISES * MAX(trial->meter->noise, trial->roundoff)) {
        trial->link->likeness = LIKENESS_DOUBTFUL;
        trial->link->row_error = sqrt(worst);
    }
    return true;
}

bool link_measure(const struct link_meter *meter, struct tensor_link *link, struct error *err)
{
    struct link_trial trial = {.meter = meter, .link = link, .err = err};
    const struct difference *difference = &link->difference;
    enum dtype ours = link->tensors[SIDE_TARGET]->stored.dtype, theirs = link->tensors[SIDE_GOLDEN]->stored.dtype;

    for (enum side side = 0; side < SIDE_COUNT; side++)
        stored_view(&link->tensors[side]->stored, &link->views[side], &trial.sides[side]);
    if (dtypes[ours].family <= FAMILY_DOUBLE && dtypes[theirs].family <= FAMILY_DOUBLE) {
        trial.roundoff = MAX(dtypes[ours].roundoff, dtypes[theirs].roundoff);
        trial.least = MAX(MAX(dtype_least_step(ours), dtype_least_step(theirs)) / 2, dtype_least_step(DTYPE_FLOAT32));
    }
    const struct tolerance none = {1, 0, 0, meter->wants_ranges || link_is_computed(link)};
    link->tolerance = ours == theirs ? none : (struct tolerance){1, trial.roundoff, trial.least, none.wants_ranges};
    link->likeness = LIKENESS_DIFFERENT;
    link->through = DTYPE_UNKNOWN;
    link->row_error = 0;
    link->offset = 0;
    if (!check(&trial, &link->tolerance, &link->difference))
        return false;
    if (difference->nonfinite_differs || difference->imaginary_differs)
        return true;
    if (!link_is_computed(link) && is_edited_copy(&trial)) {
        link->tolerance = none;
        return check(&trial, &none, &link->difference);
    }
    if (!difference->elements.intolerable)
        link->likeness = link_error(link) <= 2 * trial.roundoff ? LIKENESS_EXACT : LIKENESS_UNDERFLOWED;
    else if (trial.roundoff && link_is_computed(link))
        link->likeness = activation_likeness(&trial);
    if (link->likeness == LIKENESS_CLOSE)
        return check_rows(&trial);
    if (link->likeness != LIKENESS_DIFFERENT || !trial.roundoff)
        return true;
    return try_offset(&trial) && (link->offset || try_factor(&trial)) && try_rounding(&trial, DTYPE_BFLOAT16) &&
           try_rounding(&trial, DTYPE_FLOAT16);
}
