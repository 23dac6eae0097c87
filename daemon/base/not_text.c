#include "base/not_text.h"

#include "base/macros.h"

#define NOT_UTF8 "is UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8"

bool refuse_if_not_text(const char *path, struct str start, struct error *err)
{
    static const struct {
        struct str mark;
        const char *problem;
    } kinds[] = {
        {STR_INIT("\x1f\x8b"), "is compressed; unpack it with gunzip"},
        {STR_INIT("PK\3\4"), "is a workbook or another zip archive, not text"},
        {STR_INIT("\xd0\xcf\x11\xe0"), "is an .xls or .doc file, not text"},
        {STR_INIT("{\\rtf"), "is rich text; save it as plain text"},
        {STR_INIT("version https://git-lfs"), "is only a pointer of Git LFS; run `git lfs pull`"},
        {STR_INIT("\xff\xfe\0\0"), NOT_UTF8},
    };

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        if (str_starts_with(start, kinds[i].mark))
            return error_set(err, "%s: %s", path, kinds[i].problem);
    if (start.len >= 4 && start.data[0] && !start.data[1] && start.data[2] && !start.data[3])
        return error_set(err, "%s: " NOT_UTF8, path);
    return true;
}
