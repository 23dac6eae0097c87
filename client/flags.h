/* flags.h - command lines, read as Python's argparse reads them, since msprobe's users have those in their scripts.
 *
 * So a flag may be shortened to any prefix that names it alone, a value may follow '=' or a one-letter flag directly,
 * one-letter switches may be joined, and the last of a repeated flag counts. getopt_long cannot tell -tp from --tp.
 */
#pragma once

#include "base/alloc.h"
#include "base/error.h"

struct flag {
    const char *brief; /* "-tp", or NULL. */
    const char *name;  /* "--target_path". NULL ends a table. */
    const char *value; /* Its name in the help; NULL for a switch. "a|b" also limits it to those choices. */
    const char *help;  /* NULL hides it. */
    const char *field; /* The field of the job's message that it sets, if any: "a", or "a.b" inside `a`. */
    const char *usual; /* Its value when none is given. */
    bool required, value_is_optional;
    bool takes_many;     /* Each word up to the next flag is one more use of it. */
    bool takes_list;     /* All the values that follow it, in place of those of an earlier use. */
    const char *refusal; /* Why it cannot be used, to follow the flag's name. Such a flag cannot be shortened. */
};

struct given_flag {
    const struct flag *flag;
    const char *value;
};

struct arguments {
    VECTOR(struct given_flag) flags;
    VECTOR(const char *) operands;
};

/* Adds to `arguments`, which borrows the words. `tables` and `words` end with NULL. With `rest`, it stops at the first
 * operand and points there. */
bool flags_parse(struct arguments *arguments, const struct flag *const *tables, char *const *words, char *const **rest,
                 struct error *err);
void arguments_free(struct arguments *arguments);

/* By its long name. NULL if the flag is absent; "" for a switch, or an optional value that was left out. */
const char *argument(const struct arguments *arguments, const char *name);
