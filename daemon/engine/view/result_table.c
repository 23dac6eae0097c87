#include "engine/view/result_table.h"

#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "engine/formats/table/result_reader.h"
#include "engine/job/summary.h"
#include "engine/measure/rules.h"
#include "engine/view/words.h"

enum { LONG_CELL = 96 };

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
    if (table->row_count++ == TABLE_ROWS_MAX)
        return error_set(err, "it has more than %d rows", TABLE_ROWS_MAX);
    bool is_unmatched = cell_is(result_cell_at(row, 0), STR("N/A")) || cell_is(result_cell_at(row, 1), STR("N/A"));
    struct str result = corrected_result(row, is_unmatched);

    for (size_t i = 0; i < table->column_count; i++) {
        const char *cell =
            keep_cell(table, i == table->result_column ? result : result_cell_at(row, i), row->line.delimiter, err);

        if (!cell)
            return false;
        VECTOR_PUSH(table->cells, cell);
    }
    const bool takes[ROW_FILTER_COUNT] = {true, cell_is(result, STR("error")), cell_is(result, STR("warning")),
                                          cell_is(result, STR("pass")), is_unmatched};
    unsigned filters = 0;
    for (enum row_filter filter = 0; filter < ROW_FILTER_COUNT; filter++) {
        filters |= takes[filter] ? BIT(filter) : 0;
        table->counts[filter] += takes[filter];
    }
    VECTOR_PUSH(table->filters, (uint8_t)filters);
    return true;
}

struct result_table *result_table_load(const char *path, struct error *err)
{
    struct result_table *table = xcalloc(1, sizeof *table);

    map_init(&table->long_cells, &table->arena, 0);
    if (result_read(path, take_row, table, err))
        return table;
    result_table_destroy(table);
    return NULL;
}

void result_table_destroy(struct result_table *table)
{
    if (!table)
        return;
    free(table->chosen.items);
    free(table->cells.items);
    free(table->filters.items);
    buffer_free(&table->chosen_words);
    buffer_free(&table->room);
    arena_free(&table->arena);
    free(table);
}

struct sort_key {
    const char *text; /* NULL for a number. */
    double number;
    uint32_t row;
};

static struct sort_key key_of(const struct result_table *table, uint32_t row, size_t column)
{
    struct str cell = result_table_cell(table, row, column);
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

static void sort_chosen(struct result_table *table)
{
    struct sort_key *keys = xcalloc(table->chosen.count + 1, sizeof *keys);

    for (size_t i = 0; i < table->chosen.count; i++)
        keys[i] = key_of(table, table->chosen.items[i], table->choice.sort_column);
    qsort_r(keys, table->chosen.count, sizeof *keys, compare_keys, &table->choice.descending);
    for (size_t i = 0; i < table->chosen.count; i++)
        table->chosen.items[i] = keys[i].row;
    free(keys);
}

static bool same_choice(const struct row_choice *a, const struct row_choice *b)
{
    return str_equal(a->words, b->words) && a->filter == b->filter && a->sort_column == b->sort_column &&
           a->descending == b->descending;
}

void result_table_choose(struct result_table *table, const struct row_choice *choice)
{
    if (table->has_choice && same_choice(&table->choice, choice))
        return;
    table->has_choice = true;
    table->choice = *choice;
    table->chosen_words.len = table->chosen.count = 0;
    buffer_add(&table->chosen_words, choice->words);
    table->choice.words = buffer_str(&table->chosen_words);
    for (uint32_t row = 0; row < table->row_count; row++) {
        if ((table->filters.items[row] & BIT(choice->filter)) &&
            (!choice->words.len || text_has_words(result_table_cell(table, row, 0), choice->words) ||
             text_has_words(result_table_cell(table, row, 1), choice->words)))
            VECTOR_PUSH(table->chosen, row);
    }
    if (choice->sort_column != SIZE_MAX)
        sort_chosen(table);
}
