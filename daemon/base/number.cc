/* The project's only C++: fast_float and Dragonbox are header libraries. It links against libc alone. */
#include "base/number.h"

#include <cmath>
#include <cstring>

#include <dragonbox/dragonbox.h>
#include <fast_float/fast_float.h>

namespace
{

constexpr int DIGITS_MAX = 24;

/* Eight ASCII digits, split side by side in one word: 2 x 4 digits, then 4 x 2, then 8 x 1. */
void put_eight_digits(char *text, uint32_t number)
{
    uint64_t fours = number / 10000 | static_cast<uint64_t>(number % 10000) << 32;
    uint64_t high_twos = (fours * 10486 >> 20) & 0x7f0000007f;
    uint64_t twos = high_twos | (fours - high_twos * 100) << 16;
    uint64_t tens = (twos * 103 >> 10) & 0x000f000f000f000f;
    uint64_t word = (tens | (twos - tens * 10) << 8) + 0x3030303030303030;

    static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first digit is the lowest byte");
    std::memcpy(text, &word, sizeof word);
}

/* Fills DIGITS_MAX places, padded with zeros on the left, and returns how many digits count. */
int put_digits(char *text, uint64_t number)
{
    put_eight_digits(text, static_cast<uint32_t>(number / 10000000000000000));
    put_eight_digits(text + 8, static_cast<uint32_t>(number / 100000000 % 100000000));
    put_eight_digits(text + 16, static_cast<uint32_t>(number % 100000000));

    int count = (64 - __builtin_clzll(number | 1)) * 1233 >> 12; /* log10(2) is about 1233 / 4096. */
    return count + (count == 0 || text[DIGITS_MAX - 1 - count] != '0');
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

/* Copies have a fixed size, which is several times faster; the zeros after the digits make that safe. */
char *put_positive(char *text, double number)
{
    char room[DIGITS_MAX * 3];
    auto decimal = jkj::dragonbox::to_decimal(number);
    int count = put_digits(room, decimal.significand);
    const char *digits = room + DIGITS_MAX - count;
    int point = count + decimal.exponent;

    std::memset(room + DIGITS_MAX, '0', sizeof room - DIGITS_MAX);
    if (point < -3 || point > 16) {
        text[0] = digits[0];
        text[1] = '.';
        std::memcpy(text + 2, digits + 1, 16);
        return put_exponent(text + count + (count > 1), point - 1);
    }
    if (point <= 0) {
        std::memset(text, '0', 8);
        text[1] = '.';
        std::memcpy(text + 2 - point, digits, DIGITS_MAX);
        return text + 2 - point + count;
    }
    std::memcpy(text, digits, 16);
    text[point] = '.';
    std::memcpy(text + point + 1, digits + point, 16);
    return text + 1 + (count > point ? count : point + 1);
}

} // namespace

size_t double_format(char *text, double number)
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
    char room[DIGITS_MAX * 2] = {};
    bool negative = number < 0;
    int count = put_digits(room, negative ? 0 - static_cast<uint64_t>(number) : static_cast<uint64_t>(number));

    *text = '-';
    std::memcpy(text + negative, room + DIGITS_MAX - count, DIGITS_MAX);
    return static_cast<size_t>(count) + negative;
}

const char *double_parse(const char *text, const char *end, double *number)
{
    auto result = fast_float::from_chars(text, end, *number);

    /* Out of range still stores an infinity or zero, which is what Python gives. */
    return result.ec == std::errc::invalid_argument ? nullptr : result.ptr;
}
