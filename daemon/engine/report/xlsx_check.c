#include "engine/report/xlsx_check.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/zip.h"

enum { END_SIZE = 128 }; /* Holds the XML declaration and the root's name, or the root's closing tag. */

struct part_ends {
    struct buffer head, tail;
};

static struct str last_bytes(struct str text)
{
    return str_skip(text, text.len - MIN(text.len, END_SIZE));
}

static bool keep_ends(void *context, struct str piece, struct error *err)
{
    struct part_ends *ends = context;

    (void)err;
    buffer_add(&ends->head, str_slice(piece, 0, MIN(piece.len, END_SIZE - ends->head.len)));
    if (piece.len >= END_SIZE)
        ends->tail.len = 0;
    buffer_add(&ends->tail, last_bytes(piece));
    return true;
}

static bool closes_its_root(const struct zip *zip, const struct zip_member *part, struct error *err)
{
    struct part_ends ends = {0};
    char root[END_SIZE], closing[END_SIZE + 3];
    bool ok = zip_stream(zip, part, UINT64_MAX, keep_ends, &ends, err) &&
              sscanf(buffer_cstr(&ends.head), "<?%*[^>]> <%127[^ >]", root) == 1;

    if (ok) {
        snprintf(closing, sizeof closing, "</%s>", root);
        ok = str_contains(last_bytes(buffer_str(&ends.tail)), str_from(closing));
    }
    buffer_free(&ends.head);
    buffer_free(&ends.tail);
    return ok;
}

/* Space that another writer frees can leave a hole before a sound end. A hole is a whole buffer of stdio's, which is
 * more than all that surrounds a sheet's rows. */
static bool holds_its_rows(const struct zip *zip, size_t sheet, uint64_t row_bytes)
{
    char name[64];

    snprintf(name, sizeof name, "xl/worksheets/sheet%zu.xml", sheet + 1);
    const struct zip_member *part = zip_find(zip, str_from(name));
    return part && part->size > row_bytes;
}

bool xlsx_is_whole(int fd, const uint64_t *row_bytes, size_t sheet_count, struct error *err)
{
    struct stat status;
    struct zip zip;

    err->errno_value = 0;
    if (fstat(fd, &status) != 0)
        return error_errno(err, "reading it back");
    bool ok = zip_open(&zip, fd, (uint64_t)status.st_size, err);
    for (size_t i = 0; ok && i < sheet_count; i++)
        ok = holds_its_rows(&zip, i, row_bytes[i]);
    for (size_t i = 0; ok && i < zip.count; i++)
        ok = closes_its_root(&zip, &zip.members[i], err);
    zip_close(&zip);
    if (!ok && !err->errno_value)
        error_set(err, "a part of the workbook was lost, probably because the disk is full");
    return ok;
}
