/* main.c - drift: reads the command line, and hands it to a command. It does the same under any name. */
#include "client/command.h"
#include "client/output.h"
#include "proto/places.h"

#define PROGRESS_LOG "--is_print_progress_log"

static const struct flag leading_flags[] = {
    {"-V", "--version", .help = NULL},
    /* msprobe 8 was told the framework. A dump names its own. */
    {"-f", "--framework", .value = "NAME"},
    {0},
};

static const char *const other_msprobe_commands[] = {
    "acc_check", "multi_acc_check", "api_precision_compare", "data2db",     "offline_dump", "install_deps", "parse",
    "run_ut",    "multi_run_ut",    "run_overflow_check",    "op_generate", "code_mapping",
};

static const char *const renamed_commands[][2] = {
    {"graph", "graph_visualize"},
    {"nan_analyze", "overflow_check"},
};

static const char *const conflicts[][2] = {
    {"--private", "--socket"},
    {"--detach", "--fail-on"},
    {"--detach", PROGRESS_LOG},
    {"--json", PROGRESS_LOG},
};

/* A command line that fails early is not read to its end, but its failure must still take the form that it asks for. */
static enum output_mode choose_mode(const struct arguments *arguments, char *const *words)
{
    bool json = argument(arguments, "--json"), progress_log = argument(arguments, PROGRESS_LOG);

    for (; *words && strcmp(*words, "--") != 0; words++) {
        json |= strcmp(*words, "--json") == 0;
        progress_log |= strcmp(*words, "-progress_log") == 0 || strcmp(*words, PROGRESS_LOG) == 0;
    }
    return json ? OUTPUT_JSON : progress_log ? OUTPUT_PROGRESS_LOG : OUTPUT_TEXT;
}

static bool find_command(const char *name, const struct command **command, struct error *err)
{
    *command = command_find(name);
    if (strcmp(name, "config_check") == 0)
        return error_set(
            err,
            "msprobe's command %s " NOT_YET
            "; to compare two checkpoints, use `drift diagnose -tp A -gp B`, or `drift compare` for a table",
            name);
    for (size_t i = 0; !*command && i < ARRAY_LEN(other_msprobe_commands); i++) {
        if (strcmp(name, other_msprobe_commands[i]) == 0)
            return error_set(err, "msprobe's command %s " NOT_YET, name);
    }
    for (size_t i = 0; !*command && i < ARRAY_LEN(renamed_commands); i++) {
        if (strcmp(name, renamed_commands[i][0]) == 0)
            return error_set(err, "msprobe 8's command %s " NOT_YET "; use %s", name, renamed_commands[i][1]);
    }
    return *command || error_set(err, "unknown command '%s'", name);
}

static bool check_arguments(const struct command *command, const struct arguments *arguments, struct error *err)
{
    size_t operands = command->operand ? 1 : 0;

    if (arguments->operands.count > operands && !command->takes_more_operands)
        return error_set(err, "unexpected argument '%s'", arguments->operands.items[operands]);
    if (arguments->operands.count < operands && !command->operand_is_optional)
        return error_set(err, "%s needs %s", command->name, command->operand);
    for (const struct flag *flag = command->flags; flag && flag->name; flag++) {
        const char *value = argument(arguments, flag->name);

        if (value && flag->never_empty && !value[0])
            return error_set(err, "%s needs a value (%s), but is empty", flag->name, flag->value);
        if (value && flag->only && strcmp(value, flag->only) != 0)
            return error_set(err, "%s %s " NOT_YET ", which has only %s %s", flag->name, value, flag->name, flag->only);
    }
    for (size_t i = 0; i < ARRAY_LEN(conflicts); i++) {
        if (argument(arguments, conflicts[i][0]) && argument(arguments, conflicts[i][1]))
            return error_set(err, "%s and %s cannot be given together", conflicts[i][0], conflicts[i][1]);
    }
    return !command->check || command->check(arguments, err);
}

/* `drift help [COMMAND]` is `drift [COMMAND] --help`. */
static bool read_help(char *const *words, struct arguments *arguments, const struct command **command,
                      struct error *err)
{
    const struct flag *const tables[] = {common_flags, NULL};

    if (!flags_parse(arguments, tables, words, NULL, err) ||
        !flags_parse(arguments, tables, (char *const[]){"--help", NULL}, NULL, err))
        return false;
    const char *topic = arguments->operands.count ? arguments->operands.items[0] : "help";
    return strcmp(topic, "help") == 0 || find_command(topic, command, err);
}

static bool read_command_line(char *const *words, struct arguments *arguments, const struct command **command,
                              struct error *err)
{
    if (!flags_parse(arguments, (const struct flag *const[]){common_flags, leading_flags, NULL}, words, &words, err))
        return false;
    if (argument(arguments, "--version") || (!*words && argument(arguments, "--help")))
        return true;
    if (!*words)
        return error_set(err, "a command is required");
    if (strcmp(*words, "help") == 0)
        return read_help(words + 1, arguments, command, err);
    if (!find_command(*words, command, err) || !*command)
        return false;
    const struct flag *const tables[] = {common_flags, (*command)->flags, (*command)->shared_flags, NULL};

    if (!flags_parse(arguments, tables, words + 1, (*command)->runs_a_command ? &words : NULL, err))
        return false;
    for (; (*command)->runs_a_command && *words; words++)
        VECTOR_PUSH(arguments->operands, *words);
    return argument(arguments, "--help") || check_arguments(*command, arguments, err);
}

static void print_version(void)
{
    if (output_is_json())
        output_json(json_pack("{sssi}", "version", DRIFT_VERSION, "protocol", PROTOCOL_VERSION));
    else
        puts("drift " DRIFT_VERSION);
}

static int run(const struct command *command, const struct arguments *arguments)
{
    struct session session;

    if (argument(arguments, "--version")) {
        print_version();
    } else if (!command || argument(arguments, "--help")) {
        command_print_help(command);
    } else {
        session_init(&session, arguments);
        int status = command->run(command, arguments, &session);
        session_fini(&session);
        return status;
    }
    return EXIT_OK;
}

int main(int argc, char **argv)
{
    const struct command *command = NULL;
    struct arguments arguments = {0};
    char *const *words = argv + (argc > 0);
    struct error err;
    int status;

    descriptors_fill_standard();
    setvbuf(stderr, NULL, _IOLBF, 0);
    bool understood = read_command_line(words, &arguments, &command, &err);
    output_set_mode(choose_mode(&arguments, words));
    if (understood) {
        status = run(command, &arguments);
    } else {
        status = command_refuse(command, &err);
    }
    arguments_free(&arguments);
    return output_finish(status);
}
