/* xlsx_check.h - reads a workbook back, to see that libxlsxwriter lost nothing.
 *
 * While it closes a workbook, the library passes each part through a temporary file and checks none of those
 * writes. On a disk that fills just then, it zips what arrived and reports success.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Whether each part closes its root element, and each sheet has room for the `row_bytes` that went into it. */
bool xlsx_is_whole(int fd, const uint64_t *row_bytes, size_t sheet_count, struct error *err);
