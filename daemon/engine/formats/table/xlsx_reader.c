/* A workbook is a zip archive of XML parts, which stream through expat. Writers differ in their namespace prefixes, so
 * names count without them. A document type is refused, and with it every entity that could expand. */
#include <ctype.h>
#include <expat.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/map.h"
#include "base/path.h"
#include "base/utf8.h"
#include "base/zip.h"
#include "engine/formats/table/table_reader.h"

enum { COLUMNS_MAX = 16384, ROW_SIZE_MAX = 1 << 28, SHARED_SIZE_MAX = 1 << 30 };
enum { TEXT_MAX = 1 << 24, TAG_MAX = 1 << 20, DEPTH_MAX = 64 };
static const uint64_t part_size_max = UINT64_C(1) << 36;
/* A result's XML is some ten times its file, and deflate can reach a thousand. A small file may expand further. */
enum { EXPANSION_MAX = 500, ANY_EXPANSION_SIZE = 64 << 20 };

enum workbook_part { PART_RELATIONSHIPS, PART_MAIN, PART_CONTENT };

struct worksheet {
    struct str name;
    const struct zip_member *member;
};

struct workbook {
    table_row_sink *sink;
    void *context;
    struct error *err;
    struct zip zip;
    struct arena arena;
    struct map members;    /* By name. */
    struct map worksheets; /* By the id of their relationship, until a sheet takes them. */
    struct str folder;     /* Of the part whose relationships are being read, with its slash. */
    const struct zip_member *main_part, *strings_part;
    VECTOR(struct worksheet) sheets;
    VECTOR(struct str) strings;
    uint64_t done_bytes, total_bytes;
    uint64_t room; /* What the file may still expand to. */

    /* The part in hand. */
    XML_Parser parser;
    enum workbook_part part_kind;
    struct buffer element_text; /* What follows the last tag. */
    size_t depth;
    size_t unparsed; /* Bytes given to expat since it last made anything of them. */
    bool is_stopped;

    /* The row and the cell in hand. */
    size_t sheet, row_number, column;
    struct arena row_arena;
    size_t row_size;
    VECTOR(struct str) cells;
    char cell_type; /* 's' for a shared string, 'b' for a boolean, or 0. */
    struct buffer text;
    bool in_phonetic;
};

static bool expand(struct workbook *book, uint64_t bytes)
{
    if (bytes > book->room)
        return error_set(book->err, "it expands past the limit of %d times its size", EXPANSION_MAX);
    book->room -= bytes;
    return true;
}

static const char *local_name(const char *name)
{
    const char *colon = strchr(name, ':');

    return colon ? colon + 1 : name;
}

/* Empty if absent. */
static struct str attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(local_name(*attributes), name) == 0)
            return str_from(attributes[1]);
    return STR("");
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

static bool take_relationship(struct workbook *book, const char *name, const char **attributes)
{
    struct str type = attribute(attributes, "Type"), target = attribute(attributes, "Target");
    bool is_sheet = str_ends_with(type, STR("/worksheet")), is_main = str_ends_with(type, STR("/officeDocument"));

    if (strcmp(name, "Relationship") != 0 || !(is_sheet || is_main || str_ends_with(type, STR("/sharedStrings"))))
        return true;
    const struct zip_member *member = find_target(book, target);
    if (!is_sheet)
        *(is_main ? &book->main_part : &book->strings_part) = member;
    else if (member)
        map_put_copy(&book->worksheets, attribute(attributes, "Id"), NULL)->pointer = (void *)member;
    return member || !is_sheet || error_set(book->err, "the sheet %.*s is missing", STR_ARG(target));
}

static bool take_sheet(struct workbook *book, const char *name, const char **attributes)
{
    const struct zip_member *member =
        strcmp(name, "sheet") == 0 ? map_get(&book->worksheets, attribute(attributes, "id")) : NULL;

    if (!member)
        return true;
    struct map_entry *listed = map_find(&book->members, member->name);
    if (!listed->pointer)
        return error_set(book->err, "two sheets share %.*s", STR_ARG(member->name));
    listed->pointer = NULL;
    VECTOR_PUSH(book->sheets, (struct worksheet){arena_str(&book->arena, attribute(attributes, "name")), member});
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
static bool start_cell(struct workbook *book, const char **attributes)
{
    struct str reference = attribute(attributes, "r"), type = attribute(attributes, "t");
    size_t column = 0;

    for (size_t i = 0; i < reference.len && isupper((unsigned char)reference.data[i]) && column <= COLUMNS_MAX; i++)
        column = column * 26 + (size_t)(reference.data[i] - 'A' + 1);
    book->column = column ? column - 1 : book->column + 1;
    book->cell_type = (char)(type.len == 1 ? type.data[0] : 0);
    book->text.len = 0;
    return book->column < COLUMNS_MAX ||
           error_set(book->err, "a cell lies beyond the last column of a sheet, which has %d", COLUMNS_MAX);
}

static bool end_cell(struct workbook *book)
{
    struct str text = buffer_str(&book->text);
    uint64_t index;

    if (!text.len || book->column >= COLUMNS_MAX)
        return true;
    if (book->cell_type == 's') {
        if (!str_to_u64(text, &index) || index >= book->strings.count)
            return error_set(book->err, "a cell names a shared string that the workbook lacks");
        text = book->strings.items[index];
    } else if (book->cell_type == 'b') {
        text = str_equal(text, STR("1")) || str_equal(text, STR("true")) ? STR("True") : STR("False");
    } else {
        text = arena_str(&book->row_arena, text);
    }
    /* A few bytes of XML can stand for a long text, or for thousands of empty cells. */
    if (!expand(book, (book->cell_type == 's' ? text.len : 0) + book->column - MIN(book->column, book->cells.count)))
        return false;
    while (book->cells.count <= book->column)
        VECTOR_PUSH(book->cells, STR(""));
    book->cells.items[book->column] = text;
    book->text.len = 0;
    return true;
}

static bool end_row(struct workbook *book)
{
    struct table_row row = {book->cells.items, book->cells.count, book->sheet,
                            .progress = (double)book->done_bytes / (double)MAX(book->total_bytes, book->done_bytes)};
    bool ok = !row.count || book->sink(book->context, &row, book->err);

    book->cells.count = book->row_size = 0;
    arena_reset(&book->row_arena);
    return ok;
}

/* Sheets and shared strings spell texts alike, so one pair of handlers reads both. */
static bool start_content(struct workbook *book, const char *name, const char **attributes)
{
    uint64_t number;

    if (strcmp(name, "c") == 0)
        return start_cell(book, attributes);
    if (strcmp(name, "row") == 0) {
        book->row_number = str_to_u64(attribute(attributes, "r"), &number) ? number : book->row_number + 1;
        book->column = SIZE_MAX;
    }
    book->in_phonetic |= strcmp(name, "rPh") == 0;
    return true;
}

static bool end_content(struct workbook *book, const char *name, struct str text)
{
    if ((strcmp(name, "v") == 0 || strcmp(name, "t") == 0) && !book->in_phonetic) {
        add_unescaped(&book->text, text);
        book->row_size += text.len;
        return book->row_size <= ROW_SIZE_MAX ||
               error_set(book->err, "the row is longer than the limit of %d MiB", ROW_SIZE_MAX >> 20);
    }
    if (strcmp(name, "c") == 0)
        return end_cell(book);
    if (strcmp(name, "row") == 0)
        return end_row(book);
    if (strcmp(name, "si") == 0) {
        VECTOR_PUSH(book->strings, arena_str(&book->arena, buffer_str(&book->text)));
        book->text.len = book->row_size = 0;
    }
    book->in_phonetic &= strcmp(name, "rPh") != 0;
    return true;
}

static void stop_unless(struct workbook *book, bool ok)
{
    book->unparsed = 0;
    if (!ok) {
        book->is_stopped = true;
        XML_StopParser(book->parser, XML_FALSE);
    }
}

static void on_start(void *context, const char *name, const char **attributes)
{
    static bool (*const handlers[])(struct workbook *, const char *, const char **) = {
        [PART_RELATIONSHIPS] = take_relationship, [PART_MAIN] = take_sheet, [PART_CONTENT] = start_content};
    struct workbook *book = context;

    book->element_text.len = 0;
    if (!book->is_stopped)
        stop_unless(book, ++book->depth > DEPTH_MAX
                              ? error_set(book->err, "the XML is nested deeper than the limit of %d levels", DEPTH_MAX)
                              : handlers[book->part_kind](book, local_name(name), attributes));
}

static void on_end(void *context, const char *name)
{
    struct workbook *book = context;

    book->depth--;
    if (!book->is_stopped && book->part_kind == PART_CONTENT)
        stop_unless(book, end_content(book, local_name(name), buffer_str(&book->element_text)));
    book->element_text.len = 0;
}

static void on_text(void *context, const char *text, int length)
{
    struct workbook *book = context;

    buffer_add_bytes(&book->element_text, text, (size_t)length);
    if (!book->is_stopped)
        stop_unless(book, book->element_text.len <= TEXT_MAX ||
                              error_set(book->err, "a text is longer than the limit of %d MiB", TEXT_MAX >> 20));
}

static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    struct workbook *book = context;

    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    stop_unless(book, error_set(book->err, "the XML has a document type, which no workbook does"));
}

/* An empty piece ends the part. */
static bool parse_piece(void *context, struct str piece, struct error *err)
{
    struct workbook *book = context;

    book->done_bytes += piece.len;
    if (book->unparsed > TAG_MAX)
        return error_set(err, "an XML tag is longer than the limit of %d MiB", TAG_MAX >> 20);
    book->unparsed += piece.len;
    if (XML_Parse(book->parser, piece.data, (int)piece.len, piece.len == 0) == XML_STATUS_OK)
        return true;
    if (!book->is_stopped)
        error_set(err, "the XML is malformed: %s", XML_ErrorString(XML_GetErrorCode(book->parser)));
    return false;
}

static bool read_part(struct workbook *book, const struct zip_member *member, enum workbook_part kind)
{
    book->part_kind = kind;
    book->unparsed = 0;
    if (!(book->parser = XML_ParserCreate(NULL)))
        alloc_fail();
    XML_SetUserData(book->parser, book);
    XML_SetElementHandler(book->parser, on_start, on_end);
    XML_SetCharacterDataHandler(book->parser, on_text);
    XML_SetStartDoctypeDeclHandler(book->parser, on_doctype);
    bool ok = expand(book, member->size) &&
              zip_stream(&book->zip, member, part_size_max, parse_piece, book, book->err) &&
              (parse_piece(book, STR(""), book->err) || error_prefix(book->err, "%.*s", STR_ARG(member->name)));
    XML_ParserFree(book->parser);
    return ok;
}

/* Those of "xl/workbook.xml" are in "xl/_rels/workbook.xml.rels"; the package's own are those of "". */
static bool read_relationships(struct workbook *book, struct str part)
{
    book->folder = path_folder(part);
    struct str name =
        arena_printf(&book->arena, "%.*s_rels/%.*s.rels", STR_ARG(book->folder), STR_ARG(path_name(part)));
    const struct zip_member *member = map_get(&book->members, name);
    if (!member)
        return error_set(book->err, "not a workbook: it lacks %s", name.data);
    return read_part(book, member, PART_RELATIONSHIPS);
}

static bool read_workbook(struct workbook *book)
{
    map_init(&book->members, &book->arena, book->zip.count);
    map_init(&book->worksheets, &book->arena, 0);
    for (size_t i = 0; i < book->zip.count; i++)
        map_put(&book->members, book->zip.members[i].name, NULL)->pointer = &book->zip.members[i];
    if (!read_relationships(book, STR("")))
        return false;
    const struct zip_member *main_part = book->main_part;
    if (!main_part)
        return error_set(book->err, "not a workbook: it has no main part");
    if (!read_relationships(book, main_part->name) || !read_part(book, main_part, PART_MAIN))
        return false;
    if (book->strings_part) {
        book->total_bytes += book->strings_part->size;
        if (book->strings_part->size > SHARED_SIZE_MAX)
            return error_set(book->err, "its shared strings take more than the limit of %d MiB", SHARED_SIZE_MAX >> 20);
        if (!read_part(book, book->strings_part, PART_CONTENT))
            return false;
    }
    for (book->sheet = 0; book->sheet < book->sheets.count; book->sheet++) {
        const struct worksheet *sheet = &book->sheets.items[book->sheet];

        book->row_number = 0;
        if (!read_part(book, sheet->member, PART_CONTENT))
            return error_prefix(book->err, "sheet \"%s\", row %zu", sheet->name.data, book->row_number);
    }
    return true;
}

bool xlsx_read(const char *path, table_row_sink *sink, void *context, struct error *err)
{
    struct workbook book = {.sink = sink, .context = context, .err = err};
    uint64_t size;
    int fd = file_open(path, &size, err);

    if (fd < 0)
        return false;
    book.room = MAX(size * EXPANSION_MAX, ANY_EXPANSION_SIZE);
    bool ok = zip_open(&book.zip, fd, size, err) && read_workbook(&book);
    zip_close(&book.zip);
    close(fd);
    free(book.sheets.items);
    free(book.strings.items);
    free(book.cells.items);
    buffer_free(&book.text);
    buffer_free(&book.element_text);
    arena_free(&book.row_arena);
    arena_free(&book.arena);
    return ok || error_prefix(err, "%s", path);
}
