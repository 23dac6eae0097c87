/* The window. Each step is parsed as if the window were the whole file. A step that ends or fails
 * close to the window's edge may have met a token that goes on beyond it, so it is tried again with
 * more text. Lines and columns are counted only when there is an error to report.
 */
#include "engine/formats/json/pyjson.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text_file.h"
#include "engine/formats/json/pyjson_syntax.h"

enum {
    WINDOW_SIZE = 128 << 10, /* Stays in the L2 cache between the read and the parse. */
    LONG_VALUE_SIZE = 2 << 20,
    VALUE_SIZE_MAX = 1 << 30, /* Of one call or one stack, not of the file. */
    EDGE_SIZE = 16,           /* More than any token that fails at its start, such as "-Infinit". */
};

#define PROBABLY_KILLED "the training job was probably killed while it wrote this file"

struct pyjson {
    char *path;
    struct text_file file;

    struct buffer window;
    uint64_t window_offset;
    size_t at;
    bool holds_end;

    unsigned depth;
    uint64_t value_offset;
    struct buffer key;
    struct syntax syntax;
};

static bool fail_at(const struct pyjson *reader, uint64_t offset, const char *problem, struct error *err)
{
    char block[1 << 16];
    uint64_t line = 1, column = 1;

    for (uint64_t done = 0; done < offset;) {
        ssize_t count = text_file_read_at(&reader->file, block, MIN(sizeof block, offset - done), done);
        if (count <= 0)
            break;
        for (ssize_t i = 0; i < count; i++) {
            line += block[i] == '\n';
            column = block[i] == '\n' ? 1 : column + ((block[i] & 0xc0) != 0x80);
        }
        done += (uint64_t)count;
    }
    return error_set(err, "%s: line %" PRIu64 ", column %" PRIu64 ": %s", reader->path, line, column, problem);
}

/* Parsing takes many times a value's size in memory, so this finds the end of one by its brackets and quotes alone. */
static bool value_is_too_large(const struct pyjson *reader)
{
    char block[1 << 16];
    bool in_string = false, is_escaped = false;
    size_t depth = 0;

    if (reader->file.size < reader->window_offset + VALUE_SIZE_MAX)
        return false;
    for (uint64_t done = 0; done < VALUE_SIZE_MAX; done += sizeof block) {
        if (text_file_read_at(&reader->file, block, sizeof block, reader->window_offset + done) != sizeof block)
            return false;
        for (size_t i = 0; i < sizeof block; i++) {
            char byte = block[i];

            if (in_string) {
                in_string = is_escaped || byte != '"';
                is_escaped = !is_escaped && byte == '\\';
            } else if (byte == '"') {
                in_string = true;
            } else if (byte == '[' || byte == '{') {
                depth++;
            } else if (byte == ']' || byte == '}' ? depth-- <= 1 : byte == ',' && !depth) {
                return false;
            }
        }
    }
    return true;
}

/* Drops what is consumed and reads on, at least doubling what is left. */
static bool refill(struct pyjson *reader, struct error *err)
{
    struct buffer *window = &reader->window;

    reader->window_offset += reader->at;
    window->len -= reader->at;
    if (window->len)
        memmove(window->data, window->data + reader->at, window->len);
    reader->at = 0;
    /* The window doubles, so each value is measured once. */
    if (window->len >= VALUE_SIZE_MAX || (window->len / LONG_VALUE_SIZE == 1 && value_is_too_large(reader)))
        return fail_at(reader, reader->window_offset, "one value is larger than the limit of 1 GiB", err);

    size_t wanted = MAX(window->len, WINDOW_SIZE);
    char *room = buffer_reserve(window, wanted + SYNTAX_PADDING);
    ssize_t count = text_file_read_at(&reader->file, room, wanted, reader->window_offset + window->len);
    if (count < 0)
        return error_errno(err, "%s", reader->path);
    memset(room + count, 0, SYNTAX_PADDING);
    window->len += (size_t)count;
    reader->holds_end = (size_t)count < wanted;
    return true;
}

/* A file that was being written ends anywhere, or, after a crash of its host, goes on with zeros. */
static bool is_cut_off(const char *at, const char *end)
{
    return *at == '\0' || (end - at < EDGE_SIZE && strcspn(at, " \t\r\n,:[]{}\"") == (size_t)(end - at));
}

static bool fail_syntax(const struct pyjson *reader, struct error *err)
{
    const struct syntax *syntax = &reader->syntax;
    const char *at = syntax->problem_at, *problem = syntax_advice(buffer_str(&reader->window),
                                                                  (size_t)(at - reader->window.data), syntax->problem);

    if (reader->file.size == 0)
        problem = "the file is empty; " PROBABLY_KILLED;
    else if (reader->depth > 0 ? is_cut_off(at, syntax->end) : *at == '\0')
        problem = "the file is cut off here; " PROBABLY_KILLED;
    return fail_at(reader, reader->window_offset + (uint64_t)(at - reader->window.data), problem, err);
}

typedef const char *step_parser(struct pyjson *reader, const char *at, void *result);

static inline bool take_step(struct pyjson *reader, step_parser *parse, void *result, struct error *err)
{
    for (;;) {
        if (reader->window.len || reader->holds_end) {
            const char *text = reader->window.data, *end = text + reader->window.len;

            syntax_reset(&reader->syntax, end);
            reader->at = (size_t)(syntax_skip_space(text + reader->at) - text);
            const char *stop = parse(reader, text + reader->at, result);
            if (reader->holds_end || end - (stop ? stop : reader->syntax.problem_at) > EDGE_SIZE) {
                if (!stop)
                    return fail_syntax(reader, err);
                reader->at = (size_t)(stop - text);
                return true;
            }
        }
        if (!refill(reader, err))
            return false;
    }
}

void pyjson_close(struct pyjson *reader)
{
    if (!reader)
        return;
    text_file_close(&reader->file);
    syntax_free(&reader->syntax);
    buffer_free(&reader->key);
    buffer_free(&reader->window);
    free(reader->path);
    free(reader);
}

struct pyjson *pyjson_open(const char *path, struct error *err)
{
    struct pyjson *reader = xcalloc(1, sizeof *reader);

    reader->path = xstrdup(path);
    if (text_file_open(&reader->file, path, VALUE_SIZE_MAX, err) && refill(reader, err))
        return reader;
    pyjson_close(reader);
    return NULL;
}

static void mark_value(struct pyjson *reader, const char *at)
{
    reader->value_offset = reader->window_offset + (uint64_t)(at - reader->window.data);
}

static const char *parse_opening(struct pyjson *reader, const char *at, void *problem)
{
    mark_value(reader, at);
    return *at == '{' ? at + 1 : syntax_fail(&reader->syntax, at, problem);
}

struct key_step {
    bool follows_member, ends_object;
};

static const char *parse_key(struct pyjson *reader, const char *at, void *context)
{
    struct key_step *step = context;
    struct str key = {0};

    step->ends_object = *at == '}';
    if (step->ends_object)
        return at + 1;
    if (step->follows_member && *at != ',')
        return syntax_fail(&reader->syntax, at, "expected ',' or '}'");
    at = syntax_key(&reader->syntax, step->follows_member ? syntax_skip_space(at + 1) : at, &key);
    reader->key.len = 0;
    buffer_add(&reader->key, key);
    return at;
}

bool pyjson_each_member(struct pyjson *reader, const char *what, member_reader *read, void *context, struct error *err)
{
    char problem[256];

    snprintf(problem, sizeof problem, "%s should be a JSON object", what);
    if (!take_step(reader, parse_opening, problem, err))
        return false;
    reader->depth++;
    for (struct key_step step = {0}; take_step(reader, parse_key, &step, err); step.follows_member = true) {
        if (step.ends_object) {
            reader->depth--;
            return true;
        }
        if (!read(context, reader, buffer_str(&reader->key), err))
            break;
    }
    return false;
}

static const char *parse_value(struct pyjson *reader, const char *at, void *value)
{
    mark_value(reader, at);
    return syntax_value(&reader->syntax, at, reader->depth, value);
}

bool pyjson_read(struct pyjson *reader, struct pyval *value, struct error *err)
{
    return take_step(reader, parse_value, value, err);
}

bool pyjson_try(struct pyjson *reader, object_parser *parse, void *context)
{
    const char *text = reader->window.data;

    syntax_reset(&reader->syntax, text + reader->window.len);
    const char *at = syntax_skip_space(text + reader->at), *stop = parse(context, &reader->syntax, at, reader->depth);
    if (stop) {
        mark_value(reader, at);
        reader->at = (size_t)(stop - text);
    }
    return stop != NULL;
}

static const char *parse_end(struct pyjson *reader, const char *at, void *unused)
{
    (void)unused;
    return at == reader->syntax.end ? at : syntax_fail(&reader->syntax, at, "text follows the end of the JSON");
}

bool pyjson_read_file(const char *path, const char *what, member_reader *read, void *context, struct error *err)
{
    struct pyjson *reader = pyjson_open(path, err);
    bool ok = reader && pyjson_each_member(reader, what, read, context, err) && take_step(reader, parse_end, NULL, err);

    pyjson_close(reader);
    return ok;
}

uint64_t pyjson_offset(const struct pyjson *reader)
{
    return reader->window_offset + reader->at;
}

void pyjson_seek(struct pyjson *reader, uint64_t offset)
{
    if (offset >= reader->window_offset && offset - reader->window_offset < reader->window.len) {
        reader->at = (size_t)(offset - reader->window_offset);
        return;
    }
    reader->window_offset = offset;
    reader->window.len = reader->at = 0;
    reader->holds_end = false;
}

double pyjson_fraction(const struct pyjson *reader)
{
    return pyjson_offset(reader) < reader->file.size ? (double)pyjson_offset(reader) / (double)reader->file.size : 1;
}

bool pyjson_reject(struct pyjson *reader, struct error *err, const char *format, ...)
{
    char problem[512];
    va_list args;

    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    return fail_at(reader, reader->value_offset, problem, err);
}
