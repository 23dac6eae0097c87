#include "engine/tensor/widen.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <pthread.h>

#include "base/macros.h"

static float float8_values[DTYPE_FLOAT8_E8M0FNU + 1 - DTYPE_FLOAT8_E4M3FN][256];

static float finite_float8(unsigned byte, int mantissa_bits, int bias)
{
    int exponent = (int)(byte & 0x7f) >> mantissa_bits;
    unsigned mantissa = (byte & (BIT(mantissa_bits) - 1)) | (exponent ? BIT(mantissa_bits) : 0);
    float magnitude = ldexpf((float)mantissa, MAX(exponent, 1) - bias - mantissa_bits);

    return byte & 0x80 ? -magnitude : magnitude;
}

static float float8_value(enum dtype dtype, unsigned byte)
{
    switch (dtype) {
    case DTYPE_FLOAT8_E4M3FN:
        return (byte & 0x7f) == 0x7f ? NAN : finite_float8(byte, 3, 7);
    case DTYPE_FLOAT8_E5M2:
        return float16_value((uint16_t)(byte << 8));
    case DTYPE_FLOAT8_E4M3FNUZ:
        return byte == 0x80 ? NAN : finite_float8(byte, 3, 8);
    case DTYPE_FLOAT8_E5M2FNUZ:
        return byte == 0x80 ? NAN : finite_float8(byte, 2, 16);
    default:
        return byte == 0xff ? NAN : ldexpf(1, (int)byte - 127);
    }
}

static void fill_float8_values(void)
{
    for (unsigned i = 0; i < ARRAY_LEN(float8_values); i++)
        for (unsigned byte = 0; byte < 256; byte++)
            float8_values[i][byte] = float8_value(DTYPE_FLOAT8_E4M3FN + i, byte);
}

static void widen_float8(enum dtype dtype, float *restrict out, const uint8_t *restrict raw, size_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const float *values = float8_values[dtype - DTYPE_FLOAT8_E4M3FN];

    pthread_once(&once, fill_float8_values);
    for (size_t i = 0; i < count; i++)
        out[i] = values[raw[i]];
}

void dtype_to_floats(enum dtype dtype, const struct kernel *kernel, float *out, const void *raw, size_t count)
{
    assert(dtypes[dtype].family == FAMILY_FLOAT);
    if (dtype == DTYPE_FLOAT32)
        memcpy(out, raw, count * sizeof *out);
    else if (dtype == DTYPE_FLOAT16)
        kernel->widen_float16(out, raw, count);
    else if (dtype == DTYPE_BFLOAT16)
        kernel->widen_bfloat16(out, raw, count);
    else
        widen_float8(dtype, out, raw, count);
}

static void floats_to_doubles(enum dtype dtype, const struct kernel *kernel, double *out, const char *raw, size_t count)
{
    float floats[512];

    for (size_t done = 0, size; done < count; done += size) {
        size = MIN(count - done, ARRAY_LEN(floats));
        dtype_to_floats(dtype, kernel, floats, raw + done * dtypes[dtype].size, size);
        for (size_t i = 0; i < size; i++)
            out[done + i] = floats[i];
    }
}

#define CONVERT(type, value) \
    for (size_t i = 0; i < count; i++) { \
        const type *elements = raw; \
        out[i] = (double)(value); \
    } \
    return

void dtype_to_doubles(enum dtype dtype, enum reading reading, const struct kernel *kernel, double *out, const void *raw,
                      size_t count)
{
    size_t part = reading == READ_IMAGINARY;

    if (part && dtypes[dtype].family != FAMILY_COMPLEX) {
        memset(out, 0, count * sizeof *out);
        return;
    }
    switch (dtype) {
    case DTYPE_FLOAT64:
        CONVERT(double, elements[i]);
    case DTYPE_INT64:
        CONVERT(int64_t, elements[i]);
    case DTYPE_INT32:
        CONVERT(int32_t, elements[i]);
    case DTYPE_INT16:
        CONVERT(int16_t, elements[i]);
    case DTYPE_INT8:
        CONVERT(int8_t, elements[i]);
    case DTYPE_UINT64:
        CONVERT(uint64_t, elements[i]);
    case DTYPE_UINT32:
        CONVERT(uint32_t, elements[i]);
    case DTYPE_UINT16:
        CONVERT(uint16_t, elements[i]);
    case DTYPE_UINT8:
        CONVERT(uint8_t, elements[i]);
    case DTYPE_BOOL:
        CONVERT(uint8_t, elements[i] != 0);
    case DTYPE_COMPLEX128:
        CONVERT(double, elements[2 * i + part]);
    case DTYPE_COMPLEX64:
        CONVERT(float, elements[2 * i + part]);
    case DTYPE_COMPLEX32:
        CONVERT(uint16_t, float16_value(elements[2 * i + part]));
    default:
        floats_to_doubles(dtype, kernel, out, raw, count);
    }
}

void dtype_swap_bytes(enum dtype dtype, void *raw, size_t count)
{
    size_t size = dtypes[dtype].size, width = dtypes[dtype].family == FAMILY_COMPLEX ? size / 2 : size;

    for (uint8_t *number = raw, *end = number + count * size; number < end; number += width) {
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = number[low];
            number[low] = number[high];
            number[high] = byte;
        }
    }
}

double dtype_least_step(enum dtype dtype)
{
    static const double steps[DTYPE_COUNT] = {
        [DTYPE_FLOAT16] = 0x1p-24,         [DTYPE_FLOAT8_E4M3FN] = 0x1p-9,    [DTYPE_FLOAT8_E5M2] = 0x1p-16,
        [DTYPE_FLOAT8_E4M3FNUZ] = 0x1p-10, [DTYPE_FLOAT8_E5M2FNUZ] = 0x1p-17,
    };

    return MAX(steps[dtype], FLT_MIN);
}

double dtype_round(enum dtype dtype, double number)
{
    if (dtypes[dtype].family != FAMILY_FLOAT || !isfinite(number))
        return number;
    double step = MAX(2 * dtypes[dtype].roundoff * double_binade(number), dtype_least_step(dtype));
    return rint(number / step) * step;
}
