/* verbs.h - for a command whose first operand is a verb, which decides what else may be given. */
#pragma once

#include "base/arena.h"
#include "client/command.h"

struct verb {
    const char *name; /* NULL ends a table. */
    size_t least_operands, most_operands;
    const char *operands; /* What they are, for the user. */
    const char *flags;    /* Those of the command's own that it takes, with spaces between. */
};

bool verbs_check(const struct verb *verbs, const struct flag *flags, const struct arguments *arguments,
                 struct error *err);

/* The operands after the verb. */
ProtobufCBinaryData *verb_operands(const struct arguments *arguments, size_t *count, struct arena *arena);
