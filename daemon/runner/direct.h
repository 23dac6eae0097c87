/* direct.h - `driftd --direct`: one command that needs no daemon, for the drift that started it (proto/direct.proto).
 */
#pragma once

#include "proto/direct.h"

/* Returns the exit status. */
int direct_main(void);
