/* field_text.h - the viewer takes every field of a parameter as a string. These append the inside of
 * that JSON string, as msprobe spells it. */
#pragma once

#include "engine/formats/json/pyval.h"
#include "engine/measure/line.h"

/* A string loses its single quotes, None becomes null, and a long decimal is rounded to 6 places. */
void field_add_string(struct buffer *out, struct str text);
void field_add_value(struct buffer *out, const struct pyval *value);
void field_add_cell(struct buffer *out, const struct cell *cell);
