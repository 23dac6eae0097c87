/* unit_result.h - what stays of a unit of graph_visualize until the pass over all ranks. */
#pragma once

#include "engine/graph/merge/merge.h"
#include "engine/graph/store.h"

/* A new pointer needs a line in unit_result_pass(). */
struct unit_result {
    struct stored_graph stored[SIDE_COUNT];
    char *warnings[MERGE_WARNING_COUNT][SIDE_COUNT];
    enum dump_mode mode;
    bool has_values, has_xors;
    int64_t page_count;
    size_t node_count, overflow_counts[OVERFLOW_CRITICAL + 1]; /* Of the target. */
};

/* Saves it, or loads an empty one, after visdb_pass(). `db` is NULL if the job writes none. */
void unit_result_pass(struct unit_result *result, const struct visdb *db, struct part *part);
void unit_result_fini(struct unit_result *result);
