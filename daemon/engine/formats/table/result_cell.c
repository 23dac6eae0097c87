#include "engine/formats/table/result_cell.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/number.h"
#include "base/scan.h"
#include "base/utf8.h"

struct str cell_trim(struct str text)
{
    const struct str no_break_space = STR("\xc2\xa0");

    for (text = scan_trim(text); str_ends_with(text, no_break_space); text = scan_trim(text))
        text.len -= no_break_space.len;
    while (scan_prefix(&text, no_break_space))
        text = scan_trim(text);
    return text;
}

bool cell_is(struct str text, struct str word)
{
    text = cell_trim(text);
    return text.len == word.len && strncasecmp(text.data, word.data, word.len) == 0;
}

bool cell_is_lost(struct str text)
{
    text = cell_trim(text);
    if (str_starts_with(text, STR("Err:")))
        return str_is_digits(str_skip(text, 4));
    return str_starts_with(text, STR("#")) &&
           (str_ends_with(text, STR("?")) || str_ends_with(text, STR("!")) || str_ends_with(text, STR("##")));
}

bool cell_add_plain(struct buffer *out, struct str text, char delimiter, struct error *err)
{
    uint32_t code;

    text = cell_trim(text);
    for (size_t at = 0, length; at < text.len; at += length) {
        if (!(length = utf8_decode(str_skip(text, at), &code)))
            return error_set(err, "a cell is not UTF-8; save the file as \"CSV UTF-8\" or as a workbook");
        if (!delimiter || code != '\'' || (at && text.data[at - 1] != ';') || !starts_a_formula(str_skip(text, at + 1)))
            buffer_add(out, str_slice(text, at, at + length));
    }
    return true;
}

/* Whether the only comma could as well part thousands as mark decimals: 1,234 but not 0,234 or 1,23. */
static bool is_ambiguous(struct str number)
{
    size_t comma = str_find(number, STR(","));

    return comma <= 3 && number.data[0] != '0' && str_is_digits(str_slice(number, 0, comma)) &&
           number.len == comma + 4 && str_is_digits(str_skip(number, comma + 1));
}

/* Of "," and ".", the last one marks the decimals, unless it occurs twice. Returns the length, or 0 if the text
 * is not made of a number's characters. */
static size_t drop_locale(char *out, struct str text)
{
    size_t length = 0, mark = SIZE_MAX;

    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] == ',' || text.data[i] == '.')
            mark = i;
    if (mark != SIZE_MAX && memchr(text.data, text.data[mark], mark)) {
        if (text.len - mark != 4)
            return 0;
        mark = SIZE_MAX;
    }
    for (size_t i = 0; i < text.len; i++) {
        if (!text.data[i] || !strchr("0123456789+-eE,.", text.data[i]))
            return 0;
        if (text.data[i] != ',' && text.data[i] != '.')
            out[length++] = text.data[i];
        else if (i == mark)
            out[length++] = '.';
    }
    return length;
}

/* Takes off a minus in any of the forms that spreadsheets print: -1, −1, (1), 1-. */
static bool take_minus(struct str *number)
{
    static const struct {
        struct str before, after;
    } forms[] = {{STR_INIT("-"), STR_INIT("")},
                 {STR_INIT("−"), STR_INIT("")},
                 {STR_INIT("("), STR_INIT(")")},
                 {STR_INIT(""), STR_INIT("-")}};

    for (size_t i = 0; i < ARRAY_LEN(forms); i++) {
        if (str_starts_with(*number, forms[i].before) && str_ends_with(*number, forms[i].after)) {
            *number = str_slice(*number, forms[i].before.len, number->len - forms[i].after.len);
            return true;
        }
    }
    return false;
}

/* Multiplying by 100 would disturb the last digit. */
static double times_hundred(double number)
{
    char text[NUMBER_TEXT_MAX];
    int length = snprintf(text, sizeof text, "%.15g", number * 100);

    double_parse(text, text + length, &number);
    return number;
}

/* "True" or "False", which a spreadsheet saves in capitals and in its own language, or NULL. */
static const char *truth_of(struct str text)
{
    static const char *const words[][2] = {{"WAHR", "FALSCH"},      {"VRAI", "FAUX"},    {"VERDADERO", "FALSO"},
                                           {"VERDADEIRO", "FALSO"}, {"VERO", "FALSO"},   {"WAAR", "ONWAAR"},
                                           {"SANT", "FALSKT"},      {"SAND", "FALSK"},   {"SANN", "USANN"},
                                           {"TOSI", "EPÄTOSI"},     {"PRAWDA", "FAŁSZ"}, {"PRAVDA", "NEPRAVDA"},
                                           {"IGAZ", "HAMIS"},       {"DOĞRU", "YANLIŞ"}, {"ИСТИНА", "ЛОЖЬ"}};

    if (cell_is(text, STR("true")) || cell_is(text, STR("false")))
        return text.len == 4 ? "True" : "False";
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        for (size_t is_false = 0; is_false < 2; is_false++)
            if (str_equal(text, str_from(words[i][is_false])))
                return is_false ? "False" : "True";
    return NULL;
}

bool cell_add_value(struct buffer *out, struct str text, char delimiter, bool is_percentage, struct error *err)
{
    text = cell_trim(text);
    bool has_percent = str_ends_with(text, STR("%"));
    struct str spelled = cell_trim(str_slice(text, 0, text.len - has_percent));
    size_t sign = take_minus(&spelled);
    char digits[2 * NUMBER_TEXT_MAX] = "-";
    size_t length = spelled.len < sizeof digits ? drop_locale(digits + sign, spelled) : 0;
    struct str plain = {digits, length ? sign + length : 0};
    double number;

    if (!plain.len || double_parse(digits, digits + plain.len, &number) != digits + plain.len) {
        const char *truth = truth_of(text);
        return cell_add_plain(out, truth ? str_from(truth) : text, delimiter, err);
    }
    /* Spreadsheets write semicolons exactly where the comma is taken for decimals. */
    if (delimiter != ';' && is_ambiguous(spelled))
        return error_set(err,
                         "\"%.*s\" can be read as two numbers; save the file without thousands separators and "
                         "with a decimal point",
                         STR_ARG(text));
    if (is_percentage && !has_percent && !delimiter && number != 0 && isfinite(number)) {
        number = times_hundred(number);
        has_percent = true;
    }
    if (!has_percent && str_is_digits(str_skip(plain, digits[0] == '-')))
        buffer_add(out, plain);
    else
        buffer_add_double(out, number);
    if (has_percent)
        buffer_add_char(out, '%');
    return true;
}

bool cell_add_statistic(struct buffer *out, struct str text, char delimiter, struct error *err)
{
    bool is_respelled = str_contains(text, STR(",")) || str_contains(text, STR("(")) || str_ends_with(text, STR("-"));

    if (is_respelled && (!delimiter || delimiter == ','))
        return cell_add_plain(out, text, delimiter, err);
    return cell_add_value(out, text, delimiter, false, err);
}
