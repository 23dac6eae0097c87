/* names.h - telling which collective a benchmark ran. Every result is empty if there is none. */
#pragma once

#include "base/arena.h"

/* "allreduce" for ./build/all_reduce_perf. The name need not be a known one. */
struct str name_of_program(struct arena *arena, struct str program);
/* The known name whose X_perf or X_test the line mentions first. */
struct str name_in_command(struct str line);
/* The longest known name in the last part of the path. */
struct str name_in_path(struct str path);

/* Versions differ in what they print for a collective that reduces nothing, so that becomes "". */
struct str redop_for(struct str name, struct str redop);
