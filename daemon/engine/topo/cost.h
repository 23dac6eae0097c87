/* cost.h - how long a collective should take: Paddle's alpha-beta model, and a bound that keeps every link busy.
 *
 * Times are microseconds. A size is the whole buffer, as nccl-tests prints it.
 */
#pragma once

#include "engine/model/collective.h"
#include "engine/topo/group.h"

enum algorithm { ALGORITHM_USUAL, ALGORITHM_RING, ALGORITHM_TREE };

/* alpha + size * per_byte. */
struct linear_time {
    double alpha, per_byte;
};

static inline double estimate_time(struct linear_time estimate, double size)
{
    return estimate.alpha + size * estimate.per_byte;
}

struct cost {
    enum algorithm algorithm; /* Only an allreduce has a tree. */
    double beta;
    struct linear_time time, bound;
};

/* The collective has a model. */
struct cost cost_of(const struct cluster *cluster, const struct device_group *group,
                    const struct collective *collective, enum algorithm algorithm);
