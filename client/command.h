/* command.h - drift's commands. Each is a row of data; command.c lists them. */
#pragma once

#include <jansson.h>

#include "client/flags.h"
#include "client/session.h"
#include "proto/job_kind.h"

#define EXIT_STATUSES "0 done, 1 failed or inconclusive, 2 bad command line, 3 findings, 130 interrupted."

struct command {
    const struct job_kind *kind; /* For a job. The next five then come from there. */
    const char *name;
    const char *synopsis; /* What follows the name in the usage line. */
    const char *purpose;
    const char *examples; /* Whole lines. */
    const struct flag *flags;
    const struct flag *shared_flags; /* job_flags, or NULL. */
    const char *operand;             /* What its one operand is, if it has one. */
    bool operand_is_optional;
    bool takes_more_operands; /* Which `check` then counts. */
    bool runs_a_command;      /* Its flags end at its first operand. */
    /* Optional: the rules that the table of flags cannot state. A failure is a usage error. */
    bool (*check)(const struct arguments *arguments, struct error *err);
    /* Returns the exit status. */
    int (*run)(const struct command *command, const struct arguments *arguments, struct session *session);

    /* Optional, for a job with a result of its own: these replace job_text_print and the rule of --fail-on. */
    void (*print_result)(const Drift__Job *job);
    int (*exit_status)(const Drift__Job *job /* Done. */);
    /* Optional: replaces the whole report when this command has submitted the job. Returns the exit status. */
    int (*conclude)(const Drift__Job *job);
    /* Optional: its document for --json, in place of the job as it is. */
    json_t *(*to_json)(const Drift__Job *job);
};

/* The flags of every command. */
extern const struct flag common_flags[];

/* One for each kind of job, and then the others. NULL ends the list. */
const struct command *const *command_list(void);
const struct command *command_find(const char *name);

/* Reports a bad command line, and points to the help. Takes NULL. Returns the exit status. */
int command_refuse(const struct command *command, const struct error *err);
/* NULL gives the overview. With --json the text is the document's "help". */
void command_print_help(const struct command *command);
