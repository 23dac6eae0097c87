/* visdb_record.h - SQLite's encodings of integers and rows (sqlite.org/fileformat2.html, 1.6 and 2.1). */
#pragma once

#include "base/str.h"

enum { VARINT_MAX = 9 };

size_t varint_size(uint64_t number);
size_t varint_write_long(unsigned char *out, uint64_t number);
size_t varint_read_long(const unsigned char *bytes, uint64_t *number);

/* Both return the number of bytes. Most numbers take one or two. */
static inline size_t varint_write(unsigned char *out, uint64_t number)
{
    if (number < 0x80) {
        out[0] = (unsigned char)number;
        return 1;
    }
    if (number >= 0x4000)
        return varint_write_long(out, number);
    out[0] = (unsigned char)(number >> 7 | 0x80);
    out[1] = number & 0x7f;
    return 2;
}

static inline size_t varint_read(const unsigned char *bytes, uint64_t *number)
{
    *number = bytes[0];
    return bytes[0] < 0x80 ? 1 : varint_read_long(bytes, number);
}

static inline void big_endian_write(unsigned char *out, uint64_t number, size_t size)
{
    for (; size > 0; number >>= 8)
        out[--size] = (unsigned char)number;
}

static inline size_t big_endian_read(const unsigned char *bytes, size_t size)
{
    size_t number = 0;

    while (size--)
        number = number << 8 | *bytes++;
    return number;
}

enum field_kind { FIELD_NULL, FIELD_INTEGER, FIELD_REAL, FIELD_TEXT };

/* All zeros is NULL. */
struct field {
    enum field_kind kind;
    union {
        int64_t integer;
        double real;
        struct str text;
    };
};

static inline struct field field_integer(int64_t integer)
{
    return (struct field){.kind = FIELD_INTEGER, .integer = integer};
}

static inline struct field field_text(struct str text)
{
    return (struct field){.kind = FIELD_TEXT, .text = text};
}

enum { RECORD_FIELDS_MAX = 24 };

/* A row that is measured but not yet copied, so that it can go straight into its page. */
struct record {
    const struct field *fields;
    size_t count, header_size, size;
    unsigned char header[1 + RECORD_FIELDS_MAX * VARINT_MAX];
};

void record_init(struct record *record, const struct field *fields, size_t count);
/* Writes record->size bytes. */
void record_write(const struct record *record, unsigned char *out);
