#include <unistd.h>

#include "base/file.h"
#include "base/zip.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"
#include "tests/support/zip_writer.h"

static struct error err;
static struct buffer content;

/* Leaves the member named "b" in `content`. */
static bool read_back(struct str archive, uint64_t limit)
{
    struct zip zip;
    uint64_t size = 0;
    int fd = file_open(scratch_write("a.zip", archive), &size, &err);
    bool ok = zip_open(&zip, fd, size, &err);
    const struct zip_member *member = ok ? zip_find(&zip, STR("b")) : NULL;

    ok = member && zip_read(&zip, member, limit, &content, &err);
    zip_close(&zip);
    close(fd);
    return ok;
}

static struct buffer archive_of(struct zip_writer writer, struct str member, struct str comment)
{
    zip_writer_add(&writer, "a", STR("first"));
    zip_writer_add(&writer, "b", member);
    return zip_writer_finish(&writer, comment);
}

TEST(test_members_read_back_in_every_form)
{
    static char text[200000];
    uint64_t seed = 1;

    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)('a' + random_below(&seed, 9));
    for (unsigned i = 0; i < 300; i++) {
        struct zip_writer form = {.deflate = i & 1, .zip64 = i & 2, .padding = random_below(&seed, 64)};
        struct str member = {text, i < 4 ? 0 : random_below(&seed, i < 20 ? sizeof text : 100)};
        struct buffer archive = archive_of(form, member, (struct str){text, i % 50 == 7 ? 0xffff : i});
        REQUIRE(read_back(buffer_str(&archive), member.len));
        assert_true(str_equal(buffer_str(&content), member));
        buffer_free(&archive);
    }
}

TEST(test_a_member_cannot_inflate_past_the_limit_or_its_claim)
{
    static char zeros[1 << 20];
    struct buffer archive = archive_of((struct zip_writer){.deflate = true}, (struct str){zeros, 1 << 20}, STR(""));

    assert_false(read_back(buffer_str(&archive), 1000));
    assert_string_equal(err.text, "b: has 1048576 bytes, and the limit is 1000");
    char *claim = archive.data + str_find_last(buffer_str(&archive), STR("PK\1\2")) + 24;
    claim[0] = 100;
    claim[2] = 0;
    assert_false(read_back(buffer_str(&archive), 1000));
    assert_string_equal(err.text, "b: holds more than the 100 bytes that it claims");
    assert_in_range(content.len, 0, 100);
    buffer_free(&archive);
}

TEST(test_a_damaged_archive_fails_or_gives_the_right_content)
{
    for (int zip64 = 0; zip64 < 2; zip64++) {
        struct buffer archive = archive_of((struct zip_writer){.deflate = true, .zip64 = zip64}, STR("text"), STR(""));
        for (size_t i = 0; i < archive.len; i++) {
            assert_false(read_back((struct str){archive.data, i}, 100));
            archive.data[i] = (char)~archive.data[i];
            if (read_back(buffer_str(&archive), 100))
                assert_str(buffer_str(&content), "text");
            archive.data[i] = (char)~archive.data[i];
        }
        buffer_free(&archive);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members_read_back_in_every_form),
        cmocka_unit_test(test_a_member_cannot_inflate_past_the_limit_or_its_claim),
        cmocka_unit_test(test_a_damaged_archive_fails_or_gives_the_right_content),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
