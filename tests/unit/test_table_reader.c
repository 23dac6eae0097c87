#include "tests/support/check.h"

#include "engine/formats/table/result_cell.h"
#include "engine/formats/table/table_reader.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"
#include "tests/support/workbook.h"

static struct buffer seen;
static struct error err;

static bool note_row(void *context, const struct table_row *row, struct error *error)
{
    (void)context, (void)error;
    assert_true(row->progress >= 0 && row->progress <= 1);
    for (size_t i = 0; i < row->count; i++) {
        buffer_add(&seen, row->cells[i]);
        buffer_add_char(&seen, i + 1 < row->count ? '^' : '$');
    }
    return true;
}

static bool read_csv(struct str text)
{
    seen.len = 0;
    return csv_read(scratch_write("table.csv", text), STR("Name"), note_row, NULL, &err);
}

static bool read_sheet(const char *sheet, const char *strings)
{
    seen.len = 0;
    return xlsx_read(workbook_write(str_from(sheet), str_from(strings)), note_row, NULL, &err);
}

TEST(test_csv_reads_alike_however_it_was_saved)
{
    static const struct str forms[] = {
        STR_INIT("Name,x\na,\"b,\"\"c\"\n"),
        STR_INIT("\xef\xbb\xbf\"Name\",\"x\"\r\n\"a\", \"b,\"\"c\""),
        STR_INIT("Name;x\ra;b,\"c\r"),
        STR_INIT("\xff\xfeN\0a\0m\0e\0\t\0x\0\n\0a\0\t\0b\0,\0\"\0c\0"),
    };

    for (size_t i = 0; i < ARRAY_LEN(forms); i++) {
        assert_true(read_csv(forms[i]));
        assert_str(buffer_str(&seen), "Name^x$a^b,\"c$");
    }
}

TEST(test_a_csv_cut_inside_quotes_names_its_line)
{
    assert_false(read_csv(STR("Name,x\na,\"two\nlines\"\nb,\"cut")));
    assert_contains(err.text, "table.csv: line 4: the file ends inside quotes");
}

/* Enough rows that cells, quotes and line ends straddle the reader's blocks. */
TEST(test_random_tables_read_back_from_csv_and_xlsx)
{
    struct buffer csv = {0}, xml = {0}, expected = {0};
    uint64_t seed = 5;

    buffer_add(&xml, STR("<worksheet>"));
    for (int row = 0; row < 40000; row++) {
        buffer_add(&xml, STR("<row>"));
        for (size_t cells = 1 + random_below(&seed, 5); cells--;) {
            buffer_add_char(&csv, '"');
            buffer_add(&xml, STR("<c t='inlineStr'><is><t>"));
            for (size_t length = 1 + random_below(&seed, 12); length--;) {
                char byte = "a,\"\n\r <_"[random_below(&seed, 8)];

                buffer_add_char(&expected, byte);
                buffer_add(&csv, byte == '"' ? STR("\"\"") : (struct str){&byte, 1});
                buffer_add(&xml, byte == '<' ? STR("&lt;") : byte == '\r' ? STR("_x000D_") : (struct str){&byte, 1});
            }
            buffer_add(&csv, cells ? STR("\",") : STR("\"\r\n"));
            buffer_add(&xml, STR("</t></is></c>"));
            buffer_add_char(&expected, cells ? '^' : '$');
        }
        buffer_add(&xml, STR("</row>"));
    }
    buffer_add(&xml, STR("</worksheet>"));
    assert_true(read_csv(buffer_str(&csv)) && str_equal(buffer_str(&seen), buffer_str(&expected)));
    assert_true(read_sheet(buffer_cstr(&xml), "<sst/>") && str_equal(buffer_str(&seen), buffer_str(&expected)));
    buffer_free(&csv);
    buffer_free(&xml);
    buffer_free(&expected);
}

TEST(test_workbook_cells_of_every_kind)
{
    assert_true(read_sheet("<x:worksheet><x:row r='3'><x:c r='B3' t='s'><x:v>1</x:v></x:c><x:c t='b'><x:v>0</x:v></x:c>"
                           "<x:c r='E3'><x:f>1+1</x:f><x:v>2</x:v></x:c><x:c r='F3' s='1'/></x:row></x:worksheet>",
                           "<sst><si><t/></si><si><r><t>ri</t></r><r><t>ch</t></r><rPh><t>no</t></rPh></si></sst>"));
    assert_str(buffer_str(&seen), "^rich^False^^2$");
}

TEST(test_a_damaged_workbook_names_the_sheet_and_the_row)
{
    assert_false(read_sheet("<w><row r='7'><c t='s'><v>3</v></c></row></w>", "<sst/>"));
    assert_contains(err.text, "book.xlsx: sheet \"Data\", row 7: xl/data.xml: a cell names a shared string");
    assert_false(read_sheet("<w><row><c r='ZZZZZZZZZZZZZZZZ1'><v>3</v></c></row></w>", "<sst/>"));
    assert_contains(err.text, "beyond the last column");
    assert_false(read_sheet("<w><row><c><v>3", "<sst/>"));
    assert_contains(err.text, "row 1: xl/data.xml: the XML is malformed");
    assert_false(read_sheet("<w/>", "<!DOCTYPE s [<!ENTITY a 'aaaa'>]><sst>&a;</sst>"));
    assert_contains(err.text, "document type");
}

TEST(test_respelled_values_read_as_compare_wrote_them)
{
    static const struct {
        const char *text;
        char delimiter;
        bool is_percentage;
        const char *expected;
    } cases[] = {
        {" inf", ',', false, "inf"},
        {" -inf", ',', false, "-inf"},
        {"1.00E-05", ',', false, "1e-05"},
        {"-0,5", ';', false, "-0.5"},
        {"1,234", ';', false, "1.234"},
        {"1,234.5", ',', false, "1234.5"},
        {"1.234,5", ';', false, "1234.5"},
        {"1,234,567", ',', false, "1234567"},
        {"25,00 %", ';', true, "25.0%"},
        {"0.07", 0, true, "7.0%"},
        {"0", 0, true, "0"},
        {"TRUE", ',', false, "True"},
        {"'=a;'+b;'c", ',', false, "=a;+b;'c"},
        {"'=a", 0, false, "'=a"},
        {"[0, 1]", ',', false, "[0, 1]"},
        {"9223372036854775807", ',', false, "9223372036854775807"},
        {"...", ',', false, "..."},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        seen.len = 0;
        assert_true(cell_add_value(&seen, str_from(cases[i].text), cases[i].delimiter, cases[i].is_percentage, &err));
        assert_str(buffer_str(&seen), cases[i].expected);
    }
    assert_false(cell_add_value(&seen, STR("1,234"), ',', false, &err));
    assert_contains(err.text, "two numbers");
    assert_false(cell_add_plain(&seen, STR("caf\xe9"), ',', &err));
    assert_contains(err.text, "not UTF-8");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_csv_reads_alike_however_it_was_saved),
        cmocka_unit_test(test_a_csv_cut_inside_quotes_names_its_line),
        cmocka_unit_test(test_random_tables_read_back_from_csv_and_xlsx),
        cmocka_unit_test(test_workbook_cells_of_every_kind),
        cmocka_unit_test(test_a_damaged_workbook_names_the_sheet_and_the_row),
        cmocka_unit_test(test_respelled_values_read_as_compare_wrote_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
