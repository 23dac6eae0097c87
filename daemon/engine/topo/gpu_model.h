/* gpu_model.h - the nominal figures of a GPU, which no tool reports. */
#pragma once

#include "base/str.h"

struct gflops {
    double single, twice; /* In single and double precision. */
};

struct gpu_model {
    struct gflops gflops;    /* Without tensor cores. Zeros if unknown. */
    double nvlink_bandwidth; /* GB/s of one link in one direction. */
    bool all_to_all;         /* A board that links them links every two alike. */
    unsigned linked_from;    /* Any so many of them in one host have an NVLink among them; 0 if there may be none. */
};

/* By the name that nvidia-smi prints. */
struct gpu_model gpu_model(struct str name);
