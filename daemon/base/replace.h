/* replace.h - writing a file that the user named, whole or not at all. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* The folders that lead to a file. */
bool folder_create_for(const char *path, struct error *err);

/* Creates those too. An existing file keeps its mode, and a symbolic link its place. A device or a pipe is simply
 * written to. */
bool file_replace(const char *path, struct str content, struct error *err);
