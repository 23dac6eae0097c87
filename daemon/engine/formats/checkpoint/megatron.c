/* Megatron's format "torch": a folder mp_rank_<tensor>[_<pipeline>][_<expert>] for each rank, with one file of
 * torch.save.
 *
 * The files do not say how a tensor is split, so its name does. Layers and experts are numbered on each rank from 0.
 */
#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "base/scan.h"
#include "engine/formats/checkpoint/loader.h"

enum { TENSOR_RANK, STAGE, EXPERT_RANK, RANK_KINDS, RANKS_MAX = 1 << 16, CHUNKS_MAX = 256, NOT_SPLIT = -1 };

struct rank_tensor {
    struct found_tensor found;
    uint32_t ranks[RANK_KINDS], chunk, order;
    struct rank_tensor *next; /* Of the same name, in order of expert rank and then of tensor rank. */
};

struct megatron_reader {
    struct checkpoint_loader *loader;
    const char *folder;
    uint32_t sizes[RANK_KINDS], query_groups;
    bool is_gated, has_rest;
    VECTOR(struct rank_tensor) tensors;
    struct arena scratch;
};

static struct str rank_folder(struct megatron_reader *reader, const uint32_t *ranks)
{
    struct buffer name = {0};

    buffer_printf(&name, "mp_rank_%02u", ranks[TENSOR_RANK]);
    for (size_t kind = STAGE; kind < RANK_KINDS; kind++)
        if (reader->sizes[kind] > 1)
            buffer_printf(&name, "_%03u", ranks[kind]);
    return buffer_move_to(&name, reader->loader->arena);
}

static const char *rank_file(struct megatron_reader *reader, struct str name)
{
    const char *path = arena_printf(&reader->scratch, "%s/%.*s/model_rng.pt", reader->folder, STR_ARG(name)).data;

    return path_exists(path)
               ? path
               : arena_printf(&reader->scratch, "%s/%.*s/model_optim_rng.pt", reader->folder, STR_ARG(name)).data;
}

static uint32_t argument(const struct pickled *args, const char *name)
{
    const struct pickled *item = pickled_get(args, name, ITEM_INTEGER);

    return pickled_is_natural(item) ? (uint32_t)MIN(item->integer, RANKS_MAX + 1) : 0;
}

/* The folders tell the sizes, unless the last are missing; so the arguments count too. */
static bool find_sizes(struct megatron_reader *reader, const struct str *names, size_t count, struct error *err)
{
    static const char *const keys[] = {"tensor_model_parallel_size", "pipeline_model_parallel_size",
                                       "expert_model_parallel_size"};
    uint32_t *sizes = reader->sizes;
    struct str first = {0};
    struct torch_file file;

    for (size_t i = 0; i < count; i++) {
        struct str rest = names[i];
        uint64_t rank;

        if (!scan_prefix(&rest, STR("mp_rank")))
            continue;
        first = first.len ? first : names[i];
        for (size_t kind = 0;
             kind < RANK_KINDS && scan_prefix(&rest, STR("_")) && str_to_u64(scan_digits(&rest), &rank); kind++)
            sizes[kind] = MAX(sizes[kind], (uint32_t)MIN(rank, RANKS_MAX) + 1);
    }
    bool ok = torch_file_open(reader->loader, rank_file(reader, first), &file, err);
    const struct pickled *args = pickled_get(file.archive.root, "args", ITEM_UNSET);
    if (!sizes[EXPERT_RANK] && argument(args, keys[EXPERT_RANK]) > 1) {
        sizes[EXPERT_RANK] = sizes[STAGE];
        sizes[STAGE] = 0;
    }
    for (size_t kind = 0; kind < RANK_KINDS; kind++)
        sizes[kind] = MAX(MAX(sizes[kind], argument(args, keys[kind])), 1);
    reader->is_gated = argument(args, "swiglu") || argument(args, "gated_linear_unit") || argument(args, "quick_geglu");
    reader->query_groups =
        argument(args, argument(args, "group_query_attention") ? "num_query_groups" : "num_attention_heads");
    uint32_t expert_slices = argument(args, "num_experts") ? argument(args, "expert_tensor_parallel_size") : 0;
    torch_file_close(&file);
    if (ok && expert_slices && expert_slices != sizes[TENSOR_RANK])
        return error_set(err, "%s: its experts have a tensor-parallel size of their own, which is not supported",
                         reader->folder);
    return ok && ((uint64_t)sizes[0] * sizes[1] * sizes[2] <= RANKS_MAX ||
                  error_set(err, "%s: has more than the limit of %d ranks", reader->folder, RANKS_MAX));
}

static bool read_rank(struct megatron_reader *reader, const uint32_t *ranks, struct error *err)
{
    struct checkpoint_loader *loader = reader->loader;
    const char *path = rank_file(reader, rank_folder(reader, ranks));
    size_t first = loader->found.count, before = reader->tensors.count;
    struct torch_file file;

    if (!path_exists(path) && ranks[TENSOR_RANK] && before)
        return error_set(err, "%s is missing: it is a shard of \"%s\" and others", path,
                         reader->tensors.items[before - 1].found.name.data);
    if (!path_exists(path))
        return error_set(err, "%s is missing", path);
    bool ok = torch_file_open(loader, path, &file, err);
    const struct pickled *root = file.archive.root, *only = pickled_get(root, "model", ITEM_DICT);
    reader->has_rest |= pickled_get(root, "optimizer", ITEM_UNSET) || pickled_get(root, "rng_state", ITEM_UNSET);
    for (uint32_t chunk = 0; ok && chunk < (only ? 1 : CHUNKS_MAX); chunk++, loader->found.count = first) {
        const struct pickled *model =
            only ? only : pickled_get(root, arena_printf(&reader->scratch, "model%u", chunk).data, ITEM_DICT);

        if (!model)
            break;
        ok = torch_file_add(loader, &file, model, err);
        /* Transformer Engine's extra state is a pickle of its own, in a tensor of bytes. */
        for (size_t i = first; i < loader->found.count; i++)
            if (!str_contains(loader->found.items[i].name, STR("_extra_state")))
                VECTOR_PUSH(reader->tensors, (struct rank_tensor){loader->found.items[i],
                                                                  {ranks[0], ranks[1], ranks[2]},
                                                                  chunk,
                                                                  (uint32_t)reader->tensors.count,
                                                                  NULL});
    }
    torch_file_close(&file);
    return ok && (reader->tensors.count > before || error_set(err, "%s: has no tensors under the key \"model\"", path));
}

static int order_by_chunk(const void *first, const void *second)
{
    const struct rank_tensor *a = first, *b = second;

    return a->chunk != b->chunk ? COMPARE(a->chunk, b->chunk) : COMPARE(a->order, b->order);
}

/* The digits that follow the mark, or nothing. */
static struct str digits_after(struct str name, struct str mark)
{
    size_t at = str_find(name, mark);
    struct str rest = at == STR_NOT_FOUND ? STR("") : str_skip(name, at + mark.len);

    return scan_digits(&rest);
}

static struct str layer_digits(struct str name)
{
    return digits_after(name, STR("layers."));
}

static struct str expert_digits(struct str name)
{
    static const struct str marks[] = {STR_INIT("local_experts."), STR_INIT("experts.linear_fc1.weight"),
                                       STR_INIT("experts.linear_fc2.weight"), STR_INIT("experts.linear_fc1.bias"),
                                       STR_INIT("experts.linear_fc2.bias")};
    struct str digits = {0};

    for (size_t i = 0; !digits.len && i < ARRAY_LEN(marks); i++)
        digits = digits_after(name, marks[i]);
    return digits;
}

/* Each list of layers or experts goes on where it ended on the last stage or expert rank. */
static void renumber(struct megatron_reader *reader, struct str (*find_digits)(struct str name), size_t kind)
{
    struct numbered_list {
        uint64_t part, offset, end;
    };
    struct map lists;

    map_init(&lists, &reader->scratch, 0);
    for (struct rank_tensor *tensor = reader->tensors.items; tensor < reader->tensors.items + reader->tensors.count;
         tensor++) {
        struct str name = tensor->found.name, digits = find_digits(name);
        uint64_t number, part = (uint64_t)tensor->chunk << 32 | tensor->ranks[kind];

        if (!str_to_u64(digits, &number))
            continue;
        struct str before = str_slice(name, 0, (size_t)(digits.data - name.data));
        struct map_entry *entry = map_put(&lists, before, NULL);
        struct numbered_list *list = entry->pointer =
            entry->pointer ? entry->pointer : ARENA_NEW(&reader->scratch, struct numbered_list);
        if (list->part != part)
            *list = (struct numbered_list){part, list->end, list->end};
        number += list->offset;
        list->end = MAX(list->end, number + 1);
        tensor->found.name = arena_printf(reader->loader->arena, "%.*s%llu%s", STR_ARG(before),
                                          (unsigned long long)number, digits.data + digits.len);
    }
}

struct split_rule {
    struct str module;
    int dim;
    enum { PARTS_ONE, PARTS_GATED, PARTS_QKV } parts;
};

static struct split_rule split_of(struct str name)
{
    static const struct split_rule rules[] = {
        {STR_INIT("linear_qkv"), 0, PARTS_QKV},       {STR_INIT("query_key_value"), 0, PARTS_QKV},
        {STR_INIT("linear_fc1"), 0, PARTS_GATED},     {STR_INIT("dense_h_to_4h"), 0, PARTS_GATED},
        {STR_INIT("word_embeddings"), 0, PARTS_ONE},  {STR_INIT("word_embeddings_for_head"), 0, PARTS_ONE},
        {STR_INIT("output_layer"), 0, PARTS_ONE},     {STR_INIT("linear_q_proj"), 0, PARTS_ONE},
        {STR_INIT("linear_q_up_proj"), 0, PARTS_ONE}, {STR_INIT("linear_kv_up_proj"), 0, PARTS_ONE},
        {STR_INIT("linear_proj"), 1, PARTS_ONE},      {STR_INIT("linear_fc2"), 1, PARTS_ONE},
        {STR_INIT("dense_4h_to_h"), 1, PARTS_ONE},
    };
    struct str leaf = str_pop_last(&name), module = str_pop_last(&name);
    bool is_weight = str_starts_with(leaf, STR("weight"));

    if (is_weight && str_equal(module, STR("dense")) && str_ends_with(name, STR("attention")))
        return (struct split_rule){module, 1, PARTS_ONE};
    for (size_t i = 0; i < ARRAY_LEN(rules); i++)
        if (str_equal(module, rules[i].module) &&
            (is_weight || (rules[i].dim == 0 && str_starts_with(leaf, STR("bias")))))
            return rules[i];
    return (struct split_rule){module, NOT_SPLIT, PARTS_ONE};
}

/* Joins the shards from `*next` on, and moves past them. A rank holds its slice of each section, one after the other.
 */
static bool join_shards(struct megatron_reader *reader, const struct rank_tensor **next, unsigned dim,
                        unsigned sections, struct stored_tensor *whole, struct error *err)
{
    struct arena *arena = reader->loader->arena;
    const struct rank_tensor *first = *next;
    uint32_t count = reader->sizes[TENSOR_RANK];
    size_t extents_size = whole->shape.dims * sizeof(uint64_t);
    struct stored_piece *pieces = ARENA_ARRAY(arena, struct stored_piece, (size_t)count * sections);
    uint64_t *sizes = arena_copy(arena, whole->shape.sizes, extents_size),
             *whole_sizes = arena_copy(arena, sizes, extents_size);

    if (sizes[dim] % sections)
        return error_set(err, "it is gated, but a rank holds an odd number of its rows");
    sizes[dim] /= sections;
    whole_sizes[dim] *= count;
    for (uint32_t rank = 0; rank < count; rank++, *next = (*next)->next) {
        const struct stored_tensor *shard =
            *next && (*next)->ranks[TENSOR_RANK] == rank ? &(*next)->found.stored : NULL;

        if (!shard || !stored_alike(shard, whole) || !shape_equal(shard->shape, whole->shape))
            return error_set(
                err, "its shard in %s %s",
                rank_folder(reader, (uint32_t[]){rank, first->ranks[STAGE], first->ranks[EXPERT_RANK]}).data,
                shard ? "has another shape or dtype than the first" : "is missing");
        for (unsigned section = 0; section < sections; section++) {
            struct stored_piece *piece = &pieces[section * count + rank];
            uint64_t *offsets = ARENA_ARRAY(arena, uint64_t, whole->shape.dims);

            *piece = *shard->pieces;
            offsets[dim] = ((uint64_t)section * count + rank) * sizes[dim];
            piece->start += section * sizes[dim] * piece->strides[dim] * dtypes[whole->dtype].size;
            piece->offsets = offsets;
            piece->sizes = sizes;
        }
    }
    whole->shape.sizes = whole_sizes;
    return stored_set_pieces(whole, pieces, (size_t)count * sections, err);
}

/* What several ranks hold becomes that many copies, which the pairing holds against each other. */
static bool add_whole(struct megatron_reader *reader, const struct rank_tensor *first, struct error *err)
{
    struct split_rule rule = split_of(first->found.name);
    bool is_gated = rule.parts == PARTS_GATED && reader->is_gated;
    uint32_t copies = 0;

    for (const struct rank_tensor *next = first; next; copies++) {
        const struct rank_tensor *own = next;
        struct stored_tensor stored = own->found.stored;

        if (rule.dim == NOT_SPLIT || (unsigned)rule.dim >= stored.shape.dims || !stored.count ||
            reader->sizes[TENSOR_RANK] == 1)
            next = next->next;
        else if (!join_shards(reader, &next, (unsigned)rule.dim, 1 + is_gated, &stored, err))
            return false;
        struct found_tensor *found = loader_add(reader->loader, own->found.name, stored, ORIGIN_WEIGHTS, err);
        if (!found)
            return false;
        found->problem = own->found.problem;
        found->fused_groups = rule.parts == PARTS_QKV ? reader->query_groups : is_gated;
        found->rank = copies || next ? copies : NO_INDEX;
        found->copy = copies ? rank_folder(reader, own->ranks) : STR("");
    }
    return true;
}

static bool add_wholes(struct megatron_reader *reader, struct error *err)
{
    struct map latest;

    VECTOR_SORT(reader->tensors, order_by_chunk);
    renumber(reader, layer_digits, STAGE);
    renumber(reader, expert_digits, EXPERT_RANK);
    map_init(&latest, &reader->scratch, reader->tensors.count);
    for (size_t i = reader->tensors.count; i-- > 0;) {
        struct map_entry *entry = map_put(&latest, reader->tensors.items[i].found.name, NULL);

        reader->tensors.items[i].next = entry->pointer;
        entry->pointer = &reader->tensors.items[i];
    }
    for (size_t i = 0; i < reader->tensors.count; i++) {
        const struct rank_tensor *tensor = &reader->tensors.items[i];

        if (map_get(&latest, tensor->found.name) == tensor && !add_whole(reader, tensor, err))
            return error_prefix(err, "%s: tensor \"%s\"", reader->folder, tensor->found.name.data);
    }
    return true;
}

bool megatron_read(struct checkpoint_loader *loader, const char *folder, const struct str *names, size_t count,
                   struct error *err)
{
    struct megatron_reader reader = {.loader = loader, .folder = folder};
    const uint32_t *sizes = reader.sizes;
    bool ok = find_sizes(&reader, names, count, err);

    for (uint32_t i = 0; ok && i < sizes[TENSOR_RANK] * sizes[EXPERT_RANK] * sizes[STAGE]; i++) {
        uint32_t group = i / sizes[TENSOR_RANK];

        ok = read_rank(
            &reader, (uint32_t[]){i % sizes[TENSOR_RANK], group / sizes[EXPERT_RANK], group % sizes[EXPERT_RANK]}, err);
    }
    ok = ok && add_wholes(&reader, err);
    if (reader.has_rest)
        VECTOR_PUSH(loader->unread, "the state of Megatron's optimizer and random numbers");
    free(reader.tensors.items);
    arena_free(&reader.scratch);
    return ok;
}
