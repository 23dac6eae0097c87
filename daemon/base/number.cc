/* The project's only C++: fast_float and Dragonbox are header libraries. It links against libc alone. */
#include "base/number.h"

#include <array>
#include <cmath>
#include <cstring>

#include <dragonbox/dragonbox.h>
#include <fast_float/fast_float.h>

namespace
{

__extension__ using uint128 = unsigned __int128;

constexpr uint64_t ZEROS = 0x3030303030303030;
constexpr int DOUBLE_DIGITS = 17;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first digit is the lowest byte");

constexpr auto POWERS_OF_TEN = [] {
    std::array<uint64_t, 20> powers = {1};
    for (size_t i = 1; i < powers.size(); i++)
        powers[i] = powers[i - 1] * 10;
    return powers;
}();

inline int digit_count(uint64_t number)
{
    int count = (64 - __builtin_clzll(number | 1)) * 1233 >> 12; /* log10(2) is about 1233 / 4096. */

    return count + ((number | 1) >= POWERS_OF_TEN[count]);
}

/* One digit in each byte, split side by side: 2 x 4 digits, then 4 x 2, then 8 x 1. */
__attribute__((always_inline)) inline uint64_t eight_digits(uint32_t number)
{
    uint64_t fours = number / 10000 | static_cast<uint64_t>(number % 10000) << 32;
    uint64_t high_twos = (fours * 10486 >> 20) & 0x7f0000007f;
    uint64_t twos = high_twos | (fours - high_twos * 100) << 16;
    uint64_t tens = (twos * 103 >> 10) & 0x000f000f000f000f;

    return tens | (twos - tens * 10) << 8;
}

inline void put_eight(char *text, uint64_t digits)
{
    digits |= ZEROS;
    std::memcpy(text, &digits, sizeof digits);
}

inline void put_sixteen(char *text, uint128 digits)
{
    put_eight(text, static_cast<uint64_t>(digits));
    put_eight(text + 8, static_cast<uint64_t>(digits >> 64));
}

char *put_word(char *text, const char *word)
{
    std::memcpy(text, word, 3);
    return text + 3;
}

char *put_exponent(char *text, int exponent)
{
    int size = std::abs(exponent);

    *text++ = 'e';
    *text++ = exponent < 0 ? '-' : '+';
    if (size >= 100)
        *text++ = static_cast<char>('0' + size / 100);
    *text++ = static_cast<char>('0' + size / 10 % 10);
    *text++ = static_cast<char>('0' + size % 10);
    return text;
}

/* All 17 digits stay in registers and are stored whole: reading them back from memory would stall. */
inline char *put_positive(char *text, double number)
{
    auto decimal = jkj::dragonbox::to_decimal(number, jkj::dragonbox::policy::sign::ignore,
                                              jkj::dragonbox::policy::trailing_zero::ignore);
    int count = digit_count(decimal.significand), point = count + decimal.exponent;
    uint64_t padded = decimal.significand * POWERS_OF_TEN[DOUBLE_DIGITS - count];
    auto upper = static_cast<uint32_t>(padded / 100000000);
    auto first = static_cast<char>('0' + upper / 100000000);
    uint64_t middle = eight_digits(upper % 100000000), last = eight_digits(static_cast<uint32_t>(padded % 100000000));
    uint128 rest = middle | static_cast<uint128>(last) << 64;

    count = last ? DOUBLE_DIGITS - __builtin_clzll(last) / 8 : middle ? 9 - __builtin_clzll(middle) / 8 : 1;
    if (point < -3 || point > 16) {
        text[0] = first;
        text[1] = '.';
        put_sixteen(text + 2, rest);
        return put_exponent(text + count + (count > 1), point - 1);
    }
    if (point <= 0) {
        put_eight(text, 0);
        text[1] = '.';
        text[2 - point] = first;
        put_sixteen(text + 3 - point, rest);
        return text + 2 - point + count;
    }
    text[0] = first;
    put_sixteen(text + 1, rest);
    text[point] = '.';
    put_sixteen(text + point + 1, rest >> 8 * (point - 1));
    return text + 1 + (count > point ? count : point + 1);
}

} // namespace

__attribute__((flatten)) size_t double_format(char *text, double number)
{
    char *end = text;

    if (std::isnan(number))
        return static_cast<size_t>(put_word(text, "nan") - text);
    *end = '-';
    end += std::signbit(number);
    if (std::isinf(number))
        end = put_word(end, "inf");
    else if (number == 0)
        end = put_word(end, "0.0");
    else
        end = put_positive(end, std::fabs(number));
    return static_cast<size_t>(end - text);
}

size_t int_format(char *text, int64_t number)
{
    bool negative = number < 0;
    uint64_t size = negative ? 0 - static_cast<uint64_t>(number) : static_cast<uint64_t>(number);
    int count = digit_count(size);

    *text = '-';
    text += negative;
    if (count <= 8)
        put_eight(text, eight_digits(static_cast<uint32_t>(size)) >> 8 * (8 - count));
    else
        for (int i = count; i--; size /= 10)
            text[i] = static_cast<char>('0' + size % 10);
    return static_cast<size_t>(count) + negative;
}

__attribute__((flatten)) const char *double_parse(const char *text, const char *end, double *number)
{
    auto result = fast_float::from_chars(text, end, *number);

    /* Out of range still stores an infinity or zero, which is what Python gives. */
    return result.ec == std::errc::invalid_argument ? nullptr : result.ptr;
}
