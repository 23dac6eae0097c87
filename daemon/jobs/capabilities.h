/* capabilities.h - giving up privileges for good. For a process with one thread. */
#pragma once

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>

#define SPAWNER_CAPABILITIES (1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_KILL)

/* Leaves exactly these, none of which a program that the process runs will have or can gain, and checks that it worked.
 * Fails with errno set, as it does if the process lacks one. */
bool capabilities_keep_only(uint32_t kept);
