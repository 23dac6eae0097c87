/* merge_check.h - merges any four trees, and checks what must hold for all. For property tests and the fuzzer. */
#pragma once

#include "base/str.h"

enum { MERGE_CHECK_RANKS = 4 };

/* Each text is a rank's construct.json, and its calls get ops. Returns the promise that was broken, or NULL. */
const char *merge_check(const struct str *constructs);
