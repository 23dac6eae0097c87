#include "engine/report/xlsx.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <xlsxwriter.h>

#include "base/library.h"
#include "base/utf8.h"
#include "base/zip.h"

enum { CELL_UNITS_MAX = 32767 }; /* Excel counts UTF-16 units. */
enum { END_SIZE = 128 };         /* Holds the XML declaration and the root's name, or the root's closing tag. */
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

struct xlsx *xlsx_create(struct staging *staging, struct staged_file *file, struct error *err)
{
    lxw_workbook_options options = {.constant_memory = LXW_TRUE, .tmpdir = (char *)staging_folder(staging)};

    if (!LIBRARY_LOAD(lxw, SONAME_xlsxwriter, LXW_FUNCTIONS, err))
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

/* Takes the cell off the front of `cells`. */
static lxw_error write_cell(struct xlsx *xlsx, lxw_col_t column, struct str *cells, lxw_format *style)
{
    struct sheet_cell cell;

    memcpy(&cell, cells->data, sizeof cell);
    struct str text = {cells->data + sizeof cell, cell.length};
    *cells = str_skip(*cells, sizeof cell + cell.length);
    if (cell.kind == SHEET_NUMBER)
        return lxw.worksheet_write_number(xlsx->sheet, xlsx->next_row, column, cell.number, style);
    if (cell.kind == SHEET_BOOL)
        return lxw.worksheet_write_boolean(xlsx->sheet, xlsx->next_row, column, cell.number != 0, style);
    return lxw.worksheet_write_string(xlsx->sheet, xlsx->next_row, column, fit_for_a_cell(&xlsx->text, text), style);
}

bool xlsx_append(struct xlsx *xlsx, const struct sheet_rows *rows, size_t first, size_t count, struct error *err)
{
    errno = 0;
    for (size_t row = first; row < first + count; row++, xlsx->next_row++) {
        struct str cells = sheet_rows_slice(rows, row, 1);

        for (lxw_col_t column = 0; cells.len; column++) {
            lxw_error code = write_cell(xlsx, column, &cells, xlsx->styles[rows->ends.items[row].style]);

            if (code != LXW_NO_ERROR)
                return failed(xlsx, code, err);
        }
    }
    return check_rows_written(xlsx, err);
}

struct part_ends {
    struct buffer head, tail;
};

static struct str last_bytes(struct str text)
{
    return str_skip(text, text.len - MIN(text.len, END_SIZE));
}

static bool keep_ends(void *context, struct str piece, struct error *err)
{
    struct part_ends *ends = context;

    (void)err;
    buffer_add(&ends->head, str_slice(piece, 0, MIN(piece.len, END_SIZE - ends->head.len)));
    if (piece.len >= END_SIZE)
        ends->tail.len = 0;
    buffer_add(&ends->tail, last_bytes(piece));
    return true;
}

static bool closes_its_root(const struct zip *zip, const struct zip_member *part, struct error *err)
{
    struct part_ends ends = {0};
    char root[END_SIZE], closing[END_SIZE + 3];
    bool ok = zip_stream(zip, part, UINT64_MAX, keep_ends, &ends, err) &&
              sscanf(buffer_cstr(&ends.head), "<?%*[^>]> <%127[^ >]", root) == 1;

    if (ok) {
        snprintf(closing, sizeof closing, "</%s>", root);
        ok = str_contains(last_bytes(buffer_str(&ends.tail)), str_from(closing));
    }
    buffer_free(&ends.head);
    buffer_free(&ends.tail);
    return ok;
}

/* Space that another writer frees can leave a hole before a sound end. A hole is a whole buffer of stdio's, which is
 * more than all that surrounds a sheet's rows. */
static bool holds_its_rows(const struct zip *zip, size_t sheet, uint64_t row_bytes)
{
    char name[64];

    snprintf(name, sizeof name, "xl/worksheets/sheet%zu.xml", sheet + 1);
    const struct zip_member *part = zip_find(zip, str_from(name));
    return part && part->size > row_bytes;
}

/* While it closes a workbook, the library passes each part through a temporary file and checks none of those writes.
 * On a disk that fills just then, it zips what arrived and reports success. So the workbook is read back. */
static bool is_whole(const struct xlsx *xlsx, struct error *err)
{
    struct stat status;
    struct zip zip;

    err->errno_value = 0;
    if (fstat(staged_file_fd(xlsx->file), &status) != 0)
        return error_errno(err, "reading it back");
    bool ok = zip_open(&zip, staged_file_fd(xlsx->file), (uint64_t)status.st_size, err);
    for (size_t i = 0; ok && i < xlsx->row_bytes.count; i++)
        ok = holds_its_rows(&zip, i, xlsx->row_bytes.items[i]);
    for (size_t i = 0; ok && i < zip.count; i++)
        ok = closes_its_root(&zip, &zip.members[i], err);
    zip_close(&zip);
    if (!ok && !err->errno_value)
        error_set(err, "a part of the workbook was lost, probably because the disk is full");
    return ok;
}

bool xlsx_finish(struct xlsx *xlsx, struct error *err)
{
    struct error damage;

    if (!end_sheet(xlsx, err))
        return false;
    lxw_error code = lxw.workbook_close(xlsx->book);
    xlsx->book = NULL;
    if (code != LXW_NO_ERROR)
        return failed(xlsx, code, err);
    return is_whole(xlsx, &damage) ? staged_file_finish(xlsx->file, err)
                                   : staged_file_fail(xlsx->file, damage.text, err);
}
