#include "engine/formats/table/result_reader.h"

#include "engine/model/dtype.h"

static const struct str headings[RESULT_COLUMN_COUNT] = {
    STR_INIT("NPU Name"),           STR_INIT("Result"),      STR_INIT("Note"),
    STR_INIT("Err_message"),        STR_INIT("NPU MD5"),     STR_INIT("Max diff"),
    STR_INIT("NormRelativeErr"),    STR_INIT("Cosine"),      STR_INIT("NPU Tensor Shape"),
    STR_INIT("NPU Dtype"),          STR_INIT("NPU max"),     STR_INIT("NPU l2norm"),
    STR_INIT("Bench Tensor Shape"), STR_INIT("Bench Dtype"), STR_INIT("Bench max"),
    STR_INIT("Bench l2norm"),
};

struct result_reader {
    result_row_sink *sink;
    void *context;
    struct result_row row;
    size_t header_sheet;
};

size_t result_find_column(const struct result_row *header, struct str heading)
{
    for (size_t i = 0; i < header->line.count; i++)
        if (cell_is(header->line.cells[i], heading))
            return i;
    return NO_COLUMN;
}

struct str result_cell_at(const struct result_row *row, size_t column)
{
    return column < row->line.count ? cell_trim(row->line.cells[column]) : STR("");
}

static bool take_line(void *context, const struct table_row *line, struct error *err)
{
    struct result_reader *reader = context;
    struct result_row *row = &reader->row;

    row->line = *line;
    row->is_header = line->sheet != reader->header_sheet;
    if (row->is_header ? result_find_column(row, headings[RESULT_NAME]) == NO_COLUMN
                       : cell_is(result_cell(row, RESULT_NAME), headings[RESULT_NAME]))
        return true;
    if (row->is_header) {
        reader->header_sheet = line->sheet;
        row->header_count = line->count;
        for (enum result_column column = 0; column < RESULT_COLUMN_COUNT; column++)
            row->columns[column] = result_find_column(row, headings[column]);
    }
    return reader->sink(reader->context, row, err);
}

bool result_read(const char *path, result_row_sink *sink, void *context, struct error *err)
{
    struct result_reader reader = {.sink = sink, .context = context, .header_sheet = SIZE_MAX};
    struct str name = str_from(path);
    bool is_xlsx = cell_is(str_pop_last(&name), STR("xlsx"));

    return (is_xlsx ? xlsx_read(path, take_line, &reader, err)
                    : csv_read(path, headings[RESULT_NAME], take_line, &reader, err)) &&
           (reader.row.header_count ||
            error_set(err, "%s: not a result of compare: no line has the heading \"NPU Name\"", path));
}

/* `side` is how far its columns lie from the target's. */
static bool side_lacks_statistics(const struct result_row *row, unsigned side)
{
    struct str shape = result_cell(row, RESULT_SHAPE + side);

    return cell_is(result_cell(row, RESULT_MAX + side), STR("None")) &&
           cell_is(result_cell(row, RESULT_NORM + side), STR("None")) &&
           dtype_named(result_cell(row, RESULT_DTYPE + side)) != DTYPE_UNKNOWN && !str_contains(shape, STR("[0")) &&
           !str_contains(shape, STR(" 0"));
}

bool result_lacks_statistics(const struct result_row *row)
{
    return row->columns[RESULT_NORM_ERROR] != NO_COLUMN &&
           (side_lacks_statistics(row, 0) || side_lacks_statistics(row, RESULT_GOLDEN_SHAPE - RESULT_SHAPE));
}

/* A workbook leaves out empty cells, and its container tells when it is cut off. A footer is short too, but names no
 * row. A line may have lost the empty cell at its end and no more. */
bool result_is_cut_short(const struct result_row *row, size_t needed, bool is_wanted)
{
    const struct table_row *line = &row->line;
    struct str name = result_cell(row, RESULT_NAME);
    size_t parts = line->count < row->header_count ? str_segment_count(name) : 0;

    if (line->lacks_line_end && line->count + 1 < row->header_count &&
        (parts > 3 || (parts > 1 && !str_contains(name, STR(" ")))))
        return true;
    return line->delimiter && line->count < needed && (is_wanted || (line->count > 1 && parts > 3));
}
