#include "server/access.h"

#include <unistd.h>

#include "jobs/spawner.h"

#define USE_PRIVATE "; `drift --private` starts a daemon of your own"

static bool is_in(const struct identity *who, const struct group_setting *group)
{
    return group->name && identity_has_group(who, group->gid);
}

bool access_is_admin(const struct config *config, const struct identity *who)
{
    return config->shared ? who->uid == 0 || is_in(who, &config->admin_group) : who->uid == geteuid();
}

uid_t access_scope(const struct config *config, const struct identity *who)
{
    return config->shared && access_is_admin(config, who) ? ANY_USER : who->uid;
}

bool access_may_connect(const struct config *config, const struct identity *who, struct error *err)
{
    if (access_is_admin(config, who))
        return true;
    if (!config->shared)
        return error_set(err, "this daemon serves only the user who started it" USE_PRIVATE);
    return !config->allowed_group.name || is_in(who, &config->allowed_group) ||
           error_set(err, "this service is for members of the group %s" USE_PRIVATE, config->allowed_group.name);
}

bool access_may_run(const struct config *config, const struct identity *who, struct error *err)
{
    struct spawner_policy policy = {config->min_uid, geteuid(), config->allow_root};

    if (!access_may_connect(config, who, err))
        return false;
    if (!config->shared || spawner_accepts(&policy, who->uid))
        return true;
    if (who->uid == 0)
        return error_set(err, "this service runs no jobs as root, since allow_root is off" USE_PRIVATE);
    if (who->uid == policy.service_uid)
        return error_set(err, "this service runs no jobs as its own account" USE_PRIVATE);
    return error_set(err, "this service runs no jobs for system accounts: min_uid is %u" USE_PRIVATE, config->min_uid);
}
