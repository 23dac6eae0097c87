/* printable.h - users' text made safe for one line of a terminal or a log. */
#pragma once

#include "base/buffer.h"

/* Appends the text with control characters, marks that reorder text and invalid UTF-8 written as
 * escapes such as \n, \x1b and \u202e. */
void printable_add(struct buffer *out, struct str text);
