/* cost.h - how long a collective should take: Paddle's alpha-beta model, and a bound that keeps every link busy.
 *
 * Times are microseconds. A size is the whole buffer, as nccl-tests prints it.
 */
#pragma once

#include "engine/topo/group.h"

struct collective;

/* By a name such as "allreduce". NULL for one without a model. */
const struct collective *collective_find(struct str name);
/* The share of the buffer that crosses each link of a ring: bus bandwidth over algorithm bandwidth. */
double collective_bus_factor(const struct collective *collective, double ranks);

enum algorithm { ALGORITHM_USUAL, ALGORITHM_RING, ALGORITHM_TREE };

/* alpha + size * per_byte. */
struct estimate {
    double alpha, per_byte;
};

static inline double estimate_time(struct estimate estimate, double size)
{
    return estimate.alpha + size * estimate.per_byte;
}

struct cost {
    enum algorithm algorithm; /* Only an allreduce has a tree. */
    double beta;
    struct estimate time, bound;
};

struct cost cost_of(const struct cluster *cluster, const struct group *group, const struct collective *collective,
                    enum algorithm algorithm);
