/* table.h - measures, judges and writes the table of one pair, and adds it to the run's summary. */
#pragma once

#include "engine/compare/compared_pair.h"

/* For msprobe 8's command line it also writes the advisor file, whose text then goes in `advice`, on the heap. */
bool table_write(const struct compared_pair *pair, char **advice, struct error *err);
