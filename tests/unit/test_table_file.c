#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/zip.h"
#include "engine/report/table_file.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

/* Publishes a table of one column that counts its lines from 0. */
static bool fill_with_numbers(struct staging *staging, enum sheet_format format, size_t count, struct error *err)
{
    struct sheet_rows header = {.format = format}, rows = {.format = format};

    sheet_add_text(&header, STR("n"));
    sheet_end_row(&header, ROW_HEADER);
    struct table_file *table = table_file_create(staging, "t_", &header, count, err);
    bool ok = table != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        sheet_add_int(&rows, (int64_t)i);
        sheet_end_row(&rows, ROW_PLAIN);
        if (rows.ends.count == 777 || i + 1 == count) {
            ok = table_file_append(table, &rows, err);
            sheet_rows_clear(&rows);
        }
    }
    ok = ok && table_file_finish(table, err) && staging_publish(staging, err);
    table_file_destroy(table);
    sheet_rows_free(&header);
    sheet_rows_free(&rows);
    return ok;
}

static struct staging *write_numbers(const char *folder, enum sheet_format format, size_t count)
{
    struct error err;
    struct staging *staging = staging_create(scratch_path(folder), "job", 0644, &err);

    assert_true(fill_with_numbers(staging, format, count, &err));
    return staging;
}

static uint64_t first_sheet_size(const char *path)
{
    struct error err;
    struct zip zip;
    uint64_t size = 0;
    int fd = file_open(path, &size, &err);

    assert_true(zip_open(&zip, fd, size, &err));
    const struct zip_member *sheet = zip_find(&zip, STR("xl/worksheets/sheet1.xml"));
    size = sheet ? sheet->size : 0;
    zip_close(&zip);
    close(fd);
    return size;
}

/* The rows and the zipped workbook fit, and only the library's unchecked copy of the sheet does not. */
TEST(a_workbook_whose_sheet_runs_out_of_space_while_it_closes_is_not_published)
{
    struct staging *whole = write_numbers("roomy", SHEET_XLSX, 2000);
    uint64_t size = first_sheet_size(staging_output(whole, 0));
    struct rlimit usual;
    struct error err;

    staging_destroy(whole);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    for (uint64_t lost = 1; lost < 10000; lost *= 4) {
        struct staging *staging = staging_create(scratch_path("tight"), "job", 0644, &err);

        setrlimit(RLIMIT_FSIZE, &(struct rlimit){size - lost, usual.rlim_max});
        bool ok = fill_with_numbers(staging, SHEET_XLSX, 2000, &err);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_false(ok);
        assert_contains(err.text, "tight/t_*.xlsx: ");
        assert_int_equal(staging_output_count(staging), 0);
        staging_destroy(staging);
    }
}

TEST(a_csv_is_split_only_above_a_million_lines)
{
    struct staging *whole = write_numbers("whole", SHEET_CSV, 1000000);
    struct staging *split = write_numbers("split", SHEET_CSV, 1000002);
    struct buffer text = {0};
    struct error err;

    assert_int_equal(staging_output_count(whole), 1);
    assert_null(strstr(staging_output(whole, 0), "_part_"));
    assert_int_equal(staging_output_count(split), 2);
    assert_contains(staging_output(split, 0), "_part_1.csv");
    assert_true(file_read(staging_output(split, 0), 1 << 30, &text, &err));
    assert_true(str_ends_with(buffer_str(&text), STR("\n999999\n")));
    assert_true(file_read(staging_output(split, 1), 1 << 30, &text, &err));
    assert_str(buffer_str(&text), "n\n1000000\n1000001\n");
    buffer_free(&text);
    staging_destroy(whole);
    staging_destroy(split);
}

TEST(a_long_workbook_has_sheets_of_equal_length)
{
    struct staging *staging = write_numbers("sheets", SHEET_XLSX, 1048501);
    struct buffer text = {0};
    struct error err;
    struct zip zip;
    uint64_t size = 0;
    int fd = file_open(staging_output(staging, 0), &size, &err);

    REQUIRE(zip_open(&zip, fd, size, &err));
    assert_true(zip_read(&zip, zip_find(&zip, STR("xl/workbook.xml")), 1 << 20, &text, &err));
    assert_contains(buffer_cstr(&text), "name=\"part_0\"");
    assert_contains(buffer_cstr(&text), "name=\"part_1\"");
    assert_null(zip_find(&zip, STR("xl/worksheets/sheet3.xml")));
    assert_true(zip_read(&zip, zip_find(&zip, STR("xl/worksheets/sheet2.xml")), 1 << 30, &text, &err));
    assert_true(str_contains(buffer_str(&text), STR("<c r=\"A2\"><v>524251</v>")));
    assert_true(str_contains(buffer_str(&text), STR("<c r=\"A524251\"><v>1048500</v></c></row></sheetData>")));
    zip_close(&zip);
    close(fd);
    buffer_free(&text);
    staging_destroy(staging);
}

TEST(csv_cells_are_quoted_and_guarded_only_where_needed)
{
    static const struct {
        const char *text, *cell;
    } cases[] = {
        {"Module.a b.forward", "Module.a b.forward,"},
        {"01234567,", "\"01234567,\","},
        {"say \"hi\"", "\"say \"\"hi\"\"\","},
        {"a\rb", "\"a\rb\","},
        {"=1+2", "'=1+2,"},
        {"-1", "-1,"},
        {"-1x", "'-1x,"},
        {"-1.5;None;-2e-05", "-1.5;None;-2e-05,"},
        {"-1;-2+x", "'-1;'-2+x,"},
        {"a=b;@c;d;", "a=b;'@c;d;,"},
        {"＝cmd;＋", "'＝cmd;'＋,"},
        {"%,\"", "\"'%,\"\"\","},
        {"", ","},
    };
    struct sheet_rows rows = {.format = SHEET_CSV};

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        sheet_rows_clear(&rows);
        sheet_add_text(&rows, str_from(cases[i].text));
        assert_str(buffer_str(&rows.cells), cases[i].cell);
    }
    sheet_rows_free(&rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_csv_is_split_only_above_a_million_lines),
        cmocka_unit_test(a_workbook_whose_sheet_runs_out_of_space_while_it_closes_is_not_published),
        cmocka_unit_test(a_long_workbook_has_sheets_of_equal_length),
        cmocka_unit_test(csv_cells_are_quoted_and_guarded_only_where_needed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
