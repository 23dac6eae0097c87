/* main.c - driftd: reads its settings, takes its state folder and serves.
 * The daemon, drift and Slurm also start it as a process of theirs, each with a flag of its own. */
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
#include "proto/runner_process.h"
#include "runner/direct.h"
#include "runner/runner.h"
#include "runner/slurm/job_folder.h"
#include "runner/slurm/probe.h"
#include "runner/slurm/task.h"
#include "server/loop.h"
#include "server/systemd.h"

enum { EXIT_USAGE = 2, LOG_SIZE_MAX = 4 << 20 };

static const char usage[] =
    "usage: driftd [--shared] [--config FILE] [--SETTING VALUE]...\n"
    "\n"
    "Runs drift's jobs for the user who starts it. You rarely need to: drift starts one by itself.\n"
    "\n"
    "  --shared               serve every user of this machine, each job as its submitter (needs root)\n"
    "  --config FILE          settings (default: ~/.config/drift/driftd.conf, or with --shared " SYSTEM_CONFIG ")\n"
    "  --check-config [FILE]  check the settings, name the line at fault, and exit\n"
    "  --socket PATH          where to listen (default: under $XDG_RUNTIME_DIR, or " SYSTEM_SOCKET ")\n"
    "  --state-dir DIR        where to keep jobs (default: under $XDG_STATE_HOME, or " SYSTEM_STATE_DIR ")\n"
    "  --threads N            the threads that jobs share (default: every usable core)\n"
    "  --version              show the version\n"
    "  --help                 show this help\n"
    "\n"
    "Every key of driftd.conf is a flag too, with dashes for its underscores.\n"
    "\n"
    "Examples:\n"
    "  driftd --socket /tmp/me/drift.sock --state-dir /tmp/me/state --threads 8\n"
    "  sudo driftd --shared --admin-group wheel\n";

static bool lock_private_state(struct service *service, const struct config *config, struct daemon_files *files,
                               struct error *err)
{
    bool has_no_home = false;
    char *usual = config->state_dir ? NULL : place_state_folder(&has_no_home, err);
    const char *state_dir = config->state_dir ? config->state_dir : usual;

    if (has_no_home && usual)
        log_line("the home folder cannot be written, so jobs are kept in %s", usual);
    bool ok = state_dir && daemon_files_lock(files, state_dir, config->socket, err) &&
              (service->listener < 0 || daemon_files_adopt(files, service->listener, err));
    free(usual);
    return ok;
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

static bool serve(const struct invocation *invocation, struct config *config, struct error *err)
{
    struct daemon_files files = {.lock_fd = -1, .client_retries = invocation->on_demand};
    struct service service = {.listener = -1, .spawner = -1};
    struct server server;
    bool ok = (invocation->on_demand || systemd_take_socket(&service.listener, err)) &&
              (config->shared ? service_establish : lock_private_state)(&service, config, &files, err);

    if (ok) {
        if (invocation->on_demand)
            log_to_file(files.state_dir);
        log_start();
        ok = server_start(&server, invocation, config, &files, service, err);
        if (ok && invocation->on_demand)
            tell_client(STARTUP_READY);
        server_run(&server);
        log_stop();
        if (ok && server.failed)
            ok = error_set(err, "stopped, since no more jobs could be started");
    }
    daemon_files_release(&files);
    return ok;
}

static void report_good_config(const struct invocation *invocation)
{
    char *path = invocation_config_file(invocation);

    if (path)
        printf("%s is valid.\n", path);
    else
        puts("There is no configuration file, so the defaults apply.");
    free(path);
}

static int run_daemon(char **argv)
{
    struct invocation invocation;
    struct config config;
    struct error err = {0};

    prepare_process();
    if (!invocation_parse(&invocation, argv, &err)) {
        report_failure(&invocation, &err);
        return EXIT_USAGE;
    }
    bool ok = invocation_configure(&invocation, &config, &err) &&
              (invocation.check_config || serve(&invocation, &config, &err));
    if (!ok)
        report_failure(&invocation, &err);
    else if (invocation.check_config)
        report_good_config(&invocation);
    config_fini(&config);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RUNNER_FLAG) == 0)
        return runner_main();
    if (argc == 3 && strcmp(argv[1], TASK_FLAG) == 0)
        return slurm_task_main(argv[2]);
    if (argc == 3 && strcmp(argv[1], PROBE_FLAG) == 0)
        return slurm_probe_node_main(argv[2]);
    if (argc == 2 && strcmp(argv[1], DIRECT_FLAG) == 0)
        return direct_main();
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0)
            return fputs(usage, stdout) < 0;
        if (strcmp(argv[at], "--version") == 0)
            return puts("driftd " DRIFT_VERSION) < 0;
    }
    return run_daemon(argv);
}
