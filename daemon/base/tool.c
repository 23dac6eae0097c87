#include "base/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scan.h"

enum { POLL_MS = 20, REAP_MS = 200, READ_SIZE = 65536, COMPLAINT_MAX = 200 };

/* The third pipe carries errno if the program cannot be started. */
enum stream { STREAM_OUTPUT, STREAM_ERRORS, STREAM_START, STREAM_COUNT };

struct tool {
    pid_t pid;
    struct pollfd pipes[STREAM_COUNT];
    struct buffer texts[STREAM_COUNT];
    siginfo_t end; /* si_pid is 0 while it runs. */
};

static _Noreturn void become(const char *const *command, const int ends[STREAM_COUNT])
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_DFL);
    setenv("LC_ALL", "C", 1);
    dup2(nothing, STDIN_FILENO);
    dup2(ends[STREAM_OUTPUT], STDOUT_FILENO);
    dup2(ends[STREAM_ERRORS], STDERR_FILENO);
    execvp(command[0], (char *const *)command);
    int reason = errno;
    file_write_all(ends[STREAM_START], &reason, sizeof reason);
    _exit(EXIT_FAILURE);
}

/* Fails with errno set. */
static bool start(struct tool *tool, const char *const *command)
{
    int ends[STREAM_COUNT];
    bool ok = true;

    for (size_t i = 0; i < STREAM_COUNT; i++) {
        int both[2] = {-1, -1};

        ok = ok && pipe2(both, O_CLOEXEC) == 0;
        tool->pipes[i] = (struct pollfd){.fd = both[0], .events = POLLIN};
        ends[i] = both[1];
    }
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, as a parent may have it, the status would be lost. */
    tool->pid = ok ? fork() : -1;
    if (tool->pid == 0)
        become(command, ends);
    int reason = errno;
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        if (ends[i] >= 0)
            close(ends[i]);
    }
    errno = reason;
    return tool->pid > 0;
}

/* Returns whether any pipe had news. */
static bool gather(struct tool *tool, int wait_ms)
{
    if (poll(tool->pipes, STREAM_COUNT, wait_ms) <= 0)
        return false;
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        if (!tool->pipes[i].revents)
            continue;
        ssize_t count = read(tool->pipes[i].fd, buffer_reserve(&tool->texts[i], READ_SIZE), READ_SIZE);
        if (count > 0) {
            tool->texts[i].len += (size_t)count;
        } else if (count == 0 || errno != EINTR) {
            close(tool->pipes[i].fd);
            tool->pipes[i].fd = -1;
        }
    }
    return true;
}

/* It stays a zombie, so that its group's id cannot pass to another process. */
static bool has_ended(struct tool *tool)
{
    return waitid(P_PID, (id_t)tool->pid, &tool->end, WEXITED | WNOHANG | WNOWAIT) == 0 && tool->end.si_pid;
}

static void dispose(struct tool *tool)
{
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + REAP_MS;

    kill(-tool->pid, SIGKILL);
    kill(tool->pid, SIGKILL);
    while (waitpid(tool->pid, NULL, WNOHANG) == 0 && clock_ms(CLOCK_MONOTONIC) < deadline)
        poll(NULL, 0, 1);
}

/* nvidia-smi complains on standard output. */
static struct str complaint(const struct tool *tool)
{
    struct str text = scan_trim(buffer_str(&tool->texts[STREAM_ERRORS]));

    if (!text.len)
        text = scan_trim(buffer_str(&tool->texts[STREAM_OUTPUT]));
    text = scan_trim(scan_until(&text, '\n'));
    return str_slice(text, 0, MIN(text.len, COMPLAINT_MAX));
}

static enum tool_outcome judge(const struct tool *tool, struct error *err)
{
    struct str said = complaint(tool);
    int reason;

    if (tool->texts[STREAM_START].len == sizeof reason) {
        memcpy(&reason, tool->texts[STREAM_START].data, sizeof reason);
        errno = reason;
        error_errno(err, "could not be started");
        return TOOL_FAILED;
    }
    if (tool->end.si_code == CLD_EXITED && tool->end.si_status == 0)
        return TOOL_DONE;
    error_set(err, "%s %d%s%.*s", tool->end.si_code == CLD_EXITED ? "failed with status" : "was ended by signal",
              tool->end.si_status, said.len ? ": " : "", STR_ARG(said));
    return TOOL_FAILED;
}

/* A process that it leaves behind may hold the pipes open, so its end is what counts. */
static enum tool_outcome await(struct tool *tool, int limit_ms, size_t output_max, struct error *err)
{
    int64_t deadline = clock_ms(CLOCK_MONOTONIC) + limit_ms;

    for (;;) {
        bool ended = has_ended(tool);

        if (!gather(tool, ended ? 0 : tool->pipes[STREAM_OUTPUT].fd < 0 ? 1 : POLL_MS) && ended)
            return judge(tool, err);
        if (tool->texts[STREAM_OUTPUT].len + tool->texts[STREAM_ERRORS].len > output_max) {
            error_set(err, "printed more than the limit of %zu bytes", output_max);
            return TOOL_FAILED;
        }
        if (clock_ms(CLOCK_MONOTONIC) > deadline) {
            error_set(err, "did not end within %g s", limit_ms / 1000.0);
            return TOOL_HUNG;
        }
    }
}

/* execvp says EACCES for a program that is nowhere if one folder of PATH is closed, as after sudo. */
static bool is_installed(const char *program)
{
    const char *folders = getenv("PATH");
    struct str rest = str_from(folders ? folders : "/bin:/usr/bin");
    struct buffer path = {0};
    bool found = false;

    while (!found && rest.len) {
        struct str folder = scan_until(&rest, ':');

        path.len = 0;
        buffer_printf(&path, "%.*s%s%s", STR_ARG(folder), folder.len ? "/" : "", program);
        found = path_exists(buffer_cstr(&path));
    }
    buffer_free(&path);
    return found;
}

static void name_command(const char *const *command, struct error *err)
{
    struct buffer words = {0};

    for (const char *const *word = command; *word; word++)
        buffer_printf(&words, "%s%.*s", words.len ? " " : "", (int)strcspn(*word, "="), *word);
    error_prefix(err, "`%s`", buffer_cstr(&words));
    buffer_free(&words);
}

enum tool_outcome tool_capture(const char *const *command, int limit_ms, size_t output_max, struct buffer *output,
                               struct buffer *errors, struct error *err)
{
    enum tool_outcome outcome = TOOL_FAILED;
    struct tool tool = {0};

    output->len = 0;
    if (!is_installed(command[0]))
        return TOOL_ABSENT;
    if (start(&tool, command)) {
        outcome = await(&tool, limit_ms, output_max, err);
        dispose(&tool);
    } else {
        error_errno(err, "could not be started");
    }
    if (outcome == TOOL_DONE)
        buffer_add(output, buffer_str(&tool.texts[STREAM_OUTPUT]));
    if (errors)
        buffer_add(errors, buffer_str(&tool.texts[STREAM_ERRORS]));
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        if (tool.pipes[i].fd >= 0)
            close(tool.pipes[i].fd);
        buffer_free(&tool.texts[i]);
    }
    return outcome;
}

enum tool_outcome tool_run(const char *const *command, int limit_ms, size_t output_max, struct buffer *output,
                           struct error *err)
{
    enum tool_outcome outcome = tool_capture(command, limit_ms, output_max, output, NULL, err);

    if (outcome == TOOL_FAILED || outcome == TOOL_HUNG)
        name_command(command, err);
    return outcome;
}
