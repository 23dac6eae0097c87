#include "base/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <unistd.h>

#include "base/file.h"
#include "base/utf8.h"

#define NOT_UTF8 "is UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8"

static bool refuse_if_not_text(const char *path, struct str start, struct error *err)
{
    static const struct {
        struct str mark;
        const char *problem;
    } kinds[] = {
        {STR_INIT("\x1f\x8b"), "is compressed; unpack it with gunzip"},
        {STR_INIT("PK\3\4"), "is a workbook or another zip archive, not text"},
        {STR_INIT("\xd0\xcf\x11\xe0"), "is an .xls or .doc file, not text"},
        {STR_INIT("{\\rtf"), "is rich text; save it as plain text"},
        {STR_INIT("version https://git-lfs"), "is only a pointer of Git LFS; run `git lfs pull`"},
        {STR_INIT("\xff\xfe\0\0"), NOT_UTF8},
    };

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
        if (str_starts_with(start, kinds[i].mark))
            return error_set(err, "%s: %s", path, kinds[i].problem);
    if (start.len >= 4 && start.data[0] && !start.data[1] && start.data[2] && !start.data[3])
        return error_set(err, "%s: " NOT_UTF8, path);
    return true;
}

/* A file that is cut off inside a character ends before it, and its parser tells whether that matters. */
static bool convert_utf16(const char *path, struct buffer *bytes, struct buffer *text, struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");

    if ((intptr_t)converter == -1)
        return error_errno(err, "%s: cannot convert it from UTF-16", path);
    size_t left = bytes->len, room = left / 2 * 3;
    char *from = bytes->data, *to = buffer_reserve(text, room);
    bool ok = iconv(converter, &from, &left, &to, &room) != (size_t)-1 || errno == EINVAL;

    iconv_close(converter);
    text->len = (size_t)(to - text->data);
    return ok || error_set(err, "%s: is not valid UTF-16 at byte %zu; save it as UTF-8", path, bytes->len - left);
}

bool text_file_open(struct text_file *file, const char *path, uint64_t limit, struct error *err)
{
    char first[32];

    *file = (struct text_file){0};
    file->fd = file_open(path, &file->size, err);
    if (file->fd < 0)
        return false;
    ssize_t count = file_read_at(file->fd, first, MIN(sizeof first, file->size), 0);
    if (count < 0)
        return error_errno(err, "%s", path);
    struct str start = {first, (size_t)count};
    if (!refuse_if_not_text(path, start, err))
        return false;
    if (str_starts_with(start, STR("\xff\xfe")) || str_starts_with(start, STR("\xfe\xff"))) {
        struct buffer bytes = {0};
        bool ok = file_read(path, limit, &bytes, err) && convert_utf16(path, &bytes, &file->converted, err);

        buffer_free(&bytes);
        if (!ok)
            return false;
        start = buffer_str(&file->converted);
        file->size = start.len;
    }
    file->start = start.len - utf8_skip_bom(start).len;
    file->size -= file->start;
    return true;
}

ssize_t text_file_read_at(const struct text_file *file, char *data, size_t size, uint64_t offset)
{
    if (!file->converted.data)
        return file_read_at(file->fd, data, size, file->start + offset);
    if (offset >= file->size)
        return 0;
    size = MIN(size, file->size - offset);
    memcpy(data, file->converted.data + file->start + offset, size);
    return (ssize_t)size;
}

void text_file_close(struct text_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    buffer_free(&file->converted);
}

bool file_read_text(const char *path, uint64_t limit, struct buffer *content, struct error *err)
{
    struct text_file file;
    bool ok = text_file_open(&file, path, limit, err);

    content->len = 0;
    if (ok && file.converted.data) {
        buffer_free(content);
        *content = file.converted;
        file.converted = (struct buffer){0};
    } else {
        ok = ok && file_read(path, limit, content, err);
    }
    if (ok && file.start && content->len >= file.start) {
        content->len -= file.start;
        memmove(content->data, content->data + file.start, content->len);
    }
    text_file_close(&file);
    return ok;
}
