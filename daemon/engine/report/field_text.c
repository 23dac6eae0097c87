#include "engine/report/field_text.h"

#include <math.h>

#include "base/number.h"

enum { DECIMALS_KEPT = 6, DIGITS_MAX = 20, SCALE = 1000000 };

/* As "%.6f" does for a number that is not negative. Only what lies near a tie is left to printf. */
static void add_rounded(struct buffer *out, double number)
{
    double scaled = number * SCALE;

    if (scaled >= 1e12 || fabs(scaled - (double)(int64_t)scaled - 0.5) < 1e-3) {
        buffer_printf(out, "%.*f", DECIMALS_KEPT, number);
        return;
    }
    int64_t millionths = llrint(scaled);
    buffer_add_int(out, millionths / SCALE);
    size_t point = out->len;
    buffer_add_int(out, SCALE + millionths % SCALE);
    out->data[point] = '.';
}

/* Rounds what follows `start`, if that is a long decimal with an optional percent sign. */
static void round_long_decimal(struct buffer *out, size_t start)
{
    struct str text = str_skip(buffer_str(out), start);
    double number;

    if (text.len <= DECIMALS_KEPT + 2 || text.data[0] > '9')
        return;
    bool is_percent = text.data[text.len - 1] == '%';
    text.len -= is_percent;
    struct str decimals = text, whole = str_pop_first(&decimals);
    if (whole.len > DIGITS_MAX || decimals.len <= DECIMALS_KEPT || decimals.len > DIGITS_MAX || !str_is_digits(whole) ||
        !str_is_digits(decimals) || !double_parse(text.data, text.data + text.len, &number))
        return;
    out->len = start;
    add_rounded(out, number);
    if (is_percent)
        buffer_add_char(out, '%');
}

void field_add_string(struct buffer *out, struct str text)
{
    size_t start = out->len;

    if (text.len == 0)
        return;
    /* Escaping neither makes nor breaks a quote or a None, so it can come first. */
    buffer_add_json_escaped(out, text);
    char *end = out->data + out->len, *kept = memchr(out->data + start, '\'', out->len - start);
    if (kept) {
        for (const char *byte = kept; byte < end; byte++) {
            if (*byte != '\'')
                *kept++ = *byte;
        }
        end = kept;
        out->len = (size_t)(end - out->data);
    }
    const struct str none = STR("None"), null = STR("null");
    for (char *at = out->data + start; (at = memchr(at, 'N', (size_t)(end - at))); at++) {
        if (str_starts_with((struct str){at, (size_t)(end - at)}, none))
            memcpy(at, null.data, null.len);
    }
    round_long_decimal(out, start);
}

void field_add_value(struct buffer *out, const struct pyval *value)
{
    if (value->kind == PY_FLOAT) {
        buffer_add_double(out, value->number);
    } else if (value->kind == PY_NONE) {
        buffer_add(out, STR("null"));
    } else if (value->kind == PY_STR) {
        field_add_string(out, pyval_str(value));
    } else if (value->kind == PY_LIST || value->kind == PY_DICT) {
        struct buffer text = {0};

        pyval_add_text(&text, value);
        buffer_add_json_escaped(out, buffer_str(&text));
        buffer_free(&text);
    } else {
        pyval_add_text(out, value);
    }
}

void field_add_cell(struct buffer *out, const struct cell *cell)
{
    size_t start = out->len;

    /* Most percentages have more than six decimals, and rounding them needs no shortest digits first. */
    if (cell->kind == CELL_PERCENT && cell->number >= 1e-4 && cell->number < SCALE &&
        (double)llrint(cell->number * SCALE) / SCALE != cell->number) {
        add_rounded(out, cell->number);
        buffer_add_char(out, '%');
        return;
    }
    cell_add_text(out, cell);
    if (cell->kind == CELL_PERCENT)
        round_long_decimal(out, start);
}
