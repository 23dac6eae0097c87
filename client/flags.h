/* flags.h - command lines, read as Python's argparse reads them, since msprobe's users have those in their scripts.
 *
 * So a flag may be shortened to any prefix that names it alone, a value may follow '=' or a one-letter flag directly,
 * one-letter switches may be joined, and the last of a repeated flag counts. getopt_long cannot tell -tp from --tp.
 */
#pragma once

#include "base/alloc.h"
#include "base/error.h"
#include "proto/flag.h"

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
