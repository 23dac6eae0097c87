/* invocation.h - driftd's command line, and the configuration that it and the file make together. */
#pragma once

#include "server/config.h"

#define SYSTEM_CONFIG "/etc/drift/driftd.conf"
#define SYSTEM_STATE_DIR "/var/lib/drift"

struct invocation {
    char **argv;
    const char *config_path; /* NULL for the usual one, which need not exist. */
    bool shared, check_config;
    bool on_demand; /* drift started it, and waits at STARTUP_FD. */
};

/* A failure is a usage error. */
bool invocation_parse(struct invocation *invocation, char **argv, struct error *err);
/* The defaults, then the file as it is now, then the flags. It may block, and may run on any thread. Call config_fini
 * after a failure too. */
bool invocation_configure(const struct invocation *invocation, struct config *config, struct error *err);
/* On the heap; NULL if no file is named and the usual one does not exist. */
char *invocation_config_file(const struct invocation *invocation);
