/* advisor.h - msprobe 8's advisor file: the first line that fails, and where to look next. */
#pragma once

#include "engine/compare/pairing.h"

/* Writes the file for the target row `suspect`, or for none if it is NULL. `text` gets the file's
 * content on the heap, for the summary. */
bool advisor_write(const struct pairing *pairing, const struct row *suspect, char **text, struct error *err);
