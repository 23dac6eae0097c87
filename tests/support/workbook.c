#include "tests/support/workbook.h"

#include "tests/support/scratch.h"
#include "tests/support/zip_writer.h"

const char *workbook_write(struct str sheet_xml, struct str strings_xml)
{
    struct zip_writer zip = {0};

    zip_writer_add(&zip, "_rels/.rels",
                   STR("<Relationships><Relationship Id='a' Type='x/officeDocument' Target='xl/workbook.xml'/>"
                       "</Relationships>"));
    zip_writer_add(&zip, "xl/_rels/workbook.xml.rels",
                   STR("<Relationships><Relationship Id='a' Type='x/worksheet' Target='/xl/data.xml'/>"
                       "<Relationship Id='b' Type='x/sharedStrings' Target='strings.xml'/></Relationships>"));
    zip_writer_add(&zip, "xl/workbook.xml", STR("<workbook><sheets><sheet name='Data' r:id='a'/></sheets></workbook>"));
    zip_writer_add(&zip, "xl/strings.xml", strings_xml);
    zip_writer_add(&zip, "xl/data.xml", sheet_xml);

    struct buffer file = zip_writer_finish(&zip, STR(""));
    const char *path = scratch_write("book.xlsx", buffer_str(&file));
    buffer_free(&file);
    return path;
}
