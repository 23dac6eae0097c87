/* safetensors: the length of a JSON header, that header, and the tensors' bytes without gaps. Also the index of shards.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text_file.h"
#include "engine/formats/checkpoint/loader.h"
#include "engine/formats/json/json_read.h"

enum { LENGTH_SIZE = 8, JSON_MAX = 100000000 /* As in the library. */ };

static const char *const dtype_names[STORED_DTYPE_COUNT] = {
    [DTYPE_FLOAT64] = "F64",
    [DTYPE_FLOAT32] = "F32",
    [DTYPE_FLOAT16] = "F16",
    [DTYPE_BFLOAT16] = "BF16",
    [DTYPE_FLOAT8_E4M3FN] = "F8_E4M3",
    [DTYPE_FLOAT8_E5M2] = "F8_E5M2",
    [DTYPE_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [DTYPE_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [DTYPE_FLOAT8_E8M0FNU] = "F8_E8M0",
    [DTYPE_INT64] = "I64",
    [DTYPE_INT32] = "I32",
    [DTYPE_INT16] = "I16",
    [DTYPE_INT8] = "I8",
    [DTYPE_UINT64] = "U64",
    [DTYPE_UINT32] = "U32",
    [DTYPE_UINT16] = "U16",
    [DTYPE_UINT8] = "U8",
    [DTYPE_BOOL] = "BOOL",
    [DTYPE_COMPLEX64] = "C64",
};

static bool read_naturals(const struct pyval *list, uint64_t *numbers, size_t most)
{
    bool ok = list && list->kind == PY_LIST && list->count <= most;

    for (size_t i = 0; ok && i < list->count; i++) {
        ok = list->items[i].kind == PY_INT && list->items[i].integer >= 0;
        numbers[i] = (uint64_t)list->items[i].integer;
    }
    return ok;
}

static bool set_dtype(struct tensor *tensor, struct str name, struct error *err)
{
    /* Numbers of 4 bits come two to a byte, and are compared as those bytes. */
    if (str_equal(name, STR("F4")) && tensor->dims && tensor->sizes[tensor->dims - 1] % 2 == 0) {
        tensor->sizes[tensor->dims - 1] /= 2;
        name = STR("U8");
    }
    for (tensor->dtype = 0; tensor->dtype < STORED_DTYPE_COUNT; tensor->dtype++)
        if (dtype_names[tensor->dtype] && str_equal(name, str_from(dtype_names[tensor->dtype])))
            return true;
    return error_set(err, "its dtype \"%.*s\" is not supported", STR_ARG(name));
}

static bool read_entry(const struct pyval *entry, uint64_t data_size, struct tensor *tensor, struct byte_range *range,
                       struct error *err)
{
    const struct pyval *shape = pyval_get(entry, STR("shape")), *offsets = pyval_get(entry, STR("data_offsets"));
    uint64_t ends[2] = {0}, size;

    if (!read_naturals(shape, tensor->sizes, TENSOR_DIMS_MAX))
        return error_set(err, "its shape is not a list of at most %d sizes", TENSOR_DIMS_MAX);
    tensor->dims = shape->count;
    if (!set_dtype(tensor, pyval_str(pyval_get(entry, STR("dtype"))), err))
        return false;
    if (!read_naturals(offsets, ends, 2) || offsets->count != 2 || ends[0] > ends[1])
        return error_set(err, "its data_offsets are not a beginning and an end");
    if (ends[1] > data_size)
        return error_set(err,
                         "its bytes end at %" PRIu64 ", past the %" PRIu64
                         " that follow the header, so the file is cut off or the header is wrong",
                         ends[1], data_size);
    if (__builtin_mul_overflow(tensor_count(tensor), dtypes[tensor->dtype].size, &size) || size != ends[1] - ends[0])
        return error_set(err, "its data_offsets give it %" PRIu64 " bytes, which do not fit its shape and dtype",
                         ends[1] - ends[0]);
    tensor_set_strides(tensor, false);
    range->begin = ends[0];
    range->end = ends[1];
    return true;
}

/* Bytes that belong to no tensor would not be compared. */
static bool check_gaps(const char *path, const struct byte_range *ranges, size_t count, uint64_t data_size,
                       struct error *err)
{
    uint64_t end = 0;

    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end)
            return error_set(err, "%s: tensor \"%.*s\": the %" PRIu64 " bytes before it belong to no tensor", path,
                             STR_ARG(ranges[i].name), ranges[i].begin - end);
    return end == data_size ||
           error_set(err, "%s: the last %" PRIu64 " bytes belong to no tensor", path, data_size - end);
}

static bool read_entries(struct checkpoint_loader *loader, const struct source_file *file, const struct pyval *header,
                         uint64_t data_start, struct error *err)
{
    struct byte_range *ranges = xcalloc(header->count + 1, sizeof *ranges);
    size_t count = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < header->count; i++) {
        const struct pymember *entry = &header->members[i];
        struct tensor tensor = {0};

        if (str_equal(entry->key, STR("__metadata__")))
            continue;
        ranges[count] = (struct byte_range){file->path, .name = entry->key};
        ok = read_entry(&entry->value, file->size - data_start, &tensor, &ranges[count], err);
        tensor.start = data_start + ranges[count++].begin;
        ok = (ok && loader_add(loader, entry->key, stored_from(loader->arena, file, &tensor), ORIGIN_WEIGHTS, err)) ||
             error_prefix(err, "%s: tensor \"%.*s\"", file->path,
                          STR_ARG(str_slice(entry->key, 0, MIN(entry->key.len, 256))));
    }
    ok = ok && byte_ranges_check(ranges, count, err) &&
         check_gaps(file->path, ranges, count, file->size - data_start, err);
    free(ranges);
    return ok;
}

static bool read_header(const struct source_file *file, struct buffer *text, struct error *err)
{
    char start[LENGTH_SIZE] = "";

    if (file_read_at(file->fd, start, sizeof start, 0) < 0)
        return error_errno(err, "cannot be read");
    uint64_t length = little_endian(start, sizeof start);
    if (memcmp(start, "version ", sizeof start) == 0)
        return error_set(err, "is a pointer of Git LFS; fetch the file with `git lfs pull`");
    if (file->size < LENGTH_SIZE || length > file->size - LENGTH_SIZE)
        return error_set(err, "its header passes the end, so the file is cut off or is no safetensors file");
    if (length > JSON_MAX)
        return error_set(err, "its header has %" PRIu64 " bytes, and the limit is %d", length, JSON_MAX);
    text->len = (size_t)MAX(file_read_at(file->fd, buffer_reserve(text, length), length, LENGTH_SIZE), 0);
    return text->len == length || error_set(err, "its header cannot be read");
}

bool safetensors_read(struct checkpoint_loader *loader, const char *path, struct error *err)
{
    struct source_file file;
    struct buffer text = {0};
    struct syntax syntax = {0};
    struct pyval header = {0};
    size_t first = loader->found.count;
    bool ok = source_open(loader, path, &file, err) &&
              (read_header(&file, &text, err) || error_prefix(err, "%s", path)) &&
              (json_text_parse(&syntax, &text, &header, err) || error_prefix(err, "%s: its header", path)) &&
              (header.kind == PY_DICT || error_set(err, "%s: its header is not a JSON object", path)) &&
              read_entries(loader, &file, &header, LENGTH_SIZE + text.len, err);

    loader_sort(loader, first);
    syntax_free(&syntax);
    buffer_free(&text);
    source_close(&file);
    return ok;
}

/* `places` leads from a tensor's name to that of its shard. */
static bool read_shard(struct checkpoint_loader *loader, const char *folder, struct str shard, struct map *places,
                       struct error *err)
{
    const char *path = source_path(loader, folder, shard, err);
    size_t first = loader->found.count;

    if (!path)
        return false;
    if (!path_exists(path))
        return error_set(err, "its shard %s is missing", path);
    if (!saved_file_read(loader, path, err))
        return false;
    for (struct found_tensor *found = loader->found.items + first; first < loader->found.count; first++, found++) {
        struct map_entry *entry = map_put(places, found->name, NULL);

        if (entry->pointer)
            return error_set(err, "%s holds \"%.*s\", and so does %s", path, STR_ARG(found->name),
                             (const char *)entry->pointer);
        entry->pointer = (void *)path;
        found->origin = ORIGIN_WEIGHTS;
    }
    return true;
}

bool shard_index_read(struct checkpoint_loader *loader, const char *path, struct map *files, struct error *err)
{
    struct str above = path_folder(str_from(path));
    const char *folder = above.len ? arena_str(loader->arena, above).data : ".";
    struct buffer text = {0};
    struct syntax syntax = {0};
    struct pyval index = {0};
    struct map places;
    size_t first = loader->found.count;
    bool ok = file_read_text(path, JSON_MAX, &text, err) &&
              (json_text_parse(&syntax, &text, &index, err) || error_prefix(err, "%s", path));
    const struct pyval *weights = ok ? pyval_get(&index, STR("weight_map")) : NULL;

    map_init(&places, &syntax.arena, 0);
    ok = ok && ((weights && weights->kind == PY_DICT) || error_set(err, "%s: has no object \"weight_map\"", path));
    for (size_t i = 0; ok && weights && i < weights->count; i++) {
        struct str name = weights->members[i].key, shard = pyval_str(&weights->members[i].value);
        bool is_new;

        map_put_copy(files, shard, &is_new);
        ok = !is_new || read_shard(loader, folder, shard, &places, err);
        const char *place = map_get(&places, name);
        if (ok && (!place || !str_equal(path_name(str_from(place)), shard)))
            ok = error_set(err, "its shard %.*s does not hold it", STR_ARG(shard));
        if (!ok)
            error_prefix(err, "%s: tensor \"%.*s\"", path, STR_ARG(name));
    }
    loader_sort(loader, first);
    syntax_free(&syntax);
    buffer_free(&text);
    return ok;
}
