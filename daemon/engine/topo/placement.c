#include "engine/topo/placement.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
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

/* Without the ranks that the dump's paths do not tell. */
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

enum trait { TRAIT_MESH, TRAIT_MACHINE, TRAIT_POSITION };

static int64_t trait_of(const struct cluster *cluster, size_t rank, enum trait trait)
{
    const struct device *device = &cluster->ranks[rank];

    if (trait == TRAIT_MESH)
        return (int64_t)cluster->machines[device->machine].mesh;
    return trait == TRAIT_MACHINE ? device->machine : device->local_id;
}

static size_t count_alike(const struct cluster *cluster, struct rank_set set, size_t model, enum trait trait)
{
    size_t count = 0;

    for (size_t i = 0; i < set.count; i++)
        count += trait_of(cluster, set.ranks[i], trait) == trait_of(cluster, model, trait);
    return count;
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
    size_t one = first.ranks[0];
    bool on_one_machine = count_alike(cluster, first, one, TRAIT_MACHINE) == first.count;

    if (count_alike(cluster, first, one, TRAIT_MESH) == first.count && first.count < placed.count &&
        count_alike(cluster, placed, one, TRAIT_MESH) == first.count)
        return PATTERN_MODEL;
    if (on_one_machine && count_alike(cluster, placed, one, TRAIT_MACHINE) < placed.count)
        return PATTERN_HOST;
    if (!on_one_machine && count_alike(cluster, first, one, TRAIT_POSITION) == first.count)
        return PATTERN_POSITION;
    return placement->collective ? PATTERN_LINK : PATTERN_SCATTERED;
}

static void describe_shared_trait(struct buffer *out, const struct cluster *cluster,
                                  const struct rank_placement *placement)
{
    const struct device *one = &cluster->ranks[placement->first.ranks[0]];
    const struct machine *machine = &cluster->machines[one->machine];

    if (placement->pattern == PATTERN_MODEL)
        buffer_printf(out, ", and are all those of %s, which points to that model of device.",
                      cluster->meshes[machine->mesh].name.data);
    else if (placement->pattern == PATTERN_HOST)
        buffer_printf(out, ", and are all on %s, which points to that host.", machine->hostname.data);
    else
        buffer_printf(
            out, ", and each is device %" PRId64 " of its host, which points to that position in the parallel layout.",
            one->local_id);
}

static void describe_too_few(struct buffer *out, struct rank_set compared)
{
    buffer_printf(out, "Only rank%s ", compared.count > 1 ? "s" : "");
    group_add_ranges(out, compared.ranks, compared.count);
    buffer_printf(out, " %s compared, so the diagnosis cannot tell hardware from software.",
                  compared.count > 1 ? "were" : "was");
}

static void describe_pattern(struct buffer *out, const struct cluster *cluster, const struct rank_placement *placement)
{
    struct rank_set first = placement->first;

    if (placement->pattern == PATTERN_ALL) {
        buffer_printf(out, "All %zu ranks go wrong together, so the fault is not tied to hardware%s.", first.count,
                      placement->collective ? ", unless to a link of this collective" : "");
    } else if (placement->pattern == PATTERN_DEVICE) {
        buffer_printf(out, "Rank %zu alone goes wrong first, which points to that device", first.ranks[0]);
        if (within(cluster, first).count) {
            buffer_add(out, STR(": "));
            describe_device(out, cluster, first.ranks[0]);
        }
        buffer_add_char(out, '.');
    } else {
        buffer_add(out, STR("Ranks "));
        group_add_ranges(out, first.ranks, first.count);
        buffer_add(out, STR(" go wrong first"));
        if (placement->pattern == PATTERN_LINK)
            buffer_add(out, STR(", in one collective, which points to a link of it."));
        else if (placement->pattern == PATTERN_SCATTERED)
            buffer_add(out, STR(", and single out no device, host or position."));
        else
            describe_shared_trait(out, cluster, placement);
    }
}

static void describe_place(struct buffer *out, const struct cluster *cluster, size_t rank)
{
    describe_rank(out, cluster, rank);
    for (enum cluster_fault fault = 0; fault < CLUSTER_FAULT_COUNT; fault++) {
        if (rank_has_fault(cluster, rank, fault)) {
            buffer_add(out, STR("; "));
            describe_fault(out, cluster, rank, fault);
        }
    }
}

static void describe_collective(struct buffer *out, const struct cluster *cluster,
                                const struct rank_placement *placement)
{
    const struct group *group = &placement->group;
    const char *separator = "; it crosses ";

    buffer_printf(out, "The inputs of %s are sound on all its ranks, and its output is not. Its group is ranks ",
                  placement->collective);
    group_add_ranges(out, placement->members.ranks, placement->members.count);
    for (size_t i = 0; i < MIN(group->part_count, HOSTS_TOLD_MAX); i++)
        buffer_printf(out, "%s%s", i ? ", " : " on ", cluster->machines[group->parts[i].machine].hostname.data);
    if (group->part_count > HOSTS_TOLD_MAX)
        buffer_printf(out, " and %zu more hosts", group->part_count - HOSTS_TOLD_MAX);
    for (enum link_type type = 0; type < LINK_TYPE_COUNT; type++) {
        if (group->link_types & BIT(type)) {
            buffer_printf(out, "%s%s", separator, link_type_name(type).data);
            separator = ", ";
        }
    }
    buffer_add(out, STR("; its slowest link is "));
    describe_link(out, cluster, group->slowest_source, group->slowest);
    buffer_add_char(out, '.');
}

static void remark(struct job_env *env, struct buffer *text)
{
    if (text->len)
        summary_remark(&env->summary, "%s", buffer_cstr(text));
    text->len = 0;
}

static void warn_of_strangers(const struct cluster *cluster, struct rank_set all, struct job_env *env)
{
    size_t placed = within(cluster, all).count;
    struct buffer ranks = {0};

    group_add_ranges(&ranks, all.ranks + placed, all.count - placed);
    if (ranks.len)
        env_warn(env, "the cluster has %zu ranks, so the dump's rank%s %s cannot be placed on it", cluster->rank_count,
                 all.count - placed > 1 ? "s" : "", buffer_cstr(&ranks));
    if (!all.count && env->summary.finding_count)
        env_warn(env, "the dump's paths name no rank, so nothing can be placed on the cluster");
    buffer_free(&ranks);
}

/* If there are many first ranks, a line for each would hide the findings. */
static void remark_on_places(const struct cluster *cluster, struct rank_set named, struct rank_set found,
                             struct job_env *env, struct buffer *text)
{
    struct rank_set told = named.count > RANKS_TOLD_MAX ? found : named;

    for (size_t i = 0; i < told.count; i++) {
        describe_place(text, cluster, told.ranks[i]);
        remark(env, text);
    }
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
    struct rank_set members = placement->members = set_of(arena, blame->group.items, blame->group.count);
    struct buffer text = {0};
    /* What goes wrong on all the compared ranks, or arrives by communication, may have come from one of the others. */
    bool cannot_tell = all.count == 1 || (within(cluster, all).count < cluster->rank_count &&
                                          (placement->first.count >= all.count || blame->is_communication));

    if (!cannot_tell && blame->collective && members.count > 1 && within(cluster, members).count == members.count) {
        placement->collective = arena_str(arena, str_from(blame->collective)).data;
        placement->group = group_survey(arena, cluster, members.ranks, members.count);
    }
    placement->pattern = cannot_tell ? PATTERN_NONE : find_pattern(cluster, placement, all);
    if (cannot_tell)
        describe_too_few(&text, all);
    else
        describe_pattern(&text, cluster, placement);
    placement->conclusion = arena_str(arena, buffer_str(&text)).data;
    remark(env, &text);
    if (placement->collective)
        describe_collective(&text, cluster, placement);
    remark(env, &text);
    buffer_free(&text);
}

static struct rank_placement place_ranks(struct arena *arena, const struct cluster *cluster, struct job_env *env,
                                         bool is_diagnosed)
{
    const struct summary *summary = &env->summary;
    const struct blame *blame = &summary->blame;
    struct rank_set all = compared_ranks(arena, summary);
    struct rank_placement placement = {.first = set_of(arena, blame->first_ranks.items, blame->first_ranks.count),
                                       .conclusion = ""};
    size_t named_count = summary->finding_count + placement.first.count;
    int64_t *named = ARENA_ARRAY(arena, int64_t, named_count);
    struct buffer text = {0};

    for (size_t i = 0; i < named_count; i++)
        named[i] = i < summary->finding_count ? summary->findings[i].unit.rank
                                              : (int64_t)placement.first.ranks[i - summary->finding_count];
    placement.named = within(cluster, set_of(arena, named, named_count));
    warn_of_strangers(cluster, all, env);
    remark_on_places(cluster, placement.named, within(cluster, set_of(arena, named, summary->finding_count)), env,
                     &text);
    buffer_free(&text);
    if (is_diagnosed && summary->finding_count && all.count && placement.first.count)
        conclude(arena, cluster, all, env, &placement);
    return placement;
}

struct rank_placement placement_explain(struct arena *arena, const struct cluster *cluster, struct job_env *env,
                                        bool is_diagnosed)
{
    const char *caveat = env->summary.blame.caveat;

    if (!caveat)
        return place_ranks(arena, cluster, env, is_diagnosed);
    if (env->summary.finding_count)
        env_warn(env, "the findings are not placed on the cluster: %s", caveat);
    return (struct rank_placement){.conclusion = ""};
}
