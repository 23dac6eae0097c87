/* side_thread.h - a thread beside the workers, which polls until it is told to end. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct side_thread {
    pthread_t thread;
    int wake; /* For the thread to poll: it becomes readable when it should return. */
};

bool side_thread_start(struct side_thread *side, void *(*run)(void *context), void *context, struct error *err);
/* Wakes it, and waits until it has returned. */
void side_thread_stop(struct side_thread *side);
