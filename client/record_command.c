/* drift record: runs a command with the recorder (client/python/) in each of its Python processes. No daemon is used.
 */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/scan.h"
#include "client/command.h"
#include "client/launch.h"
#include "client/output.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

static const struct flag record_flags[] = {
    {"-o", "--output_path", "DIR", "the folder for the recording, which must not hold one yet", .never_empty = true},
    {NULL, "--steps", "LIST", "the optimizer steps to record, as in 0-2 (the default) or 0,100-101",
     .never_empty = true},
    {NULL, "--exit", .help = "end the job after the last of them"},
    {NULL, "--tensors", "PATTERN",
     "also keep the whole tensors of these modules, as in 'model.layers.3.*'; may be repeated", .never_empty = true},
    {NULL, "--check", .help = "run each op again in higher precision, so that diagnose needs no golden run"},
    {NULL, "--shake", "bfloat16|float16",
     .help = "simulate that dtype's rounding in a float32 job, for diagnose --noise"},
    {0},
};

/* A list of [first, last], or NULL. */
static json_t *parse_steps(const struct arguments *arguments)
{
    const char *given = argument(arguments, "--steps");
    struct str rest = str_from(given ? given : "0-2");
    json_t *ranges = json_array();
    bool ok = true;

    do {
        uint64_t first = 0, last = 0;

        ok = str_to_u64(scan_digits(&rest), &first);
        last = first;
        ok = ok && (!scan_prefix(&rest, STR("-")) || str_to_u64(scan_digits(&rest), &last)) && first <= last &&
             last <= INT32_MAX;
        json_array_append_new(ranges, json_pack("[II]", (json_int_t)first, (json_int_t)last));
    } while (ok && scan_prefix(&rest, STR(",")));
    if (ok && !rest.len)
        return ranges;
    json_decref(ranges);
    return NULL;
}

static bool check(const struct arguments *arguments, struct error *err)
{
    json_t *steps = parse_steps(arguments);
    bool has_steps = steps != NULL;

    json_decref(steps);
    if (!argument(arguments, "--output_path"))
        return error_set(err, "record needs -o, the folder for the recording");
    if (argument(arguments, "--check") && argument(arguments, "--shake"))
        return error_set(err, "--check and --shake cannot be given together");
    return has_steps ||
           error_set(err, "--steps %s should be numbers and ranges, as in 0,100-101", argument(arguments, "--steps"));
}

static bool holds_a_step(const char *path)
{
    DIR *folder = opendir(path);
    bool found = false;

    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        struct str name = str_from(entry->d_name);

        found = scan_prefix(&name, STR("step")) && str_is_digits(name);
    }
    if (folder)
        closedir(folder);
    return found;
}

/* The folder that starts the recorder, in a build or in an installation. */
static char *find_recorder(struct error *err)
{
    static const char *const places[] = {"python", "../share/drift/python"};
    char *own = launch_own_folder(), *found = NULL;

    for (size_t i = 0; own && !found && i < ARRAY_LEN(places); i++) {
        char *path = xasprintf("%s/%s/drift/recorder/boot", own, places[i]);

        found = realpath(path, NULL);
        free(path);
    }
    if (!found)
        error_set(err, "cannot find the recorder in %s/%s; install drift again", own ? own : ".", places[1]);
    free(own);
    return found;
}

/* The folder's name has a variable of its own, since it need not be UTF-8. */
static bool set_environment(const struct arguments *arguments, const char *folder, struct error *err)
{
    char *boot = find_recorder(err);

    if (!boot)
        return false;
    const char *before = getenv("PYTHONPATH");
    json_t *patterns = json_array();
    for (size_t i = 0; i < arguments->flags.count; i++)
        if (strcmp(arguments->flags.items[i].flag->name, "--tensors") == 0)
            json_array_append_new(patterns, json_text(str_from(arguments->flags.items[i].value)));
    json_t *options = json_pack("{so so sb ss? sb}", "steps", parse_steps(arguments), "tensors", patterns, "check",
                                argument(arguments, "--check") != NULL, "shake", argument(arguments, "--shake"), "exit",
                                argument(arguments, "--exit") != NULL);
    char *text = json_dumps(options, JSON_ENSURE_ASCII),
         *path = before && *before ? xasprintf("%s:%s", boot, before) : xstrdup(boot);
    bool ok = (text && setenv("DRIFT_RECORD", folder, 1) == 0 && setenv("DRIFT_RECORD_OPTIONS", text, 1) == 0 &&
               setenv("PYTHONPATH", path, 1) == 0) ||
              error_errno(err, "cannot set the command's environment");

    json_decref(options);
    free(text);
    free(path);
    free(boot);
    return ok;
}

/* Gives its status as waitpid() does. Signals that a process sends to drift go on to it; a terminal's reach it anyway.
 */
static bool run_to_end(char *const *words, int *status, struct error *err)
{
    static const int passed[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    posix_spawnattr_t attributes;
    sigset_t waited, before;
    pid_t child;

    sigemptyset(&waited);
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        sigaddset(&waited, passed[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &waited, &before);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    errno = posix_spawnp(&child, words[0], NULL, &attributes, words, environ);
    bool ok = errno == 0 || error_errno(err, "cannot run %s", words[0]);
    posix_spawnattr_destroy(&attributes);
    for (siginfo_t info; ok && waitpid(child, status, WNOHANG) == 0;)
        if (sigwaitinfo(&waited, &info) > 0 && info.si_signo != SIGCHLD && info.si_code == SI_USER)
            kill(child, info.si_signo);
    return ok;
}

static int end_as(int status)
{
    sigset_t only;

    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* The command's core is the one that matters. */
    signal(WTERMSIG(status), SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(WTERMSIG(status));
    return EXIT_SIGNALLED + WTERMSIG(status);
}

static char *prepare_folder(const char *path, struct error *err)
{
    char *folder = NULL;

    if (holds_a_step(path))
        error_set(err, "%s already holds a recording; remove it, or name another folder", path);
    else if (folder_create(path, 0777, err) && (access(path, W_OK | X_OK) != 0 || !(folder = realpath(path, NULL))))
        error_errno(err, "%s", path);
    return folder;
}

static int run(const struct command *command, const struct arguments *arguments, struct session *session)
{
    const char *path = argument(arguments, "--output_path");
    char **words = xcalloc(arguments->operands.count + 1, sizeof *words);
    struct error err;
    char *folder = prepare_folder(path, &err);
    int status = 0;

    (void)command, (void)session;
    memcpy(words, arguments->operands.items, arguments->operands.count * sizeof *words);
    bool is_ready = folder && set_environment(arguments, folder, &err),
         has_run = is_ready && run_to_end(words, &status, &err);
    bool was_killed =
        has_run && WIFSIGNALED(status) && WTERMSIG(status) != SIGINT; /* Python cleans up after that one. */
    if (was_killed)
        notice("the command was ended by signal %d, so a step that was still being recorded is lost", WTERMSIG(status));
    if (has_run && holds_a_step(folder))
        notice("the recording is in %s", path);
    else if (has_run && (was_killed || (WIFEXITED(status) && WEXITSTATUS(status))))
        notice("nothing was recorded in %s: the command failed before it had recorded a step", path);
    else if (has_run)
        notice("nothing was recorded in %s: no Python process of the command ran a PyTorch model in the steps that "
               "were asked "
               "for. Python's -E, -I and -S, and a PYTHONPATH that the command replaces, also keep the recorder out",
               path);
    free(folder);
    free(words);
    if (!has_run)
        return output_failure(!is_ready                   ? EXIT_FAILED
                              : err.errno_value == ENOENT ? EXIT_NOT_FOUND
                                                          : EXIT_CANNOT_RUN,
                              &err);
    return end_as(status);
}

const struct command record_command = {
    .name = "record",
    .synopsis = "-o DIR [FLAGS] -- COMMAND...",
    .purpose = "Record a PyTorch job, with no edit to it",
    .examples = "  drift record -o good -- python train.py\n"
                "  drift record -o bad --exit -- torchrun --nproc-per-node 8 train.py --bf16\n"
                "  drift record -o run --check --steps 0 -- python train.py\n",
    .flags = record_flags,
    .operand = "the command to record",
    .takes_more_operands = true,
    .runs_a_command = true,
    .check = check,
    .run = run,
};
