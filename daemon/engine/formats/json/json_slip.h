/* json_slip.h - what a person meant who typed something that JSON lacks. */
#pragma once

#include "base/str.h"

/* The advice for a syntax error at that offset of the text, or else `problem`. */
const char *json_slip(struct str text, size_t offset, const char *problem);
