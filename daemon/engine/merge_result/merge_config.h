/* merge_config.h - the YAML file that tells merge_result which rows and metrics to take. */
#pragma once

#include "engine/formats/yaml/yaml_file.h"
#include "engine/model/dump.h"
#include "engine/pair/mapping/needles.h"

/* Those of statistics mode, and Requires_grad Consistent. */
enum { MERGE_METRICS_MAX = 2 * STAT_COUNT + 1 };

struct merge_config {
    const struct yaml_file *file;
    struct str *apis; /* Each with a dot after it. */
    size_t api_count;
    const struct needles *api_finder;
    struct yaml_texts compare_index;
};

bool merge_config_load(struct merge_config *config, struct arena *arena, const char *path, struct job_env *env,
                       struct error *err);

struct merge_metrics {
    struct str names[MERGE_METRICS_MAX];
    size_t count;
};

/* The chosen metrics, each once. Fails for one that the mode does not have. */
bool merge_config_metrics(const struct merge_config *config, enum dump_mode mode, struct merge_metrics *metrics,
                          struct error *err);
