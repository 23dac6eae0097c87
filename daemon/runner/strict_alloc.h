/* strict_alloc.h - makes a failed allocation in any library end the process, as one in xmalloc() does.
 *
 * Libraries handle it badly: libxlsxwriter crashes, or drops cells and reports success, and jansson
 * reports a syntax error. It does happen, under the `ulimit -v` that login nodes often set.
 */
#pragma once

/* Before any thread starts. It does nothing under a sanitizer, which has its own allocator. */
void strict_alloc_enable(void);
