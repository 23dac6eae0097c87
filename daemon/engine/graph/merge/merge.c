#include "engine/graph/merge/merge.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/graph/build.h"
#include "engine/graph/merge/merger.h"
#include "engine/graph/overflow.h"
#include "engine/graph/pages.h"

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
    struct tree **graphs;
    struct loaded_rank *ranks;
    atomic_size_t loaded;
};

static void load_rank(void *context, size_t index, unsigned worker)
{
    struct loading *loading = context;
    const struct read_progress *progress = loading->options->progress;
    const struct run_part *folder = &loading->replica->ranks[index];
    struct loaded_rank *rank = &loading->ranks[index];
    struct merger enrolment = {.arena = &loading->arenas[index]};
    size_t count = loading->replica->rank_count, stages = loading->replica->layout->mesh.sizes[AXIS_PIPELINE];
    struct error err;

    (void)worker;
    struct tree *graph = graph_load(enrolment.arena, folder->dump, folder->number, count == 1 ? progress : NULL, &err);
    if (!graph) {
        rank->failure = arena_copy(enrolment.arena, &err, sizeof err);
        return;
    }
    if (loading->options->overflow_check)
        graph_mark_overflow(graph);
    for (struct node *node = graph->root; node; node = node->next_listed) {
        merger_enrol(&enrolment, node, index % stages);
        node->merge->slice = (uint32_t)(index / stages);
    }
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
        const struct dump *head = loading->graphs[0]->dump, *dump = loading->graphs[i]->dump;
        if (!str_equal(head->task, dump->task) && !dump_pair_mode(head, dump, &mode, err))
            return false;
    }
    return true;
}

static void merge_graphs(struct merger *merger)
{
    size_t stages = merger->stage_count;

    collections_join(merger);
    for (size_t slice = 0; slice < merger->slice_count && stages > 1; slice++) {
        struct tree **pipeline = merger->graphs + slice * stages;

        stages_merge(merger, pipeline);
        if (merger->chunk_count > 1)
            chunks_merge(merger, pipeline[0]);
    }
    if (merger->slice_count > 1)
        slices_merge(merger);
    if (merger->slice_count > 1 && stages > 1)
        collections_sort(merger->graphs[0]);
    tree_arrange(merger->graphs[0]);
}

static int order_calls(const void *first, const void *second)
{
    return calls_compare(*(struct node *const *)first, *(struct node *const *)second);
}

static bool is_shown(const struct tree *graph, const struct node *node)
{
    return node->order < graph->count && graph->order[node->order] == node;
}

static void sort_calls(struct arena *scratch, struct merge_record *record)
{
    const struct node *call = record->first_call,
                      **calls = ARENA_ARRAY(scratch, const struct node *, record->call_count);

    for (size_t i = 0; i < record->call_count; i++, call = call->merge->next_call)
        calls[i] = call;
    qsort(calls, record->call_count, sizeof *calls, order_calls);
    record->first_call = NULL;
    for (size_t i = record->call_count; i-- > 0;) {
        calls[i]->merge->next_call = record->first_call;
        record->first_call = calls[i];
    }
}

/* Gives each call of each rank to the node that stands for it, whichever steps led there. */
static void list_calls(struct merger *merger, const struct loading *loading)
{
    const struct tree *graph = merger->graphs[0];

    for (const struct loaded_rank *rank = loading->ranks; rank < loading->ranks + loading->replica->rank_count;
         rank++) {
        for (size_t i = 0; i < rank->node_count; i++) {
            struct node *call = rank->nodes[i], *shown = call;

            while (shown && !is_shown(graph, shown))
                shown = shown->merge->absorber;
            if (!shown)
                continue;
            call->merge->next_call = shown->merge->first_call;
            shown->merge->first_call = call;
            shown->merge->call_count++;
        }
    }
    for (size_t i = 0; i < graph->count; i++) {
        arena_reset(&merger->scratch);
        sort_calls(&merger->scratch, graph->order[i]->merge);
    }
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

/* A numbered module that several stages have, under another name than a layer's. */
static const struct node *find_unknown_layer(const struct tree *graph)
{
    for (const struct node *node = graph->root; node; node = subtree_next(graph->root, node, true)) {
        if (node->merge->is_split && !node_is_layer(node))
            return node;
    }
    return NULL;
}

static char *describe_misfit(const struct loading *loading)
{
    const struct layout *layout = loading->replica->layout;
    uint64_t chunks = layout->mesh.sizes[AXIS_PIPELINE] > 1 ? count_chunks(loading->ranks) : 0;
    const struct node *unknown = find_unknown_layer(loading->graphs[0]);

    if (unknown)
        return xasprintf("%s: several stages have %.*s, and the later ones are tagged with their ranks, since a merge "
                         "numbers only modules named layers.<N> or layer.<N> through",
                         layout->side, STR_ARG(unknown->label));
    if (chunks && chunks != layout->chunk_count)
        return xasprintf("%s: --vpp is %zu, but the layers of %s lie in %" PRIu64 " model %s", layout->side,
                         layout->chunk_count, loading->replica->ranks[0].path, chunks,
                         chunks == 1 ? "chunk" : "chunks");
    return NULL;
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
        .graphs = ARENA_ARRAY(arena, struct tree *, count),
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
        .slice_count = replica->layout->mesh.sizes[AXIS_TENSOR],
        .stage_count = replica->layout->mesh.sizes[AXIS_PIPELINE],
        .chunk_count = replica->layout->chunk_count,
        .next_position = UINT32_MAX, /* Past those that each rank gave its own nodes. */
    };
    merge_graphs(&merger);
    list_calls(&merger, &loading);
    merged->graph = loading.graphs[0];
    merged->page_count = loading.ranks[0].page_count;
    merged->warnings[WARNING_MISFIT] = describe_misfit(&loading);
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
