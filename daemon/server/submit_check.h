/* submit_check.h - what the daemon can check of a job without opening a path. */
#pragma once

#include "proto/message.h"

/* ERROR_CODE_UNSPECIFIED if all is well. */
Drift__ErrorCode submit_check(const Drift__Submit *submit, struct error *err);
