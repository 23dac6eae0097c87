/* pool.h - the runner's threads, behind the engine's parallel loop (base/parallel.h).
 *
 * The thread that creates the pool is its worker 0, and only the pool's workers may start loops.
 */
#pragma once

#include "base/parallel.h"

/* Settles for fewer workers if the system refuses a thread. New threads inherit the signal mask. */
struct parallel *pool_create(unsigned workers);
void pool_destroy(struct parallel *parallel);
