/* NumPy's .npy: a header that is a Python literal, which is parsed and never evaluated, then the elements. */

#include "engine/formats/tensor/npy.h"

#include "base/bytes.h"
#include "base/file.h"
#include "base/scan.h"

enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_MAX = 1 << 20 };

struct npy_header {
    struct str descr;
    bool has_descr, has_order, has_shape, fortran_order;
};

static void skip_spaces(struct str *rest)
{
    while (rest->len && is_blank(rest->data[0]))
        *rest = str_skip(*rest, 1);
}

static bool take(struct str *rest, const char *token)
{
    skip_spaces(rest);
    return scan_prefix(rest, str_from(token));
}

static bool take_string(struct str *rest, struct str *text)
{
    const char *quote = take(rest, "'") ? "'" : take(rest, "\"") ? "\"" : NULL;
    size_t end = quote ? str_find(*rest, str_from(quote)) : STR_NOT_FOUND;

    if (end == STR_NOT_FOUND)
        return false;
    *text = str_slice(*rest, 0, end);
    *rest = str_skip(*rest, end + 1);
    return true;
}

static bool take_size(struct str *rest, uint64_t *size)
{
    skip_spaces(rest);

    bool ok = str_to_u64(scan_digits(rest), size) && *size <= INT64_MAX;

    take(rest, "L"); /* Python 2's long. */
    return ok;
}

static bool take_shape(struct str *rest, struct tensor *tensor)
{
    if (!take(rest, "("))
        return false;
    for (tensor->dims = 0; !take(rest, ")");) {
        if (tensor->dims == TENSOR_DIMS_MAX || !take_size(rest, &tensor->sizes[tensor->dims++]))
            return false;
        if (!take(rest, ","))
            return take(rest, ")");
    }
    return true;
}

static bool take_member(struct str *rest, struct npy_header *header, struct tensor *tensor)
{
    struct str key;

    if (!take_string(rest, &key) || !take(rest, ":"))
        return false;
    if (str_equal(key, STR("descr")))
        return header->has_descr = take_string(rest, &header->descr);
    if (str_equal(key, STR("shape")))
        return header->has_shape = take_shape(rest, tensor);
    if (!str_equal(key, STR("fortran_order")))
        return false;
    header->fortran_order = take(rest, "True");
    return header->has_order = header->fortran_order || take(rest, "False");
}

static bool take_header(struct str *rest, struct npy_header *header, struct tensor *tensor)
{
    if (!take(rest, "{"))
        return false;
    while (!take(rest, "}")) {
        if (!take_member(rest, header, tensor))
            return false;
        if (!take(rest, ","))
            return take(rest, "}");
    }
    return true;
}

static bool set_dtype(struct tensor *tensor, struct str descr, struct error *err)
{
    struct str code = descr;

    tensor->big_endian = take(&code, ">");
    if (!tensor->big_endian && !take(&code, "<") && !take(&code, "|"))
        take(&code, "=");
    for (tensor->dtype = 0; tensor->dtype < STORED_DTYPE_COUNT; tensor->dtype++)
        if (dtypes[tensor->dtype].numpy && str_equal(code, str_from(dtypes[tensor->dtype].numpy)))
            return true;
    return error_set(err, "its dtype '%.*s' is not a supported kind of number", STR_ARG(descr));
}

static bool parse_header(struct str text, struct tensor *tensor, struct error *err)
{
    struct npy_header header = {0};
    struct str rest = text;

    if (!take_header(&rest, &header, tensor)) {
        if (!header.has_descr && take(&rest, "["))
            return error_set(err, "holds records, not numbers");
        if (tensor->dims == TENSOR_DIMS_MAX && !header.has_shape)
            return error_set(err, "has more than the limit of %d dimensions", TENSOR_DIMS_MAX);
        return error_set(err, "the .npy header is malformed at its byte %zu", text.len - rest.len);
    }
    if (!header.has_descr || !header.has_order || !header.has_shape)
        return error_set(err, "the .npy header lacks one of descr, fortran_order and shape");
    tensor_set_strides(tensor, header.fortran_order);
    return set_dtype(tensor, header.descr, err);
}

bool npy_read(struct tensor *tensor, uint64_t at, uint64_t file_size, struct storage *storage, struct error *err)
{
    uint8_t start[LENGTH_AT + 4] = {0};
    ssize_t count = file_read_at(tensor->fd, start, MIN(sizeof start, file_size), at);

    if (count < 0)
        return error_errno(err, "cannot be read");
    unsigned version = start[VERSION_AT];
    if (count > VERSION_AT && (version < 1 || version > 3))
        return error_set(err, "has version %u of the .npy format, which is not supported", version);
    size_t length_size = version == 1 ? 2 : 4, length = little_endian(start + LENGTH_AT, length_size);
    storage->start = LENGTH_AT + length_size + length;
    if (storage->start > file_size)
        return error_set(err, "the .npy header is cut off");
    if (length > HEADER_MAX)
        return error_set(err, "the .npy header has %zu bytes, and the limit is %d", length, HEADER_MAX);
    storage->size = file_size - storage->start;
    storage->start += at;

    struct buffer text = {0};
    count = file_read_at(tensor->fd, buffer_reserve(&text, length), length, at + LENGTH_AT + length_size);
    bool ok =
        count < 0 ? error_errno(err, "cannot be read") : parse_header((struct str){text.data, count}, tensor, err);
    buffer_free(&text);
    return ok;
}
