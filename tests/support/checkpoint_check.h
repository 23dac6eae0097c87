/* checkpoint_check.h - for the property tests and the fuzz target of checkpoints. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* The first byte picks a format. Its files follow, with "\n<next file>\n" between them. False if the checkpoint is
 * refused. One that loads must be readable to its end and pair with itself, or this aborts. */
bool checkpoint_check(struct str packed, struct error *err);
