/* A task writes rows and keys as ever, into files of its own, and saves only where they are. The join copies those
 * bytes and renumbers the pages, so no row is encoded twice. Both files only grow, which keeps a saved round good
 * whatever becomes of its task. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/report/visdb_state.h"

enum { COPY_SIZE = 256 << 10 };

/* What a task's file gained in one round. */
struct addition {
    char *path;
    struct extent extent;
    struct shared_file source; /* When loading. */
};

static bool save_addition(struct staged_file *file, uint64_t *saved, uint64_t end, struct part *part, struct error *err)
{
    struct addition addition = {.path = (char *)staged_file_path(file), .extent = {*saved, end - *saved}};

    part_text(part, &addition.path);
    PART_PLAIN(part, addition.extent);
    *saved = end;
    return fsync(staged_file_fd(file)) == 0 || errno == EINVAL || error_errno(err, "writing %s", addition.path);
}

static bool open_addition(struct addition *addition, struct part *part, struct error *err)
{
    uint64_t size;

    part_text(part, &addition->path);
    PART_PLAIN(part, addition->extent);
    addition->source.fd = addition->path ? file_open(addition->path, &size, err) : -1;
    if (addition->source.fd < 0)
        return !addition->path && error_set(err, "a task has left no rows");
    return !addition->extent.size ||
           (addition->extent.offset <= size && addition->extent.size <= size - addition->extent.offset) ||
           error_set(err, "%s is shorter than its task left it", addition->path);
}

static bool close_addition(struct addition *addition, struct error *err)
{
    if (addition->source.fd >= 0)
        close(addition->source.fd);
    errno = addition->source.failure;
    bool ok = !errno || error_errno(err, "reading %s", addition->path);
    free(addition->path);
    return ok;
}

static bool load_scratch(struct visdb *db, struct part *part, struct error *err)
{
    struct addition addition = {0};
    bool ok = open_addition(&addition, part, err);
    uint64_t from = addition.extent.offset, end = ok ? from + addition.extent.size : from;
    char *room = xmalloc(COPY_SIZE);

    db->scratch_shift = shared_file_reserve(&db->scratch, end - from) - from;
    for (size_t size; from < end; from += size) {
        size = MIN(end - from, COPY_SIZE);
        if (!shared_file_read(&addition.source, from, room, size))
            break;
        shared_file_write(&db->scratch, from + db->scratch_shift, room, size);
    }
    free(room);
    return close_addition(&addition, err) && ok;
}

static bool load_pages(struct visdb *db, struct parallel *parallel, uint64_t *shift, struct part *part,
                       struct error *err)
{
    struct addition addition = {0};
    bool ok = open_addition(&addition, part, err);

    if (ok)
        *shift = pager_copy(&db->pager, &addition.source, addition.extent, parallel);
    return close_addition(&addition, err) && ok;
}

static void pass_leaves(struct visdb *db, enum visdb_tree table, uint64_t shift, struct part *part)
{
    for (size_t i = 0, count = part_count(part, db->leaves[table].count); i < count; i++) {
        struct subtree leaf = part->loading ? (struct subtree){0} : db->leaves[table].items[i];

        PART_PLAIN(part, leaf.page);
        PART_PLAIN(part, leaf.last_rowid);
        if (part->loading) {
            leaf.page = pager_shifted_page(&db->pager, leaf.page, shift);
            VECTOR_PUSH(db->leaves[table], leaf);
        }
    }
    if (!part->loading)
        db->leaves[table].count = 0;
}

bool visdb_pass(struct visdb *db, struct parallel *parallel, struct part *part, struct error *err)
{
    uint64_t page_shift = 0;

    db->pages_saved = MAX(db->pages_saved, db->pager.page_size); /* The first page is the schema's. */
    bool ok = part->loading ? load_pages(db, parallel, &page_shift, part, err) && load_scratch(db, part, err)
                            : save_addition(db->file, &db->pages_saved, db->pager.file.reserved, part, err) &&
                                  save_addition(db->scratch_file, &db->scratch_saved, db->scratch.reserved, part, err);

    for (enum visdb_tree tree = 0; ok && tree < VISDB_TREE_COUNT; tree++) {
        pass_leaves(db, tree, page_shift, part);
        key_sorter_pass(&db->sorters[tree], db->scratch_shift, part);
    }
    return ok && visdb_check(db, err);
}

void visdb_pass_extent(const struct visdb *db, struct extent *extent, struct part *part)
{
    PART_PLAIN(part, *extent);
    if (part->loading)
        extent->offset += db->scratch_shift;
}
