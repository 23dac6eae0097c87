/* perf_check.h - what the client, the daemon and the runner all know of perf-check's messages. */
#pragma once

#include "proto/message.h"

enum { PERF_HISTORY_NAME_MAX = 128, PERF_LABEL_MAX = 256 };

bool perf_history_name_is_valid(const char *name, struct error *err);

/* Whether `fail_on` names the status. */
bool perf_check_fails_on(const Drift__PerfCheck *check, const char *status);
/* The rows with that status. */
uint64_t perf_result_count(const Drift__PerfResult *result, const char *status);
bool perf_result_passed(const Drift__PerfResult *result);

/* It borrows the row's texts. */
Drift__PerfKey perf_row_key(const Drift__PerfRow *row);
