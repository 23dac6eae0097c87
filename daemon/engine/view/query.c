#include "engine/view/query.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/scan.h"

void *query_fail(struct query *query, enum query_fault fault, const char *format, ...)
{
    va_list values;

    if (query->fault)
        return NULL;
    query->fault = fault;
    va_start(values, format);
    vsnprintf(query->err.text, sizeof query->err.text, format, values);
    va_end(values);
    return NULL;
}

const char *query_text(const struct query *query, const char *name)
{
    const char *text = json_string_value(json_object_get(query->parameters, name));

    return text ? text : "";
}

bool query_flag(struct query *query, const char *name)
{
    bool flag = false;

    if (!scan_flag(str_from(query_text(query, name)), &flag))
        query_fail(query, FAULT_QUERY, "%s must be true or false", name);
    return flag;
}

int64_t query_number(struct query *query, const char *name, int64_t least, int64_t most, int64_t usual)
{
    const char *text = query_text(query, name);
    char *end;
    int64_t value = strtoll(text, &end, 10);

    if (*text && !*end && value >= least && value <= most)
        return value;
    if (*text)
        query_fail(query, FAULT_QUERY, "%s must be a whole number from %" PRId64 " to %" PRId64, name, least, most);
    return usual;
}

unsigned query_choice(struct query *query, const char *name, const char *const *choices)
{
    const char *text = query_text(query, name);
    struct buffer known = {0};

    for (unsigned i = 0; choices[i]; i++)
        if (!*text || strcmp(text, choices[i]) == 0)
            return i;
    for (size_t i = 0; choices[i]; i++)
        buffer_printf(&known, "%s%s", i ? ", " : "", choices[i]);
    query_fail(query, FAULT_QUERY, "%s must be one of: %s", name, buffer_cstr(&known));
    buffer_free(&known);
    return 0;
}

struct unit_id query_unit(struct query *query, struct unit_id usual)
{
    int64_t step = query_number(query, "step", 0, INT64_MAX, usual.step);

    return (struct unit_id){step, query_number(query, "rank", 0, INT64_MAX, usual.rank)};
}

struct page_range query_page(struct query *query)
{
    size_t offset = (size_t)query_number(query, "offset", 0, INT32_MAX, 0);

    return (struct page_range){offset, (size_t)query_number(query, "limit", 1, PAGE_MAX, PAGE_USUAL)};
}

json_t *json_measure(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *counts_to_json(const char *const *names, const size_t *counts)
{
    json_t *object = json_object();

    for (size_t i = 0; names[i]; i++)
        json_object_set_new(object, names[i], json_integer((json_int_t)counts[i]));
    return object;
}
