#include "engine/assemble/groups.h"

#include <stdlib.h>

#include "engine/pair/structure.h"

struct grouper {
    struct grouping *grouping;
    const struct node ***peers;   /* By rank: its node for each node of the first rank of its stage, by order. */
    struct call_group ***by_node; /* By rank, then by the index of its node. */
    size_t capacity;
};

/* What a collection holds differs from rank to rank, so it stays each rank's own. */
static bool may_have_peers(const struct node *node)
{
    return node && node->type != NODE_COLLECTION && (!node->parent || node->parent->type != NODE_COLLECTION);
}

static bool make_the_same_calls(const struct tree *a, const struct tree *b)
{
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (!str_equal(a->order[i]->label, b->order[i]->label))
            return false;
    return a->count == b->count;
}

/* One more call on one rank renumbers all its later ones, so ranks pair as two runs do. */
static void find_peers(void *context, size_t index, unsigned worker)
{
    const struct grouper *grouper = context;
    const struct grouping *grouping = grouper->grouping;
    size_t rank = grouping->stage_count + index;
    const struct tree *first = grouping->ranks[rank % grouping->stage_count], *own = grouping->ranks[rank];
    struct arena scratch = {0};
    bool *is_taken = ARENA_ARRAY(&scratch, bool, own->count);
    const struct node_match *matches =
        make_the_same_calls(first, own) ? NULL : pair_by_structure(&scratch, first, own, NULL, false);

    (void)worker;
    grouper->peers[rank] = ARENA_ARRAY(&grouping->arenas[rank], const struct node *, first->count);
    for (size_t i = first->count; i-- > 0;) {
        const struct node *node = first->order[i], *peer = matches ? matches[i].golden : own->order[i];

        if (may_have_peers(node) && may_have_peers(peer) && node->type == peer->type && !is_taken[peer->order]) {
            grouper->peers[rank][i] = peer;
            is_taken[peer->order] = true;
        }
    }
    arena_free(&scratch);
}

static void add_group(struct grouper *grouper, const struct node *node, size_t slice, size_t stage)
{
    struct grouping *grouping = grouper->grouping;
    struct arena *arena = grouping->arenas;
    uint32_t count = (uint32_t)grouping->slice_count, chunk = node->call->callee->chunk;
    struct call_group *group = arena_array(arena, 1, sizeof *group + count * sizeof *group->members);

    *group = (struct call_group){node, .stage = (uint32_t)stage, .chunk = chunk < grouping->chunk_count ? chunk : 0,
                                 .count = count, .lead_slice = (uint32_t)slice};
    for (size_t i = slice; i < (slice ? slice + 1 : count); i++) {
        size_t rank = grouping_rank(grouping, i, stage);
        const struct node *member = group->members[i].node = i == slice ? node : grouper->peers[rank][node->order];

        if (member)
            grouper->by_node[rank][member->index] = group;
        if (member && member->call->value_count > group->lead->call->value_count) {
            group->lead = member;
            group->lead_slice = (uint32_t)i;
        }
    }
    const struct call *lead = group->lead->call;
    for (struct member *member = group->members; member < group->members + count; member++)
        if (member->node && member->node != group->lead)
            member->aligned = values_align(arena, lead->values, lead->value_count, member->node->call);
    grouping->groups = arena_make_room(arena, grouping->groups, grouping->count, &grouper->capacity, sizeof group);
    grouping->groups[grouping->count++] = group;
}

/* The dumped calls come first, in their order. */
static void group_rank(struct grouper *grouper, size_t slice, size_t stage)
{
    size_t rank = grouping_rank(grouper->grouping, slice, stage);
    const struct tree *tree = grouper->grouping->ranks[rank];
    size_t dumped = tree->dump->call_count;

    for (size_t i = 0; i < dumped + tree->count; i++) {
        const struct node *node = i < dumped ? &tree->nodes[i] : tree->order[i - dumped];

        if (!grouper->by_node[rank][node->index] && node->in_tree)
            add_group(grouper, node, slice, stage);
    }
    for (size_t i = 0; slice && i + 1 < tree->count; i++)
        if (!grouper->by_node[rank][tree->order[i]->index]->members[0].node)
            grouper->by_node[rank][tree->order[i]->parent->index]->has_strays = true;
}

static int compare_groups(const void *first, const void *second)
{
    const struct call_group *x = *(struct call_group *const *)first, *y = *(struct call_group *const *)second;
    const struct node *a = x->lead, *b = y->lead;
    int direction = a->pass == PASS_BACKWARD ? -1 : 1;

    if (a->pass != b->pass)
        return COMPARE((int)a->pass, (int)b->pass);
    if (a->micro_batch != b->micro_batch)
        return COMPARE(a->micro_batch, b->micro_batch);
    if (a->chunk != b->chunk || x->stage != y->stage)
        return direction * (a->chunk != b->chunk ? COMPARE(a->chunk, b->chunk) : COMPARE(x->stage, y->stage));
    if (!x->members[0].node != !y->members[0].node)
        return x->members[0].node ? -1 : 1;
    return a->index != b->index ? COMPARE(a->index, b->index) : COMPARE(x->lead_slice, y->lead_slice);
}

void grouping_make(struct grouping *grouping, bool by_passes, bool keeps_strays, struct parallel *parallel)
{
    size_t rank_count = grouping->slice_count * grouping->stage_count;
    struct grouper grouper = {grouping, .peers = ARENA_ARRAY(grouping->arenas, const struct node **, rank_count)};

    grouper.by_node = ARENA_ARRAY(grouping->arenas, struct call_group **, rank_count);
    for (size_t i = 0; i < rank_count; i++)
        grouper.by_node[i] = ARENA_ARRAY(grouping->arenas, struct call_group *, grouping->ranks[i]->node_count);
    parallel_for(parallel, rank_count - grouping->stage_count, find_peers, &grouper);
    for (size_t stage = 0; stage < grouping->stage_count; stage++)
        for (size_t slice = 0; slice < (keeps_strays ? grouping->slice_count : 1); slice++)
            group_rank(&grouper, slice, stage);
    if (by_passes)
        qsort(grouping->groups, grouping->count, sizeof *grouping->groups, compare_groups);
}
