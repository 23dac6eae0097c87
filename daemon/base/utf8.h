/* utf8.h - decoding, encoding and repairing UTF-8. */
#pragma once

#include "base/buffer.h"
#include "base/str.h"

enum { UTF8_REPLACEMENT = 0xfffd };

/* Decodes the character at the start of `text`. Returns its length, or 0 if it is not valid. */
size_t utf8_decode(struct str text, uint32_t *code_point);
void utf8_encode(struct buffer *out, uint32_t code_point);

/* Appends the text with U+FFFD for each invalid byte. File names need this before they enter JSON. */
void utf8_repair(struct buffer *out, struct str text);

/* The text without a leading byte-order mark. */
struct str utf8_skip_bom(struct str text);
