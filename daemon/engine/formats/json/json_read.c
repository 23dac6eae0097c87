#include "engine/formats/json/json_read.h"

#include <math.h>

#include "base/scan.h"

const char *json_text_begin(struct syntax *syntax, struct buffer *text)
{
    memset(buffer_reserve(text, SYNTAX_PADDING), 0, SYNTAX_PADDING);
    syntax_reset(syntax, text->data + text->len);
    return syntax_skip_space(text->data);
}

bool json_text_failure(const struct syntax *syntax, const struct buffer *text, struct error *err)
{
    struct str before = {text->data, MIN((size_t)(syntax->problem_at - text->data), text->len)};
    const char *problem = syntax_advice(buffer_str(text), before.len, syntax->problem);

    if (!scan_trim(str_skip(buffer_str(text), before.len)).len) {
        before.len = before.len ? (size_t)(scan_trim(before).data - text->data) + scan_trim(before).len : 0;
        problem = before.len ? "the file is cut off here" : "the file is empty";
    }
    size_t line_start = str_find_last(before, STR("\n")) + 1; /* STR_NOT_FOUND wraps to 0. */
    return error_set(err, "line %zu, column %zu: %s", scan_line_number(before, before.len), before.len - line_start + 1,
                     problem);
}

bool json_text_parse(struct syntax *syntax, struct buffer *text, struct pyval *value, struct error *err)
{
    const char *at = syntax_value(syntax, json_text_begin(syntax, text), 0, value);

    if (at && (at = syntax_skip_space(at)) != syntax->end)
        at = syntax_fail(syntax, at, "text follows the end of the JSON document");
    return at || json_text_failure(syntax, text, err);
}

static const struct pyval *present(const struct pyval *object, const char *key)
{
    const struct pyval *value = pyval_get(object, str_from(key));

    return value && value->kind != PY_NONE ? value : NULL;
}

bool json_require(const struct pyval *object, const char *key, struct error *err)
{
    return present(object, key) || error_set(err, "\"%s\" is missing", key);
}

bool json_get_number(const struct pyval *object, const char *key, double *number, struct error *err)
{
    const struct pyval *value = present(object, key);

    return !value || (pyval_loose_number(value, number) && isfinite(*number)) ||
           error_set(err, "\"%s\" must be a finite number", key);
}

bool json_get_amount(const struct pyval *object, const char *key, double *amount, struct error *err)
{
    return json_get_number(object, key, amount, err) &&
           (*amount >= 0 || error_set(err, "\"%s\" must not be negative", key));
}

bool json_get_count(const struct pyval *object, const char *key, int64_t *count, struct error *err)
{
    const struct pyval *value = present(object, key);
    double number;

    if (!value)
        return true;
    if (!pyval_loose_number(value, &number) || !(number >= 0 && number < 0x1p53) || number != floor(number))
        return error_set(err, "\"%s\" must be a whole number from 0 to 2^53", key);
    *count = (int64_t)number;
    return true;
}

bool json_get_text(const struct pyval *object, const char *key, struct str *text, struct error *err)
{
    const struct pyval *value = present(object, key);

    if (!value)
        return true;
    if (value->kind != PY_STR)
        return error_set(err, "\"%s\" must be a string", key);
    *text = scan_trim(pyval_str(value));
    return true;
}

bool json_each(const struct pyval *object, const char *key, json_visitor *visit, void *context, struct error *err)
{
    const struct pyval *list = present(object, key);

    if (list && list->kind != PY_LIST)
        return error_set(err, "\"%s\" must be a list", key);
    for (size_t i = 0; list && i < list->count; i++) {
        if (list->items[i].kind != PY_DICT)
            return error_set(err, "%s[%zu] must be an object", key, i);
        if (!visit(context, &list->items[i], err))
            return error_prefix(err, "%s[%zu]", key, i);
    }
    return true;
}
