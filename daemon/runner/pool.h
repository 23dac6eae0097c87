/* pool.h - the runner's threads, behind the engine's parallel loop (base/parallel.h).
 *
 * The thread that creates the pool is its worker 0, and only the pool's workers may start loops.
 */
#pragma once

#include "base/parallel.h"

/* Settles for fewer workers if the system refuses a thread. New threads inherit the signal mask. */
struct parallel *pool_create(unsigned workers);
/* One that could have `most` workers, and has `allowed`. */
struct parallel *pool_create_elastic(unsigned most, unsigned allowed);
/* From any thread, at any time. Workers past the new number stop when their turn ends. */
void pool_allow(struct parallel *parallel, unsigned allowed);
/* Ends all threads but the caller's, until the next pool_allow. For worker 0, outside any loop. */
void pool_rest(struct parallel *parallel);
void pool_destroy(struct parallel *parallel);
