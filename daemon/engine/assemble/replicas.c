#include "engine/assemble/replicas.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/map.h"
#include "engine/formats/format.h"

enum { RANKS_SHOWN = 32 };

static const struct {
    const char *name, *flag;
} axes[GROUPED_AXIS_COUNT] = {{"TP", "--tp"}, {"PP", "--pp"}};

/* What a rank's first communication calls tell of its groups. */
struct recorded_groups {
    const struct layout *layout;
    int64_t rank;
    bool is_settled[GROUPED_AXIS_COUNT];
    struct rank_group reduction; /* That of its first reduction, on the heap. */
    int64_t next;                /* The first rank that it sends to, or NO_RANK. */
};

struct groups {
    struct rank_group *items;
    size_t count;
};

struct finder {
    struct arena scratch;
    struct job_env *env;
    const struct layout *layout;
    struct run_parts ranks;
    struct group_reports *reports;
    struct recorded_groups *recorded; /* By rank. */
};

bool layout_check_ranks(const struct layout *layout, const char *path, struct run_parts ranks, struct error *err)
{
    struct arena scratch = {0};
    size_t fitting = 0;

    while (fitting < ranks.count && ranks.items[fitting].number == (int64_t)fitting)
        fitting++;
    if (fitting == ranks.count && fitting == layout->rank_count)
        return true;
    error_set(err, "%s: --rank_size %zu needs exactly rank0 to rank%zu, but %s holds %zu: %s%s", layout->side,
              layout->rank_count, layout->rank_count - 1, path, ranks.count, run_parts_describe(&scratch, ranks),
              fitting < layout->rank_count ? arena_printf(&scratch, "; rank%zu is missing", fitting).data : "");
    arena_free(&scratch);
    return false;
}

static bool take_call(void *context, const struct dump *so_far, const struct call *call)
{
    struct recorded_groups *recorded = context;
    const struct communication *comm = call->comm;
    bool *is_settled = recorded->is_settled;

    if (op_is_reduction(call->callee->op) && !is_settled[AXIS_TENSOR]) {
        int64_t *ranks = xcalloc(comm->group.count, sizeof *ranks);

        for (size_t i = 0; i < comm->group.count; i++)
            ranks[i] = comm->group.ranks[i];
        recorded->reduction = (struct rank_group){ranks, comm->group.count};
        is_settled[AXIS_TENSOR] = true;
    }
    for (size_t i = 0; comm && !op_is_collective(call->callee->op) && i < comm->transfer_count; i++) {
        if (!is_settled[AXIS_PIPELINE] && comm->transfers[i].role == TRANSFER_SENDS &&
            comm->transfers[i].peer != recorded->rank)
            recorded->next = comm->transfers[i].peer;
        is_settled[AXIS_PIPELINE] |= recorded->next != NO_RANK;
    }
    /* An axis of size 1 is contradicted only by the forward pass: gradients are reduced in any layout. */
    for (enum axis axis = 0; axis < GROUPED_AXIS_COUNT; axis++)
        is_settled[axis] |= recorded->layout->mesh.sizes[axis] == 1 && call->phase == PHASE_BACKWARD;
    return (is_settled[AXIS_TENSOR] && is_settled[AXIS_PIPELINE]) || str_equal(so_far->level, STR("L0"));
}

/* The groups are needed before any replica is loaded, so a dump is read only as far as they show. A bad one gives what
 * came before the fault, which is reported when the rank is loaded. */
static void read_rank(void *context, size_t rank, unsigned worker)
{
    const struct finder *finder = context;
    const struct read_progress search = {.context = &finder->recorded[rank], .has_seen_enough = take_call};
    struct arena arena = {0};
    struct error ignored;

    (void)worker;
    finder->recorded[rank] = (struct recorded_groups){finder->layout, (int64_t)rank, .next = NO_RANK};
    dump_load(&arena, finder->ranks.items[rank].dump, &search, &ignored);
    arena_free(&arena);
}

static struct groups no_groups(struct finder *finder)
{
    return (struct groups){ARENA_ARRAY(&finder->scratch, struct rank_group, finder->ranks.count), 0};
}

static struct groups default_groups(struct finder *finder, enum axis axis)
{
    size_t size = finder->layout->mesh.sizes[axis], stride = finder->layout->mesh.strides[axis];
    int64_t *ranks = ARENA_ARRAY(&finder->scratch, int64_t, finder->ranks.count);
    struct groups groups = no_groups(finder);

    for (size_t head = 0; head < finder->ranks.count; head++) {
        if (mesh_coordinate(&finder->layout->mesh, axis, head))
            continue;
        groups.items[groups.count++] = (struct rank_group){ranks, size};
        for (size_t i = 0; i < size; i++)
            *ranks++ = (int64_t)(head + i * stride);
    }
    return groups;
}

static struct str group_bytes(struct rank_group group)
{
    return (struct str){(const char *)group.ranks, group.count * sizeof *group.ranks};
}

static struct groups reduction_groups(struct finder *finder)
{
    struct groups groups = no_groups(finder);
    struct map known;

    map_init(&known, &finder->scratch, 0);
    for (size_t rank = 0; rank < finder->ranks.count; rank++) {
        struct rank_group group = finder->recorded[rank].reduction;
        bool added = false;

        if (group.count > 1)
            map_put(&known, group_bytes(group), &added);
        if (added)
            groups.items[groups.count++] = group;
    }
    return groups;
}

/* With `to_the_end`, a chain also takes the rank that its last sender names. */
static struct groups sending_chains(struct finder *finder, bool to_the_end)
{
    size_t count = finder->ranks.count;
    int64_t *ranks = ARENA_ARRAY(&finder->scratch, int64_t, count);
    bool *visited = ARENA_ARRAY(&finder->scratch, bool, count);
    struct groups groups = no_groups(finder);

    for (size_t start = 0; start < count; start++) {
        size_t length = 0;

        for (size_t rank = start; rank < count && !visited[rank]; rank = (size_t)finder->recorded[rank].next) {
            if (finder->recorded[rank].next == NO_RANK && !(to_the_end && length))
                break;
            visited[rank] = true;
            ranks[length++] = (int64_t)rank;
        }
        if (length)
            groups.items[groups.count++] = (struct rank_group){ranks, length};
        ranks += length;
    }
    return groups;
}

static bool is_partition(struct finder *finder, struct groups groups, size_t size)
{
    size_t count = finder->ranks.count;
    bool *taken = ARENA_ARRAY(&finder->scratch, bool, count);

    for (const struct rank_group *group = groups.items; group && group < groups.items + groups.count; group++) {
        if (group->count != size)
            return false;
        for (const int64_t *rank = group->ranks; rank < group->ranks + size; rank++) {
            if ((uint64_t)*rank >= count || taken[*rank])
                return false;
            taken[*rank] = true;
        }
    }
    return groups.count * size == count;
}

static const char *describe(struct finder *finder, struct groups groups)
{
    struct buffer text = {0};
    size_t shown = 0, ranks = 0;

    for (; shown < groups.count && ranks < RANKS_SHOWN; ranks += groups.items[shown++].count) {
        const struct rank_group *group = &groups.items[shown];

        buffer_add(&text, shown ? STR(" [") : STR("["));
        for (size_t i = 0; i < MIN(group->count, RANKS_SHOWN); i++)
            buffer_printf(&text, "%s%" PRId64, i ? ", " : "", group->ranks[i]);
        buffer_add(&text, group->count > RANKS_SHOWN ? STR(", ...]") : STR("]"));
    }
    if (shown < groups.count)
        buffer_printf(&text, " and %zu more", groups.count - shown);
    return buffer_move_to(&text, &finder->scratch).data;
}

static bool groups_equal(struct groups a, struct groups b)
{
    for (size_t i = 0; i < MIN(a.count, b.count); i++) {
        if (!str_equal(group_bytes(a.items[i]), group_bytes(b.items[i])))
            return false;
    }
    return a.count == b.count;
}

static void warn(struct finder *finder, enum axis axis, struct groups recorded, const char *problem,
                 const char *outcome)
{
    if (finder->reports->has_warned[axis])
        return;
    finder->reports->has_warned[axis] = true;
    env_warn(finder->env, "%s: the %s groups that the dumps recorded, %s, %s; %s %zu and --order give %s, %s",
             finder->layout->side, axes[axis].name, describe(finder, recorded), problem, axes[axis].flag,
             finder->layout->mesh.sizes[axis], describe(finder, default_groups(finder, axis)), outcome);
}

/* A last stage that only runs forward sends nothing. Its pipeline is then no group, but may bear the flags out. */
static struct groups choose(struct finder *finder, enum axis axis)
{
    struct groups recorded = axis == AXIS_TENSOR ? reduction_groups(finder) : sending_chains(finder, false);
    size_t size = finder->layout->mesh.sizes[axis];
    struct groups defaults = default_groups(finder, axis);

    if (size > 1 && is_partition(finder, recorded, size))
        return recorded;
    if (axis == AXIS_PIPELINE)
        recorded = sending_chains(finder, true);
    if (recorded.count && !groups_equal(recorded, defaults))
        warn(finder, axis, recorded, "do not fit the flags", "which are used instead");
    return defaults;
}

/* Returns false if some tensor-parallel group holds both first and later stages. */
static bool assemble(struct finder *finder, const struct groups *groups, struct run_part *ranks)
{
    const struct groups *pipelines = &groups[AXIS_PIPELINE];
    const struct rank_group **headed = ARENA_ARRAY(&finder->scratch, const struct rank_group *, finder->ranks.count);

    for (size_t i = 0; i < pipelines->count; i++)
        headed[pipelines->items[i].ranks[0]] = &pipelines->items[i];
    for (size_t i = 0; i < groups[AXIS_TENSOR].count; i++) {
        const struct rank_group *slices = &groups[AXIS_TENSOR].items[i];

        for (size_t slice = 0; slice < slices->count; slice++) {
            const struct rank_group *pipeline = headed[slices->ranks[slice]];

            if (!pipeline != !headed[slices->ranks[0]])
                return false;
            for (size_t stage = 0; pipeline && stage < pipeline->count; stage++)
                *ranks++ = finder->ranks.items[pipeline->ranks[stage]];
        }
    }
    return true;
}

static void report(struct finder *finder, const struct groups *groups)
{
    for (enum axis axis = 0; axis < GROUPED_AXIS_COUNT; axis++) {
        if (!groups_equal(groups[axis], default_groups(finder, axis)))
            warn(finder, axis, groups[axis], "are used", "so check that those are not other groups");
        if (!finder->reports->has_listed && finder->layout->mesh.sizes[axis] > 1)
            summary_remark(&finder->env->summary, "%s groups of the %s: %s.", axes[axis].name, finder->layout->side,
                           describe(finder, groups[axis]));
    }
    finder->reports->has_listed = true;
}

struct replica *replicas_find(struct arena *arena, struct job_env *env, const struct layout *layout,
                              struct run_parts ranks, struct group_reports *reports)
{
    struct finder finder = {.env = env, .layout = layout, .ranks = ranks, .reports = reports};
    size_t count = layout->mesh.sizes[AXIS_DATA], size = ranks.count / count;
    struct run_part *sorted = ARENA_ARRAY(arena, struct run_part, ranks.count);
    struct replica *replicas = ARENA_ARRAY(arena, struct replica, count);
    struct groups groups[GROUPED_AXIS_COUNT];

    finder.recorded = ARENA_ARRAY(&finder.scratch, struct recorded_groups, ranks.count);
    finder.recorded[0].next = NO_RANK;
    if (ranks.count > 1)
        parallel_for(env->parallel, ranks.count, read_rank, &finder);
    groups[AXIS_TENSOR] = choose(&finder, AXIS_TENSOR);
    groups[AXIS_PIPELINE] = choose(&finder, AXIS_PIPELINE);
    /* Reductions are the weaker evidence, so they give way first. The two defaults always fit. */
    for (enum axis axis = 0; !assemble(&finder, groups, sorted) && axis < GROUPED_AXIS_COUNT; axis++) {
        struct groups defaults = default_groups(&finder, axis);

        if (!groups_equal(groups[axis], defaults))
            warn(&finder, axis, groups[axis], "mix stages of the pipeline", "which are used instead");
        groups[axis] = defaults;
    }
    report(&finder, groups);
    for (size_t i = 0; i < count; i++)
        replicas[i] = (struct replica){layout, sorted + i * size, size, .copy_count = 1};
    for (size_t rank = 0; rank < ranks.count; rank++)
        free((void *)finder.recorded[rank].reduction.ranks);
    arena_free(&finder.scratch);
    return replicas;
}
