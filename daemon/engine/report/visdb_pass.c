/* A task writes rows and keys as ever, into files of its own, and saves only where they are. The join copies those
 * bytes and renumbers the pages, so no row is encoded twice. Both files only grow, which keeps a saved round good
 * whatever becomes of its task. The join follows the lengths in those bytes, so it checks them against a sum first. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/report/visdb.h"
#include "engine/report/visdb_state.h"

enum { COPY_SIZE = 256 << 10 };

/* What a task's file gained in one round. */
struct addition {
    char *path;
    struct extent extent;
    uint64_t checksum;
    atomic_uint_fast64_t sum; /* Of the bytes as they are now. */
    struct shared_file source;
};

static void sum_piece(void *context, size_t index, unsigned worker)
{
    struct addition *addition = context;
    size_t size = MIN(addition->extent.size - index * COPY_SIZE, COPY_SIZE);
    char *room = xmalloc(size);

    (void)worker;
    /* The odd factor tells the pieces' places apart. */
    if (shared_file_read(&addition->source, addition->extent.offset + index * COPY_SIZE, room, size))
        addition->sum += str_hash((struct str){room, size}) * (2 * index + 1);
    free(room);
}

static bool check_source(const struct addition *addition, struct error *err)
{
    errno = addition->source.failure;
    return !errno || error_errno(err, "reading %s", addition->path);
}

static bool sum_addition(struct addition *addition, struct parallel *parallel, struct error *err)
{
    parallel_for(parallel, (addition->extent.size + COPY_SIZE - 1) / COPY_SIZE, sum_piece, addition);
    return check_source(addition, err);
}

static void pass_addition(struct addition *addition, struct part *part)
{
    part_text(part, &addition->path);
    PART_PLAIN(part, addition->extent);
    PART_PLAIN(part, addition->checksum);
}

static bool save_addition(struct staged_file *file, uint64_t *saved, uint64_t end, struct parallel *parallel,
                          struct part *part, struct error *err)
{
    struct addition addition = {
        .path = (char *)staged_file_path(file), .extent = {*saved, end - *saved}, .source.fd = staged_file_fd(file)};

    if (!sum_addition(&addition, parallel, err))
        return false;
    addition.checksum = addition.sum;
    pass_addition(&addition, part);
    *saved = end;
    return fsync(staged_file_fd(file)) == 0 || errno == EINVAL || error_errno(err, "writing %s", addition.path);
}

static bool open_addition(struct addition *addition, struct parallel *parallel, struct part *part, struct error *err)
{
    uint64_t size;

    pass_addition(addition, part);
    addition->source.fd = addition->path ? file_open(addition->path, &size, err) : -1;
    if (addition->source.fd < 0)
        return !addition->path && error_set(err, "a task has left no rows");
    if (addition->extent.size &&
        (addition->extent.offset > size || addition->extent.size > size - addition->extent.offset))
        return error_set(err, "%s is shorter than its task left it", addition->path);
    return sum_addition(addition, parallel, err) &&
           (addition->sum == addition->checksum || error_set(err, "%s is damaged", addition->path));
}

/* As pager_copy(). */
static uint64_t copy_bytes(struct shared_file *file, struct shared_file *source, struct extent extent)
{
    uint64_t shift = shared_file_reserve(file, extent.size) - extent.offset, end = extent.offset + extent.size;
    char *room = xmalloc(COPY_SIZE);

    for (uint64_t at = extent.offset; at < end && shared_file_read(source, at, room, MIN(end - at, COPY_SIZE));
         at += COPY_SIZE)
        shared_file_write(file, at + shift, room, MIN(end - at, COPY_SIZE));
    free(room);
    return shift;
}

static bool load_addition(struct visdb *db, bool is_pages, struct parallel *parallel, uint64_t *shift,
                          struct part *part, struct error *err)
{
    struct addition addition = {0};
    bool ok = open_addition(&addition, parallel, part, err);

    if (ok)
        *shift = is_pages ? pager_copy(&db->pager, &addition.source, addition.extent, parallel)
                          : copy_bytes(&db->scratch, &addition.source, addition.extent);
    ok = ok && check_source(&addition, err);
    if (addition.source.fd >= 0)
        close(addition.source.fd);
    free(addition.path);
    return ok;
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

    /* First, since a write that failed explains a read that fails. */
    if (!visdb_check(db, err))
        return false;
    db->pages_saved = MAX(db->pages_saved, db->pager.page_size); /* The first page is the schema's. */
    bool ok = part->loading
                  ? load_addition(db, true, parallel, &page_shift, part, err) &&
                        load_addition(db, false, parallel, &db->scratch_shift, part, err)
                  : save_addition(db->file, &db->pages_saved, db->pager.file.reserved, parallel, part, err) &&
                        save_addition(db->scratch_file, &db->scratch_saved, db->scratch.reserved, parallel, part, err);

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
