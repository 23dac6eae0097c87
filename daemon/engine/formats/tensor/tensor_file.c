#include "engine/formats/tensor/tensor_file.h"

#include <inttypes.h>

#include "base/file.h"
#include "engine/formats/tensor/npy.h"
#include "engine/formats/tensor/pickle.h"

/* A stride of 0 lets a tiny file claim any number of elements. This many take a few seconds. */
#define REPEATED_ELEMENTS_MAX (UINT64_C(1) << 32)

enum { TENSOR_PICKLE_MAX = 256 << 10, BYTE_ORDER_MAX = 16 };

/* The elements of storage that a tensor with elements reaches, saturating. */
static uint64_t reach(const struct tensor *tensor, uint64_t offset)
{
    uint64_t last = offset, extent;

    for (unsigned i = 0; i < tensor->dims; i++)
        if (__builtin_mul_overflow(tensor->sizes[i] - 1, tensor->strides[i], &extent) ||
            __builtin_add_overflow(last, extent, &last))
            return UINT64_MAX;
    return last + (last < UINT64_MAX);
}

static bool place_in_storage(struct tensor *tensor, const struct storage *storage, struct error *err)
{
    uint64_t count = tensor_count(tensor), size = dtypes[tensor->dtype].size, held = storage->size / size;

    if (count == 0)
        return true;
    bool fits = reach(tensor, storage->offset) <= held;
    if (fits && count <= MAX(held, REPEATED_ELEMENTS_MAX)) {
        tensor->start = storage->start + storage->offset * size;
        return true;
    }
    struct buffer shape = {0};
    shape_add_text(&shape, tensor_shape(tensor));
    error_set(err, "the shape %s %s the %" PRIu64 " elements that the file holds", buffer_cstr(&shape),
              fits ? "makes more than 2^32 elements out of" : "reaches past", held);
    buffer_free(&shape);
    return false;
}

static const struct zip_member *find_under_root(struct archive *archive, struct str folder, struct str name)
{
    archive->name.len = 0;
    buffer_add(&archive->name, archive->folder);
    buffer_add(&archive->name, folder);
    buffer_add(&archive->name, name);
    return map_get(&archive->members, buffer_str(&archive->name));
}

static bool load_pickle(struct archive *archive, enum pickle_kind kind, struct error *err)
{
    const struct zip_member *pickle = NULL;

    map_init(&archive->members, &archive->arena, archive->zip.count);
    for (size_t i = archive->zip.count; i-- > 0;) {
        struct zip_member *member = &archive->zip.members[i];

        map_put(&archive->members, member->name, NULL)->pointer = member;
        pickle = str_ends_with(member->name, STR("/data.pkl")) ? member : pickle;
    }
    if (!pickle)
        return error_set(err, "is a zip archive without a data.pkl, so torch.save did not write it");
    archive->folder = str_slice(pickle->name, 0, pickle->name.len - strlen("data.pkl"));
    return zip_read(&archive->zip, pickle, kind == PICKLE_OF_TENSOR ? TENSOR_PICKLE_MAX : CHECKPOINT_PICKLE_MAX,
                    &archive->pickle, err) &&
           (archive->root = pickle_load(&archive->arena, buffer_str(&archive->pickle), kind, err));
}

static bool read_byte_order(struct archive *archive, bool *big_endian, struct error *err)
{
    const struct zip_member *member = find_under_root(archive, STR(""), STR("byteorder"));

    if (!member)
        return true;
    if (!zip_read(&archive->zip, member, BYTE_ORDER_MAX, &archive->byte_order, err))
        return false;
    struct str order = buffer_str(&archive->byte_order);
    *big_endian = str_equal(order, STR("big"));
    return *big_endian || str_equal(order, STR("little")) || error_set(err, "its byte order is neither little nor big");
}

static bool locate_storage(struct archive *archive, struct str key, struct storage *storage, struct error *err)
{
    const struct zip_member *member = find_under_root(archive, STR("data/"), key);

    if (!member)
        return error_set(err, "its storage %s is missing", buffer_cstr(&archive->name));
    if (member->method != ZIP_STORED)
        return error_set(err, "its storage is compressed, so the file was repacked after torch.save");
    storage->size = MIN(storage->size, member->size);
    return zip_locate(&archive->zip, member, &storage->start, err);
}

bool archive_open(struct archive *archive, int fd, uint64_t start, uint64_t size, enum pickle_kind kind,
                  struct error *err)
{
    *archive = (struct archive){0};
    return zip_open_at(&archive->zip, fd, start, size, err) && load_pickle(archive, kind, err) &&
           read_byte_order(archive, &archive->big_endian, err);
}

void archive_close(struct archive *archive)
{
    zip_close(&archive->zip);
    buffer_free(&archive->pickle);
    buffer_free(&archive->name);
    buffer_free(&archive->byte_order);
    arena_free(&archive->arena);
}

bool archive_find_tensor(struct archive *archive, const struct pickled *item, struct tensor *tensor, struct error *err)
{
    struct storage storage;
    struct str key;

    pickled_describe(item, tensor, &storage, &key);
    tensor->big_endian = archive->big_endian;
    return tensor_count(tensor) == 0 ||
           (locate_storage(archive, key, &storage, err) && place_in_storage(tensor, &storage, err));
}

bool tensor_file_kind(int fd, uint64_t start, uint64_t size, bool *is_archive, struct error *err)
{
    char first[16];
    ssize_t count = file_read_at(fd, first, MIN(sizeof first, size), start);

    if (count < 0)
        return error_errno(err, "cannot be read");
    struct str magic = {first, (size_t)count};
    *is_archive = str_starts_with(magic, STR("PK"));
    if (*is_archive || str_starts_with(magic, STR("\x93NUMPY")))
        return true;
    if (str_starts_with(magic, STR("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")))
        return error_set(err, "has the format of PyTorch before 1.6, which is not supported");
    return error_set(err, "%s", count ? "is neither a .pt nor a .npy file" : "is empty");
}

bool tensor_find_at(struct tensor *tensor, uint64_t start, uint64_t size, struct error *err)
{
    struct storage storage = {0};
    struct archive archive;
    bool is_archive = false;

    if (!tensor_file_kind(tensor->fd, start, size, &is_archive, err))
        return false;
    if (!is_archive)
        return npy_read(tensor, start, size, &storage, err) && place_in_storage(tensor, &storage, err);
    bool ok = archive_open(&archive, tensor->fd, start, size, PICKLE_OF_TENSOR, err) &&
              archive_find_tensor(&archive, archive.root, tensor, err);
    archive_close(&archive);
    return ok;
}

bool tensor_open(struct tensor *tensor, const char *path, struct error *err)
{
    uint64_t file_size = 0;

    *tensor = (struct tensor){.kind = TENSOR_FILE, .path = path, .fd = file_open(path, &file_size, err)};
    if (tensor->fd < 0)
        return false;
    if (tensor_find_at(tensor, 0, file_size, err))
        return true;
    tensor_close(tensor);
    return error_prefix(err, "%s", path);
}
