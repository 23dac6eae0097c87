/* Activations differ by rounding, so no key finds them, and the dtype of their run says by how much. */
#include <math.h>
#include <stdlib.h>

#include "engine/pair/content/search.h"

enum { TELLING_LEAST = 64, CANDIDATES_MAX = 64 };

/* Unrelated tensors are 1 or more apart. */
#define RELATED_ERROR 0.5

static const enum dtype halves[] = {DTYPE_BFLOAT16, DTYPE_FLOAT16};

struct precision_sample {
    bool tells; /* A mask or a list of tokens fits any dtype. */
    bool fits[ARRAY_LEN(halves)];
};

static bool sample_precision(struct content_search *search, void *samples, size_t index, struct error *err)
{
    struct precision_sample *sample = (struct precision_sample *)samples + index;
    double numbers[SAMPLE_MAX];
    size_t count;

    if (!search_read_sample(search, search->wanted.items[index]->tensor, numbers, &count, err))
        return false;
    *sample = (struct precision_sample){false, {true, true}};
    for (size_t i = 0; i < count; i++) {
        sample->tells |= isfinite(numbers[i]) && numbers[i] != rint(numbers[i]) && numbers[i] != numbers[0];
        for (size_t half = 0; half < ARRAY_LEN(halves); half++)
            sample->fits[half] &= isnan(numbers[i]) || dtype_round(halves[half], numbers[i]) == numbers[i];
    }
    return true;
}

/* NumPy has no bfloat16, so hooks save `.float()`. Three quarters of the wanted tensors must show it. */
static bool find_widening(struct content_search *search, enum dtype *dtype)
{
    struct precision_sample *samples = xcalloc(search->wanted.count + 1, sizeof *samples);
    bool ok = search_each(search, search->wanted.count, sample_precision, samples);

    *dtype = DTYPE_UNKNOWN;
    for (size_t half = 0; half < ARRAY_LEN(halves) && *dtype == DTYPE_UNKNOWN; half++) {
        size_t telling = 0, fitting = 0;

        for (size_t i = 0; i < search->wanted.count; i++) {
            telling += samples[i].tells;
            fitting += samples[i].tells && samples[i].fits[half];
        }
        *dtype = fitting && 4 * fitting >= 3 * telling ? halves[half] : DTYPE_UNKNOWN;
    }
    free(samples);
    return ok;
}

bool search_set_noise(struct content_search *search)
{
    struct content_pairing *content = search->content;
    double roundoff = 0;

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        search->wanted.count = 0;
        EACH_TENSOR (paired, content, side) {
            const struct stored_tensor *stored = &paired->tensor->stored;

            if (paired->tensor->use != USE_COMPUTED)
                continue;
            roundoff = MAX(roundoff, dtypes[stored->dtype].roundoff);
            if (stored->count >= TELLING_LEAST && (stored->dtype == DTYPE_FLOAT32 || stored->dtype == DTYPE_FLOAT64))
                VECTOR_PUSH(search->wanted, paired);
        }
        if (!find_widening(search, &content->widened_from[side]))
            return false;
        if (content->widened_from[side] != DTYPE_UNKNOWN)
            roundoff = MAX(roundoff, dtypes[content->widened_from[side]].roundoff);
    }
    content->meter.noise = activation_noise(roundoff);
    return true;
}

/* The golden activations without a partner that have one size and the same numbers in their names. */
struct rivals {
    VECTOR(const struct saved_tensor *) golden;
    size_t target_count;
};

struct sought {
    const struct rivals *rivals; /* Or NULL. */
    size_t position;             /* Among the target's tensors that have the same. */
};

static bool is_unnamed_activation(const struct paired_tensor *paired)
{
    return paired->tensor->use == USE_COMPUTED && takes_part(paired) && !paired->namesake && !paired->links;
}

static double sample_distance(const double *ours, const double *theirs, size_t count)
{
    double error_square = 0, golden_square = 0;

    for (size_t i = 0; i < count; i++) {
        if (isfinite(ours[i]) && isfinite(theirs[i])) {
            error_square += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
            golden_square += theirs[i] * theirs[i];
        }
    }
    return sqrt(error_square / golden_square);
}

static bool offer_nearest(struct content_search *search, void *context, size_t index, struct error *err)
{
    const struct sought *sought = (const struct sought *)context + index;
    struct paired_tensor *target = search->wanted.items[index];
    const struct saved_tensor *nearest = NULL;
    double ours[SAMPLE_MAX], theirs[SAMPLE_MAX], least = RELATED_ERROR;
    size_t count;

    if (!sought->rivals)
        return true;
    if (!search_read_sample(search, target->tensor, ours, &count, err))
        return false;
    size_t end = MIN(MAX(sought->position + CANDIDATES_MAX / 2, CANDIDATES_MAX), sought->rivals->golden.count);
    for (size_t i = end - MIN(end, CANDIDATES_MAX); i < end; i++) {
        if (!search_read_sample(search, sought->rivals->golden.items[i], theirs, &count, err))
            return false;
        double distance = sample_distance(ours, theirs, count);
        nearest = distance < least ? sought->rivals->golden.items[i] : nearest;
        least = distance < least ? distance : least;
    }
    return !nearest || search_offer_whole(search, target, link_of_wholes(target->tensor, nearest), err);
}

bool search_activations(struct content_search *search)
{
    struct arena scratch = {0};
    struct sought *sought = ARENA_ARRAY(&scratch, struct sought, search->wanted.count);
    struct map groups;

    map_init(&groups, &scratch, 0);
    EACH_TENSOR (golden, search->content, SIDE_GOLDEN) {
        uint64_t key[] = {golden->tensor->name.layer, golden->tensor->stored.count};

        if (!is_unnamed_activation(golden))
            continue;
        struct map_entry *entry = map_put_copy(&groups, STR_BYTES(key), NULL);
        struct rivals *rivals = entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(&scratch, struct rivals);
        VECTOR_PUSH(rivals->golden, golden->tensor);
    }
    for (size_t i = 0; i < search->wanted.count; i++) {
        const struct paired_tensor *target = search->wanted.items[i];
        uint64_t key[] = {target->tensor->name.layer, target->tensor->stored.count};
        struct rivals *rivals = is_unnamed_activation(target) ? map_get(&groups, STR_BYTES(key)) : NULL;

        sought[i] = (struct sought){rivals, rivals ? rivals->target_count++ : 0};
    }
    bool ok = search_each(search, search->wanted.count, offer_nearest, sought);
    for (size_t i = 0; i < groups.count; i++)
        free(((struct rivals *)groups.entries[i].pointer)->golden.items);
    arena_free(&scratch);
    return ok;
}
