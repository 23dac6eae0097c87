/* json_text.h - users' text as a string of jansson's. */
#pragma once

#include <jansson.h>

#include "base/str.h"

/* Of any bytes, with U+FFFD for those that are not UTF-8. */
json_t *json_text(struct str text);

/* Empty unless it is a string. */
static inline struct str json_str(const json_t *string)
{
    return (struct str){json_string_value(string), json_string_length(string)};
}
