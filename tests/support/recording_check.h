/* recording_check.h - for the property tests and the fuzz target of recordings. It reads examples/recordings, so the
 * working folder must be the repository's. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* `packed` is recording.json without its opening brace and its keys "size" and "crc32", a NUL, and numbers.bin. Those
 * two keys are made to fit, so that a change reaches the code behind the checksum.
 *
 * False if the reader refuses it. Else it is diagnosed alone, against its copy and against an example, and goes through
 * the pairing and the rules of graphs and the scan of overflow_check. This aborts if one that lacks something is a
 * match. */
bool recording_check(struct str packed, struct error *err);

/* Writes a small index, a digit or an odd float into one. Those get further than random bytes, which are nearly all
 * refused. */
void recording_change(char *packed, size_t size, uint64_t *seed);
