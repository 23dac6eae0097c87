/* direct.h - commands that need no daemon. The client links no engine, so it has a driftd of its own do them. */
#pragma once

#include "proto/direct.h"

/* Prints the warnings, and returns the answer, for message_free. NULL if the command failed. */
Drift__DirectAnswer *direct_call(const Drift__DirectRequest *request, struct error *err);
