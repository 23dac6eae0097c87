#include "engine/report/visdb_record.h"
#include "base/macros.h"

#include <assert.h>

enum { TYPE_NULL = 0, TYPE_INT48 = 5, TYPE_INT64 = 6, TYPE_REAL = 7, TYPE_ZERO = 8, TYPE_TEXT = 13 };

size_t varint_size(uint64_t number)
{
    return number >> 56 ? VARINT_MAX : (size_t)(70 - __builtin_clzll(number | 1)) / 7;
}

size_t varint_write_long(unsigned char *out, uint64_t number)
{
    size_t size = varint_size(number), at = size - 1;
    /* The ninth byte holds eight bits, every other seven. */
    out[at] = (unsigned char)(size == VARINT_MAX ? number : number & 0x7f);
    for (number >>= size == VARINT_MAX ? 8 : 7; at > 0; number >>= 7)
        out[--at] = (unsigned char)(number | 0x80);
    return size;
}

size_t varint_read_long(const unsigned char *bytes, uint64_t *number)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < VARINT_MAX - 1; i++) {
        sum = sum << 7 | (bytes[i] & 0x7f);
        if (bytes[i] < 0x80) {
            *number = sum;
            return i + 1;
        }
    }
    *number = sum << 8 | bytes[VARINT_MAX - 1];
    return VARINT_MAX;
}

/* 0 and 1 take no bytes, and there are no integers of 5 or 7. */
static size_t integer_size(int64_t integer)
{
    static const unsigned char sizes[] = {1, 2, 3, 4, 6, 6, 8, 8};

    return integer == 0 || integer == 1 ? 0 : sizes[(63 - __builtin_clrsbll(integer)) / 8];
}

/* Returns the field's serial type, and adds its size to the total. */
static uint64_t measure(const struct field *field, size_t *total)
{
    size_t size;

    switch (field->kind) {
    case FIELD_TEXT:
        *total += field->text.len;
        return TYPE_TEXT + 2 * field->text.len;
    case FIELD_REAL:
        *total += sizeof field->real;
        return TYPE_REAL;
    case FIELD_INTEGER:
        size = integer_size(field->integer);
        *total += size;
        if (size == 0)
            return TYPE_ZERO + (uint64_t)field->integer;
        return size == 8 ? TYPE_INT64 : MIN(size, TYPE_INT48);
    default:
        return TYPE_NULL;
    }
}

void record_init(struct record *record, const struct field *fields, size_t count)
{
    size_t header_size = 1, body_size = 0;

    assert(count <= RECORD_FIELDS_MAX);
    for (size_t i = 0; i < count; i++)
        header_size += varint_write(record->header + header_size, measure(&fields[i], &body_size));
    /* Five bytes describe a text of 16 GiB, so the header's own size always takes one. */
    assert(header_size < 0x80);
    record->header[0] = (unsigned char)header_size;
    record->fields = fields;
    record->count = count;
    record->header_size = header_size;
    record->size = header_size + body_size;
}

void record_write(const struct record *record, unsigned char *out)
{
    out = mempcpy(out, record->header, record->header_size);
    for (const struct field *field = record->fields; field < record->fields + record->count; field++) {
        if (field->kind == FIELD_TEXT && field->text.len) {
            out = mempcpy(out, field->text.data, field->text.len);
        } else if (field->kind == FIELD_INTEGER || field->kind == FIELD_REAL) {
            size_t size = field->kind == FIELD_REAL ? sizeof field->real : integer_size(field->integer);
            big_endian_write(out, (uint64_t)field->integer, size); /* Of a real, these are its bits. */
            out += size;
        }
    }
}
