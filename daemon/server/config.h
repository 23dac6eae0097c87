/* config.h - the daemon's settings. conf/driftd.conf explains each; a flag has its key's name, with dashes. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"
#include "jobs/limits.h"

struct group_setting {
    char *name; /* NULL for none. */
    gid_t gid;
};

struct config {
    bool shared;
    char *socket, *state_dir, *user; /* NULL for the usual ones. */
    struct group_setting admin_group, allowed_group;
    bool allow_root;
    unsigned min_uid, idle_timeout;
    char *http_address, *http_hosts; /* NULL for loopback. */
    unsigned http_port, http_link_seconds, http_token_seconds;
    struct limits limits;
};

/* The defaults. */
void config_init(struct config *config, bool shared);
void config_fini(struct config *config);

/* `value` is NULL for a flag that stands alone. It may block, to look up a group. */
bool config_set(struct config *config, const char *key, const char *value, struct error *err);
/* An error names the line. */
bool config_parse(struct config *config, struct str text, struct error *err);
bool config_load(struct config *config, const char *path, struct error *err);
/* After the last setting: works out the defaults that depend on the machine. */
void config_complete(struct config *config);

/* Takes the settings of `fresh` that a running daemon can change, and leaves it the old ones to free. `ignored` hears
 * of each other key that differs. */
void config_update(struct config *config, struct config *fresh, void (*ignored)(const char *key));

/* The keys in turn, then NULL. */
const char *config_key(size_t index);
