/* perf_text.h - the gate's result and its histories, as a person reads them. */
#pragma once

#include "proto/perf_check.h"

/* The counts, the problems and a table of the keys that are not ok, for a job that is done. */
void perf_text_print_result(const Drift__Job *job);

void perf_text_print_history(const Drift__PerfHistory *history);
void perf_text_print_names(const Drift__PerfHistory *list);
