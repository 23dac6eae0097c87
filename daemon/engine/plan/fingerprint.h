/* fingerprint.h - tells whether an input is still the one that an earlier job read, without reading it.
 *
 * It goes by the sizes and times of a file, or of a run's files. Of saved tensors it sees only their folder: the dumper
 * writes the file of values anew with them. Linear in the number of dumps.
 */
#pragma once

#include <stdint.h>

struct fingerprint {
    uint64_t hash;
    int64_t changed_ms; /* When the newest of the files last changed. */
};

/* What cannot be read counts as absent. */
struct fingerprint fingerprint_of(const char *path);
