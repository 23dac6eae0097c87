/* main.c - driftd: reads its settings, takes its state folder and serves. With --runner it does one job instead. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/printable.h"
#include "jobs/log.h"
#include "proto/places.h"
#include "runner/runner.h"
#include "server/server.h"

enum { EXIT_USAGE = 2, LOG_SIZE_MAX = 4 << 20 };

static const char usage[] =
    "usage: driftd [--config FILE] [--SETTING VALUE]...\n"
    "\n"
    "Runs drift's jobs for the user who starts it. You rarely need to: drift starts one by itself.\n"
    "\n"
    "  --config FILE          settings (default: ~/.config/drift/driftd.conf, if it exists)\n"
    "  --socket PATH          where to listen (default: under $XDG_RUNTIME_DIR)\n"
    "  --state-dir DIR        where to keep jobs (default: under $XDG_STATE_HOME)\n"
    "  --threads N            the threads that jobs share (default: every usable core)\n"
    "  --max-running-jobs N   jobs that run at once (default: 4)\n"
    "  --max-queued-jobs N    jobs that may wait (default: 10000)\n"
    "  --history N            ended jobs to remember (default: 1000)\n"
    "  --idle-timeout SECONDS when a daemon that drift started leaves (default: 600)\n"
    "  --version, --help\n"
    "\n"
    "Example:\n"
    "  driftd --socket /tmp/me/drift.sock --state-dir /tmp/me/state --threads 8\n";

struct invocation {
    struct config config;
    const char *config_path;
    bool on_demand; /* drift started it, and waits at STARTUP_FD. */
};

/* Takes "--some-key VALUE" or "--some-key=VALUE" at argv[*at]. */
static bool read_setting(struct invocation *invocation, char **argv, int *at, struct error *err)
{
    const char *flag = argv[*at], *equals = strchrnul(flag, '=');

    if (strncmp(flag, "--", 2) != 0)
        return error_set(err, "unexpected argument '%s'", flag);
    char *key = xasprintf("%.*s", (int)(equals - flag - 2), flag + 2);
    const char *value = *equals ? equals + 1 : argv[++*at];
    bool ok = value || error_set(err, "%s is not a flag, or needs a value", flag);

    for (char *dash = key; (dash = strchr(dash, '-'));)
        *dash = '_';
    if (ok && strcmp(key, "config") == 0)
        invocation->config_path = value;
    else if (ok)
        ok = config_set(&invocation->config, key, value, err);
    free(key);
    return ok;
}

static bool read_flags(struct invocation *invocation, char **argv, struct error *err)
{
    for (int at = 1; argv[at]; at++) {
        if (strcmp(argv[at], "--on-demand") == 0)
            invocation->on_demand = true;
        else if (!read_setting(invocation, argv, &at, err))
            return false;
    }
    return true;
}

static bool read_config_file(struct invocation *invocation, struct error *err)
{
    if (invocation->config_path)
        return config_load(&invocation->config, invocation->config_path, err);
    char *folder = place_in_home("XDG_CONFIG_HOME", ".config");
    char *path = folder ? xasprintf("%s/driftd.conf", folder) : NULL;
    bool ok = !path || !path_exists(path) || config_load(&invocation->config, path, err);

    free(path);
    free(folder);
    return ok;
}

static bool choose_state_dir(struct config *config, struct error *err)
{
    bool homeless = false;

    if (!config->state_dir)
        config->state_dir = place_state_folder(&homeless, err);
    if (homeless && config->state_dir)
        log_line("the home folder cannot be written, so jobs are kept in %s", config->state_dir);
    return config->state_dir != NULL;
}

/* A log that has grown large starts afresh. Without one the daemon still serves. */
static void log_to_file(const char *state_dir)
{
    char *path = xasprintf("%s/" STATE_LOG_NAME, state_dir);
    struct stat status;
    bool large = stat(path, &status) == 0 && status.st_size > LOG_SIZE_MAX;
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (large ? O_TRUNC : 0), 0600);

    if (fd >= 0) {
        dup2(fd, STDERR_FILENO);
        close(fd);
    }
    free(path);
}

static void prepare_process(void)
{
    struct rlimit files;

    umask(077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    descriptors_fill_standard();
    uv_disable_stdio_inheritance();
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void tell_client(const char *text)
{
    file_write_all(STARTUP_FD, text, strlen(text));
    close(STARTUP_FD);
}

static void report_failure(const struct invocation *invocation, const struct error *err)
{
    struct buffer line = {0};

    printable_add(&line, str_from(err->text));
    fprintf(stderr, "driftd: %s\n", buffer_cstr(&line));
    buffer_free(&line);
    if (invocation->on_demand)
        tell_client(err->errno_value == EWOULDBLOCK ? STARTUP_LOCKED : err->text);
}

static bool serve(const struct invocation *invocation, struct error *err)
{
    const struct config *config = &invocation->config;
    struct premises premises;
    struct server server;
    bool ok = premises_occupy(&premises, config->state_dir, config->socket, err);

    if (ok) {
        if (invocation->on_demand)
            log_to_file(premises.state_dir);
        log_start();
        ok = server_start(&server, config, &premises, invocation->on_demand, err);
        if (ok && invocation->on_demand)
            tell_client(STARTUP_READY);
        server_run(&server);
        log_stop();
    }
    premises_leave(&premises);
    return ok;
}

static int run_daemon(char **argv)
{
    struct invocation invocation = {0};
    struct error err = {0};
    int status = EXIT_SUCCESS;

    prepare_process();
    config_init(&invocation.config);
    /* The flags are read twice: first for the file's name, then to override what the file says. */
    if (!read_flags(&invocation, argv, &err))
        status = EXIT_USAGE;
    else if (!read_config_file(&invocation, &err) || !read_flags(&invocation, argv, &err) ||
             !choose_state_dir(&invocation.config, &err) || !serve(&invocation, &err))
        status = EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        report_failure(&invocation, &err);
    config_fini(&invocation.config);
    return status;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RUNNER_FLAG) == 0)
        return runner_main();
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(argv[at], "--version") == 0)
            return puts("driftd " DRIFT_VERSION) < 0;
    }
    return run_daemon(argv);
}
