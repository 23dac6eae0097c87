/* A result of compare, CSV or xlsx, is held in memory, and its rows are filtered and sorted there. */
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "engine/formats/spelling.h"
#include "engine/formats/table/result_reader.h"
#include "engine/measure/rules.h"
#include "engine/report/sheet_rows.h"
#include "engine/view/routes.h"
#include "engine/view/search.h"

enum { TABLE_COLUMNS_MAX = 256, TABLE_ROWS_MAX = 1 << 24, LONG_CELL = 96 };

enum row_filter { ROWS_ALL, ROWS_ERROR, ROWS_WARNING, ROWS_PASS, ROWS_UNMATCHED, ROW_FILTER_COUNT };

static const char *const filter_names[ROW_FILTER_COUNT + 1] = {"all", "error", "warning", "pass", "unmatched"};

struct sort_key {
    const char *text; /* NULL for a number. */
    double number;
    uint32_t row;
};

struct result_table {
    size_t column_count, result_column, stack_column;
    size_t counts[ROW_FILTER_COUNT]; /* Of the rows that the last query's search finds. */
    struct str columns[TABLE_COLUMNS_MAX];
    VECTOR(const char *) cells;
    VECTOR(uint8_t) filters;        /* For each row, BIT(filter) for those that take it. */
    char *choice;                   /* The last query's search, filter and order, which the next page repeats. */
    VECTOR(struct sort_key) chosen; /* Its rows. */
    struct buffer room;             /* For one cell. */
    struct map long_cells;          /* These are kept once, since most of a file is repeated stacks. */
    struct map stacks;              /* By the call's label. Only a call's first row has its stack. */
    struct arena arena;
};

static bool take_header(struct result_table *table, const struct result_row *row, struct error *err)
{
    size_t count = row->header_count, result_column = row->columns[RESULT_VERDICT];

    if (count > TABLE_COLUMNS_MAX)
        return error_set(err, "it has more than %d columns", TABLE_COLUMNS_MAX);
    if (table->column_count)
        return (count == table->column_count && result_column == table->result_column) ||
               error_set(err, "this header has other columns than the first");
    for (size_t i = 0; i < count; i++)
        table->columns[i] = arena_str(&table->arena, result_cell_at(row, i));
    table->column_count = count;
    table->result_column = result_column;
    table->stack_column = result_find_column(row, STR("NPU_Stack_Info"));
    return (row->columns[RESULT_NAME] == 0 && result_column > 1 && result_column != NO_COLUMN) ||
           error_set(err, "this is not a result of compare, which has the columns NPU Name and Result");
}

static const char *keep_cell(struct result_table *table, struct str cell, char delimiter, struct error *err)
{
    const char *kept = cell.len >= LONG_CELL ? map_get(&table->long_cells, cell) : NULL;

    if (kept)
        return kept;
    table->room.len = 0;
    if (!cell_add_plain(&table->room, cell, delimiter, err))
        return NULL;
    struct str plain = arena_str(&table->arena, buffer_str(&table->room));
    if (cell.len >= LONG_CELL && str_equal(plain, cell))
        map_put(&table->long_cells, plain, NULL)->pointer = (void *)plain.data;
    return plain.data;
}

/* NaN if the cell does not start with one. */
static double number_in(struct str cell)
{
    double number;

    return double_parse(cell.data, cell.data + cell.len, &number) ? number : NAN;
}

/* msprobe's tables, and those of drift 0.1.0, say pass for a row that was not compared or has a note. The latter also
 * say error for a mere spelling, which hides what else the row would get. */
static struct str corrected_result(const struct result_row *row, bool is_unmatched)
{
    struct str result = result_cell(row, RESULT_VERDICT);
    unsigned notes = row->columns[RESULT_NOTE] != NO_COLUMN ? notes_named_in(result_cell(row, RESULT_NOTE))
                     : is_unmatched                         ? BIT(NOTE_UNMATCHED)
                                                            : 0;
    bool is_spelling = notes & BIT(NOTE_SPELLING_ONLY) && cell_is(result, STR("error"));

    if (!is_spelling && !cell_is(result, STR("pass")) && !cell_is(result, STR("warning")))
        return result;
    bool warns = is_spelling ? str_contains(result_cell(row, RESULT_MESSAGES), STR("warning:")) ||
                                   number_in(result_cell(row, RESULT_NORM_ERROR)) > LARGE_PERCENT ||
                                   number_in(result_cell(row, RESULT_COSINE)) < LEAST_COSINE
                             : cell_is(result, STR("warning"));
    if (result_lacks_statistics(row))
        notes |= BIT(NOTE_NO_VALUES);
    return verdict_name(MAX(notes_verdict(notes), warns ? VERDICT_WARNING : VERDICT_PASS));
}

static bool take_row(void *context, const struct result_row *row, struct error *err)
{
    struct result_table *table = context;

    if (row->is_header)
        return take_header(table, row, err);
    if (table->filters.count == TABLE_ROWS_MAX)
        return error_set(err, "it has more than %d rows", TABLE_ROWS_MAX);
    bool is_unmatched = cell_is(result_cell_at(row, 0), STR("N/A")) || cell_is(result_cell_at(row, 1), STR("N/A"));
    struct str result = corrected_result(row, is_unmatched);

    for (size_t i = 0; i < table->column_count; i++) {
        const char *cell =
            keep_cell(table, i == table->result_column ? result : result_cell_at(row, i), row->line.delimiter, err);

        if (!cell)
            return false;
        VECTOR_PUSH(table->cells, cell);
        if (i == table->stack_column && cell[0] == '[')
            map_put(&table->stacks, row_call(str_from(table->cells.items[table->cells.count - 1 - i])), NULL)->pointer =
                (void *)cell;
    }
    const bool takes[ROW_FILTER_COUNT] = {true, cell_is(result, STR("error")), cell_is(result, STR("warning")),
                                          cell_is(result, STR("pass")), is_unmatched};
    unsigned filters = 0;
    for (enum row_filter filter = 0; filter < ROW_FILTER_COUNT; filter++)
        filters |= takes[filter] ? BIT(filter) : 0;
    VECTOR_PUSH(table->filters, (uint8_t)filters);
    return true;
}

struct result_table *result_table_load(const char *path, struct error *err)
{
    struct result_table *table = xcalloc(1, sizeof *table);

    map_init(&table->long_cells, &table->arena, 0);
    map_init(&table->stacks, &table->arena, 0);
    if (result_read(path, take_row, table, err))
        return table;
    result_table_destroy(table);
    return NULL;
}

void result_table_destroy(struct result_table *table)
{
    if (!table)
        return;
    free(table->cells.items);
    free(table->filters.items);
    free(table->choice);
    free(table->chosen.items);
    buffer_free(&table->room);
    arena_free(&table->arena);
    free(table);
}

static struct str cell_of(const struct result_table *table, size_t row, size_t column)
{
    return str_from(table->cells.items[row * table->column_count + column]);
}

/* Numbers sort by value, differences by size, NaN above all numbers, and text comes last in both directions. */
static struct sort_key key_of(const struct result_table *table, uint32_t row, size_t column)
{
    struct str cell = cell_of(table, row, column);
    const char *end = cell.data + cell.len - str_ends_with(cell, STR("%"));
    struct sort_key key = {.row = row};
    uint8_t filters = table->filters.items[row];

    if (column == table->result_column)
        key.number = filters & BIT(ROWS_ERROR) ? 2 : !!(filters & BIT(ROWS_WARNING));
    else if (double_parse(cell.data, end, &key.number) != end)
        key.text = cell.data;
    else if (isnan(key.number))
        key.number = INFINITY;
    else if (str_ends_with(table->columns[column], STR(" diff")))
        key.number = fabs(key.number);
    return key;
}

static int compare_keys(const void *first, const void *second, void *descending)
{
    const struct sort_key *a = first, *b = second;

    if (!a->text != !b->text)
        return a->text ? 1 : -1;
    int order = a->text ? strverscmp(a->text, b->text) : COMPARE(a->number, b->number);
    if (order)
        return *(const bool *)descending ? -order : order;
    return a->row < b->row ? -1 : 1;
}

/* NO_COLUMN stands for the file's order. */
static size_t query_sort_column(struct query *query, const struct result_table *table)
{
    struct str name = str_from(query_text(query, "sort"));

    for (size_t i = table->column_count; name.len && i-- > 0;)
        if (str_equal(table->columns[i], name))
            return i;
    if (name.len)
        query_fail(query, FAULT_QUERY, "the table has no column %s", name.data);
    return NO_COLUMN;
}

static void choose_rows(struct result_table *table, struct query *query)
{
    struct str words = str_from(query_text(query, "q"));
    unsigned filter = query_choice(query, "filter", filter_names);
    bool descending = query_flag(query, "descending");
    size_t column = query_sort_column(query, table);
    char *choice = xasprintf("%u %d %zu %s", filter, descending, column, words.data);
    bool is_same = table->choice && strcmp(table->choice, choice) == 0;

    free(table->choice);
    table->choice = choice;
    if (is_same)
        return;
    struct name_search search = search_for(words.data);
    table->chosen.count = 0;
    memset(table->counts, 0, sizeof table->counts);
    for (uint32_t row = 0; row < table->filters.count; row++) {
        if (words.len && !search_finds(&search, cell_of(table, row, 0)) &&
            !search_finds(&search, cell_of(table, row, 1)))
            continue;
        for (enum row_filter each = 0; each < ROW_FILTER_COUNT; each++)
            table->counts[each] += !!(table->filters.items[row] & BIT(each));
        if (table->filters.items[row] & BIT(filter))
            VECTOR_PUSH(table->chosen,
                        column == NO_COLUMN ? (struct sort_key){.row = row} : key_of(table, row, column));
    }
    search_fini(&search);
    if (column != NO_COLUMN && table->chosen.count)
        qsort_r(table->chosen.items, table->chosen.count, sizeof *table->chosen.items, compare_keys, &descending);
}

/* The page that comes back holds only rows that exist. */
static struct page_range choose_page(struct result_table *table, struct query *query)
{
    struct page_range page = query_page(query);
    struct str around = str_from(query_text(query, "around"));

    choose_rows(table, query);
    for (size_t i = 0; around.len && i < table->chosen.count; i++) {
        struct str name = cell_of(table, table->chosen.items[i].row, 0);

        if (str_starts_with(name, around) && str_equal(row_call(name), around)) {
            page.offset = i - i % page.limit;
            break;
        }
    }
    page.offset = MIN(page.offset, table->chosen.count);
    page.limit = MIN(page.limit, table->chosen.count - page.offset);
    return page;
}

/* Each row's call, and the index of its stack among `stacks`. A backward call has that of its forward call. */
static json_t *calls_to_json(const struct result_table *table, struct page_range page, json_t *stacks)
{
    json_t *calls = json_array();
    struct arena arena = {0};
    struct buffer forward = {0};
    struct map listed;

    map_init(&listed, &arena, 0);
    for (size_t i = page.offset; i < page.offset + page.limit; i++) {
        struct str call = row_call(cell_of(table, table->chosen.items[i].row, 0));
        const char *stack = map_get(&table->stacks, call);
        bool is_new = false;

        if (!stack && label_add_caller(&forward, call))
            stack = map_get(&table->stacks, buffer_str(&forward));
        struct map_entry *entry = stack ? map_put(&listed, str_from(stack), &is_new) : NULL;
        if (is_new) {
            entry->number = json_array_size(stacks);
            json_array_append_new(stacks, json_text(entry->key));
        }
        json_array_append_new(calls, json_pack("{so so?}", "name", json_text(call), "stack",
                                               entry ? json_integer((json_int_t)entry->number) : NULL));
    }
    buffer_free(&forward);
    arena_free(&arena);
    return calls;
}

json_t *table_rows(struct view *view, struct query *query)
{
    struct result_table *table = view->table;
    struct page_range page = choose_page(table, query);
    json_t *columns = json_array(), *rows = json_array(), *stacks = json_array();

    for (size_t column = 0; column < table->column_count; column++)
        json_array_append_new(columns, json_text(table->columns[column]));
    for (size_t i = page.offset; i < page.offset + page.limit; i++) {
        json_t *cells = json_array();

        for (size_t column = 0; column < table->column_count; column++)
            json_array_append_new(cells, json_text(cell_of(table, table->chosen.items[i].row, column)));
        json_array_append_new(rows, cells);
    }
    return json_pack("{so so sI sI so so so}", "columns", columns, "counts",
                     counts_to_json(filter_names, table->counts), "total", (json_int_t)table->chosen.count, "offset",
                     (json_int_t)page.offset, "rows", rows, "calls", calls_to_json(table, page, stacks), "stacks",
                     stacks);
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
    struct result_table *table = view->table;
    struct page_range page = choose_page(table, query);
    struct sheet_rows rows = {.format = SHEET_CSV};

    if (page.offset == 0) {
        for (size_t column = 0; column < table->column_count; column++)
            sheet_add_text(&rows, table->columns[column]);
        sheet_end_row(&rows, ROW_HEADER);
    }
    for (size_t i = page.offset; i < page.offset + page.limit; i++) {
        for (size_t column = 0; column < table->column_count; column++)
            add_cell(&rows, cell_of(table, table->chosen.items[i].row, column));
        sheet_end_row(&rows, ROW_PLAIN);
    }
    buffer_add(&query->text, buffer_str(&rows.cells));
    sheet_rows_free(&rows);
    return json_null();
}
