/* diagnose_hint.h - after a comparison of two runs, the command that diagnoses them. */
#pragma once

#include "proto/message.h"

/* Prints nothing after any other job. */
void diagnose_hint_print(const Drift__Job *job);
