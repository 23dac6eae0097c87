/* result_cell.h - a cell of a compare result as compare wrote it, whatever has saved the file since. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Whether it starts with a character that CSV needs a ' before. */
static inline bool starts_a_formula(struct str text)
{
    static const struct str full_width[] = {STR_INIT("＋"), STR_INIT("－"), STR_INIT("＝"), STR_INIT("％"),
                                            STR_INIT("＠")};
    const char *first = text.data;

    if (text.len && *first != '\xef')
        return *first == '+' || *first == '-' || *first == '=' || *first == '%' || *first == '@';
    return text.len >= 3 && str_is_one_of(str_slice(text, 0, 3), full_width, ARRAY_LEN(full_width));
}

struct str cell_trim(struct str text);
/* Ignores the case of ASCII letters and the space around the cell. */
bool cell_is(struct str text, struct str word);
/* Whether a spreadsheet has put a mark in place of the value: #NAME?, #WERT!, Err:510, or ### for a narrow column. */
bool cell_is_lost(struct str text);

/* Appends the text without the quotes that keep a spreadsheet from taking a CSV cell for a formula. Fails if it
 * is not UTF-8. `delimiter` is the file's, and 0 for a workbook. */
bool cell_add_plain(struct buffer *out, struct str text, char delimiter, struct error *err);

/* The same for a metric, which a spreadsheet may have respelled: TRUE, WAHR, 1.00E-05, 0,5, or 0.25 in a
 * workbook for 25%. Fails for a number that could be read in two ways. */
bool cell_add_value(struct buffer *out, struct str text, char delimiter, bool is_percentage, struct error *err);

/* The same for a statistic. That may be any string argument, so "1,2" and "(3)" stay text unless the file's own
 * delimiter shows that its numbers were respelled. */
bool cell_add_statistic(struct buffer *out, struct str text, char delimiter, struct error *err);
