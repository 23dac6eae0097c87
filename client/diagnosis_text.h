/* diagnosis_text.h - the answer of `drift diagnose`, in a screenful. */
#pragma once

#include "proto/message.h"

void diagnosis_print(const Drift__Job *job);
