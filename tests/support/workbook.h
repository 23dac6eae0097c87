/* workbook.h - wraps XML that a test wrote in the rest of an xlsx file. */
#pragma once

#include "base/str.h"

/* Writes a scratch file with one sheet, named "Data", and its shared strings. Returns its path. */
const char *workbook_write(struct str sheet_xml, struct str strings_xml);
