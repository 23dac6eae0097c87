#include "engine/formats/json/json_slip.h"

#include "base/macros.h"
#include "base/scan.h"

#define COMMENT "JSON has no comments; remove this one"

const char *json_slip(struct str text, size_t offset, const char *problem)
{
    static const struct {
        struct str mark;
        const char *advice;
    } slips[] = {
        {STR_INIT("//"), COMMENT},
        {STR_INIT("/*"), COMMENT},
        {STR_INIT("#"), COMMENT},
        {STR_INIT("```"), "remove the ``` lines around the text"},
        {STR_INIT("<<<<<<<"), "a merge conflict is not resolved here"},
        {STR_INIT("'"), "replace the single quotes by double ones"},
        {STR_INIT("“"), "replace the curly quotes by straight ones"},
        {STR_INIT("\xc2\xa0"), "replace the no-break space by a plain one"},
        {STR_INIT("："), "replace the full-width colon by a plain one"},
        {STR_INIT("，"), "replace the full-width comma by a plain one"},
    };
    struct str before = scan_trim(str_slice(text, 0, offset)), rest = str_skip(text, offset);

    for (size_t i = 0; i < ARRAY_LEN(slips); i++)
        if (str_starts_with(rest, slips[i].mark))
            return slips[i].advice;
    if (str_ends_with(before, STR(",")) && (str_starts_with(rest, STR("}")) || str_starts_with(rest, STR("]"))))
        return "remove the comma before this bracket";
    return problem;
}
