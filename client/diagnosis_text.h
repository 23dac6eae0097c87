/* diagnosis_text.h - the answer of `drift diagnose`, in a screenful. */
#pragma once

#include "proto/message.h"

void diagnosis_print(const Drift__Job *job);

/* After a comparison of two runs, the command that diagnoses them. Nothing after any other job. */
void diagnosis_print_pointer(const Drift__Job *job);
