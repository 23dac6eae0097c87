#include "engine/graph/merge.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "engine/assemble/combine.h"
#include "engine/report/parameters.h"

struct merge_loading {
    const struct graph_options *options;
    size_t count;
    atomic_size_t loaded;
};

static struct tree *load_rank(void *context, struct arena *arena, const struct run_part *rank, struct error *err)
{
    struct merge_loading *loading = context;
    const struct read_progress *progress = loading->options->progress;
    const struct graph_options options = {loading->options->overflow_check, loading->count == 1 ? progress : NULL};
    struct tree *graph = graph_load(arena, rank, &options, err);

    if (progress)
        progress->report(progress->context, (double)++loading->loaded / (double)loading->count);
    return graph;
}

static bool check_tasks(const struct assembly *assembly, struct error *err)
{
    const struct dump *head = assembly->grouping.ranks[0]->dump;
    enum dump_mode mode;

    for (size_t i = 1; i < assembly->replica->rank_count; i++) {
        const struct dump *dump = assembly->grouping.ranks[i]->dump;

        if (!str_equal(head->task, dump->task) && !dump_pair_mode(head, dump, &mode, err))
            return false;
    }
    return true;
}

static void show_node(struct arena *arena, struct node *node)
{
    const struct call_group *groups = node->assembled->groups;

    node_take_values(arena, node);
    node->stack = groups->lead->stack;
    node->page = groups->lead->page;
    for (const struct call_group *group = groups; group; group = group->next)
        for (size_t i = 0; i < group->count; i++)
            if (group->members[i].node)
                node->overflow = MAX(node->overflow, group->members[i].node->overflow);
}

/* A dump may hold a call of that very name. */
static struct str free_label(struct tree *graph, struct str label)
{
    while (tree_find(graph, label))
        label = arena_concat(graph->arena, label, STR("_"));
    return label;
}

/* The APIs at the top differ from rank to rank, so each rank's n-th collection is shown beside the others'. */
static void join_collections(const struct assembly *assembly)
{
    const struct grouping *grouping = &assembly->grouping;
    struct tree *graph = assembly->tree;
    VECTOR(struct node *) joined = {0};

    for (size_t i = 0; i < assembly->replica->rank_count; i++) {
        size_t rank = grouping_rank(grouping, i % grouping->slice_count, i / grouping->slice_count), number = 0;

        for (const struct node *own = grouping->ranks[rank]->root->first_child; own; own = own->next) {
            if (own->type != NODE_COLLECTION)
                continue;
            struct node *collection = assembly_node(assembly, rank, own);
            if (number == joined.count) {
                struct str label = arena_printf(graph->arena, "Apis_Between_Modules_All_Ranks.%zu", number);

                VECTOR_PUSH(joined, tree_add_group(graph, free_label(graph, label), NODE_COLLECTION, (uint32_t)number));
                joined.items[number]->page = collection->page;
                node_move_before(joined.items[number], collection);
            }
            struct str label =
                arena_printf(graph->arena, "Apis_Between_Modules_Rank%" PRId64 ".%zu", own->source->rank, number);
            collection->is_apart = rank >= grouping->stage_count; /* The first slice stands for one device. */
            tree_relabel(graph, collection, free_label(graph, label));
            node_move(collection, joined.items[number++]);
        }
    }
    free(joined.items);
}

struct tree *graph_merge(struct assembly *assembly, struct arena *arenas, const struct replica *replica,
                         const struct graph_options *options, struct parallel *parallel, struct error *err)
{
    struct merge_loading loading = {options, .count = replica->rank_count};
    const struct assembly_options how = {load_rank, &loading,
                                         .by_passes = replica->layout->mesh.sizes[AXIS_PIPELINE] > 1};

    if (!assembly_make(assembly, arenas, replica, &how, parallel, err) || !check_tasks(assembly, err))
        return NULL;
    assembly_combine(assembly, parallel);
    for (size_t i = 0; i < assembly->tree->count; i++)
        show_node(assembly->tree->arena, assembly->tree->order[i]);
    join_collections(assembly);
    tree_arrange(assembly->tree);
    return assembly->tree;
}

char *merge_describe_misfit(const struct assembly *assembly)
{
    const struct tree *head = assembly->grouping.ranks[0];
    size_t chunks = 0;

    for (size_t i = 0; assembly->grouping.stage_count > 1 && i < head->count; i++) {
        const struct callee *callee = head->order[i]->call->callee;

        if (callee->chunk < LAYOUT_CHUNKS_MAX && callee->layer != NO_INDEX)
            chunks = MAX(chunks, callee->chunk + 1);
    }
    if (!chunks || chunks == assembly->grouping.chunk_count)
        return NULL;
    return xasprintf("%s: --vpp is %zu, but the layers of %s lie in %zu model %s", assembly->replica->layout->side,
                     assembly->grouping.chunk_count, assembly->replica->ranks->path, chunks,
                     chunks == 1 ? "chunk" : "chunks");
}

bool replica_check_mode(const struct replica *replica, enum dump_mode mode, struct error *err)
{
    size_t slices = replica->layout->mesh.sizes[AXIS_TENSOR];

    return slices == 1 || mode != MODE_MD5 ||
           error_set(err,
                     "%s: with --tp %zu each rank has only a part of a tensor, and the parts of md5 dumps cannot be "
                     "joined; dump statistics or tensors instead",
                     replica->layout->side, slices);
}
