/* visdb.h - writes the .vis.db file that msprobe's graph viewer opens.
 *
 * It is an SQLite database, but the pages are made here, because SQLite has one writer and that one
 * spends most of its time in the indexes. Each thread has a writer of its own. A row's place follows
 * from its graph and its order, so the content never depends on which thread wrote it or when.
 * Memory is a few megabytes for each writer and 32 bytes for each page; keys wait in a scratch file.
 */
#pragma once

#include "base/parallel.h"
#include "base/staging.h"
#include "engine/job/part.h"
#include "engine/model/run.h"
#include "engine/report/visdb_file.h"

struct visdb_graph {
    size_t number; /* Different for each graph. The table holds them in this order. */
    enum side side;
    int64_t step, rank;
};

enum visdb_text {
    VISDB_NAME,
    VISDB_PARENT,
    VISDB_CHILDREN,
    VISDB_OVERFLOW, /* Empty stands for NULL. */
    VISDB_MATCH,
    VISDB_MERGE_INFO,
    VISDB_LINKS,
    VISDB_INPUT,
    VISDB_OUTPUT,
    VISDB_DATA_DIR,
    VISDB_TEXT_COUNT
};

enum visdb_precision { PRECISION_NONE, PRECISION_PASS, PRECISION_WARNING, PRECISION_ERROR };

/* A row of tb_nodes. */
struct visdb_node {
    struct str texts[VISDB_TEXT_COUNT];
    int64_t page;
    uint32_t order, stack;
    enum visdb_precision precision;
    unsigned char type; /* One digit. */
    bool has_data_dir, is_distributed;
};

/* The row of tb_config. */
struct visdb_config {
    struct str graph_type, task, node_colors, ranks, steps;
    struct str tool_tip; /* Empty stands for NULL. */
    int64_t page_count;
    bool overflow_check;
};

enum { VISDB_PAGE_SIZE = 32768 };

struct visdb;
struct visdb_writer;

/* Stages <prefix><timestamp>.vis.db. `page_size` is VISDB_PAGE_SIZE, or as little as 4,096. */
struct visdb *visdb_create(struct staging *staging, const char *prefix, size_t page_size, struct error *err);
/* Takes NULL. */
void visdb_destroy(struct visdb *db);

/* False once a write has failed. Later writes then do nothing. Any thread may ask. */
bool visdb_check(struct visdb *db, struct error *err);
/* A place for data that has to wait, which goes away with the database's other temporary data. */
struct shared_file *visdb_scratch(struct visdb *db);

/* While no writer is in a part: saves the rows that have come since the last call, or adds such rows from another
 * process's database, whose staging was held (base/staging.h). */
bool visdb_pass(struct visdb *db, struct parallel *parallel, struct part *part, struct error *err);
/* For a place in the scratch file that was filled along with the rows that passed last. */
void visdb_pass_extent(const struct visdb *db, struct extent *extent, struct part *part);

/* After all parts have ended: builds the indexes and syncs the file, which is then ready to publish. */
bool visdb_finish(struct visdb *db, const struct visdb_config *config, struct parallel *parallel, struct error *err);

struct visdb_writer *visdb_writer_create(struct visdb *db);
/* Takes NULL. */
void visdb_writer_destroy(struct visdb_writer *writer);

/* Rows whose links are not known until all ranks are read come after the others of their graph. */
enum visdb_shelf { SHELF_EARLY, SHELF_LATE };

/* A part holds nodes of one graph in ascending order, and stacks likewise. The parts on one shelf of
 * a graph may come in any order, but their ranges must not overlap. */
void visdb_part_begin(struct visdb_writer *writer, const struct visdb_graph *graph, enum visdb_shelf shelf);
void visdb_add_node(struct visdb_writer *writer, const struct visdb_node *node);
void visdb_add_stack(struct visdb_writer *writer, uint32_t number, struct str frames);
void visdb_part_end(struct visdb_writer *writer);
