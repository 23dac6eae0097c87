/* load_check.h - the plain twin of the loader's fast path. For property tests and the fuzzer. */
#pragma once

#include "engine/model/dump.h"

/* Parses each op of a loaded dump in full and flattens it. Returns the first op whose values then differ, or NULL. */
const struct call *load_check(const struct dump *dump);
