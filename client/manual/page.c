#include <stdio.h>

#include "client/manual/manual.h"

static void put_roff(const char *text)
{
    for (const char *at = text; *at; at++) {
        if ((at == text || at[-1] == '\n') && *at == '.')
            fputs("\\&", stdout);
        if (*at == '-')
            fputs("\\-", stdout);
        else if (*at == '\\' || *at == '\'' || *at == '`')
            fputs(*at == '\\' ? "\\e" : *at == '`' ? "\\(ga" : "\\(aq", stdout);
        else
            putchar(*at);
        if (*at == '|')
            fputs("\\:", stdout); /* A long list of choices may break here. */
    }
}

static void put_between(const char *before, const char *text, const char *after)
{
    if (!text)
        return;
    fputs(before, stdout);
    put_roff(text);
    fputs(after, stdout);
}

static void write_flags(const struct flag *table)
{
    for (const struct flag *flag = table; flag && flag->name; flag++) {
        if (!flag->help)
            continue;
        puts(".TP");
        put_between("\\fB", flag->brief, "\\fR, ");
        put_between("\\fB", flag->name, "\\fR");
        put_between(flag->value_is_optional ? " [\\fI" : " \\fI", flag->value,
                    flag->value_is_optional ? "\\fR]" : "\\fR");
        put_between("\n", flag->help, "");
        put_between(" (default: ", flag->usual, ")");
        putchar('\n');
    }
}

void manual_write_page(void)
{
    puts(".TH DRIFT 1 \"\" \"drift " DRIFT_VERSION "\"\n"
         ".ad l\n"
         ".SH NAME\n"
         "drift \\- find where two training runs part ways\n"
         ".SH SYNOPSIS\n"
         ".B drift\n"
         ".I COMMAND\n"
         ".RI [ FLAGS ]\n"
         ".SH DESCRIPTION\n"
         "drift records PyTorch jobs, and tells where two runs part ways.\n"
         "It also reads the dumps that msprobe makes of a training run, takes the same flags, and writes the same "
         "files.\n"
         "The work is done by\n"
         ".BR driftd (8):\n"
         "the machine's shared service if there is one, or else a private daemon that drift starts by itself.\n"
         ".SH FLAGS OF EVERY COMMAND");
    write_flags(common_flags);
    puts(".SH COMMANDS");
    for (const struct command *const *each = command_list(); *each; each++) {
        put_between(".SS drift ", (*each)->name, "\n");
        put_between("\\fBdrift ", (*each)->name, "\\fR ");
        put_between("", (*each)->synopsis, "\n.PP\n");
        put_between("", (*each)->purpose, ".\n");
        write_flags((*each)->flags);
        write_flags((*each)->shared_flags);
        put_between(".PP\n.nf\n", (*each)->examples, ".fi\n");
    }
    puts(".SH EXIT STATUS\n" EXIT_STATUSES "\n"
         "diagnose exits 3 whenever it has a suspect.\n"
         "record exits as its command does.\n"
         "perf\\-check exits 0 for PASS, 1 for FAIL and 2 without a verdict.\n"
         ".SH ENVIRONMENT\n"
         ".TP\n.B DRIFT_SOCKET\nThe daemon to use.\n"
         ".TP\n.BR XDG_RUNTIME_DIR \", \" XDG_STATE_HOME \", \" XDG_CONFIG_HOME\n"
         "Where the private daemon has its socket, its jobs and its settings.\n"
         ".TP\n.B NO_COLOR\nTurns colour off.\n"
         ".SH FILES\n"
         ".TP\n.I @PREFIX@/share/doc/drift/\nThe manual; start with README.md.\n"
         ".TP\n.I @PREFIX@/share/drift/examples/\nSmall runs to try: the dumps target and golden, and three in "
         "recordings/.\n"
         ".SH SEE ALSO\n"
         ".BR driftd (8),\n"
         ".BR driftd.conf (5)");
}
