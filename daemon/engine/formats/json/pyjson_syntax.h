/* pyjson_syntax.h - the grammar behind pyjson.h, on text in memory.
 *
 * The text must be followed by SYNTAX_PADDING zero bytes. They end every scan, so the loops need no
 * bounds check and can load eight bytes at a time.
 */
#pragma once

#include "base/alloc.h"
#include "engine/formats/json/pyval.h"

enum { SYNTAX_PADDING = 16 };

struct syntax {
    const char *end;
    struct arena arena; /* Holds lists, dicts and unescaped strings. Other strings point into the text. */
    const char *problem, *problem_at;

    /* The unfinished lists and dicts, innermost last. */
    VECTOR(struct pyval) items;
    VECTOR(struct pymember) members;
    struct buffer unescaped;
};

/* Forgets the values of earlier calls, and starts on a text that ends at `end`. */
void syntax_reset(struct syntax *syntax, const char *end);
void syntax_free(struct syntax *syntax);

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

static inline uint64_t load_word(const char *at)
{
    uint64_t word;

    memcpy(&word, at, sizeof word);
    return word;
}

static inline const char *syntax_skip_space(const char *at)
{
    while ((unsigned char)*at <= ' ') {
        if (*at != ' ' && *at != '\n' && *at != '\r' && *at != '\t')
            break;
        /* A third of a dump is indentation. */
        uint64_t others = load_word(++at) ^ EACH_BYTE(' ');
        at += others ? __builtin_ctzll(others) / 8 : 8;
    }
    return at;
}

/* These start at a token and return where it ends; or NULL, with the problem set. */
const char *syntax_value(struct syntax *syntax, const char *at, unsigned depth, struct pyval *value);
/* A key with its colon and the space after that. */
const char *syntax_key(struct syntax *syntax, const char *at, struct str *key);
const char *syntax_fail(struct syntax *syntax, const char *at, const char *problem);

/* The advice for a syntax error at that offset, if a person typed something there that JSON lacks. Else `problem`. */
const char *syntax_advice(struct str text, size_t offset, const char *problem);
