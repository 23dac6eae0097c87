/* login.h - the call `login`, which trades the Unix socket's proof of identity for a link or a token. */
#pragma once

#include "server/caller.h"

void handle_login(struct caller *caller, const Drift__Request *request);
