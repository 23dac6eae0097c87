/* readers.h - the runners that read result files for the HTTP API, each as the user who asks.
 *
 * There is one for each session and file, so a large table does not hold up a graph. It keeps what it has read in
 * memory, answers one question at a time, and ends after an idle spell. Loop thread only.
 */
#pragma once

#include "server/caller.h"

struct pending_read {
    STAILQ_ENTRY(pending_read) link;
    Drift__Read question; /* Borrowed, until `done`. */
    bool is_quick;        /* It has a reader of its own, so that it does not wait for a large graph to load. */
    /* Called once, perhaps within readers_ask. `answer` is the user's to forge; if it is NULL, `problem` says why. */
    void (*done)(struct pending_read *read, const Drift__ReadAnswer *answer, const char *problem);
};

struct readers {
    uv_loop_t *loop;
    TAILQ_HEAD(, reader_process) all; /* The least recently used first. */
    unsigned count;
};

void readers_init(struct readers *readers, uv_loop_t *loop);
void readers_ask(struct readers *readers, const struct caller *caller, const char *file, struct pending_read *read);
/* Ends those that are idle or stuck, or all. */
void readers_review(struct readers *readers, bool end_all);
