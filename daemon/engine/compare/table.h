/* table.h - measures, judges and writes the table of one pair, and adds it to the run's summary. */
#pragma once

#include "engine/compare/compared_pair.h"

struct failing_row {
    struct dumped_value shown; /* The target's, if the line has one. Its value is NULL for no row. */
    struct str name;
    size_t index;
    bool is_uncompared;
};

/* `suspect` becomes the first error, or else the first warning. */
bool table_write(const struct compared_pair *pair, struct failing_row *suspect, struct error *err);
