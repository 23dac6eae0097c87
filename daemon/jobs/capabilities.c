#include "jobs/capabilities.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

bool capabilities_keep_only(uint32_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    /* An empty inheritable set empties the ambient one. */
    struct __user_cap_data_struct wanted[_LINUX_CAPABILITY_U32S_3] = {{.effective = kept, .permitted = kept}};
    struct __user_cap_data_struct found[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capset, &header, wanted) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_capget, &header, found) != 0)
        return false;
    errno = EPERM;
    return memcmp(wanted, found, sizeof found) == 0;
}
