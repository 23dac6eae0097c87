/* cell_mapping.h - -cm: rewrites the module path and class in the names of the target's ops. */
#pragma once

#include "engine/model/dump.h"
#include "engine/pair/mapping/name_table.h"
#include "engine/pair/mapping/needles.h"

/* The table's keys, as pieces to look for. All the renamers of a job share them. */
const struct needles *cell_mapping_pieces(struct arena *arena, const struct name_table *table);

/* For one pair of dumps, on one thread. */
struct cell_renamer {
    const struct name_table *table;
    const struct needles *pieces;
    needle_hits hits;
    struct str module_prefix; /* The golden's: "Module" or "Cell". */
    struct buffer middle, spare;
    VECTOR(struct entry_use *) used; /* By the last name. */
};

void cell_renamer_init(struct cell_renamer *renamer, const struct name_table *table, const struct needles *pieces,
                       const struct dump *golden);
void cell_renamer_fini(struct cell_renamer *renamer);

/* Appends the op's name as the golden would spell it. Entries that do not apply cost next to nothing. */
void cell_renamer_add_name(struct cell_renamer *renamer, struct buffer *out, struct str op_name);
