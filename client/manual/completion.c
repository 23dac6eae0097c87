#include <stdio.h>

#include "client/manual/manual.h"

static void each_flag(const struct command *command, void (*visit)(const struct flag *flag))
{
    const struct flag *const tables[] = {command->flags, command->shared_flags, common_flags};

    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        for (const struct flag *flag = tables[i]; flag && flag->name; flag++) {
            if (flag->help)
                visit(flag);
        }
    }
}

/* The words in lower case that start a synopsis such as "show FILE | list", or a value such as "a|b". */
static void put_choices(const char *text)
{
    for (const char *at = text; strchr(text, '|') && at; at = strchr(at, '|')) {
        at += strspn(at, "|[ ");
        if (*at >= 'a' && *at <= 'z')
            printf("%.*s ", (int)strcspn(at, "|] "), at);
    }
}

static bool names_files(const char *text)
{
    return strstr(text, "FILE") || strstr(text, "PATH");
}

static bool takes_files(const struct command *command)
{
    return names_files(command->synopsis) && (command->operand || strstr(command->synopsis, "..."));
}

static void put_bash_names(const struct flag *flag)
{
    printf("%s%s%s ", flag->brief ? flag->brief : "", flag->brief ? " " : "", flag->name);
}

static void put_bash_value(const struct flag *flag)
{
    if (!flag->value)
        return;
    printf("        %s%s%s) ", flag->brief ? flag->brief : "", flag->brief ? " | " : "", flag->name);
    printf("paths=%s words='", names_files(flag->value) ? "-f" : strstr(flag->value, "DIR") ? "-d" : "''");
    put_choices(flag->value);
    puts("' ;;");
}

void manual_write_bash(void)
{
    puts("# Completion of drift for bash.\n"
         "_drift() {\n"
         "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}\n"
         "    local command='' flags words paths='' at\n"
         "    [[ $current == = ]] && current=''\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    for ((at = COMP_CWORD - 1; at > 0; at--)); do\n"
         "        case ${COMP_WORDS[at - 1]},${COMP_WORDS[at]} in\n"
         "        --socket,* | =,* | *,= | *,-*) ;;\n"
         "        *) command=${COMP_WORDS[at]} ;;\n"
         "        esac\n"
         "    done\n"
         "    case $command in");
    for (const struct command *const *each = command_list(); *each; each++) {
        printf("    %s)\n        flags='", (*each)->name);
        each_flag(*each, put_bash_names);
        printf("'\n        paths=%s words='", takes_files(*each) ? "-f" : "''");
        put_choices((*each)->operand ? (*each)->synopsis : "");
        puts("'\n        case $previous in");
        each_flag(*each, put_bash_value);
        puts("        esac");
        if ((*each)->runs_a_command)
            puts("        [[ \" ${COMP_WORDS[*]:0:COMP_CWORD} \" == *' -- '* ]] && paths=-f words='' flags=''\n"
                 "        [[ $previous == -- ]] && paths=-c");
        puts("        ;;");
    }
    fputs("    *)\n        flags='--version ", stdout);
    each_flag(&(struct command){0}, put_bash_names);
    fputs("'\n        words='", stdout);
    for (const struct command *const *each = command_list(); *each; each++)
        printf("%s ", (*each)->name);
    puts("'\n        [[ $previous == --socket ]] && paths=-f words=''\n"
         "        ;;\n"
         "    esac\n"
         "    [[ $current == -* ]] && paths='' words=$flags\n"
         "    mapfile -t COMPREPLY < <(compgen ${paths:+\"$paths\"} -W \"$words\" -- \"$current\")\n"
         "}\n"
         "complete -o filenames -F _drift drift");
}

/* For between single quotes, and then for _arguments. */
static void put_zsh_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr("[]:\\", *text) ? "\\" : "", *text);
    }
}

static void put_zsh_spelling(const struct flag *flag, const char *spelling)
{
    printf(" \\\n            '*%s[", spelling);
    put_zsh_text(flag->help);
    putchar(']');
    if (flag->value) {
        fputs(flag->value_is_optional ? "::" : ":", stdout);
        put_zsh_text(flag->value);
        if (names_files(flag->value) || strstr(flag->value, "DIR")) {
            fputs(names_files(flag->value) ? ":_files" : ":_files -/", stdout);
        } else {
            fputs(":(", stdout);
            put_choices(flag->value);
            putchar(')');
        }
    }
    putchar('\'');
}

static void put_zsh_flag(const struct flag *flag)
{
    if (flag->brief)
        put_zsh_spelling(flag, flag->brief);
    put_zsh_spelling(flag, flag->name);
}

void manual_write_zsh(void)
{
    puts("#compdef drift\n\nlocal curcontext=$curcontext state line\nlocal -a described=(");
    for (const struct command *const *each = command_list(); *each; each++) {
        printf("    '%s:", (*each)->name);
        put_zsh_text((*each)->purpose);
        puts("'");
    }
    fputs(")\n\n_arguments -C '--version[show the version]' '1:command:->command' '*::argument:->argument'", stdout);
    each_flag(&(struct command){0}, put_zsh_flag);
    puts("\n\nif [[ $state == command ]]; then\n    _describe command described\n"
         "elif [[ $state == argument ]]; then\n    case $words[1] in");
    for (const struct command *const *each = command_list(); *each; each++) {
        printf("    %s)\n        _arguments", (*each)->name);
        if ((*each)->runs_a_command) {
            fputs(" -S '*::command:_normal'", stdout);
        } else if ((*each)->operand && strchr((*each)->synopsis, '|') && (*each)->synopsis[0] != '[') {
            fputs(" '1:action:(", stdout);
            put_choices((*each)->synopsis);
            fputs(")'", stdout);
        } else if ((*each)->operand && !takes_files(*each)) {
            fputs(" '1:operand: '", stdout);
        }
        if (takes_files(*each))
            fputs(" '*:file:_files'", stdout);
        each_flag(*each, put_zsh_flag);
        puts("\n        ;;");
    }
    puts("    esac\nfi");
}
