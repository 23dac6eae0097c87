#include "client/command.h"

#include <assert.h>

#include "base/json_text.h"
#include "client/output.h"
#include "proto/json.h"

enum { FLAG_COLUMNS = 36, JOB_KINDS_MAX = 32 };

extern const struct command usual_job_command, diagnose_command, perf_check_command;
extern const struct command record_command, perf_command, topo_command, dashboard_command, token_command;
extern const struct command jobs_command, status_command, wait_command, cancel_command, daemon_command;

/* The kinds of job that print a result of their own. The rest are usual_job_command. */
static const struct command *const special_jobs[] = {&diagnose_command, &perf_check_command};

static const struct command *const other_commands[] = {
    &record_command, &perf_command, &topo_command,   &dashboard_command, &jobs_command,
    &status_command, &wait_command, &cancel_command, &token_command,     &daemon_command,
};

static struct command command_of(const struct job_kind *kind)
{
    struct command command = usual_job_command;

    for (size_t i = 0; i < ARRAY_LEN(special_jobs); i++) {
        if (special_jobs[i]->kind == kind)
            command = *special_jobs[i];
    }
    command.kind = kind;
    command.name = kind->command;
    command.synopsis = kind->synopsis;
    command.purpose = kind->purpose;
    command.examples = kind->examples;
    command.flags = kind->options;
    return command;
}

const struct command *const *command_list(void)
{
    static struct command jobs[JOB_KINDS_MAX];
    static const struct command *list[JOB_KINDS_MAX + ARRAY_LEN(other_commands) + 1];
    size_t count = 0;

    if (list[0])
        return list;
    for (; job_kinds[count]; count++) {
        assert(count < JOB_KINDS_MAX);
        jobs[count] = command_of(job_kinds[count]);
        list[count] = &jobs[count];
    }
    memcpy(list + count, other_commands, sizeof other_commands);
    return list;
}

const struct flag common_flags[] = {
    {NULL, "--json", .help = "print one JSON document"},
    {NULL, "--socket", "PATH", .help = "use the daemon that listens there (or set DRIFT_SOCKET)"},
    {NULL, "--private", .help = "use your own daemon, even where there is a shared one"},
    {"-h", "--help", .help = "show this help"},
    {0},
};

/* A kind of job has '_' where its command has '-'. */
static bool is_named(const struct command *command, const char *name)
{
    const char *own = command->name;

    for (; *own && (*own == *name || (*own == '-' && *name == '_')); own++)
        name++;
    return !*own && !*name;
}

const struct command *command_find(const char *name)
{
    const struct command *const *command = command_list();

    while (*command && !is_named(*command, name))
        command++;
    return *command;
}

int command_refuse(const struct command *command, const struct error *err)
{
    int status = output_failure(EXIT_USAGE, err);

    notice("see `drift %s%s--help`", command ? command->name : "", command ? " " : "");
    return status;
}

static void describe_flags(struct buffer *help, const struct flag *table)
{
    for (const struct flag *flag = table; flag && flag->name; flag++) {
        size_t start = help->len;

        if (!flag->help)
            continue;
        buffer_printf(help, "  %s%s%s", flag->brief ? flag->brief : "", flag->brief ? ", " : "", flag->name);
        if (flag->value)
            buffer_printf(help,
                          flag->value_is_optional                ? " [%s]"
                          : flag->takes_list || flag->takes_many ? " %s..."
                                                                 : " %s",
                          flag->value);
        if (help->len - start + 2 > FLAG_COLUMNS) {
            buffer_add_char(help, '\n');
            start = help->len;
        }
        buffer_printf(help, "%*s%s", FLAG_COLUMNS - (int)(help->len - start), "", flag->help);
        if (flag->usual)
            buffer_printf(help, " (default: %s)", flag->usual);
        buffer_add_char(help, '\n');
    }
}

static void describe_command(struct buffer *help, const struct command *command)
{
    buffer_printf(help, "usage: drift %s %s\n\n%s.\n\n", command->name, command->synopsis, command->purpose);
    describe_flags(help, command->flags);
    if (command->flags)
        buffer_add_char(help, '\n');
    describe_flags(help, command->shared_flags);
    describe_flags(help, common_flags);
    buffer_printf(help, "\nExamples:\n%s", command->examples);
}

static void describe_program(struct buffer *help)
{
    buffer_add(help, STR("usage: drift COMMAND [FLAGS]\n\n"
                         "Finds where two training runs part ways, from recordings, msprobe's dumps or checkpoints.\n\n"
                         "Commands:\n"));
    for (const struct command *const *command = command_list(); *command; command++)
        buffer_printf(help, "  %-17s%s\n", (*command)->name, (*command)->purpose);
    buffer_add(help, STR("\nFlags of every command:\n"));
    describe_flags(help, common_flags);
    buffer_add(help, STR("\nExamples:\n"
                         "  drift diagnose -tp npu_dump -gp gpu_dump\n"
                         "  drift compare -tp npu_dump -gp gpu_dump -o out\n"
                         "  drift graph_visualize -tp npu_dump -gp gpu_dump -o out\n"
                         "  drift help compare\n"
                         "  drift --version\n\n"
                         "Exit status: " EXIT_STATUSES "\n"));
}

void command_print_help(const struct command *command)
{
    struct buffer help = {0};

    if (command)
        describe_command(&help, command);
    else
        describe_program(&help);
    if (output_is_json())
        output_json(json_pack("{so}", "help", json_text(buffer_str(&help))));
    else
        fputs(buffer_cstr(&help), stdout);
    buffer_free(&help);
}
