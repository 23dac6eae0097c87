/* shell_word.h - a user's text as one word of a command that they can paste into a shell. */
#pragma once

#include "base/buffer.h"

/* Adds a space and then the word, in quotes if it needs them. One that would be taken for a flag gets "./". */
void shell_word_add(struct buffer *out, struct str word);
