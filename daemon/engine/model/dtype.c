#include "engine/model/dtype.h"

#include <strings.h>

#include "base/macros.h"

const struct dtype_info dtypes[DTYPE_COUNT] = {
    [DTYPE_FLOAT64] = {"float64", "Float64", "DoubleStorage", "f8", 8, FAMILY_DOUBLE, 0x1p-53F},
    [DTYPE_FLOAT32] = {"float32", "Float32", "FloatStorage", "f4", 4, FAMILY_FLOAT, 0x1p-24F},
    [DTYPE_FLOAT16] = {"float16", "Float16", "HalfStorage", "f2", 2, FAMILY_FLOAT, 0x1p-11F},
    [DTYPE_BFLOAT16] = {"bfloat16", "BFloat16", "BFloat16Storage", NULL, 2, FAMILY_FLOAT, 0x1p-8F},
    [DTYPE_FLOAT8_E4M3FN] = {"float8_e4m3fn", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-4F},
    [DTYPE_FLOAT8_E5M2] = {"float8_e5m2", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-3F},
    [DTYPE_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-4F},
    [DTYPE_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-3F},
    [DTYPE_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-4F},
    [DTYPE_INT64] = {"int64", "Int64", "LongStorage", "i8", 8, FAMILY_INTEGER, 0},
    [DTYPE_INT32] = {"int32", "Int32", "IntStorage", "i4", 4, FAMILY_INTEGER, 0},
    [DTYPE_INT16] = {"int16", "Int16", "ShortStorage", "i2", 2, FAMILY_INTEGER, 0},
    [DTYPE_INT8] = {"int8", "Int8", "CharStorage", "i1", 1, FAMILY_INTEGER, 0},
    [DTYPE_UINT64] = {"uint64", "UInt64", NULL, "u8", 8, FAMILY_INTEGER, 0},
    [DTYPE_UINT32] = {"uint32", "UInt32", NULL, "u4", 4, FAMILY_INTEGER, 0},
    [DTYPE_UINT16] = {"uint16", "UInt16", NULL, "u2", 2, FAMILY_INTEGER, 0},
    [DTYPE_UINT8] = {"uint8", "UInt8", "ByteStorage", "u1", 1, FAMILY_INTEGER, 0},
    [DTYPE_BOOL] = {"bool", "Bool", "BoolStorage", "b1", 1, FAMILY_INTEGER, 0},
    [DTYPE_COMPLEX128] = {"complex128", "Complex128", "ComplexDoubleStorage", "c16", 16, FAMILY_COMPLEX, 0x1p-53F},
    [DTYPE_COMPLEX64] = {"complex64", "Complex64", "ComplexFloatStorage", "c8", 8, FAMILY_COMPLEX, 0x1p-24F},
    [DTYPE_COMPLEX32] = {"complex32", NULL, NULL, NULL, 4, FAMILY_COMPLEX, 0x1p-11F},
    [DTYPE_HIFLOAT8] = {"hifloat8", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-4F},
    [DTYPE_FLOAT4] = {"float4", NULL, NULL, NULL, 1, FAMILY_FLOAT, 0x1p-2F},
    [DTYPE_NARROW_INTEGER] = {"int4", NULL, NULL, NULL, 1, FAMILY_INTEGER, 0},
    [DTYPE_UNKNOWN] = {"unknown", NULL, NULL, NULL, 0, FAMILY_UNKNOWN, 0},
};

static bool starts_with_any_case(struct str text, const char *start)
{
    return text.len >= strlen(start) && strncasecmp(text.data, start, strlen(start)) == 0;
}

enum dtype dtype_named(struct str name)
{
    /* Frameworks keep adding narrow types, and each spells them in its own way. */
    static const struct {
        const char *start;
        enum dtype dtype;
    } families[] = {
        {"float8_e5", DTYPE_FLOAT8_E5M2},
        {"float8e5", DTYPE_FLOAT8_E5M2},
        {"float8", DTYPE_FLOAT8_E4M3FN},
        {"float4", DTYPE_FLOAT4},
        {"int", DTYPE_NARROW_INTEGER},
        {"uint", DTYPE_NARROW_INTEGER},
        {"bool", DTYPE_BOOL},
    };

    name = str_pop_last(&name);
    for (enum dtype dtype = 0; dtype < DTYPE_UNKNOWN; dtype++)
        if (name.len == strlen(dtypes[dtype].name) && starts_with_any_case(name, dtypes[dtype].name))
            return dtype;
    for (size_t i = 0; i < ARRAY_LEN(families); i++)
        if (starts_with_any_case(name, families[i].start))
            return families[i].dtype;
    return DTYPE_UNKNOWN;
}
