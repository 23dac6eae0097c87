#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text_file.h"
#include "engine/formats/table/table_reader.h"

enum { BLOCK_SIZE = 1 << 18, ROW_SIZE_MAX = 1 << 28, CELLS_MAX = 1 << 14 };

#define UTF16_SIZE_MAX (UINT64_C(4) << 30)

enum csv_state {
    AT_CELL_START,
    IN_PLAIN,
    IN_QUOTES,
    AFTER_QUOTE, /* Which ends the quotes, unless another follows. */
    AFTER_RETURN,
};

struct csv_parser {
    table_row_sink *sink;
    void *context;
    char delimiter;
    enum csv_state state;
    struct buffer text; /* The row's cells, end to end. */
    VECTOR(struct str) cells;
    size_t cell_start;
    size_t line, row_line;
    double progress;
};

static char find_delimiter(struct str text, struct str heading)
{
    for (size_t at = 0; at + heading.len <= text.len; at++) {
        if (strncasecmp(text.data + at, heading.data, heading.len) != 0)
            continue;
        size_t after = at + heading.len, before = at;
        while (after < text.len && (text.data[after] == ' ' || text.data[after] == '"'))
            after++;
        while (before > 0 && (text.data[before - 1] == ' ' || text.data[before - 1] == '"'))
            before--;
        if (after < text.len && text.data[after] && strchr(",;\t|", text.data[after]))
            return text.data[after];
        if (before > 0 && text.data[before - 1] && strchr(",;\t|", text.data[before - 1]))
            return text.data[before - 1];
    }
    return ',';
}

static void end_cell(struct csv_parser *parser)
{
    /* The text may still move, so only the length is known. */
    VECTOR_PUSH(parser->cells, (struct str){NULL, parser->text.len - parser->cell_start});
    parser->cell_start = parser->text.len;
}

static bool end_row(struct csv_parser *parser, bool ends_file, struct error *err)
{
    end_cell(parser);
    const char *text = buffer_cstr(&parser->text);
    for (size_t i = 0; i < parser->cells.count; text += parser->cells.items[i++].len)
        parser->cells.items[i].data = text;

    struct table_row row = {parser->cells.items, parser->cells.count, 0,
                            parser->delimiter,   ends_file,           parser->progress};
    if (!parser->sink(parser->context, &row, err))
        return false;
    parser->text.len = parser->cells.count = parser->cell_start = 0;
    parser->row_line = ++parser->line;
    return true;
}

static const char *take_quoted(struct csv_parser *parser, const char *at, const char *end)
{
    const char *quote = memchr(at, '"', (size_t)(end - at)), *stop = quote ? quote : end;

    buffer_add_bytes(&parser->text, at, (size_t)(stop - at));
    while ((at = memchr(at, '\n', (size_t)(stop - at)))) {
        parser->line++;
        at++;
    }
    if (quote)
        parser->state = AFTER_QUOTE;
    return quote ? quote + 1 : end;
}

static bool parse_block(struct csv_parser *parser, struct str block, struct error *err)
{
    for (const char *at = block.data, *end = at + block.len; at < end;) {
        if (parser->text.len > ROW_SIZE_MAX || parser->cells.count >= CELLS_MAX)
            return error_set(err, "the line is over the limit of %d MiB or %d cells; is a quote left open?",
                             ROW_SIZE_MAX >> 20, CELLS_MAX);
        if (parser->state == IN_QUOTES) {
            at = take_quoted(parser, at, end);
        } else if (parser->state == AFTER_RETURN) {
            at += *at == '\n';
            parser->state = AT_CELL_START;
        } else if (*at == '"' && parser->state != IN_PLAIN) {
            if (parser->state == AFTER_QUOTE)
                buffer_add_char(&parser->text, '"');
            parser->state = IN_QUOTES;
            at++;
        } else if (*at == ' ' && parser->state == AT_CELL_START) {
            at++;
        } else if (*at == parser->delimiter) {
            end_cell(parser);
            parser->state = AT_CELL_START;
            at++;
        } else if (*at == '\n' || *at == '\r') {
            if (!end_row(parser, false, err))
                return false;
            parser->state = *at++ == '\r' ? AFTER_RETURN : AT_CELL_START;
        } else {
            const char *start = at;
            while (at < end && *at != parser->delimiter && *at != '\n' && *at != '\r')
                at++;
            buffer_add_bytes(&parser->text, start, (size_t)(at - start));
            parser->state = IN_PLAIN;
        }
    }
    return true;
}

static bool parse_end(struct csv_parser *parser, struct error *err)
{
    if (parser->state == IN_QUOTES)
        return error_set(err, "the file ends inside quotes; is it cut off?");
    return (!parser->text.len && !parser->cells.count) || end_row(parser, true, err);
}

bool csv_read(const char *path, struct str heading, table_row_sink *sink, void *context, struct error *err)
{
    struct csv_parser parser = {.sink = sink, .context = context, .line = 1, .row_line = 1};
    struct text_file file;
    char *block = xmalloc(BLOCK_SIZE);
    bool ok = text_file_open(&file, path, UTF16_SIZE_MAX, err);
    uint64_t offset = 0;

    for (ssize_t count = 1; ok && count > 0; offset += (uint64_t)count) {
        count = text_file_read_at(&file, block, BLOCK_SIZE, offset);
        struct str text = {block, (size_t)MAX(count, 0)};

        if (!offset)
            parser.delimiter = find_delimiter(text, heading);
        if (count < 0)
            ok = error_errno(err, "%s", path);
        else if (!(count ? parse_block(&parser, text, err) : parse_end(&parser, err)))
            ok = error_prefix(err, "%s: line %zu", path, parser.row_line);
        parser.progress = (double)offset / (double)MAX(file.size, offset + 1);
    }
    text_file_close(&file);
    free(parser.cells.items);
    buffer_free(&parser.text);
    free(block);
    return ok;
}
