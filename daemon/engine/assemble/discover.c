#include "engine/assemble/discover.h"

#include "engine/formats/format.h"
#include "engine/infer/structure.h"

/* The ranks that hold one part of the model. */
struct model_part {
    size_t *ranks, count, capacity;
};

struct discoverer {
    struct arena scratch;
    struct run_parts ranks;
    struct glimpse *glimpses;
    struct model_part *parts; /* In the order of their lowest ranks. */
    size_t part_count;
};

static void glimpse_rank(void *context, size_t rank, unsigned worker)
{
    struct discoverer *discoverer = context;

    (void)worker;
    discoverer->glimpses[rank] = glimpse_take(discoverer->ranks.items[rank].dump);
}

static const struct glimpse *glimpse_of(const struct discoverer *discoverer, size_t part)
{
    return &discoverer->glimpses[discoverer->parts[part].ranks[0]];
}

static void find_parts(struct discoverer *discoverer, bool by_weights)
{
    discoverer->parts = ARENA_ARRAY(&discoverer->scratch, struct model_part, discoverer->ranks.count);
    discoverer->part_count = 0;
    for (size_t rank = 0; rank < discoverer->ranks.count; rank++) {
        size_t at = 0;

        while (by_weights && at < discoverer->part_count &&
               !glimpses_share_weights(glimpse_of(discoverer, at), &discoverer->glimpses[rank]))
            at++;
        struct model_part *part = &discoverer->parts[at];
        part->ranks = arena_make_room(&discoverer->scratch, part->ranks, part->count, &part->capacity, sizeof rank);
        part->ranks[part->count++] = rank;
        discoverer->part_count = MAX(discoverer->part_count, at + 1);
    }
}

static bool is_in_first_stage(const struct discoverer *discoverer, size_t part)
{
    const struct glimpse *first = glimpse_of(discoverer, 0), *own = glimpse_of(discoverer, part);

    /* Under sequence parallelism, the ranks of one group take different slices. */
    bool share_group = own->highest_peer && own->highest_peer == first->highest_peer && !own->has_sends;

    return !part || (first->first_module == own->first_module &&
                     (own->takes_integers || share_group || marks_agree(&first->input, &own->input)));
}

/* Data-parallel ranks whose weights have come apart start alike, but on other data, and send each other nothing. */
static bool are_strayed_copies(const struct discoverer *discoverer)
{
    const struct glimpse *first = glimpse_of(discoverer, 0);

    for (size_t i = 1; i < discoverer->part_count; i++) {
        const struct glimpse *own = glimpse_of(discoverer, i);

        if (own->first_module != first->first_module || own->has_sends || own->has_shards || own->may_be_sliced ||
            own->highest_peer || marks_agree(&own->output, &first->output))
            return false;
    }
    return true;
}

/* False unless the parts make a full grid, with either the slices or the stages next to each other. */
static bool arrange(struct discovery *discovery, struct discoverer *discoverer, size_t *order)
{
    size_t slices = 1, copies = discoverer->parts->count;

    for (size_t i = 1; i < discoverer->part_count; i++)
        slices += is_in_first_stage(discoverer, i);
    size_t stages = discoverer->part_count / slices;
    bool slices_adjoin = slices == 1 || is_in_first_stage(discoverer, 1);

    if (slices * stages != discoverer->part_count || copies * discoverer->part_count != discoverer->ranks.count)
        return false;
    for (size_t i = 0; i < discoverer->part_count; i++) {
        size_t slice = i / stages, stage = i % stages, at = slices_adjoin ? stage * slices + slice : i;

        if (discoverer->parts[at].count != copies || is_in_first_stage(discoverer, at) != (stage == 0) ||
            !glimpse_of(discoverer, at)->first_module)
            return false;
        for (size_t copy = 0; copy < copies; copy++) {
            const struct tensor_mark *expert = &discoverer->glimpses[discoverer->parts[at].ranks[copy]].expert;

            order[copy * discoverer->part_count + i] = discoverer->parts[at].ranks[copy];
            discovery->spreads_experts |= expert->count && glimpse_of(discoverer, at)->expert.count &&
                                          !marks_agree(expert, &glimpse_of(discoverer, at)->expert);
        }
    }
    discovery->layout.mesh = (struct mesh){.sizes = {slices, stages, copies, 1, 1}};
    return true;
}

/* Gaps between the stages of one whole copy of the model leave nothing out. */
static bool has_gaps(struct run_parts ranks, const size_t *sizes)
{
    size_t count = sizes[AXIS_TENSOR] > 1 && sizes[AXIS_DATA] == 1 ? sizes[AXIS_TENSOR] : ranks.count;

    return ranks.items[count - 1].number >= (int64_t)count;
}

struct discovery layout_discover(struct arena *arena, struct run_parts ranks, struct parallel *parallel)
{
    struct discoverer discoverer = {.ranks = ranks};
    struct discovery discovery = {.layout = {.rank_count = ranks.count, .chunk_count = 1}};
    size_t *order = ARENA_ARRAY(arena, size_t, ranks.count);

    discoverer.glimpses = ARENA_ARRAY(&discoverer.scratch, struct glimpse, ranks.count);
    parallel_for(parallel, ranks.count, glimpse_rank, &discoverer);
    discovery.first = discoverer.glimpses[0];
    find_parts(&discoverer, true);
    if (are_strayed_copies(&discoverer))
        find_parts(&discoverer, false);
    discovery.order = arrange(&discovery, &discoverer, order) ? order : NULL;

    const size_t *sizes = discovery.layout.mesh.sizes;
    discovery.lacks_ranks =
        (!discovery.first.is_lone_process && has_gaps(ranks, sizes)) ||
        (sizes[AXIS_TENSOR] == 1 &&
         (discovery.first.has_shards || discovery.first.highest_peer > ranks.items[ranks.count - 1].number)) ||
        (sizes[AXIS_PIPELINE] == 1 && discovery.first.has_sends && ranks.count == 1);
    arena_free(&discoverer.scratch);
    return discovery;
}

size_t discovery_count_passes(struct discovery *discovery, struct run_parts ranks)
{
    struct arena scratch = {0};
    struct error ignored;
    const struct dump *dump = dump_load(&scratch, ranks.items->dump, NULL, &ignored);
    struct tree *tree = dump ? tree_load(&scratch, dump, NULL, &ignored) : NULL;
    struct layout *layout = &discovery->layout;

    /* The chunks of a virtual pipeline are a list of models, each with its layers. */
    for (size_t i = 0; tree && layout->mesh.sizes[AXIS_PIPELINE] > 1 && i < dump->call_count; i++)
        if (dump->calls[i].callee->layer != NO_INDEX && dump->calls[i].callee->chunk < LAYOUT_CHUNKS_MAX)
            layout->chunk_count = MAX(layout->chunk_count, dump->calls[i].callee->chunk + 1);
    size_t count = tree ? tree_find_passes(tree, layout->chunk_count) : 0;
    arena_free(&scratch);
    return count;
}

const char *discovery_describe(struct arena *arena, const struct discovery *discovery)
{
    static const struct {
        enum axis axis;
        const char *name;
    } axes[] = {{AXIS_DATA, "data"}, {AXIS_TENSOR, "tensor"}, {AXIS_PIPELINE, "pipeline"}};
    const struct layout *layout = &discovery->layout;
    struct buffer text = {0};

    if (layout->rank_count == 1)
        return discovery->lacks_ranks ? "one rank of several" : "one device";
    if (!discovery->order)
        return arena_printf(arena, "%zu ranks", layout->rank_count).data;
    for (size_t i = 0; i < ARRAY_LEN(axes); i++)
        if (layout->mesh.sizes[axes[i].axis] > 1)
            buffer_printf(&text, "%s%zu %s-parallel", text.len ? " × " : "", layout->mesh.sizes[axes[i].axis],
                          axes[i].name);
    buffer_add(&text, discovery->spreads_experts ? STR(" ranks that share out the experts") : STR(" ranks"));
    if (layout->chunk_count > 1)
        buffer_printf(&text, ", %zu chunks on each", layout->chunk_count);
    return buffer_move_to(&text, arena).data;
}
