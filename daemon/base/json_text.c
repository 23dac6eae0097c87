#include "base/json_text.h"

#include "base/utf8.h"

json_t *json_text(struct str text)
{
    struct buffer valid = {0};

    utf8_repair(&valid, text);
    json_t *json = json_stringn_nocheck(buffer_cstr(&valid), valid.len);
    buffer_free(&valid);
    return json;
}
