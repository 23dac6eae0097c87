#include "tests/support/merge_check.h"

#include "engine/graph/build.h"
#include "engine/graph/merge.h"
#include "engine/infer/structure.h"
#include "engine/pair/nodes.h"
#include "tests/support/scratch.h"

static const struct layout layouts[] = {
    {"target", 4, 2, {{2, 2}, {1, 2}}},
    {"target", 4, 3, {{1, 4}, {1, 1}}},
    {"target", 4, 1, {{4, 1}, {1, 4}}},
    {"target", 8, 1, {{2, 2}, {1, 4}}}, /* One of two replicas. */
};

static void add_tensor(struct buffer *text, uint64_t norm)
{
    buffer_printf(text, "[{\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", \"Max\": %s, \"Norm\": %d}]",
                  norm % 7 ? "1" : "NaN", (int)(norm % 3));
}

static bool write_rank(struct arena *arena, size_t rank, struct str tree, struct run_part *folder)
{
    const char *name = arena_printf(arena, "rank%zu", rank).data;
    scratch_write(arena_printf(arena, "%s/construct.json", name).data, tree);
    struct buffer text = {0};
    struct error err;
    const struct dump empty = {.folder = scratch_path(name)};
    const struct tree *listed = tree_load(arena, &empty, NULL, &err);

    if (!listed || listed->listed_count == 0)
        return false;
    for (const struct node *node = listed->root->next_listed; node && node->is_listed; node = node->next_listed) {
        struct str call = node->label;

        buffer_add(&text, text.len ? STR(", ") : STR("{\"task\": \"statistics\", \"data\": {"));
        buffer_add_json_string(&text, call);
        buffer_add(&text, STR(": {\"input\": "));
        add_tensor(&text, call.len + rank * (call.len % 3));
        buffer_add(&text, STR(", \"output\": "));
        add_tensor(&text, call.len + rank * (call.len % 5));
        buffer_add_char(&text, '}');
    }
    buffer_add(&text, STR("}}"));
    scratch_write(arena_printf(arena, "%s/dump.json", name).data, buffer_str(&text));
    scratch_write(arena_printf(arena, "%s/stack.json", name).data, STR("{}"));
    *folder = (struct run_part){(int64_t)rank, name, scratch_path(name),
                                arena_printf(arena, "%s/dump.json", scratch_path(name)).data};
    buffer_free(&text);
    return true;
}

/* 1 for a node of a rank's own graph. */
static size_t count_members(const struct node *node)
{
    size_t count = !node->assembled;

    for (const struct call_group *group = node->assembled ? node->assembled->groups : NULL; group; group = group->next)
        for (size_t i = 0; i < group->count; i++)
            count += group->members[i].node != NULL;
    return count;
}

static size_t count_apis(const struct tree *graph)
{
    size_t count = 0;

    for (size_t i = 0; i < graph->count; i++)
        count += graph->order[i]->type == NODE_API ? count_members(graph->order[i]) : 0;
    return count;
}

static size_t count_calls(const struct tree *graph)
{
    size_t count = 0;

    for (size_t i = 0; i < graph->count; i++)
        count += graph->order[i]->type == NODE_COLLECTION ? 0 : count_members(graph->order[i]);
    return count;
}

static const char *check_merged(const struct tree *graph, size_t api_count, size_t call_count)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->order[i];

        if (tree_find(graph, node->label) != node)
            return "each name leads to its own node";
        if (node != graph->root && (!node->parent->in_tree || node->parent->order <= node->order))
            return "a parent comes after its children";
        if (node->type == NODE_API && node->assembled->groups->next)
            return "an API is one stage's";
    }
    if (count_calls(graph) != call_count)
        return "one node stands for each call";
    return count_apis(graph) == api_count ? NULL : "each API is shown once";
}

static const char *check_replica(const struct replica *replica, size_t api_count, size_t call_count)
{
    struct error err;
    struct assembly ours, theirs;
    struct arena arenas[MERGE_CHECK_RANKS] = {0};
    struct tree *target =
        graph_merge(&ours, arenas, replica, &(struct graph_options){.overflow_check = true}, NULL, &err);
    struct tree *golden = graph_merge(&theirs, arenas, replica, &(struct graph_options){0}, NULL, &err);
    const char *broken = target && golden ? check_merged(target, api_count, call_count) : "ranks that load also merge";

    if (!broken) {
        nodes_pair(target, golden, &(struct pair_policy){.method = PAIR_BY_STRUCTURE});
        graph_assign_pages(target, golden);
    }
    for (size_t i = 0; i < MERGE_CHECK_RANKS; i++)
        arena_free(&arenas[i]);
    return broken;
}

const char *merge_check(const struct str *constructs)
{
    struct run_part ranks[MERGE_CHECK_RANKS];
    struct arena arena = {0};
    const char *broken = NULL;
    size_t loaded = 0, api_count = 0, call_count = 0;

    for (; loaded < MERGE_CHECK_RANKS && write_rank(&arena, loaded, constructs[loaded], &ranks[loaded]); loaded++) {
        struct error err;
        const struct tree *graph = graph_load(&arena, &ranks[loaded], &(struct graph_options){0}, &err);

        if (!graph)
            break;
        api_count += count_apis(graph);
        call_count += count_calls(graph);
    }
    for (size_t i = 0; loaded == MERGE_CHECK_RANKS && !broken && i < ARRAY_LEN(layouts); i++)
        broken = check_replica(&(struct replica){&layouts[i], ranks, .rank_count = MERGE_CHECK_RANKS}, api_count,
                               call_count);
    arena_free(&arena);
    return broken;
}
