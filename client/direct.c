#include "client/direct.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/launch.h"
#include "client/output.h"

/* Returns the socket, or -1. */
static int start(pid_t *pid, struct error *err)
{
    char *program = launch_find_program(err), *words[] = {"driftd", DIRECT_FLAG, NULL};
    posix_spawn_file_actions_t actions;
    int ends[2] = {-1, -1};

    if (!program)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        error_errno(err, "cannot make a socket");
    } else {
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
        errno = posix_spawn(pid, program, &actions, NULL, words, environ);
        if (errno) {
            error_errno(err, "cannot start %s", program);
            close(ends[0]);
            ends[0] = -1;
        }
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
    }
    free(program);
    return ends[0];
}

Drift__DirectAnswer *direct_call(const Drift__DirectRequest *request, struct error *err)
{
    pid_t pid = 0;
    int fd = start(&pid, err), status = 0;

    if (fd < 0)
        return NULL;
    Drift__DirectAnswer *answer =
        frame_send(fd, &request->base) ? direct_receive(fd, &drift__direct_answer__descriptor) : NULL;
    close(fd);
    waitpid(pid, &status, 0);
    if (!answer) {
        error_set(err, "driftd ended without an answer (%s %d)", WIFSIGNALED(status) ? "signal" : "status",
                  WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
        return NULL;
    }
    for (size_t i = 0; i < answer->n_warnings; i++)
        notice_warning(answer->warnings[i]);
    if (!answer->error[0])
        return answer;
    error_set(err, "%s", answer->error);
    message_free(answer);
    return NULL;
}
