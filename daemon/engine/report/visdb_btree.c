#include "engine/report/visdb_btree.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "base/writeback.h"

enum {
    FILE_HEADER_SIZE = 100,
    LEAF_HEADER_SIZE = 8,
    INTERIOR_HEADER_SIZE = 12,
    CELL_POINTER_SIZE = 2,
    PAGE_NUMBER_SIZE = 4,
    CELL_SIZE_MIN = 4,
    RECORD_SIZE_MAX = 999999999, /* SQLite reads nothing longer. */
    BATCH_SIZE = 256 << 10,      /* Stays in the processor's cache until it is written. */
    BATCH_SIZE_MAX = 1 << 20,
};

static const unsigned char leaf_types[] = {[TREE_TABLE] = 13, [TREE_INDEX] = 10};
static const unsigned char interior_types[] = {[TREE_TABLE] = 5, [TREE_INDEX] = 2};

void pager_init(struct pager *pager, int fd, size_t page_size)
{
    *pager = (struct pager){.file = {.fd = fd, .lock_size = page_size, .reserved = page_size}, .page_size = page_size};
}

static uint32_t page_number(const struct pager *pager, uint64_t reserved)
{
    return (uint32_t)(shared_file_place(&pager->file, reserved) / pager->page_size + 1);
}

static void write_pages(struct pager *pager, uint64_t reserved, const unsigned char *pages, size_t size)
{
    pager->writing++;
    shared_file_write(&pager->file, reserved, pages, size);
    pager->writing--;
    writeback_advance(pager->file.fd, reserved, reserved + size, pager->is_read_back);
}

static uint32_t append_page(struct pager *pager, const unsigned char *page)
{
    uint64_t reserved = shared_file_reserve(&pager->file, pager->page_size);

    write_pages(pager, reserved, page, pager->page_size);
    return page_number(pager, reserved);
}

/* Returns the first page of the chain. */
static uint32_t write_overflow(struct pager *pager, const char *data, size_t size)
{
    size_t room = pager->page_size - PAGE_NUMBER_SIZE;
    uint64_t first = shared_file_reserve(&pager->file, (size + room - 1) / room * pager->page_size);
    unsigned char *page = xmalloc(pager->page_size);

    for (uint64_t at = first; size > 0; at += pager->page_size) {
        size_t piece = MIN(size, room);

        big_endian_write(page, size > room ? page_number(pager, at + pager->page_size) : 0, PAGE_NUMBER_SIZE);
        memset(mempcpy(page + PAGE_NUMBER_SIZE, data, piece), 0, room - piece);
        write_pages(pager, at, page, pager->page_size);
        data += piece;
        size -= piece;
    }
    free(page);
    return page_number(pager, first);
}

/* How much of a record stays in its cell. The format fixes these formulas. */
static size_t local_size(size_t page_size, enum tree_kind kind, size_t size)
{
    size_t most = kind == TREE_TABLE ? page_size - 35 : (page_size - 12) * 64 / 255 - 23;
    size_t least = (page_size - 12) * 32 / 255 - 23;

    if (size <= most)
        return size;
    size_t remainder = least + (size - least) % (page_size - PAGE_NUMBER_SIZE);
    return remainder <= most ? remainder : least;
}

/* Completes a page whose cell pointers end at `pointers_end`. */
static void seal_page(unsigned char *page, size_t header_at, unsigned char type, size_t cell_count, size_t pointers_end,
                      size_t content_start)
{
    unsigned char *header = page + header_at;

    memset(header, 0, LEAF_HEADER_SIZE);
    header[0] = type;
    big_endian_write(header + 3, cell_count, 2);
    big_endian_write(header + 5, content_start, 2);
    memset(page + pointers_end, 0, content_start - pointers_end);
}

void leaf_writer_init(struct leaf_writer *writer, struct pager *pager, enum tree_kind kind)
{
    *writer = (struct leaf_writer){
        .pager = pager, .kind = kind, .batch = xmalloc(BATCH_SIZE_MAX), .content_start = pager->page_size};
}

void leaf_writer_fini(struct leaf_writer *writer)
{
    free(writer->batch);
    buffer_free(&writer->payload);
    free(writer->leaves.items);
    arena_free(&writer->dividers);
}

static unsigned char *open_page(const struct leaf_writer *writer)
{
    return writer->batch + writer->batch_count * writer->pager->page_size;
}

static size_t pointers_end(const struct leaf_writer *writer)
{
    return LEAF_HEADER_SIZE + writer->cell_count * CELL_POINTER_SIZE;
}

static void write_batch(struct leaf_writer *writer)
{
    struct pager *pager = writer->pager;
    size_t size = writer->batch_count * pager->page_size, first = writer->leaves.count - writer->batch_count;
    uint64_t reserved = shared_file_reserve(&pager->file, size);

    for (size_t i = 0; i < writer->batch_count; i++)
        writer->leaves.items[first + i].page = page_number(pager, reserved + i * pager->page_size);
    write_pages(pager, reserved, writer->batch, size);
    writer->batch_count = 0;
}

static void close_leaf(struct leaf_writer *writer)
{
    if (writer->cell_count == 0)
        return;
    seal_page(open_page(writer), 0, leaf_types[writer->kind], writer->cell_count, pointers_end(writer),
              writer->content_start);
    VECTOR_PUSH(writer->leaves, (struct subtree){.last_rowid = writer->last_rowid, .divider = writer->divider});
    writer->cell_count = 0;
    writer->content_start = writer->pager->page_size;
    /* The kernel lets one thread write to a file at a time, so filling more pages beats waiting for it. */
    size_t size = ++writer->batch_count * writer->pager->page_size;
    if (size == BATCH_SIZE_MAX || (size >= BATCH_SIZE && !writer->pager->writing))
        write_batch(writer);
}

void leaf_writer_divide(struct leaf_writer *writer)
{
    const unsigned char *page = open_page(writer);
    size_t start = writer->content_start;

    if (writer->cell_count == 0) /* The record was too long, which has failed the file. */
        return;
    if (--writer->cell_count)
        writer->content_start = big_endian_read(page + pointers_end(writer) - CELL_POINTER_SIZE, CELL_POINTER_SIZE);
    else
        writer->content_start = writer->pager->page_size;
    struct str divider =
        arena_str(&writer->dividers, (struct str){(char *)page + start, writer->content_start - start});
    close_leaf(writer);
    writer->divider = divider;
}

static unsigned char *place_cell(struct leaf_writer *writer, size_t size)
{
    if (pointers_end(writer) + CELL_POINTER_SIZE + size > writer->content_start) {
        if (writer->kind == TREE_INDEX)
            leaf_writer_divide(writer);
        else
            close_leaf(writer);
    }
    unsigned char *page = open_page(writer);
    writer->content_start -= size;
    big_endian_write(page + pointers_end(writer), writer->content_start, CELL_POINTER_SIZE);
    writer->cell_count++;
    return page + writer->content_start;
}

void leaf_writer_add(struct leaf_writer *writer, int64_t rowid, const struct field *fields, size_t count)
{
    struct record record;

    record_init(&record, fields, count);
    if (record.size > RECORD_SIZE_MAX) {
        shared_file_fail(&writer->pager->file, EMSGSIZE);
        return;
    }
    bool is_table = writer->kind == TREE_TABLE;
    size_t local = local_size(writer->pager->page_size, writer->kind, record.size);
    size_t size = varint_size(record.size) + (is_table ? varint_size((uint64_t)rowid) : 0) + local +
                  (local < record.size ? PAGE_NUMBER_SIZE : 0);
    unsigned char *cell = place_cell(writer, size);

    assert(size >= CELL_SIZE_MIN);
    cell += varint_write(cell, record.size);
    if (is_table)
        cell += varint_write(cell, (uint64_t)rowid);
    writer->last_rowid = rowid;
    if (local == record.size) {
        record_write(&record, cell);
        return;
    }
    char *payload = buffer_reserve(&writer->payload, record.size);
    record_write(&record, (unsigned char *)payload);
    big_endian_write(mempcpy(cell, payload, local), write_overflow(writer->pager, payload + local, record.size - local),
                     PAGE_NUMBER_SIZE);
}

void leaf_writer_flush(struct leaf_writer *writer)
{
    close_leaf(writer);
    write_batch(writer);
}

/* A further child follows this one. */
static size_t interior_cell_size(enum tree_kind kind, const struct subtree *child)
{
    return PAGE_NUMBER_SIZE + (kind == TREE_TABLE ? varint_size((uint64_t)child->last_rowid) : child[1].divider.len);
}

/* Fills a page with the first of two or more children, and returns how many it took. */
static size_t fill_interior(unsigned char *page, size_t page_size, enum tree_kind kind, const struct subtree *children,
                            size_t count)
{
    size_t cells = 0, start = page_size, used = INTERIOR_HEADER_SIZE;

    while (cells + 1 < count && (used += CELL_POINTER_SIZE + interior_cell_size(kind, &children[cells])) <= page_size)
        cells++;
    if (count - (cells + 1) == 1) /* A page cannot have just one child. */
        cells--;
    for (size_t i = 0; i < cells; i++) {
        start -= interior_cell_size(kind, &children[i]);
        big_endian_write(page + INTERIOR_HEADER_SIZE + i * CELL_POINTER_SIZE, start, CELL_POINTER_SIZE);
        big_endian_write(page + start, children[i].page, PAGE_NUMBER_SIZE);
        if (kind == TREE_TABLE)
            varint_write(page + start + PAGE_NUMBER_SIZE, (uint64_t)children[i].last_rowid);
        else
            memcpy(page + start + PAGE_NUMBER_SIZE, children[i + 1].divider.data, children[i + 1].divider.len);
    }
    seal_page(page, 0, interior_types[kind], cells, INTERIOR_HEADER_SIZE + cells * CELL_POINTER_SIZE, start);
    big_endian_write(page + LEAF_HEADER_SIZE, children[cells].page, PAGE_NUMBER_SIZE);
    return cells + 1;
}

uint32_t btree_finish(struct pager *pager, enum tree_kind kind, struct subtree *leaves, size_t count)
{
    unsigned char *page = xmalloc(pager->page_size);

    while (count > 1) {
        size_t parents = 0;

        for (size_t taken = 0; taken < count; parents++) {
            struct str divider = leaves[taken].divider;

            taken += fill_interior(page, pager->page_size, kind, leaves + taken, count - taken);
            leaves[parents] = (struct subtree){append_page(pager, page), leaves[taken - 1].last_rowid, divider};
        }
        count = parents;
    }
    if (count == 0)
        seal_page(page, 0, leaf_types[kind], 0, LEAF_HEADER_SIZE, pager->page_size);
    uint32_t root = count ? leaves[0].page : append_page(pager, page);
    free(page);
    return root;
}

static void write_file_header(const struct pager *pager, unsigned char *page)
{
    const struct {
        size_t offset, size;
        uint64_t value;
    } numbers[] = {
        {16, 2, pager->page_size},
        {18, 2, 0x0101},   /* A rollback journal, not WAL. */
        {21, 3, 0x402020}, /* The payload fractions, which are fixed. */
        {24, 4, 1},        /* The count of changes. */
        {28, 4, page_number(pager, pager->file.reserved - pager->page_size)},
        {40, 4, 1},       /* The schema's version. */
        {44, 4, 4},       /* The schema's format. */
        {56, 4, 1},       /* UTF-8. */
        {92, 4, 1},       /* The change for which the count of pages holds. */
        {96, 4, 3040001}, /* The SQLite release whose format this is. */
    };

    memset(page, 0, FILE_HEADER_SIZE);
    memcpy(page, "SQLite format 3", sizeof "SQLite format 3");
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        big_endian_write(page + numbers[i].offset, numbers[i].value, numbers[i].size);
}

void pager_finish(struct pager *pager, const struct schema_entry *entries, const uint32_t *roots, size_t count)
{
    struct leaf_writer schema;

    leaf_writer_init(&schema, pager, TREE_TABLE);
    for (size_t i = 0; i < count; i++) {
        const struct field fields[] = {
            field_text(entries[i].kind == TREE_TABLE ? STR("table") : STR("index")),
            field_text(str_from(entries[i].name)),
            field_text(str_from(entries[i].table)),
            field_integer(roots[i]),
            entries[i].sql ? field_text(str_from(entries[i].sql)) : (struct field){0},
        };
        leaf_writer_add(&schema, (int64_t)i + 1, fields, ARRAY_LEN(fields));
    }
    /* The first page is a leaf like any other, but for the file's header in front of its own. */
    unsigned char *page = schema.batch;
    size_t end = pointers_end(&schema);
    assert(schema.leaves.count == 0 && FILE_HEADER_SIZE + end <= schema.content_start);
    memmove(page + FILE_HEADER_SIZE, page, end);
    seal_page(page, FILE_HEADER_SIZE, leaf_types[TREE_TABLE], count, FILE_HEADER_SIZE + end, schema.content_start);
    write_file_header(pager, page);
    write_pages(pager, 0, page, pager->page_size);
    leaf_writer_fini(&schema);
}

uint32_t pager_shifted_page(const struct pager *pager, uint32_t page, uint64_t shift)
{
    uint64_t offset = (uint64_t)(page - 1) * pager->page_size;

    return page_number(pager, (offset < LOCK_OFFSET ? offset : offset - pager->page_size) + shift);
}

/* 0 ends a chain. */
static void shift_link(const struct pager *pager, unsigned char *link, uint64_t shift)
{
    uint32_t page = (uint32_t)big_endian_read(link, PAGE_NUMBER_SIZE);

    if (page)
        big_endian_write(link, pager_shifted_page(pager, page, shift), PAGE_NUMBER_SIZE);
}

/* An overflow page starts with a page number, whose first byte reaches a leaf's type only past 200 million pages. */
static bool shift_links(const struct pager *pager, unsigned char *page, uint64_t shift)
{
    size_t page_size = pager->page_size, cells = big_endian_read(page + 3, 2);

    if (page[0] != leaf_types[TREE_TABLE]) {
        shift_link(pager, page, shift);
        return page[0] < leaf_types[TREE_TABLE];
    }
    if (LEAF_HEADER_SIZE + cells * CELL_POINTER_SIZE > page_size)
        return false;
    for (size_t i = 0; i < cells; i++) {
        size_t at = big_endian_read(page + LEAF_HEADER_SIZE + i * CELL_POINTER_SIZE, CELL_POINTER_SIZE);
        uint64_t size, rowid;

        if (at >= page_size)
            return false;
        at += varint_read(page + at, &size);
        at += varint_read(page + at, &rowid);
        size_t local = local_size(page_size, TREE_TABLE, size);
        if (local == size)
            continue;
        if (at + local + PAGE_NUMBER_SIZE > page_size)
            return false;
        shift_link(pager, page + at + local, shift);
    }
    return true;
}

bool pager_adopt(struct pager *pager, unsigned char *pages, struct extent extent, uint64_t shift)
{
    for (size_t at = 0; at < extent.size; at += pager->page_size)
        if (!shift_links(pager, pages + at, shift))
            return false;
    write_pages(pager, extent.offset + shift, pages, extent.size);
    return true;
}
