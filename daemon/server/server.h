/* server.h - the daemon's state, which loop.c sets up and the front ends and calls share. Loop thread only. */
#pragma once

#include "jobs/events.h"
#include "jobs/queue.h"
#include "server/invocation.h"
#include "server/service.h"

enum { SIGNAL_COUNT = 3 };

struct server {
    uv_loop_t loop;
    const struct invocation *invocation;
    struct config *config; /* A reload changes it in place, and frees the texts that it replaces. */
    /* Begins to stop the daemon. `reason` is logged, unless it is NULL. */
    void (*stop)(struct server *server, const char *reason);
    bool stopping, failed;
    const struct caller *stopped_by;
    int64_t started_ms, built_ms;
    struct store *store;
    struct launcher launcher;
    struct queue queue;
    struct dispatcher dispatcher;
    struct http *http;

    uv_pipe_t *listener;
    char *socket; /* The loop's own copy of the listener's path. */
    LIST_HEAD(, connection) connections;
    LIST_HEAD(, caller) followers; /* Those subscribed to all their jobs. */
    LIST_HEAD(, history_call) history_calls;
    unsigned connection_count;             /* Callers of every front end. */
    unsigned dismissals;                   /* Since the last review of connections. */
    uint64_t last_busy_ms, next_expiry_ms; /* By the loop's clock. */
    uv_signal_t signals[SIGNAL_COUNT];
    uv_timer_t housekeeping;

    /* While one of these two is `active`, what it reads and fills belongs to its thread. */
    struct daemon_files *files;
    struct {
        uv_work_t work;
        bool active, state_is_gone;
        int new_socket;
    } inspection;
    struct {
        uv_work_t work;
        bool active, again, ok;
        struct config config;
        struct error err;
    } reload;
};
