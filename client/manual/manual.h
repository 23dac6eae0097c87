/* manual.h - drift's man page and shell completion, written at build time from the tables that --help reads. */
#pragma once

#include "client/command.h"

void manual_write_page(void);
void manual_write_bash(void);
void manual_write_zsh(void);
