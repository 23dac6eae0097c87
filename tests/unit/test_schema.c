#include "jobs/schema.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

static const char *const steps[] = {
    "CREATE TABLE t (a); INSERT INTO t VALUES (1);",
    "ALTER TABLE t ADD b DEFAULT 2;",
    "UPDATE t SET a = 10;",
    "UPDATE t SET a = 100; THIS FAILS;",
};

/* Opens the file as a program that knows `count` steps, and gives the query's number; -1 if it is refused. */
static int open_and_ask(int count, const char *sql, struct error *err)
{
    sqlite3 *db = schema_open_with(scratch_path("jobs.db"), steps, count, err);
    sqlite3_stmt *query = NULL;
    int number = -1;

    if (db && sqlite3_prepare_v2(db, sql, -1, &query, NULL) == SQLITE_OK && sqlite3_step(query) == SQLITE_ROW)
        number = sqlite3_column_int(query, 0);
    sqlite3_finalize(query);
    sqlite3_close(db);
    return number;
}

TEST(upgrades_run_once_in_order_and_whole_or_not_at_all)
{
    struct error err;

    assert_int_equal(open_and_ask(1, "SELECT a FROM t", &err), 1);
    assert_int_equal(open_and_ask(3, "SELECT a + b FROM t", &err), 12);
    assert_int_equal(open_and_ask(4, "SELECT 0", &err), -1);
    assert_int_equal(open_and_ask(3, "SELECT sum(a) FROM t", &err), 10);
    assert_int_equal(open_and_ask(3, "PRAGMA user_version", &err), 3);
    assert_int_equal(open_and_ask(2, "SELECT 0", &err), -1);
    assert_contains(err.text, "from a newer drift (schema 3, and this one knows 2)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(upgrades_run_once_in_order_and_whole_or_not_at_all)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
