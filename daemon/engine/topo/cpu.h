/* cpu.h - a machine's processors and memory, from `lscpu` and /proc/meminfo. What is not there counts as 0. */
#pragma once

#include "base/str.h"

/* In single precision, over all sockets. */
double cpu_gflops(struct str lscpu);
/* In GiB. */
double cpu_memory(struct str meminfo);
