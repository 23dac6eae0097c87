/* A cluster file, and all that is done with one. Merging it must keep its ranks. */
#include <assert.h>

#include "engine/formats/cluster/cluster_file.h"
#include "engine/topo/show.h"
#include "tests/support/scratch.h"

static void use(const struct cluster *cluster, struct arena *arena)
{
    struct buffer out = {0};
    struct error err;
    struct rank_set all;

    topo_show_json(&out, arena, cluster);
    topo_show_text(&out, arena, cluster);
    if (group_parse_ranks(arena, cluster, STR(""), &all, &err)) {
        struct device_group group = group_survey(arena, cluster, all);
        struct cost cost = cost_of(cluster, &group, collective_find(STR("allreduce")), ALGORITHM_USUAL);

        topo_cost_text(&out, arena, cluster, &group, &cost, 1024);
        topo_path_text(&out, arena, cluster, 0, all.count - 1);
    }
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_write("cluster.json", (struct str){(const char *)data, size});
    struct buffer merged = {0};
    struct arena arena = {0};
    struct error err;
    const struct cluster *cluster = cluster_load(&arena, path, &err);

    if (cluster)
        use(cluster, &arena);
    if (cluster_merge(&merged, &path, NULL, 1, 0, &err)) {
        const struct cluster *again = cluster_load(&arena, scratch_write("merged.json", buffer_str(&merged)), &err);

        assert(cluster && (again ? again->rank_count == cluster->rank_count : strstr(err.text, "nested") != NULL));
    }
    buffer_free(&merged);
    arena_free(&arena);
    return 0;
}
