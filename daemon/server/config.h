/* config.h - the daemon's settings. conf/driftd.conf explains each; a flag has its key's name, with dashes. */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct config {
    char *socket, *state_dir; /* NULL for the user's usual places. */
    unsigned threads;         /* 0 for every usable core. */
    unsigned max_running_jobs, max_queued_jobs, history, idle_timeout;
};

/* The defaults. */
void config_init(struct config *config);
void config_fini(struct config *config);

bool config_set(struct config *config, const char *key, const char *value, struct error *err);

/* An error names the line. */
bool config_parse(struct config *config, struct str text, struct error *err);
bool config_load(struct config *config, const char *path, struct error *err);
