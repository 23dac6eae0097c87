/* source_line.h - where in the user's program an op was called. Each text is on the heap. */
#pragma once

#include "engine/formats/msprobe/stacks.h"

/* "train.py:26: x = f(x)". */
char *frame_describe(const struct frame *frame);

/* That of the innermost frame outside the framework, or NULL. A backward op has the line of its forward op. */
char *op_source_line(const struct stacks *stacks, struct str op_name);
