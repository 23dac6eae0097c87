/* diagnose_hint.h - after a comparison of two runs, the command that diagnoses them. */
#pragma once

#include "base/str.h"
#include "proto/message.h"

/* Prints nothing after any other job. */
void diagnose_hint_print(const Drift__Job *job);

/* A space, and then the word as a shell would need it. */
void say_shell_word(struct str word);
