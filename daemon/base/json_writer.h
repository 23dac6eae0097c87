/* json_writer.h - appends JSON to a buffer, in the layouts of Python's json.dump. It allocates nothing else.
 *
 *     struct json_writer json = {.out = &buffer, .indent = 2};
 *
 *     json_open(&json, NULL, '{');
 *     json_put_text(&json, "name", name);
 *     json_open_line(&json, "ranks", '[');
 *     json_put_int(&json, NULL, 3);
 *     json_close(&json, ']');
 *     json_close(&json, '}');
 *
 * Each `key` is NULL for the outermost value, in a list, and after json_put_key. To write a piece for
 * json_put_encoded, start a writer at the `depth` at which the piece will stand.
 */
#pragma once

#include "base/buffer.h"

struct json_writer {
    struct buffer *out;
    unsigned indent; /* The spaces for each level, with an item to a line. With 0, all is on one line. */
    unsigned depth;
    bool tight;     /* No space follows a comma or a colon. */
    bool ends_line; /* A newline follows the outermost bracket. */
    bool ascii;     /* Other characters become \u escapes. */

    /* The writer's own; they start as zero. */
    enum { JSON_AT_VALUE, JSON_AT_FIRST_ITEM, JSON_AT_NEXT_ITEM } position;
    unsigned line_depth; /* Of the outermost open json_open_line. */
};

/* For a key that is not a C string. The next value belongs to it. */
void json_put_key(struct json_writer *json, struct str key);
/* Writes what precedes a value. The caller appends exactly one value to the buffer that is returned. */
struct buffer *json_begin_value(struct json_writer *json, const char *key);

/* `bracket` is one of []{}. The second form keeps all that it holds on one line, whatever the indent. */
void json_open(struct json_writer *json, const char *key, char bracket);
void json_open_line(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);

/* Of any bytes, with U+FFFD for those that are not UTF-8. */
void json_put_text(struct json_writer *json, const char *key, struct str text);
void json_put_int(struct json_writer *json, const char *key, int64_t number);
/* As Python writes a float: 1.0, 1e-05, and bare NaN, Infinity and -Infinity. */
void json_put_double(struct json_writer *json, const char *key, double number);
/* For any reader: 1.0 is written 1, and NaN, Infinity and -Infinity are strings. */
void json_put_number(struct json_writer *json, const char *key, double number);
void json_put_bool(struct json_writer *json, const char *key, bool truth);
void json_put_null(struct json_writer *json, const char *key);
/* Splices in text that is JSON already: a value or, with no key, some items or members. */
void json_put_encoded(struct json_writer *json, const char *key, struct str encoded);
