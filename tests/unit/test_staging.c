#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staging.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

static int renames_until_death = -1;

/* Stands in for libc's, so that a test can die in the middle of a publication. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int renameat2(int from_fd, const char *from, int to_fd, const char *to, unsigned flags)
{
    if (renames_until_death >= 0 && renames_until_death-- == 0)
        raise(SIGKILL);
    return (int)syscall(SYS_renameat2, from_fd, from, to_fd, to, flags);
}

static int sync_count, failing_sync = -1;

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int fsync(int fd)
{
    (void)fd;
    errno = EIO;
    return sync_count++ == failing_sync ? -1 : 0;
}

static int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = -2;

    REQUIRE(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static struct staging *stage(const char *output, const char *tag, const char *const *prefixes)
{
    struct error err;
    struct staging *staging = staging_create(output, tag, 0644, &err);

    REQUIRE(staging);
    for (; *prefixes; prefixes++) {
        struct staged_file *file = staged_file_create(staging, *prefixes, STAMP_SECONDS, ".csv", &err);
        assert_true(file && staged_file_write(file, str_from(tag), &err) && staged_file_finish(file, &err));
    }
    return staging;
}

#define STAGE(output, tag, ...) stage(output, tag, (const char *const[]){__VA_ARGS__, NULL})

static const char *timestamp(const struct staging *staging, size_t index)
{
    return strrchr(staging_output(staging, index), '_');
}

TEST(a_taken_name_advances_the_timestamp_of_all_files)
{
    const char *output = scratch_path("taken");
    struct staging *first = STAGE(output, "first", "rank10_"), *second = STAGE(output, "second", "rank10_", "rank2_");
    struct buffer content = {0};
    struct error err;

    assert_true(staging_publish(first, &err) && staging_publish(second, &err));
    assert_contains(staging_output(second, 0), "/rank2_");
    assert_string_equal(timestamp(second, 0), timestamp(second, 1));
    assert_true(strcmp(timestamp(first, 0), timestamp(second, 0)) < 0);
    assert_true(file_read(staging_output(first, 0), 100, &content, &err));
    assert_str(buffer_str(&content), "first");
    staging_destroy(first);
    staging_destroy(second);
    assert_int_equal(count_entries(output), 3);
    buffer_free(&content);
}

TEST(nothing_is_left_of_files_that_were_not_published)
{
    staging_destroy(STAGE(scratch_path("unpublished"), "job", "a_", "step0/b_"));
    assert_int_equal(count_entries(scratch_path("unpublished")), 0);
}

TEST(a_publication_that_is_killed_halfway_is_undone)
{
    const char *output = scratch_path("killed");
    struct error err;
    int status;

    scratch_write("killed/earlier.csv", STR("kept"));
    pid_t child = fork();
    if (child == 0) {
        renames_until_death = 2;
        _exit(staging_publish(STAGE(output, "job", "a_", "b_", "c_"), &err));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(count_entries(output), 4);
    assert_true(staging_clean(output, "job", &err));
    assert_int_equal(count_entries(output), 1);
    assert_true(path_exists(scratch_path("killed/earlier.csv")));
}

TEST(an_old_file_stays_until_the_one_that_replaces_it_is_published)
{
    const char *path = scratch_write("report.html", STR("old"));
    struct buffer content = {0};
    struct error err;

    for (int publishes = 0; publishes < 2; publishes++) {
        struct staging *staging = staging_create(scratch_path(""), "job", 0644, &err);
        REQUIRE(staging);
        struct staged_file *file = staged_file_create(staging, "report.html", STAMP_REPLACING, "", &err);

        assert_true(file && staged_file_write(file, STR("new"), &err) && staged_file_finish(file, &err));
        assert_true(!publishes || staging_publish(staging, &err));
        staging_destroy(staging);
        assert_true(file_read(path, 100, &content, &err));
        assert_str(buffer_str(&content), publishes ? "new" : "old");
    }
    buffer_free(&content);
}

TEST(a_file_in_place_of_the_output_folder_is_named)
{
    struct error err;

    assert_null(staging_create(scratch_write("file", STR("")), "job", 0644, &err));
    assert_contains(err.text, "/file: Not a directory");
}

TEST(no_file_is_named_unless_each_has_reached_the_disk)
{
    enum { FILES = 40 }; /* More than may wait for their sync. */
    const char *output = scratch_path("unsynced"), *prefixes[FILES + 1] = {NULL};
    char names[FILES][16];
    struct error err;

    for (int i = 0; i < FILES; i++) {
        snprintf(names[i], sizeof names[i], "f%d_", i);
        prefixes[i] = names[i];
    }
    for (failing_sync = 0; failing_sync < FILES; failing_sync += 13) {
        sync_count = 0;
        struct staging *staging = stage(output, "job", prefixes);
        assert_false(staging_publish(staging, &err));
        assert_int_equal(sync_count, FILES);
        assert_contains(err.text, "_*.csv: Input/output error");
        staging_destroy(staging);
        assert_int_equal(count_entries(output), 0);
    }
    failing_sync = -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_taken_name_advances_the_timestamp_of_all_files),
        cmocka_unit_test(nothing_is_left_of_files_that_were_not_published),
        cmocka_unit_test(a_publication_that_is_killed_halfway_is_undone),
        cmocka_unit_test(an_old_file_stays_until_the_one_that_replaces_it_is_published),
        cmocka_unit_test(no_file_is_named_unless_each_has_reached_the_disk),
        cmocka_unit_test(a_file_in_place_of_the_output_folder_is_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
