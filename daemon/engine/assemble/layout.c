#include "engine/assemble/layout.h"

#include <assert.h>
#include <inttypes.h>

#include "base/str.h"

static const char *const axis_words[AXIS_COUNT] = {"tp", "pp", "dp", "cp", "ep"};
static const char *const size_flags[LAYOUT_SIZE_COUNT] = {"--rank_size", "--tp", "--pp", "--vpp"};
static const char usual_order[] = "tp-cp-ep-dp-pp";

static bool read_sizes(const struct layout_flags *flags, size_t side, struct layout *layout, struct error *err)
{
    size_t sizes[LAYOUT_SIZE_COUNT];

    for (enum layout_size size = 0; size < LAYOUT_SIZE_COUNT; size++) {
        int64_t value = flags->sizes[size].count ? flags->sizes[size].values[side] : 1;
        int most = size == LAYOUT_VPP ? LAYOUT_CHUNKS_MAX : LAYOUT_RANKS_MAX;

        if (value < 1 || value > most)
            return error_set(err, "%s is %" PRId64 ", but must be positive and at most %d", size_flags[size], value,
                             most);
        sizes[size] = (size_t)value;
    }
    if (sizes[LAYOUT_RANK_SIZE] % (sizes[LAYOUT_TP] * sizes[LAYOUT_PP]))
        return error_set(err, "--tp %zu times --pp %zu does not divide --rank_size %zu", sizes[LAYOUT_TP],
                         sizes[LAYOUT_PP], sizes[LAYOUT_RANK_SIZE]);
    if (sizes[LAYOUT_VPP] > 1 && sizes[LAYOUT_PP] == 1)
        return error_set(err, "--vpp %zu needs a pipeline, but --pp is 1", sizes[LAYOUT_VPP]);
    layout->rank_count = sizes[LAYOUT_RANK_SIZE];
    layout->chunk_count = sizes[LAYOUT_VPP];
    layout->mesh = (struct mesh){
        .sizes = {sizes[LAYOUT_TP], sizes[LAYOUT_PP], layout->rank_count / sizes[LAYOUT_TP] / sizes[LAYOUT_PP], 1, 1},
        .strides = {1, 1, 1, 1, 1}};
    return true;
}

static bool read_order(const char *order, struct mesh *mesh, struct error *err)
{
    size_t places[AXIS_COUNT] = {0}, place = 0, stride = 1; /* Places count from 1. */

    for (const char *at = order; place == 0 || *at++;) {
        struct str word = {at, strcspn(at, "-")};
        enum axis axis = 0;

        while (axis < AXIS_COUNT && !str_equal(word, str_from(axis_words[axis])))
            axis++;
        if (axis == AXIS_COUNT || places[axis])
            return error_set(err, "--order %s %s \"%.*s\"; join distinct words from tp, cp, ep, dp and pp by dashes",
                             order, axis == AXIS_COUNT ? "has the unknown word" : "repeats", STR_ARG(word));
        places[axis] = ++place;
        mesh->strides[axis] = stride;
        stride *= mesh->sizes[axis];
        at += word.len;
    }
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++)
        if (mesh->sizes[axis] > 1 && !places[axis])
            return error_set(err, "--order %s lacks %s, whose size is %zu", order, axis_words[axis], mesh->sizes[axis]);
    size_t ep = places[AXIS_EXPERT], dp = places[AXIS_DATA];
    return !ep || (dp && (ep == dp + 1 || dp == ep + 1)) || error_set(err, "--order %s must have ep next to dp", order);
}

bool layouts_resolve(const struct layout_flags *flags, size_t side_count, struct layout *layouts, struct error *err)
{
    assert(flags->sizes[LAYOUT_RANK_SIZE].count == side_count);
    for (size_t side = 0; side < side_count; side++) {
        struct layout *layout = &layouts[side];

        *layout = (struct layout){.side = side == 0 ? "target" : "golden run"};
        if (!read_sizes(flags, side, layout, err) ||
            !read_order(flags->order_count ? flags->orders[side] : usual_order, &layout->mesh, err))
            return error_prefix(err, "%s", layout->side);
    }
    return true;
}
