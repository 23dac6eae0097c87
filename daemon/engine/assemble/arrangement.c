#include "engine/assemble/arrangement.h"

#include <math.h>

#include "base/macros.h"

/* Equal sections are also a batch that was folded into the heads. The lead is the query heads for each key head. */
enum { SECTIONS_MAX = 64, LEAD_MAX = 64 };
/* Another arrangement must leave no more than this share of the plain one's discord. */
#define CLEARLY_BETTER 0.7

static uint64_t units_of(struct arrangement arrangement)
{
    return arrangement.lead + arrangement.count - 1;
}

struct span arrangement_section(struct arrangement arrangement, uint64_t length, uint64_t section)
{
    uint64_t unit = length / units_of(arrangement);

    return section ? (struct span){(arrangement.lead + section - 1) * unit, unit}
                   : (struct span){0, arrangement.lead * unit};
}

static double discord_of(double target, double golden)
{
    double share = fabs(target - golden) / (fabs(target) + fabs(golden));

    return isnan(share) ? 0 : share;
}

double elements_discord(const double *target, const double *golden, size_t count)
{
    double sum = 0, places = 0;

    for (size_t i = 0; i < count; i++) {
        sum += discord_of(target[i], golden[i]);
        places += isfinite(target[i] - golden[i]) && (target[i] != 0 || golden[i] != 0);
    }
    return places > 0 ? sum / places : NAN;
}

struct search {
    struct sample target, golden;
    uint64_t length;
    size_t width;
    struct arrangement best;
    double least;
};

/* The row that is the `index`-th of one section of the whole. */
static const double *row_of(const struct search *search, struct sample sample, struct span section, uint64_t index)
{
    uint64_t run = section.count / sample.slices, slice = search->length / sample.slices;

    return sample.rows + (index / run * slice + section.first / sample.slices + index % run) * search->width;
}

static void try_arrangement(struct search *search, struct arrangement arrangement)
{
    double sum = 0;

    if (search->length % (search->target.slices * units_of(arrangement)) ||
        search->length % (search->golden.slices * units_of(arrangement)))
        return;
    for (uint64_t i = 0; i < arrangement.count; i++) {
        struct span section = arrangement_section(arrangement, search->length, i);

        for (uint64_t index = 0; index < section.count && sum < search->least; index++) {
            const double *target = row_of(search, search->target, section, index);
            const double *golden = row_of(search, search->golden, section, index);

            for (size_t k = 0; k < search->width; k++)
                sum += discord_of(target[k], golden[k]);
        }
    }
    if (sum < search->least) {
        search->best = arrangement;
        search->least = sum;
    }
}

struct arrangement arrangement_find(struct sample target, struct sample golden, uint64_t length, size_t width)
{
    struct search search = {target, golden, length, width, ARRANGEMENT_PLAIN, INFINITY};

    try_arrangement(&search, ARRANGEMENT_PLAIN);
    search.least *= CLEARLY_BETTER;
    for (uint64_t count = 2; count <= SECTIONS_MAX; count++)
        try_arrangement(&search, (struct arrangement){count, 1});
    for (uint64_t lead = 2; lead <= LEAD_MAX; lead++)
        try_arrangement(&search, (struct arrangement){3, lead});
    return search.best;
}
