/* advisor.h - msprobe 8's advisor file: the first line that fails, and where to look next. */
#pragma once

#include "engine/compare/table.h"

/* Writes the file for `suspect`. `text` gets the file's
 * content on the heap, for the summary. */
bool advisor_write(const struct compared_pair *pair, struct failing_row suspect, char **text, struct error *err);
