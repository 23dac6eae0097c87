#include "server/loop.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "jobs/log.h"
#include "server/connection.h"
#include "server/history_calls.h"
#include "server/http/http.h"
#include "server/systemd.h"

enum { HOUSEKEEPING_MS = 500, EXPIRY_MS = 3600 * 1000 };

static void on_connection(uv_stream_t *listener, int status)
{
    if (status == 0)
        connection_accept(listener->data, listener);
    else
        log_line("cannot accept a connection: %s", uv_strerror(status));
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void close_listener(struct server *server)
{
    if (server->listener)
        uv_close((uv_handle_t *)server->listener, free_handle);
    server->listener = NULL;
}

static void server_stop(struct server *server, const char *reason)
{
    if (server->stopping)
        return;
    server->stopping = true;
    if (reason)
        log_line("stopping: %s", reason);
    systemd_notify("STOPPING=1");
    close_listener(server);
    uv_close((uv_handle_t *)&server->housekeeping, NULL);
    connections_close(server);
    http_stop(server->http);
    history_calls_stop(server);
    queue_stop(&server->queue);
}

static bool adopt_socket(struct server *server, int fd, struct error *err)
{
    close_listener(server);
    free(server->socket);
    server->socket = xstrdup(server->files->socket);
    server->listener = xmalloc(sizeof *server->listener);
    uv_pipe_init(&server->loop, server->listener, 0);
    server->listener->data = server;

    int code = uv_pipe_open(server->listener, fd);
    if (code == 0)
        code = uv_listen((uv_stream_t *)server->listener, SOMAXCONN, on_connection);
    if (code != 0)
        return error_set(err, "cannot listen on %s: %s", server->socket, uv_strerror(code));
    log_line("driftd " DRIFT_VERSION " (pid %d) is listening on %s", getpid(), server->socket);
    return true;
}

/* On another thread, since the state folder may be on a network file system. */
static void inspect(uv_work_t *work)
{
    struct server *server = work->data;
    struct error ignored; /* The next inspection tries again. */

    server->inspection.new_socket = -1;
    server->inspection.state_is_gone = daemon_files_state_is_gone(server->files);
    if (!server->inspection.state_is_gone && !server->config->shared && !server->files->socket_is_lent &&
        daemon_files_socket_is_gone(server->files))
        server->inspection.new_socket = daemon_files_listen(server->files, &ignored);
}

static void on_inspected(uv_work_t *work, int status)
{
    struct server *server = work->data;
    int fd = server->inspection.new_socket;
    struct error err;

    (void)status;
    server->inspection.active = false;
    if (server->inspection.state_is_gone)
        server_stop(server, "its state folder is gone");
    else if (fd >= 0 && server->stopping)
        close(fd);
    else if (fd >= 0 && !adopt_socket(server, fd, &err))
        server_stop(server, err.text);
}

static void keep_house(uv_timer_t *timer)
{
    struct server *server = timer->data;
    uint64_t now = uv_now(&server->loop), timeout_ms = server->config->idle_timeout * UINT64_C(1000);

    if (server->connection_count || !queue_is_idle(&server->queue))
        server->last_busy_ms = now;
    if (server->invocation->on_demand && timeout_ms && now - server->last_busy_ms >= timeout_ms) {
        server_stop(server, "it is idle");
        return;
    }
    systemd_pet_watchdog();
    queue_keep_house(&server->queue);
    connections_review(server);
    if (now >= server->next_expiry_ms) {
        server->next_expiry_ms = now + EXPIRY_MS;
        store_expire(server->store);
    }
    if (!server->inspection.active) {
        server->inspection.active = true;
        uv_queue_work(&server->loop, &server->inspection.work, inspect, on_inspected);
    }
}

static void read_config(uv_work_t *work)
{
    struct server *server = work->data;

    server->reload.ok = invocation_configure(server->invocation, &server->reload.config, &server->reload.err);
}

static void on_key_ignored(const char *key)
{
    log_line("a change of %s takes effect only at the next start", key);
}

static void reload(struct server *server);

static void on_config_read(uv_work_t *work, int status)
{
    struct server *server = work->data;

    (void)status;
    server->reload.active = false;
    if (server->reload.ok) {
        config_update(server->config, &server->reload.config, on_key_ignored);
        server->next_expiry_ms = 0;
        queue_schedule(&server->queue);
        log_line("reloaded the configuration");
    } else {
        log_line("kept the old configuration: %s", server->reload.err.text);
    }
    config_fini(&server->reload.config);
    if (!server->stopping)
        systemd_notify("READY=1");
    if (server->reload.again)
        reload(server);
}

static void reload(struct server *server)
{
    server->reload.again = server->reload.active;
    if (server->reload.active || server->stopping)
        return;
    server->reload.active = true;
    systemd_notify("RELOADING=1");
    uv_queue_work(&server->loop, &server->reload.work, read_config, on_config_read);
}

static void on_signal(uv_signal_t *handle, int number)
{
    if (number == SIGHUP)
        reload(handle->data);
    else
        server_stop(handle->data, strsignal(number));
}

static void on_spawner_lost(struct launcher *launcher)
{
    struct server *server = CONTAINER_OF(launcher, struct server, launcher);

    server->failed = true;
    server_stop(server, "its spawner has died");
}

static void start_handles(struct server *server, int spawner)
{
    static const int numbers[SIGNAL_COUNT] = {SIGTERM, SIGINT, SIGHUP};

    launcher_init(&server->launcher, &server->loop, spawner, on_spawner_lost);
    dispatcher_init(&server->dispatcher, &server->loop);
    for (size_t i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        server->signals[i].data = server;
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
        uv_unref((uv_handle_t *)&server->signals[i]);
    }
    uv_timer_init(&server->loop, &server->housekeeping);
    server->housekeeping.data = server->inspection.work.data = server->reload.work.data = server;
    uv_timer_start(&server->housekeeping, keep_house, HOUSEKEEPING_MS, HOUSEKEEPING_MS);
    server->last_busy_ms = uv_now(&server->loop);
}

static bool open_store_and_listen(struct server *server, int listener, struct error *err)
{
    const struct limits *limits = &server->config->limits;
    char *path = xasprintf("%s/jobs.db", server->files->state_dir);

    server->store = store_open(&server->loop, path, limits, err);
    free(path);
    if (server->store && listener < 0)
        listener = daemon_files_listen(server->files, err);
    return server->store && listener >= 0 && adopt_socket(server, listener, err) &&
           queue_init(&server->queue, &server->launcher, server->store, limits, err);
}

bool server_start(struct server *server, const struct invocation *invocation, struct config *config,
                  struct daemon_files *files, struct service service, struct error *err)
{
    struct stat program;

    *server = (struct server){.invocation = invocation, .config = config, .files = files, .stop = server_stop};
    server->started_ms = clock_ms(CLOCK_REALTIME);
    if (stat("/proc/self/exe", &program) == 0)
        server->built_ms = timespec_ms(program.st_mtim);
    int code = uv_loop_init(&server->loop);
    if (code != 0)
        return error_set(err, "cannot start the event loop: %s", uv_strerror(code));
    server->loop.data = server;
    start_handles(server, service.spawner);
    if (http_load_library(err) && open_store_and_listen(server, service.listener, err)) {
        server->http = http_create(server);
        systemd_notify("READY=1");
        return true;
    }
    server_stop(server, NULL);
    return false;
}

void server_run(struct server *server)
{
    if (!server->loop.data)
        return;
    uv_run(&server->loop, UV_RUN_DEFAULT);
    /* Closed last, so that a second signal does not cut the clean-up short. */
    for (size_t i = 0; i < SIGNAL_COUNT; i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    launcher_close(&server->launcher);
    dispatcher_close(&server->dispatcher);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    http_destroy(server->http);
    queue_fini(&server->queue);
    store_close(server->store);
    free(server->socket);
}
