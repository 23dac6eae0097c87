/* flag.h - one row of a table of flags. For a job's option, the row is all that is declared of it beside its field in
 * drift.proto: the CLI, its help, the checks, the HTTP API, the dashboard's form and the runner read it from here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define NOT_YET "is not supported by this version of drift"

enum path_use { PATH_NONE, PATH_READ, PATH_WRITTEN, PATH_OUTPUT_FOLDER };

/* Where the runner puts an option's value in the engine's options. SETS() of kinds/rows.h makes one. */
struct flag_member {
    enum { MEMBER_NONE, MEMBER_BOOL, MEMBER_TEXT, MEMBER_NUMBERS, MEMBER_TEXTS } type;
    size_t offset, count_offset;
};

/* An option in the dashboard's form. Those without a label follow under "More options", with their help. */
struct form_field {
    const char *label, *hint, *initial;
    bool required; /* In the form, although a job can do without it. */
};

struct flag {
    const char *brief; /* "-tp", or NULL. */
    const char *name;  /* "--target_path". NULL ends a table. An option that the CLI lacks has a name with no dashes. */
    const char *value; /* Its name in the help; NULL for a switch. "a|b" also limits it to those choices. */
    const char *help;  /* NULL hides it. */
    const char *field; /* The field of the job's message that it sets, if any: "a", or "a.b" inside `a`. */
    const char *usual; /* Its value when the command line gives none. */

    /* On the command line. */
    bool value_is_optional;
    bool takes_many;     /* Each word up to the next flag is one more use of it. */
    bool takes_list;     /* All the values that follow it, in place of those of an earlier use. */
    bool never_empty;    /* An empty value, as from an unset shell variable, is an error and does not switch it off. */
    const char *only;    /* The one value of msprobe's that drift supports. */
    const char *refusal; /* Why it cannot be used, to follow the flag's name. Such a flag cannot be shortened. */

    /* The rest is for a job's option. */
    bool of_request; /* `field` is JobRequest's own, and not of the kind's message. */
    bool required;
    const char *unless; /* A flag that lifts `required`. */
    bool one_per_run;   /* A list with the target's value and then, if there is a golden run, that one's. */
    bool not_negative;
    enum path_use path;
    bool stays_local;        /* A job that has it cannot go to Slurm. */
    bool describes_runs;     /* Of diagnose: the verdict on another job takes it over from that job. */
    bool prevents_verdict;   /* It pairs the runs in a way that diagnose cannot. */
    const char *memory_note; /* Follows the error of a job that has it and outgrows its memory. */
    struct flag_member member;
    struct form_field form;
};
