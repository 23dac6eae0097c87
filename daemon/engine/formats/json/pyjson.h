/* pyjson.h - reads the JSON that Python's json.dump writes, bare NaN and Infinity included.
 *
 * A file is read through a small window, one value at a time, so memory follows the largest value
 * that is asked for and not the file. Errors name the file, the line and the column.
 */
#pragma once

#include "base/error.h"
#include "engine/formats/json/pyval.h"

struct pyjson;

struct pyjson *pyjson_open(const char *path, struct error *err);
void pyjson_close(struct pyjson *reader);

/* Steps into an object. `what` names it in the error if something else is there. */
bool pyjson_enter(struct pyjson *reader, const char *what, struct error *err);

enum pyjson_step { PYJSON_FAILED, PYJSON_KEY, PYJSON_END };
/* The next key of the innermost entered object; PYJSON_END steps out of it. The key lasts until the
 * next call of this function. Read its value, or enter it, before that call. */
enum pyjson_step pyjson_next_key(struct pyjson *reader, struct str *key, struct error *err);

/* Reads a whole value, which lasts until the next call on the reader. */
bool pyjson_read(struct pyjson *reader, struct pyval *value, struct error *err);
/* Offers the next value to a parser of objects that may decline it, as it must if the object goes on past the window.
 * The parser returns where the object ends, or NULL. Then this returns false, and the value is still to be read. */
struct syntax;
typedef const char *object_parser(void *context, struct syntax *syntax, const char *at, unsigned depth);
bool pyjson_try(struct pyjson *reader, object_parser *parse, void *context);
/* Checks that only white space is left. */
bool pyjson_finish(struct pyjson *reader, struct error *err);

/* The reader's place in the file. Seeking back to where a value was read allows reading it again. */
uint64_t pyjson_offset(const struct pyjson *reader);
void pyjson_seek(struct pyjson *reader, uint64_t offset);
/* How much of the file is read, from 0 to 1. */
double pyjson_fraction(const struct pyjson *reader);

/* Fails with "<file>: line L, column C: <message>" for the start of the last value. */
bool pyjson_reject(struct pyjson *reader, struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);
