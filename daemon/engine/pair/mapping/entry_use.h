/* entry_use.h - which entries of a mapping file did any good, over all the units of a job. */
#pragma once

#include <stdatomic.h>

#include "engine/formats/yaml/yaml_file.h"
#include "engine/job/part.h"

enum entry_reach {
    REACH_NOTHING,
    REACH_TARGET, /* It fits something in the target, but the golden lacks what it names. */
    REACH_GOLDEN,
};

struct entry_use {
    size_t line;
    struct str from, to;
    atomic_uint reached; /* BIT(enum entry_reach). */
};

/* Any thread. */
static inline void entry_use_mark(struct entry_use *use, enum entry_reach reach)
{
    if (!(atomic_load_explicit(&use->reached, memory_order_relaxed) & BIT(reach)))
        atomic_fetch_or_explicit(&use->reached, BIT(reach), memory_order_relaxed);
}

/* Warns of the entries that never reached the golden, and of the file's repeated keys. */
void entry_uses_warn(const struct yaml_file *file, const struct entry_use *uses, size_t count, struct job_env *env);

/* Saving forgets the marks, and loading adds to them. */
void entry_uses_pass(struct entry_use *uses, size_t count, struct part *part);
