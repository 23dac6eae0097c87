/* stacks.h - stack.json, in its grouped or its older, flat form. It lives as long as the arena. */
#pragma once

#include "base/error.h"
#include "base/map.h"
#include "engine/formats/json/pyval.h"

struct stack {
    struct pyval frames; /* A list of strings, innermost first. */
    size_t index;        /* Below stack_count. Ops with equal frames share one stack. */
};

struct stacks {
    bool is_flat;
    size_t stack_count;
    struct map by_op; /* Its count is 0 for "{}". */
};

/* A missing file gives NULL with err->errno_value set to ENOENT. */
const struct stacks *stacks_load(struct arena *arena, const char *path, struct error *err);

/* NULL if the op has no stack, or `stacks` is NULL. */
const struct stack *stacks_find(const struct stacks *stacks, struct str op_name);

/* The parts of "File <file>, line <line>, in <function>, \n <source>". */
struct frame {
    struct str file, line, function, source;
};

/* False for a line of free text. */
bool frame_parse(struct str text, struct frame *frame);
