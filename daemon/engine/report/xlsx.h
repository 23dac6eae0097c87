/* xlsx.h - a workbook written row by row in constant memory, through libxlsxwriter. One thread at a time. */
#pragma once

#include "base/staging.h"
#include "engine/report/sheet_rows.h"

struct xlsx;

/* Fills `file`, which the caller discards if that fails. */
struct xlsx *xlsx_create(struct staging *staging, struct staged_file *file, struct error *err);
/* Takes NULL. */
void xlsx_destroy(struct xlsx *xlsx);

/* Later rows go to this sheet. */
bool xlsx_add_sheet(struct xlsx *xlsx, const char *name, struct error *err);
/* Appends `count` rows of a batch in the format SHEET_XLSX, from row `first` on. */
bool xlsx_append(struct xlsx *xlsx, const struct sheet_rows *rows, size_t first, size_t count, struct error *err);
bool xlsx_finish(struct xlsx *xlsx, struct error *err);
