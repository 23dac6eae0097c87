/* json_io.h - JSON in and out, for cluster files and benchmark results.
 *
 * Reading uses the dumps' parser: Python writes these files too, and a large cluster's file has tens of megabytes.
 * Writing puts each device or link on a line of its own, since people edit the result.
 */
#pragma once

#include "base/error.h"
#include "engine/dump/pyjson_syntax.h"

/* Prepares `syntax` for the text, which must not change afterwards. Returns where its first value starts. */
const char *json_text_begin(struct syntax *syntax, struct buffer *text);
/* "line L, column C: <the parser's problem>". Returns false. */
bool json_text_failure(const struct syntax *syntax, const struct buffer *text, struct error *err);
/* A text that is one value. The value lasts as long as both `syntax` and the text. */
bool json_text_parse(struct syntax *syntax, struct buffer *text, struct pyval *value, struct error *err);

/* The readers of an object's members leave the result alone if the member is absent or null. Numbers may be strings.
 * Errors name the key. */
bool json_get_number(const struct pyval *object, const char *key, double *number, struct error *err);
bool json_get_count(const struct pyval *object, const char *key, int64_t *count, struct error *err);
bool json_get_text(const struct pyval *object, const char *key, struct str *text, struct error *err);
/* Gives an empty list for an absent one. Every item must be an object. */
bool json_get_objects(const struct pyval *object, const char *key, struct pyval *list, struct error *err);
/* Fails if the member is absent or null. */
bool json_require(const struct pyval *object, const char *key, struct error *err);

/* Start with all zeros and `out`. Each `key` is NULL inside a list. */
struct json_writer {
    struct buffer *out;
    unsigned depth, one_line_depth;
    bool has_items, has_key;
};

enum json_layout { JSON_LINES, JSON_ONE_LINE };

/* `bracket` is one of []{}. Closing the outermost ends the line. */
void json_open(struct json_writer *writer, const char *key, char bracket, enum json_layout layout);
void json_close(struct json_writer *writer, char bracket);

/* For a key from outside. The value follows, with NULL for its key. */
void json_put_key(struct json_writer *writer, struct str key);
void json_put_text(struct json_writer *writer, const char *key, struct str text);
void json_put_number(struct json_writer *writer, const char *key, double number);
void json_put_bool(struct json_writer *writer, const char *key, bool truth);
void json_put_member(struct json_writer *writer, const struct pymember *member);
