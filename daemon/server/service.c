#include "server/service.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "jobs/capabilities.h"
#include "jobs/log.h"
#include "jobs/spawner.h"
#include "proto/places.h"
#include "server/invocation.h"

#define USUAL_ACCOUNT "drift"

enum { NOBODY = 65534 };

struct ids {
    uid_t uid;
    gid_t gid;
};

static bool find_account(const char *configured, struct ids *account, struct error *err)
{
    const char *name = configured ? configured : USUAL_ACCOUNT;
    const struct passwd *entry = getpwnam(name);
    uint64_t number;

    if (!entry && str_to_u64(str_from(name), &number) && number < UINT32_MAX) {
        entry = getpwuid((uid_t)number);
        *account = (struct ids){(uid_t)number, (gid_t)number};
    } else if (!entry && strcmp(name, USUAL_ACCOUNT) != 0) {
        return error_set(err, "there is no account '%s' to run as", name);
    } else if (!entry) {
        log_line("warning: there is no account '" USUAL_ACCOUNT
                 "', so driftd runs as nobody, which other programs may share");
        entry = getpwnam("nobody");
        *account = (struct ids){NOBODY, NOBODY};
    }
    if (entry)
        *account = (struct ids){entry->pw_uid, entry->pw_gid};
    return account->uid != 0 || error_set(err, "user must not be root");
}

static bool folder_is_empty(int fd)
{
    struct dirent **entries;
    int count = scandirat(fd, ".", &entries, NULL, NULL);

    for (int i = 0; i < count; i++)
        free(entries[i]);
    if (count >= 0)
        free(entries);
    return count == 2;
}

/* Gives the account a folder that is new, or with `if_empty` one that holds nothing. Any other stays as it is. */
static bool provide_folder(const char *path, mode_t mode, bool if_empty, struct ids account, struct error *err)
{
    char *copy = xstrdup(path);
    mode_t mask = umask(022);
    bool ok = folder_create(dirname(copy), 0755, err);
    bool made = ok && mkdir(path, mode) == 0;
    int fd = ok ? open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;

    if (ok && !path_is_folder(path))
        ok = error_errno(err, "cannot create the folder %s", path);
    if (fd >= 0 && (made || (if_empty && folder_is_empty(fd))) &&
        (fchown(fd, account.uid, account.gid) != 0 || fchmod(fd, mode) != 0))
        ok = error_errno(err, "cannot give %s to uid %u", path, account.uid);
    if (fd >= 0)
        close(fd);
    umask(mask);
    free(copy);
    return ok;
}

/* Root opens nothing in a folder that the account controls, where a link could lead anywhere. */
static bool occupy_as(struct ids account, struct daemon_files *files, const char *state_dir, const char *socket,
                      struct error *err)
{
    if (setgroups(0, NULL) != 0 || setresgid(account.gid, account.gid, account.gid) != 0 || seteuid(account.uid) != 0)
        return error_errno(err, "cannot become uid %u", account.uid);
    bool ok = daemon_files_lock(files, state_dir, socket, err) || error_prefix(err, "as uid %u", account.uid);
    return (seteuid(0) == 0 || error_errno(err, "cannot become root again")) && ok;
}

static bool prepare_as_root(struct ids account, const struct service *service, struct daemon_files *files,
                            const char *state_dir, const char *socket, struct error *err)
{
    char *copy = xstrdup(socket);
    bool ok = (service->listener >= 0 || provide_folder(dirname(copy), 0755, false, account, err)) &&
              provide_folder(state_dir, 0700, true, account, err) && occupy_as(account, files, state_dir, socket, err);

    free(copy);
    return ok;
}

/* Anyone may connect. The daemon decides whom it serves, and can then say why it does not. */
static bool listen_to_all(struct service *service, struct daemon_files *files, struct error *err)
{
    if (service->listener >= 0)
        return daemon_files_adopt(files, service->listener, err);
    mode_t mask = umask(0111);
    service->listener = daemon_files_listen(files, err);
    umask(mask);
    return service->listener >= 0;
}

static bool leave_root(struct ids account, struct error *err)
{
    return (prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && setresuid(account.uid, account.uid, account.uid) == 0 &&
            prctl(PR_SET_KEEPCAPS, 0, 0, 0, 0) == 0) ||
           error_errno(err, "cannot become uid %u", account.uid);
}

static bool keep_spawner_capabilities(struct error *err)
{
    return capabilities_keep_only(SPAWNER_CAPABILITIES) ||
           error_set(err, "--shared needs root, or the capabilities CAP_SETUID, CAP_SETGID and CAP_KILL");
}

bool service_establish(struct service *service, const struct config *config, struct daemon_files *files,
                       struct error *err)
{
    const char *state_dir = config->state_dir ? config->state_dir : SYSTEM_STATE_DIR;
    const char *socket = config->socket ? config->socket : SYSTEM_SOCKET;
    struct ids account = {geteuid(), getegid()};
    bool ok;

    if (account.uid == 0)
        ok = find_account(config->user, &account, err) &&
             prepare_as_root(account, service, files, state_dir, socket, err) && listen_to_all(service, files, err) &&
             leave_root(account, err) && keep_spawner_capabilities(err);
    else
        ok = keep_spawner_capabilities(err) && daemon_files_lock(files, state_dir, socket, err) &&
             listen_to_all(service, files, err);
    if (!ok)
        return false;
    /* Keeps other processes of the account from tracing either of the two, and the runners until they exec. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    service->spawner = spawner_start(&(struct spawner_policy){config->min_uid, account.uid, config->allow_root}, err);
    return service->spawner >= 0 && (capabilities_keep_only(0) || error_errno(err, "cannot give up the capabilities"));
}
