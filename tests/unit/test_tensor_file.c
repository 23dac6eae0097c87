#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "engine/formats/tensor/tensor_file.h"
#include "engine/tensor/reader.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"
#include "tests/support/zip_writer.h"

/* Pieces of pickles. Integers are BININT1: "K" and a byte. */
#define V2 "ctorch._utils\n_rebuild_tensor_v2\n"
#define V3 "ctorch._utils\n_rebuild_tensor_v3\n"
#define STORAGE(class, count) \
    "(X\7\0\0\0storagec" class "\nX\1\0\0\0" \
                               "0X\3\0\0\0cpu" count "tQ"
#define SHORTS STORAGE("torch\nShortStorage", "K\6")
#define HOOKS \
    "\x89" \
    "ccollections\nOrderedDict\n)R"
#define ARGUMENTS(view) "(" SHORTS view HOOKS "t"
#define TENSOR(view) V2 ARGUMENTS(view) "R"
#define MATRIX "K\0K\2K\3\x86K\3K\1\x86"
#define NPU(view, format) "ctorch_npu.utils.storage\n_rebuild_npu_tensor\n(" SHORTS view HOOKS format "tR"
#define FORMAT "ctorch_npu.npu._format\nFormat\n"
#define GETATTR "c__builtin__\ngetattr\n"
#define SIX_SHORTS STR("\1\0\2\0\3\0\4\0\5\0\6\0")

static struct error err;

/* "<shape> <elements>", or the error. */
static const char *describe_path(const char *path)
{
    static struct buffer text;
    struct arena arena = {0};
    struct tensor tensor;

    if (!tensor_open(&tensor, path, &err))
        return err.text;
    text.len = 0;
    shape_add_text(&text, tensor_shape(&tensor));
    struct tensor_reader *reader = tensor_reader_create(&arena, &tensor, tensor_count(&tensor), kernel_fastest());
    for (uint64_t i = 0; i < MIN(tensor_count(&tensor), 20); i++) {
        double real, imaginary;
        REQUIRE(tensor_read(reader, READ_REAL, i, 1, &real, &err));
        REQUIRE(tensor_read(reader, READ_IMAGINARY, i, 1, &imaginary, &err));
        buffer_printf(&text, " %g", real);
        if (imaginary != 0)
            buffer_printf(&text, "%+gj", imaginary);
    }
    arena_free(&arena);
    tensor_close(&tensor);
    return buffer_cstr(&text);
}

static const char *describe(struct str file)
{
    return describe_path(scratch_write("tensor", file));
}

static const char *describe_and_free(struct buffer file)
{
    const char *text = describe(buffer_str(&file));

    buffer_free(&file);
    return text;
}

static struct buffer pt_file(struct zip_writer writer, struct str pickle, struct str storage, const char *byte_order)
{
    zip_writer_add(&writer, "any name/data.pkl", pickle);
    if (byte_order)
        zip_writer_add(&writer, "any name/byteorder", str_from(byte_order));
    zip_writer_add(&writer, "any name/data/0", storage);
    return zip_writer_finish(&writer, STR(""));
}

static const char *describe_pt(struct str pickle, struct str storage)
{
    return describe_and_free(pt_file((struct zip_writer){.zip64 = true, .padding = 13}, pickle, storage, NULL));
}

static struct buffer npy_file(int version, const char *header, struct str elements)
{
    struct buffer file = {0};

    buffer_printf(&file, "\x93NUMPY%c%c", version, 0);
    buffer_add_little_endian(&file, strlen(header), version == 1 ? 2 : 4);
    buffer_add(&file, str_from(header));
    buffer_add(&file, elements);
    return file;
}

struct pickle_case {
    struct str pickle;
    const char *expected;
};

TEST(test_every_way_to_rebuild_a_tensor_is_read)
{
    static const struct pickle_case cases[] = {
        {STR_INIT("\x80\2" TENSOR(MATRIX) "."), "[2, 3] 1 2 3 4 5 6"},
        {STR_INIT(TENSOR("K\0K\3K\2\x86K\1K\3\x86") "."), "[3, 2] 1 4 2 5 3 6"},
        {STR_INIT(TENSOR("K\1M\3\0\x85\x8a\1\2\x85") "."), "[3] 2 4 6"},
        {STR_INIT(TENSOR("K\5K\3\x85K\0\x85") "."), "[3] 6 6 6"},
        {STR_INIT(TENSOR("K\2)q\7h\7") "."), "[] 3"},
        {STR_INIT(TENSOR("K\xffK\0K\xff\x86K\1K\1\x86") "."), "[0, 255]"},
        {STR_INIT(V2 "(" SHORTS MATRIX HOOKS "}X\3\0\0\0neg\x88stR."), "[2, 3] -1 -2 -3 -4 -5 -6"},
        {STR_INIT("ctorch._utils\n_rebuild_parameter\n" TENSOR(MATRIX) HOOKS "\x87R."), "[2, 3] 1 2 3 4 5 6"},
        {STR_INIT("ctorch._tensor\n_rebuild_from_type_v2\n(" V2
                  "cmine\nSubclass\n" ARGUMENTS(MATRIX) "}(N](NG12345678eutR."),
         "[2, 3] 1 2 3 4 5 6"},
        {STR_INIT(V3 "(" STORAGE("torch.storage\nUntypedStorage", "K\x0c") "K\1K\2\x85K\1\x85" HOOKS
                                                                           "ctorch\nuint32\ntR."),
         "[2] 262147 393221"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_string_equal(describe_pt(cases[i].pickle, SIX_SHORTS), cases[i].expected);
    assert_string_equal(
        describe_pt(STR(V2 "(" STORAGE("torch\nComplexFloatStorage", "K\1") "K\0))" HOOKS "}X\4\0\0\0conj\x88stR."),
                    STR("\0\0\x80\x3f\0\0\0\x40")),
        "[] 1-2j");
}

/* 29 is FRACTAL_NZ. In that layout the elements would be padded to blocks of 16 by 16, but the file has a CPU copy. */
TEST(test_a_tensor_of_torch_npu_is_read_whatever_its_version_and_format)
{
    static const struct str pickles[] = {
        STR_INIT(NPU(MATRIX, "\x88") "."),                                      /* The first of 1.11. */
        STR_INIT(NPU(MATRIX, "K\x1d") "."),                                     /* 1.11 and 2.0. */
        STR_INIT(NPU(MATRIX, FORMAT "K\x1d\x85R") "."),                         /* 2.7.1 and 2.8. */
        STR_INIT(NPU(MATRIX, FORMAT "J\xff\xff\xff\xff\x85R") "."),             /* UNDEFINED. */
        STR_INIT(NPU(MATRIX, GETATTR FORMAT "X\x0a\0\0\0FRACTAL_NZ\x86R") "."), /* With Python 3.11.2. */
        STR_INIT("ctorch._utils\n_rebuild_parameter\n" NPU(MATRIX, FORMAT "K\2\x85R") HOOKS "\x87R."),
        STR_INIT("ctorch._tensor\n_rebuild_from_type\n(" V2 "cmine\nSubclass\n" ARGUMENTS(MATRIX) "}tR."),
        /* The others, where 2.1 counts the storage with its padding. */
        STR_INIT(V2 "(" STORAGE("torch\nShortStorage", "M\0\1") MATRIX HOOKS
                 "}(X\x10\0\0\0base_sizes_/2/3/\x88X\x16\0\0\0npu_format_/FRACTAL_NZ\x88utR."),
    };

    for (size_t i = 0; i < ARRAY_LEN(pickles); i++)
        assert_string_equal(describe_pt(pickles[i], SIX_SHORTS), "[2, 3] 1 2 3 4 5 6");
    assert_string_equal(describe_pt(STR(NPU("K\0K\3K\2\x86K\1K\3\x86", "K\x1d") "."), SIX_SHORTS),
                        "[3, 2] 1 4 2 5 3 6");
}

TEST(test_a_lying_pickle_is_refused_with_its_reason)
{
    static const struct pickle_case cases[] = {
        {STR_INIT("cos\nsystem\nX\4\0\0\0true\x85R."), "its pickle, at byte 11: names os.system"},
        {STR_INIT("cos\nsystem\n" TENSOR(MATRIX) "."), "names os.system"},
        {STR_INIT("ctorch._tensor\n_rebuild_from_type_v2\n(Ncos\nsystem\n)R."), "a call that does not rebuild"},
        {STR_INIT("ctorch\nfloat4_e2m1fn_x2\n."), "names torch.float4_e2m1fn_x2"},
        {STR_INIT(TENSOR("K\0K\7\x85K\1\x85") "."), "the shape [7] reaches past the 6 elements"},
        {STR_INIT(TENSOR("K\1K\6\x85K\1\x85") "."), "the shape [6] reaches past the 6 elements"},
        {STR_INIT(V2 "(" STORAGE("torch\nShortStorage", "K\5") MATRIX HOOKS "tR."), "past the 5 elements"},
        {STR_INIT(V2 "(" STORAGE("torch\nIntStorage", "K\6") MATRIX HOOKS "tR."), "past the 3 elements"},
        {STR_INIT(TENSOR("K\0K\5\x85\x8a\x08\0\0\0\0\0\0\0\x40\x85") "."), "reaches past"},
        {STR_INIT(TENSOR("K\0\x8a\x08\0\0\0\0\0\0\0\x10\x85K\0\x85") "."), "more than 2^32 elements"},
        {STR_INIT(TENSOR("K\5K\2\x85J\xff\xff\xff\xff\x85") "."), "impossible offset, shape or strides"},
        {STR_INIT(TENSOR("K\0K\2\x85)") "."), "impossible offset, shape or strides"},
        {STR_INIT(NPU(MATRIX, "") "."), "the wrong arguments"},
        {STR_INIT(NPU(MATRIX, "}") "."), "the wrong arguments"},
        {STR_INIT(NPU(MATRIX, "K\2}") "."), "the wrong arguments"},
        {STR_INIT(NPU(MATRIX, FORMAT ")R") "."), "a call that does not rebuild"},
        {STR_INIT(GETATTR V2 "X\1\0\0\0x\x86R."), "a call that does not rebuild"},
        {STR_INIT(GETATTR "ctorch_npu.utils.hif8_tensor\n_HiFloat8Tensor\n."), "names torch_npu.utils.hif8_tensor._Hi"},
        {STR_INIT("}."), "something other than one tensor"},
        {STR_INIT("Nr\xff\xff\xff\xff."), "too many values"},
        {STR_INIT("Nq\5h\4."), "never gave"},
        {STR_INIT("i."), "opcode 0x69"},
        {STR_INIT("NNb."), "sets the state of something"},
        {STR_INIT("cargparse\nNamespace\n."), "names argparse.Namespace"},
        {STR_INIT(TENSOR(MATRIX)), "is cut off"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_contains(describe_pt(cases[i].pickle, SIX_SHORTS), cases[i].expected);
}

TEST(test_the_archive_decides_byte_order_and_must_be_stored)
{
    struct str pickle = STR(TENSOR("K\0K\2\x85K\1\x85") ".");
    struct zip_writer plain = {0}, packed = {.deflate = true};

    assert_string_equal(describe_and_free(pt_file(plain, pickle, SIX_SHORTS, "little")), "[2] 1 2");
    assert_string_equal(describe_and_free(pt_file(plain, pickle, SIX_SHORTS, "big")), "[2] 256 512");
    assert_contains(describe_and_free(pt_file(plain, pickle, SIX_SHORTS, "middle")), "neither little nor big");
    assert_contains(describe_and_free(pt_file(packed, pickle, SIX_SHORTS, NULL)), "repacked");
}

TEST(test_other_files_are_named_for_what_they_are)
{
    assert_contains(describe(STR("")), "tensor: is empty");
    assert_contains(describe(STR("text")), "neither a .pt nor a .npy");
    assert_contains(describe(STR("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.")), "before 1.6");
    assert_int_equal(err.errno_value, 0);
    assert_contains(describe_path(scratch_path("absent")), "absent: No such file");
    assert_int_equal(err.errno_value, ENOENT);
}

TEST(test_npy_headers_are_parsed_in_any_spelling)
{
    static const struct {
        const char *header, *expected;
    } cases[] = {
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }  \n", "[2, 3] 1 2 3 4 5 6"},
        {"{\"shape\":(2L,3L,),\"fortran_order\":True,\"descr\":\"=u2\"}", "[2, 3] 1 3 5 2 4 6"},
        {"{'descr': '>i2', 'fortran_order': False, 'shape': (2,)}", "[2] 256 512"},
        {"{'descr': '|b1', 'fortran_order': False, 'shape': (3,)}", "[3] 1 0 1"},
        {"{'descr': '<i4', 'fortran_order': False, 'shape': ()}", "[] 131073"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (7,)}", "[7] reaches past the 6 elements"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (4294967296, 4294967296, 1)}", "reaches past"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "its dtype '|O'"},
        {"{'descr': '<U1', 'fortran_order': False, 'shape': (1,)}", "its dtype '<U1'"},
        {"{'descr': [('a', '<i2')], 'fortran_order': False, 'shape': (1,)}", "holds records"},
        {"{'descr': '<i2', 'fortran_order': False, 'shape': (-1,)}", "malformed at its byte 51"},
        {"{'descr': '<i2', 'shape': (1,)}", "lacks one of"},
    };

    for (size_t i = 0; i < 3 * ARRAY_LEN(cases); i++)
        assert_contains(describe_and_free(npy_file((int)(i % 3) + 1, cases[i / 3].header, SIX_SHORTS)),
                        cases[i / 3].expected);
    assert_contains(describe_and_free(npy_file(4, cases[0].header, SIX_SHORTS)), "version 4");
    assert_string_equal(describe_and_free(npy_file(1, "{'descr': '>c8', 'fortran_order': False, 'shape': ()}",
                                                   STR("\x3f\x80\0\0\x40\0\0\0"))),
                        "[] 1+2j");
}

TEST(test_elements_past_4_gib_are_reached)
{
    struct buffer file = npy_file(1, "{'descr': '|u1', 'fortran_order': True, 'shape': (4294967296, 2)}", STR("\1"));
    const char *path = scratch_write("sparse", buffer_str(&file));
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    REQUIRE(pwrite(fd, "\7", 1, (off_t)file.len - 1 + (INT64_C(1) << 32)) == 1 && ftruncate(fd, INT64_C(9) << 30) == 0);
    assert_contains(describe_path(path), "[4294967296, 2] 1 7 0 0");
    close(fd);
    buffer_free(&file);
}

/* describe() requires that whatever opens can be read. */
TEST(test_a_cut_file_is_refused_and_a_damaged_one_is_refused_or_readable)
{
    struct buffer files[] = {
        pt_file((struct zip_writer){.zip64 = true}, STR(TENSOR(MATRIX) "."), SIX_SHORTS, "little"),
        pt_file((struct zip_writer){0}, STR(NPU(MATRIX, FORMAT "K\x1d\x85R") "."), SIX_SHORTS, NULL),
        npy_file(1, "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }", SIX_SHORTS),
    };
    uint64_t seed = 1;

    for (struct buffer *file = files; file < files + ARRAY_LEN(files); file++) {
        REQUIRE(file->len > 0);
        for (size_t size = 0; size < file->len; size++)
            assert_contains(describe((struct str){file->data, size}), "/tensor: ");
        for (int round = 0; round < 2000; round++) {
            char *byte = file->data + random_below(&seed, file->len), before = *byte;
            *byte = (char)random_next(&seed);
            const char *text = describe(buffer_str(file));
            assert_true(text[0] == '[' || strstr(text, "/tensor: "));
            *byte = before;
        }
        buffer_free(file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_way_to_rebuild_a_tensor_is_read),
        cmocka_unit_test(test_a_tensor_of_torch_npu_is_read_whatever_its_version_and_format),
        cmocka_unit_test(test_a_lying_pickle_is_refused_with_its_reason),
        cmocka_unit_test(test_the_archive_decides_byte_order_and_must_be_stored),
        cmocka_unit_test(test_other_files_are_named_for_what_they_are),
        cmocka_unit_test(test_npy_headers_are_parsed_in_any_spelling),
        cmocka_unit_test(test_elements_past_4_gib_are_reached),
        cmocka_unit_test(test_a_cut_file_is_refused_and_a_damaged_one_is_refused_or_readable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
