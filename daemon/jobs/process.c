#include "jobs/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "jobs/spawner.h"
#include "proto/runner_process.h"

struct process {
    struct launcher *launcher;
    LIST_ENTRY(process) link;
    uint64_t token;         /* With a spawner. */
    uv_process_t handle;    /* Without. */
    process_exited *exited; /* NULL once abandoned. */
    void *context;
};

/* A packet that waits for room in the spawner's socket. */
struct order {
    STAILQ_ENTRY(order) link;
    struct buffer packet;
    int socket;
};

static bool has_spawner(const struct launcher *launcher)
{
    return launcher->spawner >= 0;
}

bool launcher_serves(const struct launcher *launcher, uid_t uid)
{
    return has_spawner(launcher) || uid == geteuid();
}

void process_abandon(struct process *process)
{
    struct launcher *launcher = process->launcher;

    if (!process->exited)
        return;
    process->exited = NULL;
    if (!has_spawner(launcher))
        uv_unref((uv_handle_t *)&process->handle);
    else if (--launcher->awaited == 0)
        uv_unref((uv_handle_t *)&launcher->poll);
}

static void on_handle_closed(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct process, handle));
}

static void end_process(struct process *process, struct process_end end)
{
    process_exited *exited = process->exited;
    void *context = process->context;

    process_abandon(process);
    LIST_REMOVE(process, link);
    if (has_spawner(process->launcher))
        free(process);
    else
        uv_close((uv_handle_t *)&process->handle, on_handle_closed);
    if (exited)
        exited(context, end);
}

static void end_all_processes(struct launcher *launcher)
{
    for (struct process *next, *process = LIST_FIRST(&launcher->processes); process; process = next) {
        next = LIST_NEXT(process, link);
        end_process(process, (struct process_end){.signal = SIGKILL});
    }
}

static void on_own_child_exited(uv_process_t *handle, int64_t status, int signal_number)
{
    end_process(CONTAINER_OF(handle, struct process, handle), (struct process_end){(int)status, signal_number, 0});
}

static bool start_own_child(struct process *process, int socket)
{
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {.flags = UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [RUNNER_SOCKET_FD] = {.flags = UV_INHERIT_FD, .data.fd = socket},
    };
    uv_process_options_t options = {
        /* This very program, even after an upgrade has replaced or removed its file. */
        .file = "/proc/self/exe", .args = (char *[]){"driftd", RUNNER_FLAG, NULL}, .cwd = "/",
        .stdio = descriptors,     .stdio_count = ARRAY_LEN(descriptors),           .exit_cb = on_own_child_exited,
    };
    int code = uv_spawn(process->launcher->loop, &process->handle, &options);

    close(socket);
    if (code != 0)
        uv_close((uv_handle_t *)&process->handle, on_handle_closed);
    errno = -code;
    return code == 0;
}

static bool send_order(int spawner, const struct order *order)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec part = {order->packet.data, order->packet.len};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (order->socket >= 0) {
        packet.msg_control = control;
        packet.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        *rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &order->socket, sizeof(int));
    }
    return sendmsg(spawner, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

static void drop_first_order(struct launcher *launcher)
{
    struct order *order = STAILQ_FIRST(&launcher->unsent);

    STAILQ_REMOVE_HEAD(&launcher->unsent, link);
    if (order->socket >= 0)
        close(order->socket);
    buffer_free(&order->packet);
    free(order);
}

static void on_spawner_ready(uv_poll_t *poll, int status, int events);

static void send_orders(struct launcher *launcher)
{
    while (!STAILQ_EMPTY(&launcher->unsent) && send_order(launcher->spawner, STAILQ_FIRST(&launcher->unsent)))
        drop_first_order(launcher);
    uv_poll_start(&launcher->poll, UV_READABLE | (STAILQ_EMPTY(&launcher->unsent) ? 0 : UV_WRITABLE), on_spawner_ready);
}

/* A start with an identity and a socket; without them, a kill. */
static void give_order(const struct process *process, const struct identity *identity, int socket)
{
    struct order *order = xcalloc(1, sizeof *order);
    static struct spawner_order header;

    header.token = process->token;
    header.verb = identity ? SPAWNER_START : SPAWNER_KILL;
    header.uid = identity ? identity->uid : ANY_USER;
    header.gid = identity ? identity->gid : (gid_t)-1;
    buffer_add_bytes(&order->packet, &header, offsetof(struct spawner_order, groups));
    if (identity)
        buffer_add_bytes(&order->packet, identity->groups, identity->group_count * sizeof(gid_t));
    order->socket = socket;
    STAILQ_INSERT_TAIL(&process->launcher->unsent, order, link);
    if (!process->launcher->is_lost)
        send_orders(process->launcher);
}

static void take_news(struct launcher *launcher, struct spawner_news news)
{
    struct process *process = LIST_FIRST(&launcher->processes);
    struct process_end end = {.errno_value = news.errno_value};

    while (process && process->token != news.token)
        process = LIST_NEXT(process, link);
    if (WIFSIGNALED(news.wait_status))
        end.signal = WTERMSIG(news.wait_status);
    else
        end.status = WEXITSTATUS(news.wait_status);
    if (process)
        end_process(process, end);
}

static void on_spawner_ready(uv_poll_t *poll, int status, int events)
{
    struct launcher *launcher = CONTAINER_OF(poll, struct launcher, poll);
    struct spawner_news news;
    ssize_t size;

    while ((size = recv(launcher->spawner, &news, sizeof news, MSG_DONTWAIT)) == sizeof news)
        take_news(launcher, news);
    if (status < 0 || size >= 0 || (errno != EAGAIN && errno != EINTR)) {
        uv_poll_stop(poll);
        launcher->is_lost = true;
        launcher->lost(launcher);
        end_all_processes(launcher);
    } else if (events & UV_WRITABLE) {
        send_orders(launcher);
    }
}

struct process *process_start(struct launcher *launcher, const struct identity *identity, int socket,
                              process_exited *exited, void *context)
{
    if (launcher->is_lost || !launcher_serves(launcher, identity->uid)) {
        close(socket);
        errno = EPERM;
        return NULL;
    }
    struct process *process = xmalloc(sizeof *process);

    *process =
        (struct process){.launcher = launcher, .token = ++launcher->last_token, .exited = exited, .context = context};
    if (has_spawner(launcher)) {
        launcher->awaited++;
        uv_ref((uv_handle_t *)&launcher->poll);
        give_order(process, identity, socket);
    } else if (!start_own_child(process, socket)) {
        return NULL;
    }
    LIST_INSERT_HEAD(&launcher->processes, process, link);
    return process;
}

void process_kill(struct process *process)
{
    if (has_spawner(process->launcher))
        give_order(process, NULL, -1);
    else
        uv_process_kill(&process->handle, SIGKILL);
}

void launcher_init(struct launcher *launcher, uv_loop_t *loop, int spawner, void (*lost)(struct launcher *launcher))
{
    *launcher = (struct launcher){.loop = loop, .spawner = spawner, .lost = lost};
    STAILQ_INIT(&launcher->unsent);
    if (!has_spawner(launcher))
        return;
    uv_poll_init(loop, &launcher->poll, spawner);
    uv_unref((uv_handle_t *)&launcher->poll);
    send_orders(launcher);
}

void launcher_close(struct launcher *launcher)
{
    end_all_processes(launcher);
    if (!has_spawner(launcher))
        return;
    while (!STAILQ_EMPTY(&launcher->unsent))
        drop_first_order(launcher);
    uv_close((uv_handle_t *)&launcher->poll, NULL);
    close(launcher->spawner);
}
