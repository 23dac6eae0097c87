/* server.h - the daemon: one libuv loop that listens, and keeps house twice a second. Loop thread only. */
#pragma once

#include "jobs/queue.h"
#include "server/config.h"
#include "server/premises.h"

enum { STOP_SIGNAL_COUNT = 3 };

struct server {
    uv_loop_t loop;
    const struct config *config;
    bool on_demand, stopping;
    int64_t started_ms, built_ms;
    struct store *store;
    struct queue queue;

    uv_pipe_t *listener;
    char *socket; /* The loop's own copy of the listener's path. */
    LIST_HEAD(, connection) connections;
    unsigned connection_count;
    uint64_t last_busy_ms; /* By the loop's clock. */
    uv_signal_t signals[STOP_SIGNAL_COUNT];
    uv_timer_t housekeeping;

    /* While `active`, the inspection and the premises belong to its thread. */
    struct premises *premises;
    struct {
        uv_work_t work;
        bool active, state_is_gone;
        int new_socket;
    } inspection;
};

/* Opens the store, listens, and takes up unfinished jobs. A daemon that is `on_demand` leaves when it is idle. Call
 * server_run after a failure too, to release what was set up. */
bool server_start(struct server *server, const struct config *config, struct premises *premises, bool on_demand,
                  struct error *err);
/* Serves until it is stopped, and releases everything. */
void server_run(struct server *server);
void server_stop(struct server *server, const char *reason);
