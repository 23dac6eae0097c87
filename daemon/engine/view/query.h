/* query.h - one question about a result file, and the makings of its answer. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json_text.h"

/* Whose fault a failure is. */
enum query_fault { FAULT_FILE, FAULT_QUERY, FAULT_ABSENT };

struct query {
    const json_t *parameters; /* An object of strings. */
    struct buffer text;       /* The answer of a route that gives a file and not JSON. */
    enum query_fault fault;
    struct error err;
};

/* Returns false. */
bool query_fail(struct query *query, enum query_fault fault, const char *format, ...) PRINTF_LIKE(3, 4);

/* "" if the parameter is absent. */
const char *query_text(const struct query *query, const char *name);
/* NULL, and a refusal, unless it is absolute. */
const char *query_path(struct query *query, const char *name);
/* `flag` is false if the parameter is absent. */
bool query_flag(struct query *query, const char *name, bool *flag);
/* Leaves `number` as it is if the parameter is absent. */
bool query_number(struct query *query, const char *name, int64_t least, int64_t most, int64_t *number);
/* The index of the parameter's value among `choices`, which ends in NULL; 0 if it is absent. */
bool query_choice(struct query *query, const char *name, const char *const *choices, unsigned *index);

enum { PAGE_USUAL = 100, PAGE_MAX = 10000 };

struct page {
    size_t offset, limit;
};

bool query_page(struct query *query, struct page *page);

/* null unless it is finite. */
json_t *json_measure(double number);
/* Compact, with reals to 7 digits: they are measures to draw, and exact values travel as text. */
void buffer_add_json(struct buffer *out, const json_t *json);
