#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/map.h"
#include "base/path.h"
#include "base/utf8.h"
#include "engine/formats/table/table_reader.h"
#include "engine/formats/table/xml_part.h"

enum { COLUMNS_MAX = 16384, ROW_SIZE_MAX = 1 << 28, SHARED_SIZE_MAX = 1 << 30 };
/* A result's XML is some ten times its file, and deflate can reach a thousand. A small file may expand further. */
enum { EXPANSION_MAX = 500, ANY_EXPANSION_SIZE = 64 << 20 };

struct sheet {
    struct str name;
    const struct zip_member *member;
};

struct workbook {
    const struct table_sink *sink;
    struct zip zip;
    struct arena arena;
    struct map members;    /* By name. */
    struct map worksheets; /* By the id of their relationship, until a sheet takes them. */
    struct str folder;     /* Of the part whose relationships are being read, with its slash. */
    const struct zip_member *main_part, *strings_part;
    VECTOR(struct sheet) sheets;
    VECTOR(struct str) strings;
    uint64_t done_bytes, total_bytes;
    uint64_t room; /* What the file may still expand to. */

    /* The row and the cell in hand. */
    size_t sheet, row_number, column;
    struct arena row_arena;
    size_t row_size;
    VECTOR(struct str) cells;
    char cell_type; /* 's' for a shared string, 'b' for a boolean, or 0. */
    struct buffer text;
    bool in_phonetic;
};

static bool expand(struct workbook *book, uint64_t bytes, struct error *err)
{
    if (bytes > book->room)
        return error_set(err, "it expands past the limit of %d times its size", EXPANSION_MAX);
    book->room -= bytes;
    return true;
}

static bool read_part(struct workbook *book, const struct zip_member *member, const struct xml_handler *handler,
                      struct error *err)
{
    return expand(book, member->size, err) && xml_part_read(&book->zip, member, handler, book, err);
}

static const struct zip_member *find_target(struct workbook *book, struct str target)
{
    if (str_starts_with(target, STR("/")))
        return map_get(&book->members, str_skip(target, 1));
    if (str_starts_with(target, STR("../")))
        return map_get(&book->members, str_skip(target, 3));
    if (str_starts_with(target, STR("./")))
        target = str_skip(target, 2);
    return map_get(&book->members, arena_concat(&book->arena, book->folder, target));
}

static bool on_relationship(void *context, const char *name, const char **attributes, struct error *err)
{
    struct workbook *book = context;
    struct str type = xml_attribute(attributes, "Type"), target = xml_attribute(attributes, "Target");
    bool is_sheet = str_ends_with(type, STR("/worksheet")), is_main = str_ends_with(type, STR("/officeDocument"));

    if (strcmp(name, "Relationship") != 0 || !(is_sheet || is_main || str_ends_with(type, STR("/sharedStrings"))))
        return true;
    const struct zip_member *member = find_target(book, target);
    if (!is_sheet)
        *(is_main ? &book->main_part : &book->strings_part) = member;
    else if (member)
        map_put_copy(&book->worksheets, xml_attribute(attributes, "Id"), NULL)->pointer = (void *)member;
    return member || !is_sheet || error_set(err, "the sheet %.*s is missing", STR_ARG(target));
}

static bool on_sheet(void *context, const char *name, const char **attributes, struct error *err)
{
    struct workbook *book = context;
    const struct zip_member *member =
        strcmp(name, "sheet") == 0 ? map_get(&book->worksheets, xml_attribute(attributes, "id")) : NULL;

    if (!member)
        return true;
    struct map_entry *listed = map_find(&book->members, member->name);
    if (!listed->pointer)
        return error_set(err, "two sheets share %.*s", STR_ARG(member->name));
    listed->pointer = NULL;
    VECTOR_PUSH(book->sheets, (struct sheet){arena_str(&book->arena, xml_attribute(attributes, "name")), member});
    book->total_bytes += member->size;
    return true;
}

/* Workbooks spell the characters that XML forbids as _x000D_. */
static void add_unescaped(struct buffer *out, struct str text)
{
    for (size_t at; (at = str_find(text, STR("_x"))) != STR_NOT_FOUND && text.len - at >= 7;) {
        char digits[5] = {0};

        memcpy(digits, text.data + at + 2, 4);
        bool is_escape = strspn(digits, "0123456789abcdefABCDEF") == 4 && text.data[at + 6] == '_';
        buffer_add(out, str_slice(text, 0, is_escape ? at : at + 2));
        if (is_escape)
            utf8_encode(out, (uint32_t)strtoul(digits, NULL, 16));
        text = str_skip(text, at + (is_escape ? 7 : 2));
    }
    buffer_add(out, text);
}

/* "C7" is column 2. A cell without a reference follows the previous one. */
static bool start_cell(struct workbook *book, const char **attributes, struct error *err)
{
    struct str reference = xml_attribute(attributes, "r"), type = xml_attribute(attributes, "t");
    size_t column = 0;

    for (size_t i = 0; i < reference.len && isupper((unsigned char)reference.data[i]) && column <= COLUMNS_MAX; i++)
        column = column * 26 + (size_t)(reference.data[i] - 'A' + 1);
    book->column = column ? column - 1 : book->column + 1;
    book->cell_type = (char)(type.len == 1 ? type.data[0] : 0);
    book->text.len = 0;
    return book->column < COLUMNS_MAX ||
           error_set(err, "a cell lies beyond the last column of a sheet, which has %d", COLUMNS_MAX);
}

static bool end_cell(struct workbook *book, struct error *err)
{
    struct str text = buffer_str(&book->text);
    uint64_t index;

    if (!text.len || book->column >= COLUMNS_MAX)
        return true;
    if (book->cell_type == 's') {
        if (!str_to_u64(text, &index) || index >= book->strings.count)
            return error_set(err, "a cell names a shared string that the workbook lacks");
        text = book->strings.items[index];
    } else if (book->cell_type == 'b') {
        text = str_equal(text, STR("1")) || str_equal(text, STR("true")) ? STR("True") : STR("False");
    } else {
        text = arena_str(&book->row_arena, text);
    }
    /* A few bytes of XML can stand for a long text, or for thousands of empty cells. */
    if (!expand(book, (book->cell_type == 's' ? text.len : 0) + book->column - MIN(book->column, book->cells.count),
                err))
        return false;
    while (book->cells.count <= book->column)
        VECTOR_PUSH(book->cells, STR(""));
    book->cells.items[book->column] = text;
    book->text.len = 0;
    return true;
}

static bool end_row(struct workbook *book, struct error *err)
{
    struct table_row row = {book->cells.items, book->cells.count, book->sheet, 0, false};
    bool ok = !row.count || book->sink->take_row(book->sink->context, &row, err);

    book->cells.count = book->row_size = 0;
    arena_reset(&book->row_arena);
    return ok;
}

/* Sheets and shared strings spell texts alike, so one pair of handlers reads both. */
static bool on_start(void *context, const char *name, const char **attributes, struct error *err)
{
    struct workbook *book = context;
    uint64_t number;

    if (strcmp(name, "c") == 0)
        return start_cell(book, attributes, err);
    if (strcmp(name, "row") == 0) {
        book->row_number = str_to_u64(xml_attribute(attributes, "r"), &number) ? number : book->row_number + 1;
        book->column = SIZE_MAX;
    }
    book->in_phonetic |= strcmp(name, "rPh") == 0;
    return true;
}

static bool on_end(void *context, const char *name, struct str text, struct error *err)
{
    struct workbook *book = context;

    if ((strcmp(name, "v") == 0 || strcmp(name, "t") == 0) && !book->in_phonetic) {
        add_unescaped(&book->text, text);
        book->row_size += text.len;
        return book->row_size <= ROW_SIZE_MAX ||
               error_set(err, "the row is longer than the limit of %d MiB", ROW_SIZE_MAX >> 20);
    }
    if (strcmp(name, "c") == 0)
        return end_cell(book, err);
    if (strcmp(name, "row") == 0)
        return end_row(book, err);
    if (strcmp(name, "si") == 0) {
        VECTOR_PUSH(book->strings, arena_str(&book->arena, buffer_str(&book->text)));
        book->text.len = book->row_size = 0;
    }
    book->in_phonetic &= strcmp(name, "rPh") != 0;
    return true;
}

static void on_progress(void *context, size_t bytes)
{
    struct workbook *book = context;

    book->done_bytes += bytes;
    book->sink->progress(book->sink->context,
                         (double)book->done_bytes / (double)MAX(book->total_bytes, book->done_bytes + 1));
}

/* Those of "xl/workbook.xml" are in "xl/_rels/workbook.xml.rels"; the package's own are those of "". */
static bool read_relationships(struct workbook *book, struct str part, struct error *err)
{
    book->folder = path_folder(part);
    struct str name =
        arena_printf(&book->arena, "%.*s_rels/%.*s.rels", STR_ARG(book->folder), STR_ARG(path_name(part)));
    const struct zip_member *member = map_get(&book->members, name);
    if (!member)
        return error_set(err, "not a workbook: it lacks %s", name.data);
    return read_part(book, member, &(struct xml_handler){.start = on_relationship}, err);
}

static bool read_workbook(struct workbook *book, struct error *err)
{
    static const struct xml_handler content = {on_start, on_end, on_progress};

    map_init(&book->members, &book->arena, book->zip.count);
    map_init(&book->worksheets, &book->arena, 0);
    for (size_t i = 0; i < book->zip.count; i++)
        map_put(&book->members, book->zip.members[i].name, NULL)->pointer = &book->zip.members[i];
    if (!read_relationships(book, STR(""), err))
        return false;
    const struct zip_member *main_part = book->main_part;
    if (!main_part)
        return error_set(err, "not a workbook: it has no main part");
    if (!read_relationships(book, main_part->name, err) ||
        !read_part(book, main_part, &(struct xml_handler){.start = on_sheet}, err))
        return false;
    if (book->strings_part) {
        book->total_bytes += book->strings_part->size;
        if (book->strings_part->size > SHARED_SIZE_MAX)
            return error_set(err, "its shared strings take more than the limit of %d MiB", SHARED_SIZE_MAX >> 20);
        if (!read_part(book, book->strings_part, &content, err))
            return false;
    }
    for (book->sheet = 0; book->sheet < book->sheets.count; book->sheet++) {
        const struct sheet *sheet = &book->sheets.items[book->sheet];

        book->row_number = 0;
        if (!read_part(book, sheet->member, &content, err))
            return error_prefix(err, "sheet \"%s\", row %zu", sheet->name.data, book->row_number);
    }
    return true;
}

bool xlsx_read(const char *path, const struct table_sink *sink, struct error *err)
{
    struct workbook book = {.sink = sink};
    uint64_t size;
    int fd = file_open(path, &size, err);

    if (fd < 0)
        return false;
    book.room = MAX(size * EXPANSION_MAX, ANY_EXPANSION_SIZE);
    bool ok = zip_open(&book.zip, fd, size, err) && read_workbook(&book, err);
    zip_close(&book.zip);
    close(fd);
    free(book.sheets.items);
    free(book.strings.items);
    free(book.cells.items);
    buffer_free(&book.text);
    arena_free(&book.row_arena);
    arena_free(&book.arena);
    return ok || error_prefix(err, "%s", path);
}
