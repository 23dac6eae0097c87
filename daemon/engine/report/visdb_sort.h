/* visdb_sort.h - sorts the keys of one part of a graph in memory. */
#pragma once

#include "engine/report/visdb_keys.h"

/* The keys differ in neither step nor rank, and come in the order of their rows. Time is linear in the
 * size of the texts but for a logarithm: match paths share hundreds of bytes, and each is read once. */
void index_keys_sort(const struct index_key **keys, size_t count);
