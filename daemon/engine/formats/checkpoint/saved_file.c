/* What torch.save, numpy.save and numpy.savez write. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/formats/checkpoint/loader.h"

enum { NESTING_MAX = 64, VISITS_A_BYTE = 4 };

#define INFLATED_MAX (UINT64_C(64) << 30)

struct pickle_walk {
    struct checkpoint_loader *loader;
    struct torch_file *file;
    struct buffer name;
    size_t visits_left; /* Shared values could be reached in ever more ways. */
    struct error *err;
};

static bool add_item(struct pickle_walk *walk, const struct pickled *item)
{
    struct checkpoint_loader *loader = walk->loader;
    struct tensor tensor = {.dtype = DTYPE_UNKNOWN, .dims = 1};
    struct found_tensor *found = NULL;

    if (item->kind != ITEM_TENSOR || archive_find_tensor(&walk->file->archive, item, &tensor, walk->err))
        found = loader_add(loader, buffer_str(&walk->name), stored_from(loader->arena, &walk->file->source, &tensor),
                           ORIGIN_ANYTHING, walk->err);
    if (found && item->kind != ITEM_TENSOR)
        found->problem = "it is a NumPy array inside a pickle, which drift does not read";
    return found || error_prefix(walk->err, "tensor \"%.*s\"",
                                 STR_ARG(str_slice(buffer_str(&walk->name), 0, MIN(walk->name.len, 256))));
}

static bool walk_item(struct pickle_walk *walk, const struct pickled *item, unsigned depth);

static bool walk_members(struct pickle_walk *walk, const struct pickled *members, size_t count, bool has_keys,
                         unsigned depth)
{
    size_t len = walk->name.len;

    for (size_t i = has_keys; i < count; i += 1 + has_keys, walk->name.len = len) {
        const struct pickled *key = has_keys ? &members[i - 1] : NULL;

        buffer_add(&walk->name, len ? STR(".") : STR(""));
        if (key && key->kind == ITEM_STRING)
            buffer_add(&walk->name, str_slice(key->text, 0, MIN(key->text.len, TENSOR_NAME_MAX + 1)));
        else
            buffer_add_int(&walk->name, key && key->kind == ITEM_INTEGER ? key->integer : (int64_t)(i >> has_keys));
        if (!walk_item(walk, &members[i], depth + 1))
            return false;
    }
    return true;
}

static bool walk_item(struct pickle_walk *walk, const struct pickled *item, unsigned depth)
{
    if (depth > NESTING_MAX || !walk->visits_left--)
        return error_set(walk->err, "its values are nested more than %d deep, or repeat each other without end",
                         NESTING_MAX);
    if (item->kind == ITEM_TENSOR || (item->kind == ITEM_OBJECT && item->function == NUMPY_ARRAY))
        return add_item(walk, item);
    if (item->kind == ITEM_TUPLE)
        return walk_members(walk, item->members, item->count, false, depth);
    if ((item->kind != ITEM_LIST && item->kind != ITEM_DICT && item->kind != ITEM_OBJECT) ||
        item->contents->is_passed_over)
        return true;
    struct pickled_contents *contents = item->contents;
    size_t before = walk->loader->found.count;

    contents->is_passed_over = true; /* While it is open, which ends a cycle; and afterwards if it holds no tensor. */
    bool ok = walk_members(walk, contents->items, contents->count, item->kind != ITEM_LIST, depth) &&
              walk_item(walk, &contents->arguments, depth + 1) && walk_item(walk, &contents->state, depth + 1);
    contents->is_passed_over = walk->loader->found.count == before;
    return ok;
}

bool torch_file_add(struct checkpoint_loader *loader, struct torch_file *file, const struct pickled *item,
                    struct error *err)
{
    struct pickle_walk walk = {loader, file, {0}, VISITS_A_BYTE * file->archive.pickle.len + UINT16_MAX, err};
    bool ok = walk_item(&walk, item, 0);

    buffer_free(&walk.name);
    return ok || error_prefix(err, "%s", file->source.path);
}

static bool open_archive(struct torch_file *file, struct error *err)
{
    return archive_open(&file->archive, file->source.fd, 0, file->source.size, PICKLE_OF_CHECKPOINT, err) ||
           error_prefix(err, "%s", file->source.path);
}

bool torch_file_open(struct checkpoint_loader *loader, const char *path, struct torch_file *file, struct error *err)
{
    file->archive = (struct archive){0};
    return source_open(loader, path, &file->source, err) && open_archive(file, err);
}

void torch_file_close(struct torch_file *file)
{
    archive_close(&file->archive);
    source_close(&file->source);
}

static bool add_array(struct checkpoint_loader *loader, const struct source_file *file, struct str name, uint64_t start,
                      uint64_t size, struct error *err)
{
    struct tensor tensor = {.fd = file->fd};

    return tensor_find_at(&tensor, start, size, err) &&
           loader_add(loader, name, stored_from(loader->arena, file, &tensor), ORIGIN_ANYTHING, err);
}

static bool write_piece(void *fd, struct str piece, struct error *err)
{
    return file_write_all(*(const int *)fd, piece.data, piece.len) || error_errno(err, "inflating it into TMPDIR");
}

/* A compressed member cannot be read from the middle, so it is inflated into a file first. */
static bool add_deflated(struct checkpoint_loader *loader, const struct source_file *file, const struct zip *zip,
                         const struct zip_member *member, struct str name, struct error *err)
{
    if (!loader->spill) {
        const char *folder = getenv("TMPDIR");
        char *path = (char *)arena_printf(loader->arena, "%s/drift-XXXXXX", folder && *folder ? folder : "/tmp").data;
        int fd = mkostemp(path, O_CLOEXEC);

        if (fd < 0)
            return error_errno(err, "inflating it into %s", path);
        unlink(path);
        VECTOR_PUSH(loader->fds, loader->spill = fd);
    }
    uint64_t start = (uint64_t)lseek(loader->spill, 0, SEEK_END);
    return zip_stream(zip, member, INFLATED_MAX - MIN(start, INFLATED_MAX), write_piece, &loader->spill, err) &&
           add_array(loader, &(struct source_file){file->path, loader->spill, .is_kept = true}, name, start,
                     member->size, err);
}

static bool read_npz(struct checkpoint_loader *loader, const struct source_file *file, struct error *err)
{
    struct zip zip;
    bool ok = zip_open(&zip, file->fd, file->size, err);

    for (size_t i = 0; ok && i < zip.count; i++) {
        const struct zip_member *member = &zip.members[i];
        struct str name =
            str_slice(member->name, 0, member->name.len - (str_ends_with(member->name, STR(".npy")) ? 4 : 0));
        uint64_t start;

        ok = member->method == ZIP_STORED
                 ? zip_locate(&zip, member, &start, err) && add_array(loader, file, name, start, member->size, err)
                 : add_deflated(loader, file, &zip, member, name, err);
        if (!ok)
            error_prefix(err, "tensor \"%.*s\"", STR_ARG(name));
    }
    zip_close(&zip);
    return ok;
}

/* SGLang's dumper saves a value together with what it knows of the run. */
static const struct pickled *payload_of(const struct pickled *root)
{
    const struct pickled *value = pickled_get(root, "value", ITEM_UNSET);

    return value && pickled_get(pickled_get(root, "meta", ITEM_DICT), "dump_index", ITEM_INTEGER) ? value : root;
}

bool saved_file_read(struct checkpoint_loader *loader, const char *path, struct error *err)
{
    struct torch_file file = {0};
    const struct source_file *source = &file.source;
    bool is_archive = false;

    if (str_ends_with(str_from(path), STR(".safetensors")))
        return safetensors_read(loader, path, err);
    bool ok = source_open(loader, path, &file.source, err) &&
              (tensor_file_kind(source->fd, 0, source->size, &is_archive, err) || error_prefix(err, "%s", path));
    if (ok && is_archive && !str_ends_with(str_from(path), STR(".npz")))
        ok = open_archive(&file, err) && torch_file_add(loader, &file, payload_of(file.archive.root), err);
    else if (ok)
        ok = (is_archive ? read_npz(loader, source, err) : add_array(loader, source, STR(""), 0, source->size, err)) ||
             error_prefix(err, "%s", path);
    torch_file_close(&file);
    return ok;
}
