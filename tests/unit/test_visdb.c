/* The pages that drift writes, held to SQLite: its integrity check, and the same rows put in through its API. */
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arena.h"
#include "engine/report/visdb.h"
#include "engine/report/visdb_state.h"
#include "runner/pool.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { SMALL_PAGE = 4096, PARTS_PER_GRAPH = 3, FIRST_SPLIT_SEED = 100 };

/* Graphs of random rows. Each row follows from its place, so any thread can make it, and make it again. */
struct sample {
    uint64_t seed;
    size_t page_size, graph_count, part_size, text_max;
    struct visdb *db;
    uint32_t free_pages; /* After the first page: a hole, which makes a large file at no cost. */
};

static const struct visdb_config config = {
    .graph_type = STR_INIT("build"), .node_colors = STR_INIT("null"), .ranks = STR_INIT("[0]"), .page_count = 1};

static struct str random_text(struct arena *arena, uint64_t *seed, size_t limit)
{
    size_t len = random_below(seed, 4) ? random_below(seed, 40) : random_below(seed, limit);
    char *text = memset(arena_alloc(arena, len + 1), 'x', len);

    for (size_t i = 0; i < len; i += 1 + random_below(seed, len))
        text[i] = "ab_0\0"[random_below(seed, 5)];
    return (struct str){text, len};
}

static struct visdb_graph graph_at(size_t number)
{
    static const int64_t ranks[] = {1, 2, 10, 127, 128, 32768, INT64_C(1) << 33, INT64_MAX};

    return (struct visdb_graph){number, number % 2, (int64_t)number / 16, ranks[number / 2 % 8]};
}

static struct visdb_node node_at(struct arena *arena, const struct sample *sample, size_t graph, size_t order)
{
    uint64_t seed = sample->seed << 40 | graph << 24 | order;
    struct visdb_node node = {.order = (uint32_t)order, .stack = (uint32_t)order, .type = 9};

    for (size_t i = 0; i < VISDB_TEXT_COUNT; i++)
        node.texts[i] = random_text(arena, &seed, sample->text_max);
    node.texts[VISDB_NAME] = arena_concat(arena, node.texts[VISDB_NAME], arena_printf(arena, ".%zu", order));
    uint64_t shift = random_below(&seed, 2) ? 62 : random_below(&seed, 64);
    node.page = (int64_t)random_next(&seed) >> shift;
    node.precision = (enum visdb_precision)random_below(&seed, 4);
    node.has_data_dir = random_below(&seed, 2);
    node.is_distributed = random_below(&seed, 8) == 0;
    return node;
}

/* Backwards, to show that the order of the parts does not matter. */
static void write_part(void *context, size_t turn, unsigned worker)
{
    const struct sample *sample = context;
    size_t part = sample->graph_count * PARTS_PER_GRAPH - 1 - turn, first = part % PARTS_PER_GRAPH * sample->part_size;
    struct visdb_graph graph = graph_at(part / PARTS_PER_GRAPH);
    struct visdb_writer *writer = visdb_writer_create(sample->db);
    struct arena arena = {0};

    (void)worker;
    visdb_part_begin(writer, &graph, first == 2 * sample->part_size ? SHELF_LATE : SHELF_EARLY);
    for (size_t order = first; order < first + sample->part_size; order++) {
        struct visdb_node node = node_at(&arena, sample, graph.number, order);
        visdb_add_node(writer, &node);
        visdb_add_stack(writer, node.stack, node.texts[VISDB_INPUT]);
        arena_reset(&arena);
    }
    visdb_part_end(writer);
    visdb_writer_destroy(writer);
    arena_free(&arena);
}

/* Puts the hole's pages on SQLite's list of free ones, so that the file is valid in full. */
static void list_free_pages(const char *path, const struct sample *sample)
{
    enum { FREE_LIST_OFFSET = 32, PAGES_PER_TRUNK = 1000 };
    unsigned char trunk[4 * (2 + PAGES_PER_TRUNK)];
    uint32_t end = 2 + sample->free_pages;
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    big_endian_write(trunk, UINT64_C(2) << 32 | sample->free_pages, 8);
    REQUIRE(pwrite(fd, trunk, 8, FREE_LIST_OFFSET) == 8);
    for (uint32_t page = 2; page < end; page += PAGES_PER_TRUNK) {
        uint32_t count = MIN(end - page, PAGES_PER_TRUNK);

        big_endian_write(trunk, page + count < end ? page + count : 0, 4);
        big_endian_write(trunk + 4, count - 1, 4);
        for (size_t i = 1; i < count; i++)
            big_endian_write(trunk + 4 + 4 * i, page + i, 4);
        REQUIRE(pwrite(fd, trunk, 4 + (size_t)4 * count, (off_t)((page - 1) * sample->page_size)) > 0);
    }
    close(fd);
}

/* As the tasks of a split job would: two databases of their own take turns, and each part is a round. */
static void write_parts_elsewhere(const struct sample *sample, struct parallel *pool)
{
    struct sample tasks[] = {*sample, *sample};
    struct staging *stagings[ARRAY_LEN(tasks)];
    char folder[64];
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(tasks); i++) {
        snprintf(folder, sizeof folder, "held-%u-%zu", (unsigned)sample->seed, i);
        stagings[i] = staging_create_held("out", scratch_path(folder), 0644, &err);
        REQUIRE(stagings[i]);
        tasks[i].db = visdb_create(stagings[i], "build_", sample->page_size, &err);
        REQUIRE(tasks[i].db);
    }
    /* The second task's file passes the mark at 1 GiB too, at another of its pages. */
    shared_file_reserve(&tasks[1].db->pager.file,
                        (1 << 30) - (sample->seed - FIRST_SPLIT_SEED + 1) * 7 * sample->page_size);
    tasks[1].db->pages_saved = tasks[1].db->pager.file.reserved;
    for (size_t turn = 0; turn < sample->graph_count * PARTS_PER_GRAPH; turn++) {
        struct part saving = {0};

        write_part(&tasks[turn % 2], turn, 0);
        REQUIRE(visdb_pass(tasks[turn % 2].db, NULL, &saving, &err));
        struct part loading = part_to_load(buffer_str(&saving.saved));
        REQUIRE(visdb_pass(sample->db, pool, &loading, &err) && !loading.damaged && !loading.rest.len);
        buffer_free(&saving.saved);
    }
    for (size_t i = 0; i < ARRAY_LEN(tasks); i++) {
        visdb_destroy(tasks[i].db);
        staging_destroy(stagings[i]);
    }
}

/* Returns NULL if the file could not be written. The scratch file starts at `scratch_offset`. */
static sqlite3 *write_sample(struct sample *sample, uint64_t scratch_offset, struct error *err)
{
    struct staging *staging = staging_create(scratch_path("out"), "test", 0644, err);
    struct parallel *pool = pool_create(3);
    sqlite3 *db = NULL;

    REQUIRE(staging);
    sample->db = visdb_create(staging, "build_", sample->page_size, err);
    REQUIRE(sample->db);
    shared_file_reserve(visdb_scratch(sample->db), scratch_offset);
    shared_file_reserve(&sample->db->pager.file, sample->free_pages * sample->page_size);
    if (sample->seed >= FIRST_SPLIT_SEED)
        write_parts_elsewhere(sample, pool);
    else
        parallel_for(pool, sample->graph_count * PARTS_PER_GRAPH, write_part, sample);
    if (visdb_finish(sample->db, &config, pool, err)) {
        REQUIRE(staging_publish(staging, err) && staging_output_count(staging) == 1);
        REQUIRE(rename(staging_output(staging, 0), scratch_path("sample.db")) == 0);
        if (sample->free_pages)
            list_free_pages(scratch_path("sample.db"), sample);
        REQUIRE(sqlite3_open(scratch_path("sample.db"), &db) == SQLITE_OK);
    }
    pool_destroy(pool);
    visdb_destroy(sample->db);
    staging_destroy(staging);
    return db;
}

static void expect(sqlite3 *db, const char *sql, const char *expected)
{
    sqlite3_stmt *query;

    if (sqlite3_prepare_v2(db, sql, -1, &query, NULL) != SQLITE_OK || sqlite3_step(query) != SQLITE_ROW)
        fail_msg("%s: %s", sql, sqlite3_errmsg(db));
    assert_string_equal((const char *)sqlite3_column_text(query, 0), expected);
    sqlite3_finalize(query);
}

static void execute(sqlite3 *db, const char *sql)
{
    if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK)
        fail_msg("%s: %s", sql, sqlite3_errmsg(db));
}

static void bind_node(sqlite3_stmt *insert, const struct visdb_graph *graph, const struct visdb_node *node)
{
    const int64_t numbers[] = {graph->side, graph->step,     graph->rank,        node->order,
                               node->page,  node->precision, node->has_data_dir, node->is_distributed};

    for (int i = 0; i < VISDB_TEXT_COUNT; i++)
        sqlite3_bind_text(insert, i + 1, node->texts[i].data, (int)node->texts[i].len, SQLITE_STATIC);
    for (int i = 0; i < (int)ARRAY_LEN(numbers); i++)
        sqlite3_bind_int64(insert, VISDB_TEXT_COUNT + i + 1, numbers[i]);
}

/* The plain twin of the page writer: fills temp.twin through SQLite's API. */
static void write_twin(sqlite3 *db, const struct sample *sample)
{
    struct arena arena = {0};
    sqlite3_stmt *insert;

    execute(db, "PRAGMA temp_store = MEMORY; CREATE TEMP TABLE twin AS SELECT * FROM tb_nodes WHERE 0");
    REQUIRE(sqlite3_prepare_v2(db,
                               "INSERT INTO twin SELECT graph || '_' || ?1, graph, ?14, ?1, 9, ?2, ?3,"
                               " (nullif(?16, 0) - 1) / 2.0, nullif(?4, ''), ?15, ?5, graph || '_' || ?14, ?6, ?7, 0,"
                               " ?8, ?9, source, iif(?17, ?10, NULL), ?12, ?13, ?18 FROM (SELECT source,"
                               " source || '_' || ?12 || '_' || ?13 AS graph"
                               " FROM (SELECT iif(?11, 'Bench', 'NPU') AS source))",
                               -1, &insert, NULL) == SQLITE_OK);
    for (size_t number = 0; number < sample->graph_count; number++) {
        for (size_t order = 0; order < PARTS_PER_GRAPH * sample->part_size; order++) {
            struct visdb_graph graph = graph_at(number);
            struct visdb_node node = node_at(&arena, sample, number, order);

            bind_node(insert, &graph, &node);
            REQUIRE(sqlite3_step(insert) == SQLITE_DONE);
            sqlite3_reset(insert);
            arena_reset(&arena);
        }
    }
    sqlite3_finalize(insert);
    arena_free(&arena);
}

static struct str column_bytes(sqlite3_stmt *query, int column)
{
    const char *data = sqlite3_column_blob(query, column);

    return (struct str){data, (size_t)sqlite3_column_bytes(query, column)};
}

static void expect_same_rows(sqlite3 *db, const char *first_sql, const char *second_sql)
{
    sqlite3_stmt *first, *second;
    int step;

    REQUIRE(sqlite3_prepare_v2(db, first_sql, -1, &first, NULL) == SQLITE_OK);
    REQUIRE(sqlite3_prepare_v2(db, second_sql, -1, &second, NULL) == SQLITE_OK);
    do {
        step = sqlite3_step(first);
        assert_int_equal(sqlite3_step(second), step);
        for (int i = 0; i < sqlite3_data_count(first); i++) {
            assert_int_equal(sqlite3_column_type(first, i), sqlite3_column_type(second, i));
            assert_true(str_equal(column_bytes(first, i), column_bytes(second, i)));
        }
    } while (step == SQLITE_ROW);
    assert_int_equal(step, SQLITE_DONE);
    sqlite3_finalize(first);
    sqlite3_finalize(second);
}

static sqlite3 *check_sample(struct sample sample)
{
    struct error err;
    sqlite3 *db = write_sample(&sample, 0, &err);

    REQUIRE(db);
    expect(db, "PRAGMA integrity_check", "ok");
    write_twin(db, &sample);
    expect_same_rows(db, "SELECT * FROM tb_nodes", "SELECT * FROM twin");
    expect_same_rows(db, "SELECT id, stack_info FROM tb_stack ORDER BY rowid", "SELECT stack_id, input_data FROM twin");
    return db;
}

TEST(test_rows_equal_those_that_sqlite_writes_at_every_fill_of_a_page)
{
    for (uint64_t seed = 0; seed < 60; seed++)
        sqlite3_close(check_sample((struct sample){seed, SMALL_PAGE, 1 + seed % 3, seed, 1200, NULL, 0}));
}

TEST(test_long_rows_and_keys_continue_on_overflow_pages)
{
    sqlite3_close(check_sample((struct sample){1, SMALL_PAGE, 18, 12, 3 * SMALL_PAGE, NULL, 0}));
    sqlite3_close(check_sample((struct sample){2, VISDB_PAGE_SIZE, 2, 20, 3 * VISDB_PAGE_SIZE, NULL, 0}));
}

TEST(test_a_part_may_hold_more_keys_than_one_sorted_run)
{
    sqlite3_close(check_sample((struct sample){3, SMALL_PAGE, 1, 8300, 60, NULL, 0}));
}

TEST(test_rows_from_other_databases_keep_their_overflow_pages_across_1_gib)
{
    for (uint32_t i = 0; i < 3; i++) {
        uint32_t hole = (1 << 30) / VISDB_PAGE_SIZE - 40 * i - 5;

        sqlite3_close(check_sample(
            (struct sample){FIRST_SPLIT_SEED + i, VISDB_PAGE_SIZE, 2, 10, 3 * VISDB_PAGE_SIZE, NULL, hole}));
    }
}

TEST(test_damage_to_the_last_page_of_a_task_is_found_past_1_gib_too)
{
    struct error err;
    struct staging *held = staging_create_held("out", scratch_path("held-damaged"), 0644, &err);
    struct staging *staging = staging_create(scratch_path("out"), "test", 0644, &err);

    REQUIRE(held && staging);
    struct sample task = {6, SMALL_PAGE, 1, 10, 100, visdb_create(held, "build_", SMALL_PAGE, &err), 0};
    struct visdb *joined = visdb_create(staging, "build_", SMALL_PAGE, &err);
    struct part saving = {0};

    REQUIRE(task.db && joined);
    shared_file_reserve(&task.db->pager.file, 1 << 30);
    task.db->pages_saved = task.db->pager.file.reserved;
    write_part(&task, 0, 0);
    REQUIRE(visdb_pass(task.db, NULL, &saving, &err));
    int fd = task.db->pager.file.fd;
    REQUIRE(pwrite(fd, "?", 1, lseek(fd, -1, SEEK_END)) == 1);
    struct part loading = part_to_load(buffer_str(&saving.saved));
    assert_false(visdb_pass(joined, NULL, &loading, &err));
    assert_contains(err.text, "is damaged");
    buffer_free(&saving.saved);
    visdb_destroy(task.db);
    visdb_destroy(joined);
    staging_destroy(held);
    staging_destroy(staging);
}

static void update_as_the_viewer_does(sqlite3 *db)
{
    expect(db, "PRAGMA main.journal_mode = WAL", "wal");
    execute(db, "PRAGMA synchronous = OFF;"
                "UPDATE tb_nodes SET modified = 1, matched_node_link = id || input_data WHERE node_order % 3 = 0;"
                "DELETE FROM tb_nodes WHERE node_order % 5 = 0; UPDATE tb_config SET node_colors = '{}'");
    expect(db, "PRAGMA integrity_check", "ok");
    expect(db, "SELECT count(*) FROM tb_nodes INDEXED BY index6 WHERE step = 0 AND rank = 2 AND modified = 1", "160");
    sqlite3_close(db);
}

TEST(test_sqlite_can_update_the_file_as_the_viewer_does)
{
    update_as_the_viewer_does(check_sample((struct sample){4, SMALL_PAGE, 4, 100, 1500, NULL, 0}));
}

/* The mark falls early in the file, then late. */
TEST(test_all_that_holds_past_1_gib_too)
{
    static const uint32_t pages_before[] = {20, 85};

    for (size_t i = 0; i < ARRAY_LEN(pages_before); i++) {
        uint32_t hole = (1 << 30) / VISDB_PAGE_SIZE - pages_before[i];
        sqlite3 *db = check_sample((struct sample){4, VISDB_PAGE_SIZE, 4, 100, 1500, NULL, hole});

        expect(db, "SELECT page_count * page_size > 1 << 30 FROM pragma_page_count, pragma_page_size", "1");
        update_as_the_viewer_does(db);
    }
}

static void write_table_near_1_gib(const char *path, uint64_t pages_before)
{
    static const struct schema_entry table = {TREE_TABLE, "t", "t", "CREATE TABLE t (a TEXT)"};
    static char text[3 * SMALL_PAGE];
    FILE *file = fopen(path, "we");
    struct leaf_writer writer;
    struct pager pager;

    REQUIRE(file);
    memset(text, 'x', sizeof text);
    pager_init(&pager, fileno(file), SMALL_PAGE);
    shared_file_reserve(&pager.file, (1 << 30) - (pages_before + 1) * SMALL_PAGE); /* A hole, which costs nothing. */
    leaf_writer_init(&writer, &pager, TREE_TABLE);
    for (int64_t rowid = 1; rowid <= 12; rowid++) {
        const struct field field = field_text((struct str){text, (size_t)rowid * 1000});
        leaf_writer_add(&writer, rowid, &field, 1);
    }
    leaf_writer_flush(&writer);
    for (size_t i = 0; i < writer.leaves.count; i++)
        assert_int_not_equal(writer.leaves.items[i].page, (1 << 30) / SMALL_PAGE + 1);
    uint32_t root = btree_finish(&pager, TREE_TABLE, writer.leaves.items, writer.leaves.count);
    pager_finish(&pager, &table, &root, 1);
    leaf_writer_fini(&writer);
    fclose(file);
}

TEST(test_leaves_and_overflow_chains_step_over_the_lock_page_at_1_gib)
{
    for (uint64_t pages_before = 0; pages_before < 30; pages_before++) {
        sqlite3 *db;

        write_table_near_1_gib(scratch_path("sparse.db"), pages_before);
        REQUIRE(sqlite3_open(scratch_path("sparse.db"), &db) == SQLITE_OK);
        expect(db, "SELECT sum(length(a)) || ' ' || sum(trim(a, 'x') = '') FROM t", "78000 12");
        sqlite3_close(db);
    }
}

TEST(test_a_failed_write_is_an_error_that_names_the_file)
{
    struct sample sample = {5, SMALL_PAGE, 2, 100, 1500, NULL, 0};
    struct rlimit usual, small;
    struct error of_pages, of_keys;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    small = (struct rlimit){400 << 10, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    sqlite3 *first = write_sample(&sample, 0, &of_pages);
    sample.part_size = 1;
    sqlite3 *second = write_sample(&sample, small.rlim_cur, &of_keys);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_null(first);
    assert_null(second);
    assert_contains(of_pages.text, "out/build_*.vis.db: File too large");
    assert_contains(of_keys.text, "out/build_*.vis.db: File too large");
}

TEST(test_varints_read_back_at_every_length)
{
    for (unsigned bits = 0; bits < 64; bits++) {
        for (uint64_t number = (UINT64_C(1) << bits) - 1; number <= UINT64_C(1) << bits; number++) {
            unsigned char bytes[VARINT_MAX];
            uint64_t read;

            assert_int_equal(varint_write(bytes, number), varint_size(number));
            assert_int_equal(varint_read(bytes, &read), varint_size(number));
            assert_int_equal(read, number);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rows_equal_those_that_sqlite_writes_at_every_fill_of_a_page),
        cmocka_unit_test(test_long_rows_and_keys_continue_on_overflow_pages),
        cmocka_unit_test(test_a_part_may_hold_more_keys_than_one_sorted_run),
        cmocka_unit_test(test_sqlite_can_update_the_file_as_the_viewer_does),
        cmocka_unit_test(test_rows_from_other_databases_keep_their_overflow_pages_across_1_gib),
        cmocka_unit_test(test_damage_to_the_last_page_of_a_task_is_found_past_1_gib_too),
        cmocka_unit_test(test_all_that_holds_past_1_gib_too),
        cmocka_unit_test(test_leaves_and_overflow_chains_step_over_the_lock_page_at_1_gib),
        cmocka_unit_test(test_a_failed_write_is_an_error_that_names_the_file),
        cmocka_unit_test(test_varints_read_back_at_every_length),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
