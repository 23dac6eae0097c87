/* rank_result.h - what merge_result takes from one rank's table. Only the chosen cells are kept. */
#pragma once

#include "engine/formats/table/result_files.h"
#include "engine/merge_result/merge_config.h"

/* A sheet's rows and columns, less those of the headings. */
enum { MERGED_ROWS_MAX = 1048575, MERGED_RANKS_MAX = 16383 };

struct rank_result {
    enum dump_mode mode;
    struct merge_metrics metrics;
    bool lacks_metric[MERGE_METRICS_MAX]; /* Older results have fewer columns. */
    bool *has_api;                        /* For each of the config's. */
    struct map rows;                      /* From a name to its cells, a struct str for each metric. */
};

/* Reports its progress as `unit`. */
bool rank_result_read(struct rank_result *result, struct arena *arena, const struct merge_config *config,
                      struct rank_files files, struct job_env *env, size_t unit, struct error *err);

/* Fails if a sheet has no room for so many rows. */
bool merged_rows_fit(size_t count, struct error *err);
