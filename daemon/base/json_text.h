/* json_text.h - users' text as a string of jansson's. */
#pragma once

#include <jansson.h>

#include "base/str.h"

/* Of any bytes, with U+FFFD for those that are not UTF-8. */
json_t *json_text(struct str text);
