#include "engine/formats/checkpoint/loader.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/utf8.h"

/* Two checkpoints then fit in the usual limit of 1,024. */
enum { KEPT_FILES_MAX = 256 };

#define PRIME ((UINT64_C(1) << 61) - 1)

bool source_open(struct checkpoint_loader *loader, const char *path, struct source_file *file, struct error *err)
{
    *file = (struct source_file){.path = arena_str(loader->arena, str_from(path)).data};
    file->fd = file_open(path, &file->size, err);
    file->is_kept = file->fd >= 0 && loader->fds.count < KEPT_FILES_MAX;
    if (file->is_kept)
        VECTOR_PUSH(loader->fds, file->fd);
    return file->fd >= 0;
}

void source_close(struct source_file *file)
{
    if (file->fd >= 0 && !file->is_kept) {
        close(file->fd);
        file->fd = -1;
    }
}

const char *source_path(struct checkpoint_loader *loader, const char *folder, struct str name, struct error *err)
{
    if (name.len && !memchr(name.data, '\0', name.len) && !str_contains(name, STR("/")) && !str_equal(name, STR("..")))
        return path_join(loader->arena, folder, arena_str(loader->arena, name).data);
    error_set(err, "\"%.*s\" is not the name of a file in the same folder", STR_ARG(name));
    return NULL;
}

struct stored_tensor stored_from(struct arena *arena, const struct source_file *file, const struct tensor *tensor)
{
    static const uint64_t zeros[TENSOR_DIMS_MAX];
    const uint64_t *sizes = arena_copy(arena, tensor->sizes, tensor->dims * sizeof *sizes);
    uint64_t count = tensor_count(tensor);
    const struct stored_piece piece = {file->path,
                                       file->is_kept ? file->fd : -1,
                                       tensor->start,
                                       zeros,
                                       sizes,
                                       arena_copy(arena, tensor->strides, tensor->dims * sizeof *sizes),
                                       0,
                                       count};

    return (struct stored_tensor){
        tensor->dtype, {sizes, tensor->dims, true}, count,           arena_copy(arena, &piece, sizeof piece),
        count > 0,     tensor->big_endian,          tensor->negated, tensor->conjugated};
}

bool stored_alike(const struct stored_tensor *a, const struct stored_tensor *b)
{
    return a->dtype == b->dtype && a->big_endian == b->big_endian && a->negated == b->negated &&
           a->conjugated == b->conjugated;
}

static int order_pieces(const void *first, const void *second)
{
    return COMPARE(((const struct stored_piece *)first)->first, ((const struct stored_piece *)second)->first);
}

/* A box's volume, if every index had a width of its own that is as good as random. The pieces' volumes add up to the
 * whole's only if they fill it without overlap, and no two of them need to be compared. */
static uint64_t warped_volume(unsigned dims, const uint64_t *offsets, const uint64_t *sizes)
{
    __extension__ unsigned __int128 volume = 1;

    for (unsigned dim = 0; dim < dims; dim++) {
        uint64_t low[] = {dim, offsets ? offsets[dim] : 0}, high[] = {dim, low[1] + sizes[dim]};

        volume = volume * (str_hash(STR_BYTES(high)) % PRIME + PRIME - str_hash(STR_BYTES(low)) % PRIME) % PRIME;
    }
    return (uint64_t)volume;
}

bool stored_set_pieces(struct stored_tensor *stored, struct stored_piece *pieces, size_t count, struct error *err)
{
    const uint64_t *sizes = stored->shape.sizes;
    uint64_t volume = 0, elements = 0;

    stored->count = shape_count(stored->shape);
    for (struct stored_piece *piece = pieces; piece < pieces + count; piece++) {
        piece->first = piece->reach = 0;
        for (unsigned dim = 0; dim < stored->shape.dims; dim++) {
            if (piece->offsets[dim] >= sizes[dim] || piece->sizes[dim] > sizes[dim] - piece->offsets[dim])
                return error_set(err, "its part in %s lies outside it", piece->path);
            piece->first = piece->first * sizes[dim] + piece->offsets[dim];
            piece->reach = piece->reach * sizes[dim] + piece->offsets[dim] + piece->sizes[dim] - 1;
        }
        piece->reach++;
        volume = (volume + warped_volume(stored->shape.dims, piece->offsets, piece->sizes)) % PRIME;
        elements += shape_count((struct shape){piece->sizes, stored->shape.dims, true});
    }
    if (elements != stored->count || volume != warped_volume(stored->shape.dims, NULL, sizes))
        return error_set(err, "%s", elements < stored->count ? "a part of it is missing" : "its parts overlap");
    qsort(pieces, count, sizeof *pieces, order_pieces);
    for (size_t i = 1; i < count; i++)
        pieces[i].reach = MAX(pieces[i].reach, pieces[i - 1].reach);
    stored->pieces = pieces;
    stored->piece_count = count;
    return true;
}

struct found_tensor *loader_add(struct checkpoint_loader *loader, struct str name, struct stored_tensor stored,
                                enum tensor_origin origin, struct error *err)
{
    struct buffer text = {0};

    if (name.len > TENSOR_NAME_MAX || loader->found.count == CHECKPOINT_TENSORS_MAX) {
        error_set(err, "a checkpoint may have %d tensors, with names of up to %d bytes", CHECKPOINT_TENSORS_MAX,
                  TENSOR_NAME_MAX);
        return NULL;
    }
    utf8_repair(&text, name);
    for (size_t i = 0; i < text.len; i++)
        text.data[i] = (char)(text.data[i] ? text.data[i] : '?');
    VECTOR_PUSH(loader->found,
                (struct found_tensor){buffer_move_to(&text, loader->arena), stored, origin, .rank = NO_INDEX});
    return &loader->found.items[loader->found.count - 1];
}

static int order_by_name(const void *first, const void *second)
{
    return strverscmp(((const struct found_tensor *)first)->name.data,
                      ((const struct found_tensor *)second)->name.data);
}

void loader_sort(struct checkpoint_loader *loader, size_t first)
{
    if (first < loader->found.count)
        qsort(loader->found.items + first, loader->found.count - first, sizeof *loader->found.items, order_by_name);
}

static int order_ranges(const void *first, const void *second)
{
    const struct byte_range *a = first, *b = second;

    if (a->path != b->path)
        return strcmp(a->path, b->path);
    return a->begin != b->begin ? COMPARE(a->begin, b->begin) : COMPARE(a->end, b->end);
}

bool byte_ranges_check(struct byte_range *ranges, size_t count, struct error *err)
{
    if (count)
        qsort(ranges, count, sizeof *ranges, order_ranges);
    for (size_t i = 1; i < count; i++)
        if (ranges[i].path == ranges[i - 1].path && ranges[i].begin < ranges[i - 1].end)
            return error_set(err, "%s: tensor \"%.*s\": its bytes overlap those of \"%.*s\"", ranges[i].path,
                             STR_ARG(ranges[i].name), STR_ARG(ranges[i - 1].name));
    return true;
}
