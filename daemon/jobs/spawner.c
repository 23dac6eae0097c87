#include "jobs/spawner.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "jobs/capabilities.h"
#include "proto/runner_process.h"

/* Where the spawner keeps its socket, which each child replaces with its own. */
enum { DAEMON_FD = RUNNER_SOCKET_FD };

struct running {
    uint64_t token;
    pid_t pid;
};

struct spawner {
    struct spawner_policy policy;
    int program;
    VECTOR(char *) environment;
    VECTOR(struct running) children;
};

bool spawner_accepts(const struct spawner_policy *policy, uid_t uid)
{
    if (uid == 0)
        return policy->allow_root;
    /* To setresuid, -1 means "stay as you are". */
    return uid >= policy->least_uid && uid != policy->service_uid && uid != (uid_t)-1;
}

/* The order matters: a process that was not root keeps its capabilities through setresuid. */
static bool become(const struct spawner_order *order, size_t group_count)
{
    uid_t uids[3];
    gid_t gids[3];

    if (setgroups(group_count, order->groups) != 0 || setresgid(order->gid, order->gid, order->gid) != 0 ||
        setresuid(order->uid, order->uid, order->uid) != 0 || !capabilities_keep_only(0) ||
        getresuid(&uids[0], &uids[1], &uids[2]) != 0 || getresgid(&gids[0], &gids[1], &gids[2]) != 0)
        return false;
    for (size_t i = 0; i < ARRAY_LEN(uids); i++) {
        if (uids[i] != order->uid || gids[i] != order->gid)
            return false;
    }
    return true;
}

static _Noreturn void become_runner(const struct spawner *spawner, const struct spawner_order *order,
                                    size_t group_count, int socket)
{
    sigset_t none;

    sigemptyset(&none);
    if (dup2(socket, RUNNER_SOCKET_FD) == RUNNER_SOCKET_FD && setsid() > 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0 && become(order, group_count))
        fexecve(spawner->program, (char *[]){"driftd", RUNNER_FLAG, NULL}, spawner->environment.items);
    _exit(RUNNER_EXIT_NOT_STARTED);
}

static void tell(struct spawner_news news)
{
    send(DAEMON_FD, &news, sizeof news, MSG_NOSIGNAL);
}

static void start(struct spawner *spawner, const struct spawner_order *order, size_t group_count, int socket)
{
    pid_t pid = -1;

    errno = socket < 0 ? EMFILE : EPERM;
    if (socket >= 0 && spawner_accepts(&spawner->policy, order->uid))
        pid = fork();
    if (pid == 0)
        become_runner(spawner, order, group_count, socket);
    if (pid < 0)
        tell((struct spawner_news){.token = order->token, .errno_value = errno});
    else
        VECTOR_PUSH(spawner->children, (struct running){order->token, pid});
}

/* Not yet reaped, so the number is still its own. It may not have made its group yet. */
static void kill_child(const struct running *child)
{
    kill(child->pid, SIGKILL);
    kill(-child->pid, SIGKILL);
}

/* False once the daemon has gone, or sends what it never would. */
static bool take_order(struct spawner *spawner)
{
    static struct spawner_order order;
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))]; /* Room for one descriptor, exactly. */
    struct iovec part = {&order, sizeof order};
    struct msghdr packet = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    const size_t header_size = offsetof(struct spawner_order, groups);
    ssize_t size = recvmsg(DAEMON_FD, &packet, MSG_CMSG_CLOEXEC);
    int socket = -1;

    if (size < (ssize_t)header_size || packet.msg_flags & MSG_TRUNC)
        return false;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == sizeof control)
        memcpy(&socket, CMSG_DATA(rights), sizeof socket);
    if (order.verb == SPAWNER_START)
        start(spawner, &order, ((size_t)size - header_size) / sizeof(gid_t), socket);
    for (size_t i = 0; order.verb == SPAWNER_KILL && i < spawner->children.count; i++) {
        if (spawner->children.items[i].token == order.token)
            kill_child(&spawner->children.items[i]);
    }
    if (socket >= 0)
        close(socket);
    return true;
}

static void reap(struct spawner *spawner, int signals)
{
    struct signalfd_siginfo ignored;
    int status;

    if (read(signals, &ignored, sizeof ignored) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < spawner->children.count; i++) {
            if (spawner->children.items[i].pid == pid) {
                tell((struct spawner_news){.token = spawner->children.items[i].token, .wait_status = status});
                spawner->children.items[i] = spawner->children.items[--spawner->children.count];
            }
        }
    }
}

/* Users can read their runners' environment, so none of the administrator's passes but what a test build needs. */
static void choose_environment(struct spawner *spawner)
{
    static const char *const kept[] = {"ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"};

    VECTOR_PUSH(spawner->environment, "PATH=/usr/local/bin:/usr/bin:/bin");
    for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
        const char *value = getenv(kept[i]);

        if (value)
            VECTOR_PUSH(spawner->environment, xasprintf("%s=%s", kept[i], value));
    }
    VECTOR_PUSH(spawner->environment, NULL);
}

/* Leaves behind the daemon's terminal, log, listener and lock, so that no runner can inherit them. */
static bool isolate(int socket)
{
    sigset_t all;

    sigfillset(&all);
    signal(SIGCHLD, SIG_DFL);
    if (dup2(socket, DAEMON_FD) < 0 || !file_close_from(DAEMON_FD + 1))
        return false;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    return dup2(null, STDIN_FILENO) >= 0 && dup2(null, STDOUT_FILENO) >= 0 && dup2(null, STDERR_FILENO) >= 0 &&
           close(null) == 0 && setsid() > 0 && chdir("/") == 0 && sigprocmask(SIG_SETMASK, &all, NULL) == 0;
}

static _Noreturn void serve(struct spawner spawner, int socket)
{
    sigset_t child_ended;

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    prctl(PR_SET_NAME, "drift-spawner");
    choose_environment(&spawner);
    if (!isolate(socket))
        _exit(EXIT_FAILURE);
    /* This very program, even after an upgrade has replaced its file. */
    spawner.program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    struct pollfd watched[] = {{DAEMON_FD, POLLIN, 0}, {signalfd(-1, &child_ended, SFD_CLOEXEC), POLLIN, 0}};

    while (spawner.program >= 0 && watched[1].fd >= 0) {
        if (poll(watched, ARRAY_LEN(watched), -1) < 0)
            continue;
        if (watched[1].revents)
            reap(&spawner, watched[1].fd);
        if (watched[0].revents && !take_order(&spawner))
            break;
    }
    for (size_t i = 0; i < spawner.children.count; i++)
        kill_child(&spawner.children.items[i]);
    _exit(EXIT_SUCCESS);
}

int spawner_start(const struct spawner_policy *policy, struct error *err)
{
    int ends[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;

    if (pid == 0)
        serve((struct spawner){.policy = *policy}, ends[1]);
    if (pid < 0)
        error_errno(err, "cannot start the spawner");
    if (ends[1] >= 0)
        close(ends[1]);
    if (pid < 0 && ends[0] >= 0)
        close(ends[0]);
    return pid < 0 ? -1 : ends[0];
}
