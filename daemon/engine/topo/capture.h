/* capture.h - the texts from which a machine is described: taken from its tools, or kept in a folder. */
#pragma once

#include "base/buffer.h"
#include "engine/job/env.h"

enum capture {
    CAPTURE_HOST,
    CAPTURE_LSCPU,
    CAPTURE_MEMINFO,
    CAPTURE_GPU_QUERY,
    CAPTURE_GPU_MATRIX,
    CAPTURE_NVLINK,
    CAPTURE_NPU_INFO,
    CAPTURE_NPU_MATRIX,
    CAPTURE_NIC_RATES,
    CAPTURE_COUNT
};

enum { CAPTURE_SIZE_MAX = 16 << 20 };

/* All zeros is none. An empty text means that the machine has no such thing. */
struct captures {
    struct buffer texts[CAPTURE_COUNT];
};

/* Its name in a folder, by which messages know it too. */
const char *capture_name(enum capture capture);

/* A tool that is not installed is passed over. One that fails, or outlasts the limit, gets a warning. */
void captures_take(struct captures *captures, int limit_ms, struct job_env *env);
bool captures_load(struct captures *captures, const char *folder, struct job_env *env, struct error *err);
/* Replaces the captures that the folder has. */
bool captures_save(const struct captures *captures, const char *folder, struct error *err);
void captures_free(struct captures *captures);
