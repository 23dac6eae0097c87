/* first_error.h - the failure with the lowest index in a parallel loop, which is the same for any number of threads. */
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "base/error.h"

/* Read it once the loop has ended. */
struct first_error {
    struct error *err; /* The caller's. It is left alone while nothing fails. */
    size_t count, index;
    pthread_mutex_t lock;
};

#define FIRST_ERROR(error) ((struct first_error){.err = (error), .lock = PTHREAD_MUTEX_INITIALIZER})

static inline void first_error_offer(struct first_error *first, size_t index, const struct error *err)
{
    pthread_mutex_lock(&first->lock);
    if (first->count++ == 0 || index < first->index) {
        first->index = index;
        *first->err = *err;
    }
    pthread_mutex_unlock(&first->lock);
}
