/* visdb_btree.h - builds SQLite's B-trees from the leaves up (sqlite.org/fileformat2.html).
 *
 * A leaf does not know its own number, so threads fill leaves side by side and take numbers as they
 * write them. Each page is written once and none is read back. Failures stick in the shared file.
 */
#pragma once

#include "base/alloc.h"
#include "base/arena.h"
#include "base/buffer.h"
#include "engine/report/visdb_file.h"
#include "engine/report/visdb_record.h"

struct pager {
    struct shared_file file;
    size_t page_size;
    atomic_uint writing; /* How many threads are. */
    bool is_read_back;   /* By the job itself, to pass it on. */
};

/* `page_size` is a power of two from 4,096 to 32,768. */
void pager_init(struct pager *pager, int fd, size_t page_size);

/* Writes the pages that another pager of the same page size had at `extent`, `shift` further on. They are leaves of
 * tables and their overflow pages, or else it returns false. It may read 2 * VARINT_MAX bytes past the last one. */
bool pager_adopt(struct pager *pager, unsigned char *pages, struct extent extent, uint64_t shift);
uint32_t pager_shifted_page(const struct pager *pager, uint32_t page, uint64_t shift);

/* A written page, and what separates it from its neighbours. */
struct subtree {
    uint32_t page;
    int64_t last_rowid; /* In an index, the caller may use it to order the leaves. */
    struct str divider; /* In an index: the cell between it and the page before. */
};

enum tree_kind { TREE_TABLE, TREE_INDEX };

/* Fills leaves, on one thread. */
struct leaf_writer {
    struct pager *pager;
    enum tree_kind kind;
    VECTOR(struct subtree) leaves;
    /* The rest is private. */
    unsigned char *batch; /* Full pages that have no number yet, then the open one. */
    size_t batch_count, cell_count, content_start;
    int64_t last_rowid;
    struct str divider; /* Before the open page. */
    struct buffer payload;
    struct arena dividers;
};

void leaf_writer_init(struct leaf_writer *writer, struct pager *pager, enum tree_kind kind);
void leaf_writer_fini(struct leaf_writer *writer);

/* Records come in the tree's order. An index has its rowid as the last field, and ignores `rowid`. */
void leaf_writer_add(struct leaf_writer *writer, int64_t rowid, const struct field *fields, size_t count);
/* Writes what is left, which completes `leaves`. A table's writer can then go on at any rowid. */
void leaf_writer_flush(struct leaf_writer *writer);

/* Takes the last record of an index out of its leaf, to become the divider before the next leaf. A writer that goes on
 * where another has ended does this after its first record, and must then add a further one. */
void leaf_writer_divide(struct leaf_writer *writer);

/* Writes the pages above all the leaves of a tree, and returns its root. Overwrites `leaves`. */
uint32_t btree_finish(struct pager *pager, enum tree_kind kind, struct subtree *leaves, size_t count);

struct schema_entry {
    enum tree_kind kind;
    const char *name, *table;
    const char *sql; /* NULL for the index behind a primary key. */
};

/* Writes the first page, which must hold the whole schema. That completes the file. */
void pager_finish(struct pager *pager, const struct schema_entry *entries, const uint32_t *roots, size_t count);
