/* table.h - measures, judges and writes the table of one pairing, and adds it to the run's summary. */
#pragma once

#include "engine/compare/pairing.h"

/* `suspect` becomes the target row of the first error, else of the first warning, else NULL. */
bool table_write(const struct pairing *pairing, const struct row **suspect, struct error *err);
