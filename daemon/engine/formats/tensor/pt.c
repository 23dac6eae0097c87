/* The container that torch.save writes: a zip archive with a pickle and a member for each storage. */
#include "base/zip.h"
#include "engine/formats/tensor/readers.h"

enum { PICKLE_MAX = 256 << 10, BYTE_ORDER_MAX = 16 };

struct archive {
    struct zip zip;
    struct str root; /* With its slash. */
    struct buffer pickle, name, byte_order;
};

static const struct zip_member *find_under_root(struct archive *archive, struct str folder, struct str name)
{
    archive->name.len = 0;
    buffer_add(&archive->name, archive->root);
    buffer_add(&archive->name, folder);
    buffer_add(&archive->name, name);
    return zip_find(&archive->zip, buffer_str(&archive->name));
}

static bool load_pickle(struct archive *archive, struct error *err)
{
    for (size_t i = 0; i < archive->zip.count; i++) {
        const struct zip_member *member = &archive->zip.members[i];
        if (str_ends_with(member->name, STR("/data.pkl"))) {
            archive->root = str_slice(member->name, 0, member->name.len - strlen("data.pkl"));
            return zip_read(&archive->zip, member, PICKLE_MAX, &archive->pickle, err);
        }
    }
    return error_set(err, "is a zip archive without a data.pkl, so torch.save did not write it");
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

bool pt_read(struct tensor *tensor, uint64_t file_size, struct storage *storage, struct error *err)
{
    struct archive archive = {0};
    struct str key = {0};
    bool ok = zip_open(&archive.zip, tensor->fd, file_size, err) && load_pickle(&archive, err) &&
              pickle_read(buffer_str(&archive.pickle), tensor, storage, &key, err) &&
              read_byte_order(&archive, &tensor->big_endian, err) &&
              (tensor_count(tensor) == 0 || locate_storage(&archive, key, storage, err));

    zip_close(&archive.zip);
    buffer_free(&archive.pickle);
    buffer_free(&archive.name);
    buffer_free(&archive.byte_order);
    return ok;
}
