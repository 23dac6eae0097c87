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

/* Must read the member's value. The key lasts until another key is read. */
typedef bool member_reader(void *context, struct pyjson *reader, struct str key, struct error *err);
/* Goes through the object that comes next. `what` names it in the error if something else is there. */
bool pyjson_each_member(struct pyjson *reader, const char *what, member_reader *read, void *context, struct error *err);
/* The same for a file that is one object. */
bool pyjson_read_file(const char *path, const char *what, member_reader *read, void *context, struct error *err);

/* Reads a whole value, which lasts until the next call on the reader. */
bool pyjson_read(struct pyjson *reader, struct pyval *value, struct error *err);
/* Offers a member's value to a parser of objects that may decline it, as it must if the object goes on past the window.
 * The parser returns where the object ends, or NULL. Then this returns false, and the value is still to be read. */
struct syntax;
typedef const char *object_parser(void *context, struct syntax *syntax, const char *at, unsigned depth);
bool pyjson_try(struct pyjson *reader, object_parser *parse, void *context);

/* The reader's place in the file. Seeking back to where a value was read allows reading it again. */
uint64_t pyjson_offset(const struct pyjson *reader);
void pyjson_seek(struct pyjson *reader, uint64_t offset);
/* How much of the file is read, from 0 to 1. */
double pyjson_fraction(const struct pyjson *reader);

/* Fails with "<file>: line L, column C: <message>" for the start of the last value. */
bool pyjson_reject(struct pyjson *reader, struct error *err, const char *format, ...) PRINTF_LIKE(3, 4);
