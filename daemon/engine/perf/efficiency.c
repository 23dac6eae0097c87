#include "engine/perf/efficiency.h"

#include <inttypes.h>

#include "engine/topo/cost.h"

/* The first ranks_per_node accelerators of each of the first machines. NULL if the cluster has too few. */
static struct group *choose_group(struct arena *arena, const struct cluster *cluster, const struct perf_key *key)
{
    size_t count = (size_t)key->ranks, per_node = (size_t)key->ranks_per_node;

    if (!per_node || count % per_node || count / per_node > cluster->machine_count)
        return NULL;
    for (size_t i = 0; i < count / per_node; i++) {
        if (cluster->machines[i].rank_count < per_node)
            return NULL;
    }
    struct group *group = ARENA_NEW(arena, struct group);
    struct arena scratch = {0};
    size_t *ranks = ARENA_ARRAY(&scratch, size_t, count);

    for (size_t i = 0; i < count; i++)
        ranks[i] = cluster->machines[i / per_node].first_rank + i % per_node;
    *group = group_survey(arena, cluster, ranks, count);
    arena_free(&scratch);
    return group;
}

static const struct group *find_group(struct map *groups, const struct cluster *cluster, const struct perf_key *key,
                                      struct job_env *env)
{
    int64_t shape[] = {key->ranks, key->ranks_per_node};
    bool added;
    struct map_entry *entry = map_put_copy(groups, STR_BYTES(shape), &added);

    if (added && !(entry->pointer = choose_group(groups->arena, cluster, key)))
        env_warn(env,
                 "the cluster has no room for %" PRId64 " ranks with %" PRId64
                 " on each machine, so those keys have no "
                 "efficiency",
                 key->ranks, key->ranks_per_node);
    return entry->pointer;
}

void efficiency_measure(struct gate_row *rows, size_t count, const struct cluster *cluster, struct job_env *env)
{
    struct arena arena = {0};
    struct map groups;
    const struct group *group = NULL;
    struct cost cost = {0};
    size_t untold = 0;

    map_init(&groups, &arena, 0);
    for (struct gate_row *row = rows; row < rows + count; row++) {
        const struct collective *collective = collective_find(row->key.name);

        untold += !row->key.ranks || str_equal(row->key.name, STR("unknown"));
        if (!collective || row->key.ranks < 2)
            continue;
        if (row == rows || perf_series_compare(&row[-1].key, &row->key) != 0) {
            group = find_group(&groups, cluster, &row->key, env);
            cost = group ? cost_of(cluster, group, collective, ALGORITHM_RING) : cost;
        }
        if (group)
            row->bound = estimate_time(cost.bound, (double)row->key.size);
        if (row->target == TARGET_THROUGHPUT)
            row->efficiency = row->bound / row->time;
    }
    if (untold)
        env_warn(env, "%zu keys have no efficiency, as their collective or ranks are unknown: give --name and --ranks",
                 untold);
    arena_free(&arena);
}
