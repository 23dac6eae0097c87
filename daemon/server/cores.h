/* cores.h - how many cores this process may really use. */
#pragma once

/* Those of its affinity mask, or fewer under a cgroup's quota, as in a container or a batch job. */
unsigned cores_usable(void);

/* The tightest quota, rounded up, on the groups that `membership` lists (as /proc/self/cgroup does) and on their
 * parents under `root`. Reads cgroups of both versions. UINT_MAX if there is none. */
unsigned cores_in_quota(const char *membership, const char *root);
