/* op_table.h - the rows of op_table.c, for op.c and the tests. Each list ends with a row without names. */
#pragma once

#include "engine/model/op.h"

struct op_list {
    enum op_listing listing;
    const char *names; /* Patterns for "Library.name", as it is spelled. */
};

extern const struct op op_rows[], op_distributed_rows[];
extern const struct op_list op_lists[];
