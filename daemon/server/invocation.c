#include "server/invocation.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "proto/places.h"

static bool is_value(const char *word)
{
    return word && strncmp(word, "--", 2) != 0;
}

/* Takes "--some-key VALUE" or "--some-key=VALUE" at **words. */
static bool read_setting(struct invocation *invocation, struct config *config, char ***words, struct error *err)
{
    const char *flag = **words, *equals = strchrnul(flag, '=');

    if (is_value(flag))
        return error_set(err, "unexpected argument '%s'", flag);
    char *key = xasprintf("%.*s", (int)(equals - flag - 2), flag + 2);
    const char *value = *equals ? equals + 1 : is_value((*words)[1]) ? *++*words : NULL;
    bool ok = true;

    for (char *dash = key; (dash = strchr(dash, '-'));)
        *dash = '_';
    if (strcmp(key, "check_config") == 0) {
        invocation->check_config = true;
        invocation->config_path = value ? value : invocation->config_path;
    } else if (strcmp(key, "config") == 0) {
        invocation->config_path = value;
        ok = value || error_set(err, "--config needs a file");
    } else {
        ok = config_set(config, key, value, err);
    }
    free(key);
    return ok;
}

static bool read_flags(struct invocation *invocation, struct config *config, struct error *err)
{
    for (char **words = invocation->argv + 1; *words; words++) {
        if (strcmp(*words, "--on-demand") == 0)
            invocation->on_demand = true;
        else if (strcmp(*words, "--shared") == 0)
            invocation->shared = true;
        else if (!read_setting(invocation, config, &words, err))
            return false;
    }
    return true;
}

bool invocation_parse(struct invocation *invocation, char **argv, struct error *err)
{
    struct config tried;

    *invocation = (struct invocation){.argv = argv};
    config_init(&tried, false);
    bool ok = read_flags(invocation, &tried, err);
    config_fini(&tried);
    return ok;
}

char *invocation_config_file(const struct invocation *invocation)
{
    if (invocation->config_path)
        return xstrdup(invocation->config_path);
    char *folder = invocation->shared ? NULL : place_in_home("XDG_CONFIG_HOME", ".config");
    char *path = invocation->shared ? xstrdup(SYSTEM_CONFIG) : folder ? xasprintf("%s/driftd.conf", folder) : NULL;

    free(folder);
    if (path && path_exists(path))
        return path;
    free(path);
    return NULL;
}

bool invocation_configure(const struct invocation *invocation, struct config *config, struct error *err)
{
    struct invocation again = *invocation;
    char *path = invocation_config_file(invocation);

    config_init(config, invocation->shared);
    bool ok = (!path || config_load(config, path, err)) && read_flags(&again, config, err);
    free(path);
    config_complete(config);
    return ok;
}
