#include "engine/topo/placement.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/topo/describe.h"

enum { RANKS_TOLD_MAX = 16, HOSTS_TOLD_MAX = 8 };

const char *rank_pattern_name(enum rank_pattern pattern)
{
    static const char *const names[] = {"none", "all", "device", "model", "host", "position", "link", "scattered"};

    return names[pattern];
}

static int compare_ranks(const void *first, const void *second)
{
    size_t a = *(const size_t *)first, b = *(const size_t *)second;

    return COMPARE(a, b);
}

/* Leaves out the negative ranks, which stand for those that the dump's paths do not tell. */
static struct rank_set set_of(struct arena *arena, const int64_t *ranks, size_t count)
{
    struct rank_set set = {ARENA_ARRAY(arena, size_t, count), 0};
    size_t known = 0;

    for (size_t i = 0; i < count; i++) {
        if (ranks[i] >= 0)
            set.ranks[known++] = (size_t)ranks[i];
    }
    qsort(set.ranks, known, sizeof *set.ranks, compare_ranks);
    for (size_t i = 0; i < known; i++) {
        if (!set.count || set.ranks[i] != set.ranks[set.count - 1])
            set.ranks[set.count++] = set.ranks[i];
    }
    return set;
}

static struct rank_set within(const struct cluster *cluster, struct rank_set set)
{
    while (set.count && set.ranks[set.count - 1] >= cluster->rank_count)
        set.count--;
    return set;
}

/* How many ranks of a set share each trait with a given one. */
struct shared_traits {
    size_t mesh, machine, position;
};

static struct shared_traits count_alike(const struct cluster *cluster, struct rank_set set, size_t rank)
{
    const struct device *given = &cluster->ranks[rank];
    struct shared_traits counts = {0};

    for (size_t i = 0; i < set.count; i++) {
        const struct device *device = &cluster->ranks[set.ranks[i]];

        counts.mesh += cluster->machines[device->machine].mesh == cluster->machines[given->machine].mesh;
        counts.machine += device->machine == given->machine;
        counts.position += device->local_id == given->local_id;
    }
    return counts;
}

/* Only the compared ranks count: a host is not singled out if nothing ran elsewhere. */
static enum rank_pattern find_pattern(const struct cluster *cluster, const struct rank_placement *placement,
                                      struct rank_set all)
{
    struct rank_set first = placement->first, placed = within(cluster, all);

    if (first.count >= all.count)
        return PATTERN_ALL;
    if (first.count == 1)
        return PATTERN_DEVICE;
    if (within(cluster, first).count < first.count)
        return PATTERN_SCATTERED;
    struct shared_traits of_first = count_alike(cluster, first, first.ranks[0]);
    struct shared_traits of_placed = count_alike(cluster, placed, first.ranks[0]);

    if (of_first.mesh == first.count && of_placed.mesh == first.count && first.count < placed.count)
        return PATTERN_MODEL;
    if (of_first.machine == first.count && of_placed.machine < placed.count)
        return PATTERN_HOST;
    if (of_first.machine < first.count && of_first.position == first.count)
        return PATTERN_POSITION;
    return placement->collective ? PATTERN_LINK : PATTERN_SCATTERED;
}

static struct str describe_pattern(struct arena *arena, const struct cluster *cluster,
                                   const struct rank_placement *placement, struct rank_set all)
{
    struct rank_set first = placement->first;
    const char *ranks = describe_ranges(arena, first.ranks, first.count);
    size_t one = first.ranks[0];

    switch (placement->pattern) {
    case PATTERN_NONE:
        return arena_printf(arena, "Only rank%s %s %s compared, so the diagnosis cannot tell hardware from software.",
                            plural_ending(all.count), describe_ranges(arena, all.ranks, all.count),
                            all.count > 1 ? "were" : "was");
    case PATTERN_ALL:
        return arena_printf(arena, "All %zu ranks go wrong together, so the fault is not tied to hardware%s.",
                            first.count, placement->collective ? ", unless to a link of this collective" : "");
    case PATTERN_DEVICE:
        if (one >= cluster->rank_count)
            return arena_printf(arena, "Rank %zu alone goes wrong first, which points to that device.", one);
        return arena_printf(arena, "Rank %zu alone goes wrong first, which points to that device: %s.", one,
                            describe_device(arena, cluster, one));
    case PATTERN_MODEL:
        return arena_printf(arena,
                            "Ranks %s go wrong first, and are all those of %s, which points to that model of device.",
                            ranks, cluster->meshes[cluster->machines[cluster->ranks[one].machine].mesh].name.data);
    case PATTERN_HOST:
        return arena_printf(arena, "Ranks %s go wrong first, and are all on %s, which points to that host.", ranks,
                            cluster_host(cluster, one).data);
    case PATTERN_POSITION:
        return arena_printf(arena,
                            "Ranks %s go wrong first, and each is device %" PRId64
                            " of its host, which points to that position in the parallel layout.",
                            ranks, cluster->ranks[one].local_id);
    case PATTERN_LINK:
        return arena_printf(arena, "Ranks %s go wrong first, in one collective, which points to a link of it.", ranks);
    default:
        return arena_printf(arena, "Ranks %s go wrong first, and single out no device, host or position.", ranks);
    }
}

static const char *describe_place(struct arena *arena, const struct cluster *cluster, size_t rank)
{
    const char *text = describe_rank(arena, cluster, rank), *const *faults = cluster->ranks[rank].faults;

    for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
        if (faults[fault])
            text = arena_printf(arena, "%s; %s", text, faults[fault]).data;
    }
    return text;
}

static const char *describe_collective(struct arena *arena, const struct cluster *cluster,
                                       const struct rank_placement *placement)
{
    const struct device_group *group = &placement->group;
    const char *separator = "; it crosses ";
    struct buffer text = {0};

    buffer_printf(&text, "The inputs of %s are sound on all its ranks, and its output is not. Its group is ranks %s",
                  placement->collective, describe_ranges(arena, group->members.ranks, group->members.count));
    for (size_t i = 0; i < MIN(group->part_count, HOSTS_TOLD_MAX); i++)
        buffer_printf(&text, "%s%s", i ? ", " : " on ", cluster->machines[group->parts[i].machine].hostname.data);
    if (group->part_count > HOSTS_TOLD_MAX)
        buffer_printf(&text, " and %zu more hosts", group->part_count - HOSTS_TOLD_MAX);
    for (enum link_type type = 0; type < LINK_TYPE_COUNT; type++) {
        if (group->link_types & BIT(type)) {
            buffer_printf(&text, "%s%s", separator, link_type_name(type).data);
            separator = ", ";
        }
    }
    buffer_printf(&text, "; its slowest link is %s.",
                  describe_link(arena, cluster, group->slowest_source, group->slowest));
    return buffer_move_to(&text, arena).data;
}

static void warn_of_unplaced(struct arena *arena, const struct cluster *cluster, struct rank_set all,
                             struct job_env *env)
{
    size_t placed = within(cluster, all).count, unplaced = all.count - placed;

    if (unplaced)
        env_warn(env, "the cluster has %zu ranks, so the dump's rank%s %s cannot be placed on it", cluster->rank_count,
                 plural_ending(unplaced), describe_ranges(arena, all.ranks + placed, unplaced));
    if (!all.count && env->summary.finding_count)
        env_warn(env, "the dump's paths name no rank, so nothing can be placed on the cluster");
}

/* Those of the first finding's step: a rank that was dumped only in another step shows nothing about this one. */
static struct rank_set compared_ranks(struct arena *arena, const struct summary *summary)
{
    const struct unit_id *units = summary->blame.units.items;
    int64_t *ranks = ARENA_ARRAY(arena, int64_t, summary->blame.units.count);
    size_t count = 0;

    for (size_t i = 0; i < summary->blame.units.count; i++)
        if (!summary->finding_count || MAX(units[i].step, 0) == MAX(summary->findings[0].unit.step, 0))
            ranks[count++] = units[i].rank;
    return set_of(arena, ranks, count);
}

static void conclude(struct arena *arena, const struct cluster *cluster, struct rank_set all, struct job_env *env,
                     struct rank_placement *placement)
{
    const struct blame *blame = &env->summary.blame;
    struct rank_set members = set_of(arena, blame->group.items, blame->group.count);
    /* What goes wrong on all the compared ranks, or arrives by communication, may have come from one of the others. */
    bool cannot_tell = all.count == 1 || (within(cluster, all).count < cluster->rank_count &&
                                          (placement->first.count >= all.count || blame->is_communication));

    if (!cannot_tell && blame->collective && members.count > 1 && within(cluster, members).count == members.count) {
        placement->collective = arena_str(arena, str_from(blame->collective)).data;
        placement->group = group_survey(arena, cluster, members);
    }
    placement->pattern = cannot_tell ? PATTERN_NONE : find_pattern(cluster, placement, all);
    placement->conclusion = describe_pattern(arena, cluster, placement, all).data;
    summary_remark(&env->summary, "%s", placement->conclusion);
    if (placement->collective)
        summary_remark(&env->summary, "%s", describe_collective(arena, cluster, placement));
}

struct rank_placement placement_explain(struct arena *arena, const struct cluster *cluster, struct job_env *env,
                                        bool is_diagnosed)
{
    const struct blame *blame = &env->summary.blame;
    size_t finding_count = env->summary.finding_count;
    struct rank_placement placement = {.conclusion = ""};

    if (blame->caveat) {
        if (finding_count)
            env_warn(env, "the findings are not placed on the cluster: %s", blame->caveat);
        return placement;
    }
    struct rank_set all = compared_ranks(arena, &env->summary);
    size_t named_count = finding_count + blame->first_ranks.count;
    int64_t *named = ARENA_ARRAY(arena, int64_t, named_count);

    for (size_t i = 0; i < named_count; i++)
        named[i] = i < finding_count ? env->summary.findings[i].unit.rank : blame->first_ranks.items[i - finding_count];
    placement.first = set_of(arena, blame->first_ranks.items, blame->first_ranks.count);
    placement.named = within(cluster, set_of(arena, named, named_count));
    warn_of_unplaced(arena, cluster, all, env);
    /* If there are many first ranks, a line for each would hide the findings. */
    struct rank_set told =
        placement.named.count > RANKS_TOLD_MAX ? within(cluster, set_of(arena, named, finding_count)) : placement.named;
    for (size_t i = 0; i < told.count; i++)
        summary_remark(&env->summary, "%s", describe_place(arena, cluster, told.ranks[i]));
    if (is_diagnosed && finding_count && all.count && placement.first.count)
        conclude(arena, cluster, all, env, &placement);
    return placement;
}
