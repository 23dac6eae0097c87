/* A task writes rows and keys as ever, into files of its own, and saves only where they are. The join copies those
 * bytes and renumbers the pages, so no row is encoded twice. Both files only grow, which keeps a saved round good
 * whatever becomes of its task. The join follows the lengths in those bytes, so it checks them against a sum first. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/report/visdb.h"
#include "engine/report/visdb_state.h"

enum { PIECE_SIZE = 256 << 10 };

/* What a task's file gained in one round. */
struct addition {
    char *path;
    struct extent extent;
    uint64_t checksum;
    atomic_uint_fast64_t sum; /* Of the bytes as they are now. */
    struct shared_file source;
    /* Once it is checked, it is copied to `copy`, `shift` further on. `pager` is NULL unless it holds pages. */
    struct shared_file *copy;
    struct pager *pager;
    uint64_t shift;
};

static void take_piece(void *context, size_t index, unsigned worker)
{
    struct addition *addition = context;
    struct extent piece = {addition->extent.offset + index * PIECE_SIZE,
                           MIN(addition->extent.size - index * PIECE_SIZE, PIECE_SIZE)};
    unsigned char *room = xmalloc(PIECE_SIZE + 2 * VARINT_MAX);

    (void)worker;
    memset(room + piece.size, 0, 2 * VARINT_MAX);
    if (shared_file_read(&addition->source, piece.offset, room, piece.size)) {
        if (!addition->copy) /* The odd factor tells the pieces' places apart. */
            addition->sum += str_hash((struct str){(char *)room, piece.size}) * (2 * index + 1);
        else if (!addition->pager)
            shared_file_write(addition->copy, piece.offset + addition->shift, room, piece.size);
        else if (!pager_adopt(addition->pager, room, piece, addition->shift))
            shared_file_fail(&addition->source, EBADMSG);
    }
    free(room);
}

/* Sums it, or copies it if `copy` is set. */
static bool read_addition(struct addition *addition, struct parallel *parallel, struct error *err)
{
    parallel_for(parallel, (addition->extent.size + PIECE_SIZE - 1) / PIECE_SIZE, take_piece, addition);
    errno = addition->source.failure;
    return !errno || error_errno(err, "reading %s", addition->path);
}

static void pass_addition(struct addition *addition, struct part *part)
{
    part_text(part, &addition->path);
    PART_PLAIN(part, addition->extent);
    PART_PLAIN(part, addition->checksum);
}

static bool save_addition(struct staged_file *file, const struct shared_file *shared, uint64_t *saved,
                          struct parallel *parallel, struct part *part, struct error *err)
{
    struct addition addition = {.path = (char *)staged_file_path(file),
                                .extent = {*saved, shared->reserved - *saved},
                                .source = {shared->fd, .lock_size = shared->lock_size}};

    if (!read_addition(&addition, parallel, err))
        return false;
    addition.checksum = addition.sum;
    pass_addition(&addition, part);
    *saved = shared->reserved;
    return fsync(shared->fd) == 0 || errno == EINVAL || error_errno(err, "writing %s", addition.path);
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
    return read_addition(addition, parallel, err) &&
           (addition->sum == addition->checksum || error_set(err, "%s is damaged", addition->path));
}

static bool load_addition(struct shared_file *file, struct pager *pager, uint64_t *shift, struct parallel *parallel,
                          struct part *part, struct error *err)
{
    struct addition addition = {.source.lock_size = file->lock_size, .pager = pager};
    bool ok = open_addition(&addition, parallel, part, err);

    if (ok) {
        addition.copy = file;
        *shift = addition.shift = shared_file_reserve(file, addition.extent.size) - addition.extent.offset;
        ok = read_addition(&addition, parallel, err);
    }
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
                  ? load_addition(&db->pager.file, &db->pager, &page_shift, parallel, part, err) &&
                        load_addition(&db->scratch, NULL, &db->scratch_shift, parallel, part, err)
                  : save_addition(db->file, &db->pager.file, &db->pages_saved, parallel, part, err) &&
                        save_addition(db->scratch_file, &db->scratch, &db->scratch_saved, parallel, part, err);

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
