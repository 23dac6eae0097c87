/* not_text.h - names the files that are given in place of text by mistake, which no parser could. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* `start` is the file's first bytes, or more. Fails with what the file is and what to do. */
bool refuse_if_not_text(const char *path, struct str start, struct error *err);
