#include "engine/view/result_table.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"
#include "base/number.h"
#include "engine/job/summary.h"
#include "engine/measure/rules.h"
#include "engine/merge_result/result_cell.h"
#include "engine/merge_result/table_reader.h"
#include "engine/model/dtype.h"
#include "engine/model/value.h"
#include "engine/view/query.h"
#include "engine/view/words.h"

enum { LONG_CELL = 96 };

static const struct str name_heading = STR_INIT("NPU Name");

static const char *const known_headings[KNOWN_COLUMN_COUNT] = {
    "Result",     "Note",      "Err_message",        "NormRelativeErr", "Cosine",       "NPU Tensor Shape", "NPU max",
    "NPU l2norm", "NPU Dtype", "Bench Tensor Shape", "Bench max",       "Bench l2norm", "Bench Dtype"};

struct table_load {
    struct result_table *table;
    struct buffer plain;
};

static bool take_header(struct result_table *table, const struct table_row *row, struct error *err)
{
    if (row->count > TABLE_COLUMNS_MAX)
        return error_set(err, "it has more than %d columns", TABLE_COLUMNS_MAX);
    for (size_t i = 0; i < row->count; i++) {
        table->columns[i] = arena_str(&table->arena, cell_trim(row->cells[i]));
        for (size_t k = 0; k < KNOWN_COLUMN_COUNT; k++) {
            if (cell_is(row->cells[i], str_from(known_headings[k])))
                table->known[k] = i;
        }
    }
    table->column_count = row->count;
    return (table->known[COLUMN_RESULT] > 1 && cell_is(row->cells[0], name_heading)) ||
           error_set(err, "this is not a result of compare, which has the columns NPU Name and Result");
}

static const char *keep_cell(struct table_load *reading, struct str cell, char delimiter, struct error *err)
{
    struct result_table *table = reading->table;
    const char *kept = cell.len >= LONG_CELL ? map_get(&table->long_cells, cell) : NULL;

    if (kept)
        return kept;
    reading->plain.len = 0;
    if (!cell_add_plain(&reading->plain, cell, delimiter, err))
        return NULL;
    struct str plain = arena_str(&table->arena, buffer_str(&reading->plain));
    if (cell.len >= LONG_CELL && str_equal(plain, cell))
        map_put(&table->long_cells, plain, NULL)->pointer = (void *)plain.data;
    return plain.data;
}

static bool is_unmatched(const struct result_table *table, size_t row)
{
    return cell_is(result_table_cell(table, row, 0), STR("N/A")) ||
           cell_is(result_table_cell(table, row, 1), STR("N/A"));
}

static struct str known_cell(const struct result_table *table, size_t row, enum known_column column)
{
    return table->known[column] ? cell_trim(result_table_cell(table, row, table->known[column])) : STR("");
}

/* NaN if the cell does not start with one. */
static double known_number(const struct result_table *table, size_t row, enum known_column column)
{
    struct str cell = known_cell(table, row, column);
    double number;

    return double_parse(cell.data, cell.data + cell.len, &number) ? number : NAN;
}

/* As value_lacks_statistics(). A side's Max, Norm and dtype follow its shape among the known columns. */
static bool lacks_statistics(const struct result_table *table, size_t row, enum known_column shape_column)
{
    struct str shape = known_cell(table, row, shape_column), dtype = known_cell(table, row, shape_column + 3);

    return cell_is(known_cell(table, row, shape_column + 1), STR("None")) &&
           cell_is(known_cell(table, row, shape_column + 2), STR("None")) && dtype_named(dtype) != DTYPE_UNKNOWN &&
           !str_contains(shape, STR("[0")) && !str_contains(shape, STR(" 0"));
}

/* msprobe's tables, and those of drift 0.1.0, say pass for a row that was not compared or has a note. The latter also
 * say error for a mere spelling, which hides what else the row would get. */
static void correct_result(struct result_table *table, size_t row)
{
    struct str result = known_cell(table, row, COLUMN_RESULT);
    unsigned notes = table->known[COLUMN_NOTE]  ? notes_named_in(known_cell(table, row, COLUMN_NOTE))
                     : is_unmatched(table, row) ? BIT(NOTE_UNMATCHED)
                                                : 0;
    bool is_spelling = notes & BIT(NOTE_SPELLING_ONLY) && cell_is(result, STR("error"));

    if (!is_spelling && !cell_is(result, STR("pass")) && !cell_is(result, STR("warning")))
        return;
    bool warns = is_spelling ? str_contains(known_cell(table, row, COLUMN_MESSAGES), STR("warning:")) ||
                                   known_number(table, row, COLUMN_NORM_ERROR) > LARGE_PERCENT ||
                                   known_number(table, row, COLUMN_COSINE) < LEAST_COSINE
                             : cell_is(result, STR("warning"));
    if (table->known[COLUMN_NORM_ERROR] &&
        (lacks_statistics(table, row, COLUMN_SHAPE) || lacks_statistics(table, row, COLUMN_GOLDEN_SHAPE)))
        notes |= BIT(NOTE_NO_VALUES);
    enum verdict verdict = MAX(notes_verdict(notes), warns ? VERDICT_WARNING : VERDICT_PASS);
    table->cells.items[row * table->column_count + table->known[COLUMN_RESULT]] = verdict_name(verdict).data;
}

static uint8_t filters_of(const struct result_table *table, size_t row)
{
    struct str result = result_table_cell(table, row, table->known[COLUMN_RESULT]);
    unsigned filters = BIT(ROWS_ALL);

    filters |= cell_is(result, STR("error")) ? BIT(ROWS_ERROR) : 0;
    filters |= cell_is(result, STR("warning")) ? BIT(ROWS_WARNING) : 0;
    filters |= cell_is(result, STR("pass")) ? BIT(ROWS_PASS) : 0;
    filters |= is_unmatched(table, row) ? BIT(ROWS_UNMATCHED) : 0;
    return (uint8_t)filters;
}

static bool take_row(void *context, const struct table_row *row, struct error *err)
{
    struct table_load *reading = context;
    struct result_table *table = reading->table;

    if (!row->count)
        return true;
    if (!table->column_count)
        return take_header(table, row, err);
    if (cell_is(row->cells[0], name_heading)) /* Each sheet of a long table has the header. */
        return true;
    if (table->row_count == TABLE_ROWS_MAX)
        return error_set(err, "it has more than %d rows", TABLE_ROWS_MAX);
    for (size_t i = 0; i < table->column_count; i++) {
        const char *cell = i < row->count ? keep_cell(reading, row->cells[i], row->delimiter, err) : "";

        if (!cell)
            return false;
        VECTOR_PUSH(table->cells, cell);
    }
    correct_result(table, table->row_count);
    uint8_t filters = filters_of(table, table->row_count++);
    VECTOR_PUSH(table->filters, filters);
    for (unsigned filter = 0; filter < ROW_FILTER_COUNT; filter++)
        table->counts[filter] += !!(filters & BIT(filter));
    return true;
}

struct result_table *result_table_load(const char *path, struct error *err)
{
    struct result_table *table = xcalloc(1, sizeof *table);
    struct table_load reading = {.table = table};
    struct table_sink sink = {.take_row = take_row, .context = &reading};

    map_init(&table->long_cells, &table->arena, 0);
    bool ok = str_ends_with(str_from(path), STR(".xlsx")) ? xlsx_read(path, &sink, err)
                                                          : csv_read(path, name_heading, &sink, err);
    buffer_free(&reading.plain);
    if (ok && (table->column_count || error_set(err, "%s is empty", path)))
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

    if (column == table->known[COLUMN_RESULT])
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
