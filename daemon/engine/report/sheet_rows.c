#include "engine/report/sheet_rows.h"

#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "engine/formats/json/pyval.h"
#include "engine/formats/table/result_cell.h"

void sheet_rows_clear(struct sheet_rows *rows)
{
    rows->cells.len = rows->ends.count = 0;
}

void sheet_rows_free(struct sheet_rows *rows)
{
    buffer_free(&rows->cells);
    free(rows->ends.items);
    *rows = (struct sheet_rows){.format = rows->format};
}

struct str sheet_rows_slice(const struct sheet_rows *rows, size_t first, size_t count)
{
    const struct row_end *ends = rows->ends.items;

    return str_slice(buffer_str(&rows->cells), first ? ends[first - 1].offset : 0, ends[first + count - 1].offset);
}

static void add_xlsx_cell(struct sheet_rows *rows, struct sheet_cell cell, const char *text)
{
    buffer_add(&rows->cells, STR_BYTES(cell));
    buffer_add_bytes(&rows->cells, text, cell.length);
}

typedef unsigned char bytes16 __attribute__((vector_size(16)));
typedef uint64_t words2 __attribute__((vector_size(16)));

static inline words2 special_bytes(bytes16 bytes)
{
    return (words2)((bytes <= ',') | (bytes == ';'));
}

/* Copies the text, and tells whether it is free of ';' and of anything up to ',', as nearly all names are.
 * Overlapping loads of a fixed size cover every length without a call or a loop over bytes. */
static inline bool copy_if_plain(char *to, struct str text)
{
    const char *from = text.data;
    words2 special = {0};
    bytes16 bytes;

    if (text.len >= sizeof bytes) {
        for (size_t done = 0; done < text.len; done += sizeof bytes) {
            size_t at = MIN(done, text.len - sizeof bytes);
            memcpy(&bytes, from + at, sizeof bytes);
            memcpy(to + at, &bytes, sizeof bytes);
            special |= special_bytes(bytes);
        }
    } else if (text.len >= sizeof(uint32_t)) {
        size_t last = text.len - 4, second = MIN(last, 4), third = MIN(last, 8);
        uint32_t parts[4];
        memcpy(&parts[0], from, 4), memcpy(to, &parts[0], 4);
        memcpy(&parts[1], from + second, 4), memcpy(to + second, &parts[1], 4);
        memcpy(&parts[2], from + third, 4), memcpy(to + third, &parts[2], 4);
        memcpy(&parts[3], from + last, 4), memcpy(to + last, &parts[3], 4);
        special =
            special_bytes((bytes16)(words2){parts[0] | (uint64_t)parts[1] << 32, parts[2] | (uint64_t)parts[3] << 32});
    } else {
        for (size_t i = 0; i < text.len; i++) {
            to[i] = from[i];
            special[0] |= (unsigned char)from[i] <= ',' || from[i] == ';';
        }
    }
    return !(special[0] | special[1]);
}

/* One number, or the statistics of joined rows: "-0.5;None;-2.0". No spreadsheet finds anything to run there. */
static bool holds_only_numbers(struct str text)
{
    for (size_t end;; text = str_skip(text, end + 1)) {
        end = MIN(str_find(text, STR(";")), text.len);
        struct pyval piece = pyval_from_str(str_slice(text, 0, end));
        double number;

        if (!pyval_loose_number(&piece, &number) && !str_equal(pyval_str(&piece), STR("None")))
            return false;
        if (end == text.len)
            return true;
    }
}

/* Some locales split cells at ';' too, so a formula can also start after one. */
static __attribute__((noinline)) void add_unusual_csv_text(struct buffer *out, struct str text)
{
    bool may_run = !holds_only_numbers(text), guard = may_run && starts_a_formula(text), quoted = false;

    for (size_t i = 0; i < text.len && !quoted; i++)
        quoted = text.data[i] == ',' || text.data[i] == '"' || text.data[i] == '\n' || text.data[i] == '\r';
    char *start = buffer_reserve(out, text.len * 2 + 4), *at = start;
    if (quoted)
        *at++ = '"';
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.data[i];
        if (guard || byte == '"')
            *at++ = guard ? '\'' : '"';
        *at++ = byte;
        guard = byte == ';' && may_run && starts_a_formula(str_skip(text, i + 1));
    }
    if (quoted)
        *at++ = '"';
    out->len += (size_t)(at - start);
}

void sheet_add_text(struct sheet_rows *rows, struct str text)
{
    if (rows->format == SHEET_XLSX) {
        add_xlsx_cell(rows, (struct sheet_cell){SHEET_TEXT, .length = (uint32_t)text.len}, text.data);
        return;
    }
    char *room = buffer_reserve(&rows->cells, text.len + 1);
    if (copy_if_plain(room, text) && !starts_a_formula(text)) {
        room[text.len] = ',';
        rows->cells.len += text.len + 1;
        return;
    }
    add_unusual_csv_text(&rows->cells, text);
    buffer_add_char(&rows->cells, ',');
}

void sheet_add_double(struct sheet_rows *rows, double number)
{
    if (isnan(number)) {
        sheet_add_text(rows, STR("Nan"));
    } else if (isinf(number)) {
        sheet_add_text(rows, str_skip(number > 0 ? STR(" inf") : STR(" -inf"), rows->format == SHEET_XLSX));
    } else if (rows->format == SHEET_XLSX) {
        add_xlsx_cell(rows, (struct sheet_cell){SHEET_NUMBER, .number = number}, "");
    } else {
        char *text = buffer_reserve(&rows->cells, NUMBER_TEXT_MAX);
        size_t length = double_format(text, number);
        text[length] = ',';
        rows->cells.len += length + 1;
    }
}

void sheet_add_percent(struct sheet_rows *rows, double number)
{
    if (rows->format == SHEET_XLSX) {
        char text[NUMBER_TEXT_MAX];
        size_t length = double_format(text, number);
        text[length] = '%';
        sheet_add_text(rows, (struct str){text, length + 1});
    } else {
        buffer_add_double(&rows->cells, number);
        buffer_add(&rows->cells, STR("%,"));
    }
}

void sheet_add_int(struct sheet_rows *rows, int64_t number)
{
    if (rows->format == SHEET_XLSX) {
        add_xlsx_cell(rows, (struct sheet_cell){SHEET_NUMBER, .number = (double)number}, "");
    } else if (number == 0) {
        buffer_add(&rows->cells, STR("0,"));
    } else {
        buffer_add_int(&rows->cells, number);
        buffer_add_char(&rows->cells, ',');
    }
}

void sheet_add_bool(struct sheet_rows *rows, bool value)
{
    if (rows->format == SHEET_XLSX)
        add_xlsx_cell(rows, (struct sheet_cell){SHEET_BOOL, .number = value}, "");
    else
        buffer_add(&rows->cells, value ? STR("True,") : STR("False,"));
}

void sheet_repeat_cells(struct sheet_rows *rows, size_t start)
{
    size_t size = rows->cells.len - start;
    char *room = buffer_reserve(&rows->cells, size);

    memcpy(room, room - size, size);
    rows->cells.len += size;
}

void sheet_end_row(struct sheet_rows *rows, enum row_style style)
{
    if (rows->format == SHEET_CSV)
        rows->cells.data[rows->cells.len - 1] = '\n';
    VECTOR_PUSH(rows->ends, (struct row_end){rows->cells.len, style});
}
