/* cell_mapping.h - -cm: rewrites the module path and class in the names of the target's ops. */
#pragma once

#include "engine/dump/dump.h"
#include "engine/mapping/name_table.h"

/* For one pair of dumps, on one thread. */
struct cell_renamer {
    const struct name_table *table;
    struct str module_prefix; /* The golden's: "Module" or "Cell". */
    struct buffer middle, spare;
    VECTOR(struct entry_use *) used; /* By the last name. */
};

void cell_renamer_init(struct cell_renamer *renamer, const struct name_table *table, const struct dump *golden);
void cell_renamer_fini(struct cell_renamer *renamer);

/* Appends the op's name as the golden would spell it. Linear in the number of entries. */
void cell_renamer_add_name(struct cell_renamer *renamer, struct buffer *out, struct str op_name);
