/* json_read.h - reads cluster files and benchmark results.
 *
 * It uses the dumps' parser: Python writes these files too, and a large cluster's file has tens of megabytes.
 */
#pragma once

#include "base/error.h"
#include "engine/formats/json/pyjson_syntax.h"

/* Prepares `syntax` for the text, which must not change afterwards. Returns where its first value starts. */
const char *json_text_begin(struct syntax *syntax, struct buffer *text);
/* "line L, column C: <the parser's problem>". Returns false. */
bool json_text_failure(const struct syntax *syntax, const struct buffer *text, struct error *err);
/* A text that is one value. The value lasts as long as both `syntax` and the text. */
bool json_text_parse(struct syntax *syntax, struct buffer *text, struct pyval *value, struct error *err);

/* The readers of an object's members leave the result alone if the member is absent or null. Numbers may be strings.
 * Errors name the key. */
bool json_get_number(const struct pyval *object, const char *key, double *number, struct error *err);
bool json_get_amount(const struct pyval *object, const char *key, double *amount, struct error *err); /* From 0. */
bool json_get_count(const struct pyval *object, const char *key, int64_t *count, struct error *err);
bool json_get_text(const struct pyval *object, const char *key, struct str *text, struct error *err);
/* Visits a list of objects, and puts "key[index]" before an error. */
typedef bool json_visitor(void *context, const struct pyval *item, struct error *err);
bool json_each(const struct pyval *object, const char *key, json_visitor *visit, void *context, struct error *err);
/* Fails if the member is absent or null. */
bool json_require(const struct pyval *object, const char *key, struct error *err);
