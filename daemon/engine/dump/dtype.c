#include "engine/dump/dtype.h"

#include "base/macros.h"

const struct dtype_spelling *dtype_find(struct str spelling)
{
    static const struct dtype_spelling dtypes[] = {
        {STR_INIT("torch.float32"), STR_INIT("Float32"), NUMBERS_FLOAT, 32},
        {STR_INIT("torch.bfloat16"), STR_INIT("BFloat16"), NUMBERS_FLOAT, 16},
        {STR_INIT("torch.float16"), STR_INIT("Float16"), NUMBERS_FLOAT, 16},
        {STR_INIT("torch.float64"), STR_INIT("Float64"), NUMBERS_FLOAT, 64},
        {STR_INIT("torch.int64"), STR_INIT("Int64"), NUMBERS_INTEGER, 64},
        {STR_INIT("torch.int32"), STR_INIT("Int32"), NUMBERS_INTEGER, 32},
        {STR_INIT("torch.int16"), STR_INIT("Int16"), NUMBERS_INTEGER, 16},
        {STR_INIT("torch.int8"), STR_INIT("Int8"), NUMBERS_INTEGER, 8},
        {STR_INIT("torch.uint64"), STR_INIT("UInt64"), NUMBERS_INTEGER, 64},
        {STR_INIT("torch.uint32"), STR_INIT("UInt32"), NUMBERS_INTEGER, 32},
        {STR_INIT("torch.uint16"), STR_INIT("UInt16"), NUMBERS_INTEGER, 16},
        {STR_INIT("torch.uint8"), STR_INIT("UInt8"), NUMBERS_INTEGER, 8},
        {STR_INIT("torch.bool"), STR_INIT("Bool"), NUMBERS_BOOL, 8},
        {STR_INIT("torch.complex64"), STR_INIT("Complex64"), NUMBERS_COMPLEX, 64},
        {STR_INIT("torch.complex128"), STR_INIT("Complex128"), NUMBERS_COMPLEX, 128},
    };

    for (size_t i = 0; i < ARRAY_LEN(dtypes); i++)
        if (str_equal(spelling, dtypes[i].torch) || str_equal(spelling, dtypes[i].mindspore))
            return &dtypes[i];
    return NULL;
}

bool dtype_same(struct str a, struct str b)
{
    return str_equal(a, b) || (dtype_find(a) && dtype_find(a) == dtype_find(b));
}
