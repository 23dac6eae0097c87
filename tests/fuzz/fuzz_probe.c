/* The matrix and the other captures, which form feeds part in the order of enum capture. A node file must load. */
#include <assert.h>

#include "base/scan.h"
#include "engine/topo/cluster.h"
#include "engine/topo/probe.h"
#include "tests/support/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str rest = {(const char *)data, size};
    struct captures captures = {0};
    struct buffer node = {0};
    struct arena arena = {0};
    struct error err;
    struct job_env env;

    for (enum capture capture = 0; capture < CAPTURE_COUNT; capture++)
        buffer_add(&captures.texts[capture], scan_until(&rest, '\f'));
    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    if (probe_write_node(&node, &captures, &env, &err)) {
        bool loads = cluster_load(&arena, scratch_write("node.json", buffer_str(&node)), &err);

        assert(loads || strstr(err.text, "longer than the limit"));
    }
    env_fini(&env);
    captures_free(&captures);
    buffer_free(&node);
    arena_free(&arena);
    return 0;
}
