/* stacks.h - stack.json, in its grouped or its older, flat form. */
#pragma once

#include "base/error.h"
#include "engine/model/stack.h"

/* A missing file gives NULL with err->errno_value set to ENOENT. */
const struct stacks *stack_file_read(struct arena *arena, const char *folder, const char *file, struct error *err);

/* Takes "File <file>, line <line>, in <function>, \n <source>" apart. Any other text is the frame's source. */
struct frame frame_parse(struct str text);
