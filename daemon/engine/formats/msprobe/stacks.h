/* stacks.h - stack.json, in its grouped or its older, flat form. */
#pragma once

#include "base/error.h"
#include "engine/model/stack.h"

/* A missing file gives NULL with err->errno_value set to ENOENT. */
const struct stacks *stacks_load(struct arena *arena, const char *path, struct error *err);

/* The stack_source_line() of a call. A backward call has that of its forward call. `stacks` may be NULL. */
char *op_source_line(const struct stacks *stacks, struct str label);

/* Takes "File <file>, line <line>, in <function>, \n <source>" apart. Any other text is the frame's source. */
struct frame frame_parse(struct str text);
