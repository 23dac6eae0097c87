#include "engine/report/xlsx.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <xlsxwriter.h>

#include "base/library.h"
#include "base/utf8.h"
#include "engine/report/xlsx_check.h"

enum { CELL_UNITS_MAX = 32767 }; /* Excel counts UTF-16 units. */
static const long ZIP32_SIZE_MAX = 3L << 30;

// clang-format off
#define LXW_FUNCTIONS(X) \
    X(format_set_bg_color) X(format_set_bold) X(format_set_pattern) X(lxw_strerror) X(lxw_workbook_free) \
    X(lxw_worksheet_write_single_row) X(workbook_add_format) X(workbook_add_worksheet) X(workbook_close) \
    X(workbook_new_opt) X(worksheet_freeze_panes) X(worksheet_write_boolean) X(worksheet_write_number) \
    X(worksheet_write_string)
// clang-format on
static struct {
    LXW_FUNCTIONS(LIBRARY_MEMBER)
} lxw;

struct xlsx {
    struct staged_file *file;
    lxw_workbook *book; /* NULL once closed. */
    lxw_worksheet *sheet;
    lxw_row_t next_row;
    lxw_format *styles[ROW_STYLE_COUNT];
    VECTOR(uint64_t) row_bytes; /* Of each ended sheet, as XML. */
    struct buffer text;
    bool finished;
};

/* libxlsxwriter dates a workbook with gmtime() while it closes, and libc has one result for all threads. Closing
 * is most of the work and so cannot take turns; this definition takes the place of libc's. */
struct tm *gmtime(const time_t *timer)
{
    static _Thread_local struct tm fields;

    return gmtime_r(timer, &fields);
}

static bool failed(const struct xlsx *xlsx, lxw_error code, struct error *err)
{
    return staged_file_fail(xlsx->file, errno ? NULL : lxw.lxw_strerror(code), err);
}

static lxw_format *add_style(lxw_workbook *book, enum row_style style)
{
    lxw_format *format = lxw.workbook_add_format(book);

    if (!format)
        alloc_fail();
    if (style == ROW_HEADER) {
        lxw.format_set_bold(format);
    } else {
        lxw.format_set_pattern(format, LXW_PATTERN_SOLID);
        lxw.format_set_bg_color(format, style == ROW_RED ? LXW_COLOR_RED : LXW_COLOR_YELLOW);
    }
    return format;
}

struct xlsx *xlsx_create(struct staging *staging, const char *prefix, struct error *err)
{
    if (!LIBRARY_LOAD(lxw, SONAME_xlsxwriter, LXW_FUNCTIONS, err))
        return NULL;
    struct staged_file *file = staged_file_create(staging, prefix, STAMP_SECONDS, ".xlsx", err);
    lxw_workbook_options options = {.constant_memory = LXW_TRUE, .tmpdir = (char *)staging_folder(staging)};

    if (!file)
        return NULL;
    struct xlsx *xlsx = xcalloc(1, sizeof *xlsx);
    xlsx->file = file;
    xlsx->book = lxw.workbook_new_opt(staged_file_path(file), &options);
    if (!xlsx->book)
        alloc_fail();
    for (enum row_style style = ROW_HEADER; style < ROW_STYLE_COUNT; style++)
        xlsx->styles[style] = add_style(xlsx->book, style);
    return xlsx;
}

void xlsx_destroy(struct xlsx *xlsx)
{
    if (!xlsx)
        return;
    if (xlsx->book) {
        /* Only writing the workbook would close these. */
        for (lxw_worksheet *sheet = STAILQ_FIRST(xlsx->book->worksheets); sheet;
             sheet = STAILQ_NEXT(sheet, list_pointers))
            fclose(sheet->optimize_tmpfile);
        lxw.lxw_workbook_free(xlsx->book);
    }
    if (!xlsx->finished)
        staged_file_discard(xlsx->file);
    buffer_free(&xlsx->text);
    free(xlsx->row_bytes.items);
    free(xlsx);
}

/* The library does not check its writes to the temporary file that holds a sheet's rows. */
static bool check_rows_written(struct xlsx *xlsx, struct error *err)
{
    FILE *rows = xlsx->sheet->optimize_tmpfile;

    if (ftell(rows) > ZIP32_SIZE_MAX)
        xlsx->book->options.use_zip64 = LXW_TRUE;
    return (fflush(rows) == 0 && !ferror(rows)) || failed(xlsx, LXW_ERROR_CREATING_TMPFILE, err);
}

static bool end_sheet(struct xlsx *xlsx, struct error *err)
{
    errno = 0;
    if (!xlsx->sheet)
        return true;
    lxw.lxw_worksheet_write_single_row(xlsx->sheet); /* It holds the last row back. */
    VECTOR_PUSH(xlsx->row_bytes, (uint64_t)ftell(xlsx->sheet->optimize_tmpfile));
    return check_rows_written(xlsx, err);
}

bool xlsx_add_sheet(struct xlsx *xlsx, const char *name, struct error *err)
{
    if (!end_sheet(xlsx, err))
        return false;
    xlsx->sheet = lxw.workbook_add_worksheet(xlsx->book, name);
    xlsx->next_row = 0;
    if (!xlsx->sheet)
        return failed(xlsx, LXW_ERROR_CREATING_TMPFILE, err);
    lxw.worksheet_freeze_panes(xlsx->sheet, 1, 0);
    return true;
}

static bool xml_allows(uint32_t code_point)
{
    if (code_point < ' ')
        return code_point == '\t' || code_point == '\n' || code_point == '\r';
    return code_point != 0xfffe && code_point != 0xffff;
}

/* A spreadsheet reads _x0041_ as "A". The library writes a return as _x000D_, whose start would close such a code. */
static bool starts_a_code(struct str text)
{
    if (text.len < 7 || text.data[0] != '_' || text.data[1] != 'x' || (text.data[6] != '_' && text.data[6] != '\r'))
        return false;
    for (size_t i = 2; i < 6; i++)
        if (!isxdigit((unsigned char)text.data[i]))
            return false;
    return true;
}

static const char *fit_for_a_cell(struct buffer *out, struct str text)
{
    const struct str underscore = STR("_x005F_");
    size_t units = 0;

    while (units < MIN(text.len, CELL_UNITS_MAX) && text.data[units] >= ' ' && text.data[units] <= '~' &&
           !starts_a_code(str_skip(text, units)))
        units++;
    out->len = 0;
    buffer_add(out, str_slice(text, 0, units));
    for (text = str_skip(text, units); text.len;) {
        uint32_t code_point;
        size_t length = utf8_decode(text, &code_point);
        bool is_escaped = starts_a_code(text);

        units += is_escaped ? underscore.len : length == 4 ? 2 : 1;
        if (units > CELL_UNITS_MAX)
            break;
        if (is_escaped)
            buffer_add(out, underscore);
        else
            utf8_encode(out, length && xml_allows(code_point) ? code_point : UTF8_REPLACEMENT);
        text = str_skip(text, length ? length : 1);
    }
    return buffer_cstr(out);
}

static lxw_error write_cell(struct xlsx *xlsx, lxw_col_t column, const struct sheet_cell *cell, lxw_format *style)
{
    if (cell->kind == SHEET_NUMBER)
        return lxw.worksheet_write_number(xlsx->sheet, xlsx->next_row, column, cell->number, style);
    if (cell->kind == SHEET_BOOL)
        return lxw.worksheet_write_boolean(xlsx->sheet, xlsx->next_row, column, cell->number != 0, style);
    return lxw.worksheet_write_string(xlsx->sheet, xlsx->next_row, column, fit_for_a_cell(&xlsx->text, cell->text),
                                      style);
}

bool xlsx_append(struct xlsx *xlsx, const struct sheet_rows *rows, size_t first, size_t count, struct error *err)
{
    size_t offset = first ? rows->ends.items[first - 1].offset : 0;

    errno = 0;
    for (size_t row = first; row < first + count; row++, xlsx->next_row++) {
        const struct row_end *end = &rows->ends.items[row];

        for (lxw_col_t column = 0; offset < end->offset; column++) {
            struct sheet_cell cell;

            offset = sheet_read_cell(rows, offset, &cell);
            lxw_error code = write_cell(xlsx, column, &cell, xlsx->styles[end->style]);
            if (code != LXW_NO_ERROR)
                return failed(xlsx, code, err);
        }
    }
    return check_rows_written(xlsx, err);
}

bool xlsx_finish(struct xlsx *xlsx, struct error *err)
{
    if (!end_sheet(xlsx, err))
        return false;
    lxw_error code = lxw.workbook_close(xlsx->book);
    xlsx->book = NULL;
    if (code != LXW_NO_ERROR)
        return failed(xlsx, code, err);
    struct error damage;
    if (!xlsx_is_whole(staged_file_fd(xlsx->file), xlsx->row_bytes.items, xlsx->row_bytes.count, &damage))
        return staged_file_fail(xlsx->file, damage.text, err);
    xlsx->finished = staged_file_finish(xlsx->file, err);
    return xlsx->finished;
}
