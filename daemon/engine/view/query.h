/* query.h - one question about a result file, and what its answer is made with. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/json_text.h"
#include "engine/model/run.h"

/* Whose fault a failure is. */
enum query_fault { FAULT_NONE, FAULT_FILE, FAULT_QUERY, FAULT_ABSENT };

struct query {
    const json_t *parameters; /* An object of strings. */
    struct buffer text;       /* The answer. */
    enum query_fault fault;
    struct error err;
};

/* Only a query's first failure is kept. Returns NULL. */
void *query_fail(struct query *query, enum query_fault fault, const char *format, ...) PRINTF_LIKE(3, 4);

/* An absent parameter gives "", false, `usual` or the first choice. A bad one gives the same and fails the query, whose
 * answer is then dropped. So a route has to check `fault` only before it reads or changes a file. */
const char *query_text(const struct query *query, const char *name);
bool query_flag(struct query *query, const char *name);
int64_t query_number(struct query *query, const char *name, int64_t least, int64_t most, int64_t usual);
/* The index among `choices`, which ends in NULL. */
unsigned query_choice(struct query *query, const char *name, const char *const *choices);
/* `step` and `rank`. */
struct unit_id query_unit(struct query *query, struct unit_id usual);

enum { PAGE_USUAL = 100, PAGE_MAX = 10000 };

struct page_range {
    size_t offset, limit;
};

struct page_range query_page(struct query *query);

/* null unless it is finite. */
json_t *json_measure(double number);
/* An object with a count for each of `names`, which ends in NULL. */
json_t *counts_to_json(const char *const *names, const size_t *counts);
