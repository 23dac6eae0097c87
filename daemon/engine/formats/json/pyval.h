/* pyval.h - a JSON value as Python holds it, and Python's ways of printing one.
 *
 * Dumps are written by Python and results quote them as Python would, so 2 and 2.0 are different
 * values, integers have any size, and NaN is a number. All zeros is None. Strings are valid UTF-8.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_writer.h"
#include "base/str.h"

/* The dumper stops at 400 levels inside a call; the rest is for what encloses the call. */
enum { PYJSON_DEPTH_MAX = 404 };

enum pyval_kind { PY_NONE, PY_BOOL, PY_INT, PY_BIG_INT, PY_FLOAT, PY_STR, PY_LIST, PY_DICT };

struct pyval {
    enum pyval_kind kind;
    uint32_t count; /* Of the text's bytes, the items or the members. */
    union {
        int64_t integer; /* PY_INT; 0 or 1 for PY_BOOL. */
        double number;
        const char *text; /* PY_STR, and the digits of PY_BIG_INT. */
        const struct pyval *items;
        const struct pymember *members; /* In file order; keys are unique. */
    };
};

struct pymember {
    struct str key;
    struct pyval value;
};

static inline struct pyval pyval_from_str(struct str text)
{
    return (struct pyval){.kind = PY_STR, .count = (uint32_t)text.len, .text = text.data};
}

static inline struct pyval pyval_from_double(double number)
{
    return (struct pyval){.kind = PY_FLOAT, .number = number};
}

/* The functions below take NULL for an absent value, which acts as None. */

/* Empty unless it is a string. */
static inline struct str pyval_str(const struct pyval *value)
{
    return value && value->kind == PY_STR ? (struct str){value->text, value->count} : (struct str){0};
}

/* False unless it is an integer or a float. A boolean is neither. */
bool pyval_number(const struct pyval *value, double *number);
/* The same, but a string that reads as a number ("3", "-inf", "Nan") counts too. */
bool pyval_loose_number(const struct pyval *value, double *number);

/* NULL unless it is a dict with that key. Linear in the number of members. */
const struct pyval *pyval_get(const struct pyval *dict, struct str key);

struct pyval pyval_copy(struct arena *arena, const struct pyval *value);

/* As str(), repr() and json.dumps(), the last with bare NaN and Infinity. */
void pyval_add_text(struct buffer *out, const struct pyval *value);
void pyval_add_repr(struct buffer *out, const struct pyval *value);
void pyval_add_json(struct buffer *out, const struct pyval *value);
void json_put_pyval(struct json_writer *json, const char *key, const struct pyval *value);
