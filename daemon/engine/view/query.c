#include "engine/view/query.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/scan.h"

bool query_fail(struct query *query, enum query_fault fault, const char *format, ...)
{
    va_list values;

    query->fault = fault;
    va_start(values, format);
    vsnprintf(query->err.text, sizeof query->err.text, format, values);
    va_end(values);
    return false;
}

const char *query_text(const struct query *query, const char *name)
{
    const char *text = json_string_value(json_object_get(query->parameters, name));

    return text ? text : "";
}

const char *query_path(struct query *query, const char *name)
{
    const char *path = query_text(query, name);

    return path[0] == '/' || query_fail(query, FAULT_QUERY, "%s must be an absolute path", name) ? path : NULL;
}

bool query_flag(struct query *query, const char *name, bool *flag)
{
    return scan_flag(str_from(query_text(query, name)), flag) ||
           query_fail(query, FAULT_QUERY, "%s must be true or false", name);
}

bool query_number(struct query *query, const char *name, int64_t least, int64_t most, int64_t *number)
{
    const char *text = query_text(query, name);
    char *end;

    if (!*text)
        return true;
    int64_t value = strtoll(text, &end, 10);
    if (*end || value < least || value > most)
        return query_fail(query, FAULT_QUERY, "%s must be a whole number from %" PRId64 " to %" PRId64, name, least,
                          most);
    *number = value;
    return true;
}

bool query_choice(struct query *query, const char *name, const char *const *choices, unsigned *index)
{
    const char *text = query_text(query, name);
    struct buffer known = {0};

    for (*index = 0; choices[*index]; ++*index) {
        if (!*text || strcmp(text, choices[*index]) == 0)
            return true;
    }
    for (size_t i = 0; choices[i]; i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", choices[i]);
    query_fail(query, FAULT_QUERY, "%s must be one of: %s", name, buffer_cstr(&known));
    buffer_free(&known);
    return false;
}

bool query_page(struct query *query, struct page *page)
{
    int64_t offset = 0, limit = PAGE_USUAL;
    bool ok = query_number(query, "offset", 0, INT32_MAX, &offset) && query_number(query, "limit", 1, PAGE_MAX, &limit);

    *page = (struct page){(size_t)offset, (size_t)limit};
    return ok;
}

json_t *json_measure(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static int add_piece(const char *piece, size_t size, void *out)
{
    buffer_add_bytes(out, piece, size);
    return 0;
}

void buffer_add_json(struct buffer *out, const json_t *json)
{
    json_dump_callback(json, add_piece, out, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
}
