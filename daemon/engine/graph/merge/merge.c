#include "engine/graph/merge/merge.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/graph/build.h"
#include "engine/graph/merge/statistics.h"
#include "engine/graph/overflow.h"
#include "engine/graph/pages.h"

enum { RANKS_SHOWN = 16 };

struct loaded_rank {
    struct error *failure;
    char *omissions;
    int64_t page_count;
    struct node **nodes; /* Its tree before the merge. */
    size_t node_count;
};

struct loading {
    const struct replica *replica;
    const struct merge_options *options;
    struct arena *arenas;
    struct graph **graphs;
    struct loaded_rank *ranks;
    atomic_size_t loaded;
};

static void load_rank(void *context, size_t index, unsigned worker)
{
    struct loading *loading = context;
    const struct read_progress *progress = loading->options->progress;
    const struct subfolder *folder = &loading->replica->ranks[index];
    struct loaded_rank *rank = &loading->ranks[index];
    struct merger enrolment = {.arena = &loading->arenas[index]};
    size_t count = loading->replica->rank_count;
    struct error err;

    (void)worker;
    struct graph *graph = graph_load(enrolment.arena, folder->path, folder->number, count == 1 ? progress : NULL, &err);
    if (!graph) {
        rank->failure = arena_copy(enrolment.arena, &err, sizeof err);
        return;
    }
    if (loading->options->overflow_check)
        graph_mark_overflow(graph);
    for (struct node *node = graph->root; node; node = node->next_created)
        merger_enrol(&enrolment, node, index % loading->replica->layout->sizes[DIMENSION_PP]);
    *rank = (struct loaded_rank){NULL, graph_describe_omissions(graph), graph_assign_pages(graph, NULL), graph->order,
                                 graph->count};
    loading->graphs[index] = graph;
    if (progress)
        progress->report(progress->context, (double)++loading->loaded / (double)count);
}

/* The first bad file, or a rank that was dumped with another task. */
static bool check_ranks(const struct loading *loading, struct error *err)
{
    enum dump_mode mode;

    for (size_t i = 0; i < loading->replica->rank_count; i++) {
        if (loading->ranks[i].failure) {
            *err = *loading->ranks[i].failure;
            return false;
        }
        const struct dump *head = loading->graphs[0]->source->dump, *dump = loading->graphs[i]->source->dump;
        if (!str_equal(head->task, dump->task) && !dump_pair_mode(head, dump, &mode, err))
            return false;
    }
    return true;
}

static void merge_graphs(struct merger *merger, const struct replica *replica)
{
    size_t stages = merger->stage_count;
    /* msprobe joins a lone replica's collections in one go, which keeps those that a slice's head lacks. */
    bool joins_at_once = layout_replica_count(replica->layout) == 1 || stages == 1;
    struct graph **heads = ARENA_ARRAY(merger->arena, struct graph *, merger->slice_count);

    if (joins_at_once)
        collections_join(merger, merger->graphs, replica->rank_count);
    for (size_t slice = 0; slice < merger->slice_count && stages > 1; slice++) {
        struct graph **pipeline = merger->graphs + slice * stages;

        heads[slice] = pipeline[0];
        if (!joins_at_once)
            collections_join(merger, pipeline, stages);
        stages_merge(merger, pipeline);
        if (merger->chunk_count > 1)
            chunks_merge(merger, pipeline[0]);
    }
    if (merger->slice_count == 1)
        return;
    if (!joins_at_once)
        collections_join(merger, heads, merger->slice_count);
    slices_merge(merger);
    if (stages > 1)
        collections_sort(merger->graphs[0]);
}

static void arrange(const struct loading *loading)
{
    for (const struct loaded_rank *rank = loading->ranks; rank < loading->ranks + loading->replica->rank_count;
         rank++) {
        for (size_t i = 0; i < rank->node_count; i++)
            rank->nodes[i]->in_tree = false;
    }
    graph_arrange(loading->graphs[0]);
}

/* An absorber is absorbed at most once in each of the three merges. */
static bool is_lost(const struct node *node)
{
    if (node->type == NODE_COLLECTION || node_is_phase(node))
        return false;
    while (!node->in_tree && node->merge->absorber && !node->merge->is_mistaken)
        node = node->merge->absorber;
    return !node->in_tree;
}

static char *describe_omissions(const struct loading *loading)
{
    char *first = NULL, *text;
    size_t others = 0;

    for (size_t i = 0; i < loading->replica->rank_count; i++) {
        if (!first) {
            first = loading->ranks[i].omissions;
        } else if (loading->ranks[i].omissions) {
            free(loading->ranks[i].omissions);
            others++;
        }
    }
    if (!others)
        return first;
    text = xasprintf("%s; calls are left out of %zu more %s of this merge too", first, others,
                     others == 1 ? "rank" : "ranks");
    free(first);
    return text;
}

/* By the names of the head's layers. 0 if they name no chunk. */
static uint64_t count_chunks(const struct loaded_rank *head)
{
    uint64_t count = 0, chunk;

    for (struct node *const *node = head->nodes; node < head->nodes + head->node_count; node++) {
        struct str name = node_own_name(*node);

        if (str_to_u64(str_segment(name, 1), &chunk) && chunk < LAYOUT_CHUNKS_MAX && name_layer_digits(name).len)
            count = MAX(count, chunk + 1);
    }
    return count;
}

/* As "Module.blocks.3.Block.forward.0": a number that is neither the chunk's nor the call's. */
static bool is_in_a_list(struct str name)
{
    str_pop_first(&name);
    str_pop_first(&name);
    str_pop_last(&name);
    while (name.len) {
        if (str_is_digits(str_pop_first(&name)))
            return true;
    }
    return false;
}

/* A later stage's module that looks like a layer under another name, and so was taken for the first stage's. */
static const struct node *find_unknown_layer(const struct loading *loading)
{
    const struct node *found = NULL;

    for (size_t stage = 1; stage < loading->replica->layout->sizes[DIMENSION_PP]; stage++) {
        const struct loaded_rank *rank = &loading->ranks[stage];

        for (struct node *const *node = rank->nodes; node < rank->nodes + rank->node_count; node++) {
            if (!(*node)->in_tree && (*node)->merge->absorber && !node_is_layer(*node) && is_in_a_list((*node)->name) &&
                (!found || (*node)->depth < found->depth))
                found = *node;
        }
    }
    return found;
}

static char *describe_misfit(const struct loading *loading)
{
    const struct layout *layout = loading->replica->layout;
    uint64_t chunks = layout->sizes[DIMENSION_PP] > 1 ? count_chunks(loading->ranks) : 0;
    const struct node *unknown = find_unknown_layer(loading);

    if (unknown)
        return xasprintf("%s: %.*s of %s is taken for the first stage's module of that name, since a merge tells only "
                         "modules named layers.<N> or layer.<N> apart",
                         layout->side, STR_ARG(unknown->name), unknown->source->dump->folder);
    if (chunks && chunks != layout->chunk_count)
        return xasprintf("%s: --vpp is %zu, but the layers of %s lie in %" PRIu64 " model %s", layout->side,
                         layout->chunk_count, loading->replica->ranks[0].path, chunks,
                         chunks == 1 ? "chunk" : "chunks");
    return NULL;
}

static char *describe_losses(const struct loading *loading)
{
    struct buffer counts = {0};
    const struct node *example = NULL;
    size_t total = 0, ranks = 0;

    for (size_t index = 0; index < loading->replica->rank_count; index++) {
        const struct loaded_rank *rank = &loading->ranks[index];
        size_t lost = 0;

        for (struct node *const *node = rank->nodes; node < rank->nodes + rank->node_count; node++) {
            if (!is_lost(*node))
                continue;
            lost++;
            if (!example || (example->type != NODE_MODULE && (*node)->type == NODE_MODULE))
                example = *node;
        }
        total += lost;
        if (lost && ranks++ < RANKS_SHOWN)
            buffer_printf(&counts, "%s%zu of rank %" PRId64, ranks > 1 ? ", " : "", lost,
                          loading->replica->ranks[index].number);
    }
    char *text = example ? xasprintf("%s: the merge into %s loses %zu %s (%s%s), such as %.*s; --complete keeps all",
                                     loading->replica->layout->side, loading->replica->ranks[0].path, total,
                                     total == 1 ? "op" : "ops", buffer_cstr(&counts),
                                     ranks > RANKS_SHOWN ? ", ..." : "", STR_ARG(node_own_name(example)))
                         : NULL;
    buffer_free(&counts);
    return text;
}

static char *check_nan(struct merger *merger, const struct replica *replica)
{
    const struct graph *graph = merger->graphs[0];
    char *text = NULL;

    for (size_t i = 0; merger->slice_count > 1 && i < graph->count; i++) {
        const struct node *member = node_check_nan(merger, graph->order[i]);

        if (member && !text)
            text = xasprintf("%s: rank %" PRId64 " has a NaN in %.*s that the merged Max and Min do not show, so no "
                             "rule sees it (%s); --complete shows it",
                             replica->layout->side, member->source->rank, STR_ARG(node_own_name(member)),
                             member->source->dump->path);
    }
    return text;
}

struct merged_graph *replica_merge(const struct replica *replica, const struct merge_options *options,
                                   struct parallel *parallel, struct error *err)
{
    struct merged_graph *merged = xcalloc(1, sizeof *merged);
    size_t count = merged->rank_count = replica->rank_count;
    struct arena *arena = merged->arenas = xcalloc(count, sizeof *merged->arenas);
    struct loading loading = {
        .replica = replica,
        .options = options,
        .arenas = merged->arenas,
        .graphs = ARENA_ARRAY(arena, struct graph *, count),
        .ranks = ARENA_ARRAY(arena, struct loaded_rank, count),
    };

    parallel_for(parallel, count, load_rank, &loading);
    merged->warnings[WARNING_OMISSIONS] = describe_omissions(&loading);
    if (!check_ranks(&loading, err)) {
        merged_graph_destroy(merged);
        return NULL;
    }
    struct merger merger = {
        .arena = arena,
        .graphs = loading.graphs,
        .slice_count = replica->layout->sizes[DIMENSION_TP],
        .stage_count = replica->layout->sizes[DIMENSION_PP],
        .chunk_count = replica->layout->chunk_count,
        .is_complete = options->complete,
        .next_position = UINT32_MAX, /* Past those that each rank gave its own nodes. */
    };
    merge_graphs(&merger, replica);
    arrange(&loading);
    merged->graph = loading.graphs[0];
    merged->page_count = loading.ranks[0].page_count;
    merged->warnings[WARNING_MISFIT] = describe_misfit(&loading);
    merged->warnings[WARNING_LOSSES] = describe_losses(&loading);
    merged->warnings[WARNING_HIDDEN_NAN] = check_nan(&merger, replica);
    arena_free(&merger.scratch);
    buffer_free(&merger.name);
    buffer_free(&merger.text);
    return merged;
}

void merged_graph_destroy(struct merged_graph *merged)
{
    if (!merged)
        return;
    for (size_t i = 0; i < merged->rank_count; i++)
        arena_free(&merged->arenas[i]);
    for (size_t i = 0; i < MERGE_WARNING_COUNT; i++)
        free(merged->warnings[i]);
    free(merged->arenas);
    free(merged);
}
