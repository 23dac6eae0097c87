#include "engine/assemble/layout.h"

#include <inttypes.h>

#include "base/str.h"

enum word { WORD_TP, WORD_PP, WORD_DP, WORD_CP, WORD_EP, WORD_COUNT };

static const struct str words[WORD_COUNT] = {STR_INIT("tp"), STR_INIT("pp"), STR_INIT("dp"), STR_INIT("cp"),
                                             STR_INIT("ep")};
static const char *const size_flags[LAYOUT_SIZE_COUNT] = {"--rank_size", "--tp", "--pp", "--vpp"};
static const char usual_order[] = "tp-cp-ep-dp-pp";

bool layout_flags_given(const struct layout_flags *flags)
{
    size_t count = flags->order_count;

    for (enum layout_size size = 0; size < LAYOUT_SIZE_COUNT; size++)
        count += flags->sizes[size].count;
    return count > 0;
}

static bool check_count(const char *flag, size_t count, size_t side_count, struct error *err)
{
    if (count == 0 || count == side_count)
        return true;
    return error_set(err, "%s has %zu %s, but %s", flag, count, count == 1 ? "value" : "values",
                     side_count == 1 ? "a build takes one, the target's"
                                     : "a comparison takes two: the target's, then the golden run's");
}

static bool check_counts(const struct layout_flags *flags, size_t side_count, struct error *err)
{
    bool merges = flags->sizes[LAYOUT_RANK_SIZE].count > 0;

    for (enum layout_size size = 0; size < LAYOUT_SIZE_COUNT; size++) {
        size_t count = flags->sizes[size].count;

        if (count && !merges)
            return error_set(err, "%s needs --rank_size, which turns merging on", size_flags[size]);
        if (!count && merges && size != LAYOUT_VPP)
            return error_set(err, "--rank_size needs %s too, for the target%s", size_flags[size],
                             side_count > 1 ? " and the golden run" : "");
        if (!check_count(size_flags[size], count, side_count, err))
            return false;
    }
    if (!merges)
        return error_set(err, "--order needs --rank_size, which turns merging on");
    return check_count("--order", flags->order_count, side_count, err);
}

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
    layout->sizes[DIMENSION_TP] = sizes[LAYOUT_TP];
    layout->sizes[DIMENSION_PP] = sizes[LAYOUT_PP];
    return true;
}

static bool read_order(const char *order, struct layout *layout, struct error *err)
{
    const size_t sizes[WORD_COUNT] = {layout->sizes[DIMENSION_TP], layout->sizes[DIMENSION_PP],
                                      layout_replica_count(layout), 1, 1};
    size_t places[WORD_COUNT] = {0}; /* From 1. */
    size_t strides[WORD_COUNT] = {1, 1}, stride = 1, place = 0;

    for (const char *at = order; place == 0 || *at++;) {
        struct str text = {at, strcspn(at, "-")};
        enum word word = 0;

        while (word < WORD_COUNT && !str_equal(text, words[word]))
            word++;
        if (word == WORD_COUNT || places[word])
            return error_set(err, "--order %s %s \"%.*s\"; join distinct words from tp, cp, ep, dp and pp by dashes",
                             order, word == WORD_COUNT ? "has the unknown word" : "repeats", STR_ARG(text));
        places[word] = ++place;
        strides[word] = stride;
        stride *= sizes[word];
        at += text.len;
    }
    for (enum word word = 0; word < WORD_COUNT; word++) {
        if (sizes[word] > 1 && !places[word])
            return error_set(err, "--order %s lacks %s, whose size is %zu", order, words[word].data, sizes[word]);
    }
    size_t ep = places[WORD_EP], dp = places[WORD_DP];
    if (ep && (!dp || (ep != dp + 1 && dp != ep + 1)))
        return error_set(err, "--order %s must have ep next to dp", order);
    layout->strides[DIMENSION_TP] = strides[WORD_TP];
    layout->strides[DIMENSION_PP] = strides[WORD_PP];
    return true;
}

bool layouts_resolve(const struct layout_flags *flags, size_t side_count, struct layout *layouts, struct error *err)
{
    if (!check_counts(flags, side_count, err))
        return false;
    for (size_t side = 0; side < side_count; side++) {
        struct layout *layout = &layouts[side];

        *layout = (struct layout){.side = side == 0 ? "target" : "golden run", .sizes = {1, 1}};
        if (!read_sizes(flags, side, layout, err) ||
            !read_order(flags->order_count ? flags->orders[side] : usual_order, layout, err))
            return error_prefix(err, "%s", layout->side);
    }
    if (side_count > 1 && layout_replica_count(&layouts[0]) != layout_replica_count(&layouts[1]))
        return error_set(err,
                         "the target has a data-parallel (DP) size of %zu and the golden run of %zu; "
                         "--rank_size / (--tp x --pp) must be the same for both",
                         layout_replica_count(&layouts[0]), layout_replica_count(&layouts[1]));
    return true;
}
