/* torch.distributed.checkpoint. The pickle .metadata lists the chunks of each tensor and where they lie, and each chunk
 * is a whole file of torch.save inside a larger one. */
#include <stdlib.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/formats/checkpoint/loader.h"
#include "engine/formats/tensor/pickle.h"

/* Tensors may share their list of chunks, so the size of the pickle is no bound. */
enum { LISTED_CHUNKS_MAX = 1 << 21 };

struct distributed_reader {
    struct checkpoint_loader *loader;
    const char *folder;
    struct arena scratch;
    struct map places, files; /* From a chunk's key to its _StorageInfo; from a name to its struct source_file. */
    struct buffer key;
    VECTOR(struct byte_range) ranges;
    size_t chunk_count;
};

static bool is_extents_of(const struct pickled *item, size_t dims)
{
    return pickled_is_extents(item) && item->count == dims && dims <= TENSOR_DIMS_MAX;
}

static uint64_t *copy_extents(struct arena *arena, const struct pickled *extents)
{
    uint64_t *numbers = ARENA_ARRAY(arena, uint64_t, extents->count);

    for (size_t i = 0; i < extents->count; i++)
        numbers[i] = (uint64_t)extents->members[i].integer;
    return numbers;
}

static struct str chunk_key(struct distributed_reader *reader, struct str name, const struct pickled *offsets)
{
    reader->key.len = 0;
    for (size_t i = 0; i < offsets->count; i++)
        buffer_add(&reader->key, STR_BYTES(offsets->members[i].integer));
    buffer_add(&reader->key, name);
    return buffer_str(&reader->key);
}

static void index_places(struct distributed_reader *reader, const struct pickled_contents *places)
{
    for (size_t i = 0; i < places->count; i += 2) {
        const struct pickled *name = pickled_get(&places->items[i], "fqn", ITEM_STRING);
        const struct pickled *offsets = pickled_get(&places->items[i], "offset", ITEM_TUPLE);

        if (name && name->text.len <= TENSOR_NAME_MAX && offsets && offsets->count <= TENSOR_DIMS_MAX &&
            pickled_is_extents(offsets))
            map_put_copy(&reader->places, chunk_key(reader, name->text, offsets), NULL)->pointer =
                &places->items[i + 1];
    }
}

/* The caller closes it. */
static struct source_file *open_shard(struct distributed_reader *reader, struct str name, struct error *err)
{
    struct map_entry *entry = map_put(&reader->files, name, NULL);
    struct source_file *file = entry->pointer;

    if (file)
        return file->fd >= 0 || (file->fd = file_open(file->path, &file->size, err)) >= 0 ? file : NULL;
    const char *path = source_path(reader->loader, reader->folder, name, err);
    if (!path || !(path_exists(path) || error_set(err, "its shard %s is missing", path)))
        return NULL;
    file = entry->pointer = ARENA_NEW(&reader->scratch, struct source_file);
    return source_open(reader->loader, path, file, err) ? file : NULL;
}

static bool find_chunk(struct distributed_reader *reader, struct str name, const struct pickled *place,
                       struct stored_tensor *chunk, struct error *err)
{
    const struct pickled *shard = pickled_get(place, "relative_path", ITEM_STRING),
                         *start = pickled_get(place, "offset", ITEM_INTEGER),
                         *size = pickled_get(place, "length", ITEM_INTEGER);

    if (!shard || !pickled_is_natural(start) || !pickled_is_natural(size))
        return error_set(err, "the place of one of its chunks is not given");
    if (pickled_get(place, "transform_descriptors", ITEM_LIST))
        return error_set(err, "it was saved through an extension, such as compression, which is not supported");
    struct source_file *file = open_shard(reader, shard->text, err);
    if (!file)
        return false;
    struct byte_range range = {file->path, (uint64_t)start->integer, (uint64_t)start->integer + (uint64_t)size->integer,
                               name};
    struct tensor tensor = {.fd = file->fd};
    bool ok = (range.end <= file->size || error_set(err, "its bytes pass the end of the file")) &&
              tensor_find_at(&tensor, range.begin, range.end - range.begin, err);

    VECTOR_PUSH(reader->ranges, range);
    if (ok)
        *chunk = stored_from(reader->loader->arena, file, &tensor);
    source_close(file);
    return ok || error_prefix(err, "%s", file->path);
}

/* Megatron lists a chunk with more dimensions of size 1 than it saves. */
static bool place_chunk(struct arena *arena, const struct stored_tensor *chunk, unsigned dims,
                        struct stored_piece *piece, struct error *err)
{
    const struct stored_piece *saved = chunk->pieces;
    uint64_t *strides = ARENA_ARRAY(arena, uint64_t, dims);
    bool fits = chunk->count == shape_count((struct shape){piece->sizes, dims, true});

    for (unsigned dim = 0, at = 0; fits && dim < dims; dim++) {
        while (at < chunk->shape.dims && saved->sizes[at] == 1)
            at++;
        if (piece->sizes[dim] == 1)
            continue;
        fits = at < chunk->shape.dims && saved->sizes[at] == piece->sizes[dim];
        strides[dim] = fits ? saved->strides[at++] : 0;
    }
    *piece =
        (struct stored_piece){saved->path, saved->fd, saved->start, piece->offsets, piece->sizes, .strides = strides};
    return fits || error_set(err, "its chunk in %s has another shape than is listed", saved->path);
}

static bool read_tensor(struct distributed_reader *reader, struct str name, const struct pickled *size,
                        const struct pickled *chunks, struct error *err)
{
    struct arena *arena = reader->loader->arena;

    if (!chunks || !is_extents_of(size, size->count))
        return error_set(err, "its size or its chunks are not given");
    reader->chunk_count += chunks->contents->count;
    if (reader->chunk_count > LISTED_CHUNKS_MAX)
        return error_set(err, "a checkpoint may have %d chunks", LISTED_CHUNKS_MAX);
    struct shape shape = {copy_extents(arena, size), (uint32_t)size->count, true};
    struct stored_tensor whole = {.dtype = DTYPE_FLOAT32};
    struct stored_piece *pieces = ARENA_ARRAY(arena, struct stored_piece, chunks->contents->count);
    size_t count = 0;

    for (size_t i = 0; i < chunks->contents->count; i++) {
        const struct pickled *offsets = pickled_get(&chunks->contents->items[i], "offsets", ITEM_TUPLE);
        const struct pickled *sizes = pickled_get(&chunks->contents->items[i], "sizes", ITEM_TUPLE);
        struct stored_tensor chunk = {.pieces = &pieces[count]};

        if (!is_extents_of(offsets, shape.dims) || !is_extents_of(sizes, shape.dims))
            return error_set(err, "one of its chunks has impossible offsets or sizes");
        pieces[count] =
            (struct stored_piece){.offsets = copy_extents(arena, offsets), .sizes = copy_extents(arena, sizes)};
        if (!shape_count((struct shape){pieces[count].sizes, shape.dims, true}))
            continue;
        if (!find_chunk(reader, name, map_get(&reader->places, chunk_key(reader, name, offsets)), &chunk, err) ||
            !place_chunk(arena, &chunk, shape.dims, &pieces[count], err))
            return false;
        if (count++ && !stored_alike(&whole, &chunk))
            return error_set(err, "its chunk in %s has another dtype than the first", chunk.pieces->path);
        whole = chunk;
    }
    whole.shape = shape;
    return stored_set_pieces(&whole, pieces, count, err) &&
           loader_add(reader->loader, name, whole, ORIGIN_WEIGHTS, err);
}

static bool read_tensors(struct distributed_reader *reader, const struct pickled *metadata, struct error *err)
{
    const struct pickled *entries = pickled_get(metadata, "state_dict_metadata", ITEM_DICT);
    const struct pickled *places = pickled_get(metadata, "storage_data", ITEM_DICT);

    if (!entries || !places)
        return error_set(err, "is not the metadata of a distributed checkpoint");
    index_places(reader, places->contents);
    for (size_t i = 0; i < entries->contents->count; i += 2) {
        const struct pickled *name = &entries->contents->items[i], *size = pickled_get(name + 1, "size", ITEM_TUPLE);

        if (name->kind != ITEM_STRING)
            return error_set(err, "has a name that is no text");
        if (size && !read_tensor(reader, name->text, size, pickled_get(name + 1, "chunks", ITEM_LIST), err))
            return error_prefix(err, "tensor \"%.*s\"", STR_ARG(str_slice(name->text, 0, MIN(name->text.len, 256))));
    }
    return byte_ranges_check(reader->ranges.items, reader->ranges.count, err);
}

bool distributed_read(struct checkpoint_loader *loader, const char *folder, struct error *err)
{
    struct distributed_reader reader = {.loader = loader, .folder = folder};
    const char *path = path_join(&reader.scratch, folder, ".metadata");
    const struct pickled *metadata = NULL;
    struct buffer pickle = {0};
    size_t first = loader->found.count;

    map_init(&reader.places, &reader.scratch, 0);
    map_init(&reader.files, &reader.scratch, 0);
    bool ok =
        (path_exists(path) || error_set(err, "%s is missing, so the checkpoint was not saved to its end", path)) &&
        file_read(path, CHECKPOINT_PICKLE_MAX, &pickle, err) &&
        (((metadata = pickle_load(&reader.scratch, buffer_str(&pickle), PICKLE_OF_CHECKPOINT, err)) &&
          read_tensors(&reader, metadata, err)) ||
         error_prefix(err, "%s", path));
    loader_sort(loader, first);
    free(reader.ranges.items);
    buffer_free(&reader.key);
    buffer_free(&pickle);
    arena_free(&reader.scratch);
    return ok;
}
