/* scratch.h - files for tests and fuzz targets, in a temporary folder that goes when the program ends. */
#pragma once

#include "base/str.h"

/* <the folder>/<name>. The text lasts until the program ends. */
const char *scratch_path(const char *name);

/* Writes a file there, with its parent folders, and returns its path. */
const char *scratch_write(const char *name, struct str content);
