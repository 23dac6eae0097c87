#include "base/number.h"
#include "engine/formats/table/result_cell.h"
#include "engine/report/sheet_rows.h"
#include "engine/view/routes.h"

static const char *const filter_names[] = {
    [ROWS_ALL] = "all",   [ROWS_ERROR] = "error",         [ROWS_WARNING] = "warning",
    [ROWS_PASS] = "pass", [ROWS_UNMATCHED] = "unmatched", NULL};

static bool find_column(const struct result_table *table, struct query *query, size_t *column)
{
    struct str name = str_from(query_text(query, "sort"));

    *column = SIZE_MAX;
    for (size_t i = 0; name.len && i < table->column_count; i++) {
        if (str_equal(table->columns[i], name))
            *column = i;
    }
    return !name.len || *column != SIZE_MAX || query_fail(query, FAULT_QUERY, "the table has no column %s", name.data);
}

/* The page that comes back holds only rows that exist. */
static struct result_table *choose_rows(struct view *view, struct query *query, struct page *page)
{
    struct result_table *table = shelf_table(view, query);
    struct row_choice choice = {.words = str_from(query_text(query, "q"))};
    unsigned filter;

    if (!table || !query_page(query, page) || !query_choice(query, "filter", filter_names, &filter) ||
        !query_flag(query, "descending", &choice.descending) || !find_column(table, query, &choice.sort_column))
        return NULL;
    choice.filter = filter;
    result_table_choose(table, &choice);
    page->offset = MIN(page->offset, table->chosen.count);
    page->limit = MIN(page->limit, table->chosen.count - page->offset);
    return table;
}

json_t *table_rows(struct view *view, struct query *query)
{
    struct page page;
    const struct result_table *table = choose_rows(view, query, &page);

    if (!table)
        return NULL;
    json_t *columns = json_array(), *rows = json_array(), *counts = json_object();
    for (size_t column = 0; column < table->column_count; column++)
        json_array_append_new(columns, json_text(table->columns[column]));
    for (unsigned filter = 0; filter < ROW_FILTER_COUNT; filter++)
        json_object_set_new(counts, filter_names[filter], json_integer((json_int_t)table->counts[filter]));
    for (size_t i = page.offset; i < page.offset + page.limit; i++) {
        json_t *cells = json_array();

        for (size_t column = 0; column < table->column_count; column++)
            json_array_append_new(cells, json_text(result_table_cell(table, table->chosen.items[i], column)));
        json_array_append_new(rows, cells);
    }
    return json_pack("{so so sI sI so}", "columns", columns, "counts", counts, "total", (json_int_t)table->chosen.count,
                     "offset", (json_int_t)page.offset, "rows", rows);
}

/* A number stays one, though a negative one starts as a formula does. */
static void add_cell(struct sheet_rows *rows, struct str cell)
{
    bool is_percentage = str_ends_with(cell, STR("%"));
    const char *end = cell.data + cell.len - is_percentage;
    double number;

    if (!starts_a_formula(cell) || double_parse(cell.data, end, &number) != end)
        sheet_add_text(rows, cell);
    else if (is_percentage)
        sheet_add_percent(rows, number);
    else if (str_is_digits(str_skip(cell, 1)) && number > -0x1p53)
        sheet_add_int(rows, (int64_t)number);
    else
        sheet_add_double(rows, number);
}

json_t *table_csv(struct view *view, struct query *query)
{
    struct sheet_rows rows = {.format = SHEET_CSV};
    struct page page;
    const struct result_table *table = choose_rows(view, query, &page);

    if (!table)
        return NULL;
    if (page.offset == 0) {
        for (size_t column = 0; column < table->column_count; column++)
            sheet_add_text(&rows, table->columns[column]);
        sheet_end_row(&rows, ROW_HEADER);
    }
    for (size_t i = page.offset; i < page.offset + page.limit; i++) {
        for (size_t column = 0; column < table->column_count; column++)
            add_cell(&rows, result_table_cell(table, table->chosen.items[i], column));
        sheet_end_row(&rows, ROW_PLAIN);
    }
    buffer_add(&query->text, buffer_str(&rows.cells));
    sheet_rows_free(&rows);
    return json_null();
}
