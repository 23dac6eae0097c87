#include "base/scan.h"

#include <math.h>
#include <strings.h>

#include "base/macros.h"
#include "base/number.h"

#define NO_BREAK_SPACE "\xc2\xa0"

enum { ESCAPE = 0x1b };

static struct str skip_blanks(struct str text)
{
    size_t at = 0;

    while (at < text.len && is_blank(text.data[at]))
        at++;
    return str_skip(text, at);
}

struct str scan_trim(struct str text)
{
    while (text.len && is_blank(text.data[text.len - 1]))
        text.len--;
    return skip_blanks(text);
}

size_t scan_line_number(struct str text, size_t offset)
{
    size_t line = 1;

    for (size_t i = 0; i < MIN(offset, text.len); i++)
        line += text.data[i] == '\n';
    return line;
}

static struct str take(struct str *rest, size_t count)
{
    struct str taken = str_slice(*rest, 0, count);

    *rest = str_skip(*rest, count);
    return taken;
}

struct str scan_until(struct str *rest, char separator)
{
    const char *end = rest->len ? memchr(rest->data, separator, rest->len) : NULL;
    struct str taken = take(rest, end ? (size_t)(end - rest->data) : rest->len);

    take(rest, end != NULL);
    return taken;
}

struct str scan_word(struct str *rest)
{
    size_t end = 0;

    *rest = skip_blanks(*rest);
    while (end < rest->len && !is_blank(rest->data[end]))
        end++;
    return take(rest, end);
}

struct str scan_digits(struct str *rest)
{
    size_t end = 0;

    while (end < rest->len && is_digit(rest->data[end]))
        end++;
    return take(rest, end);
}

bool scan_prefix(struct str *rest, struct str prefix)
{
    bool found = str_starts_with(*rest, prefix);

    take(rest, found ? prefix.len : 0);
    return found;
}

static const char *parse_finite(struct str text, double *number)
{
    double found;
    const char *end = text.len ? double_parse(text.data, text.data + text.len, &found) : NULL;

    if (!end || !isfinite(found))
        return NULL;
    *number = found;
    return end;
}

bool scan_number(struct str text, double *number)
{
    double found;
    const char *end = parse_finite(text, &found);

    if (!end || end != text.data + text.len)
        return false;
    *number = found;
    return true;
}

bool scan_leading_number(struct str text, double *number)
{
    return parse_finite(skip_blanks(text), number) != NULL;
}

/* ESC, then "[" with parameters if it is a control sequence, then intermediate bytes and a final one. */
static size_t end_of_escape(const char *text, size_t at, size_t length)
{
    char last_inner = '/';

    if (++at < length && text[at] == '[') {
        last_inner = '?';
        at++;
    }
    while (at < length && text[at] >= ' ' && text[at] <= last_inner)
        at++;
    return at + (at < length && text[at] >= '0' && text[at] <= '~');
}

size_t scan_clean(char *text, size_t length)
{
    size_t kept = 0;

    if (!length ||
        (!memchr(text, ESCAPE, length) && !memchr(text, '\r', length) && !memchr(text, NO_BREAK_SPACE[0], length)))
        return length;
    for (size_t at = 0; at < length;) {
        if (text[at] == ESCAPE) {
            at = end_of_escape(text, at, length);
        } else if (text[at] == '\r') {
            /* A terminal, as under `docker -t` or `ssh -t`, may have doubled the CR. */
            while (at < length && text[at] == '\r')
                at++;
            at += at < length && text[at] == '\n';
            text[kept++] = '\n';
        } else if (str_starts_with((struct str){text + at, length - at}, STR(NO_BREAK_SPACE))) {
            at += strlen(NO_BREAK_SPACE);
            text[kept++] = ' ';
        } else {
            text[kept++] = text[at++];
        }
    }
    return kept;
}

bool scan_flag(struct str text, bool *flag)
{
    static const struct str words[] = {STR_INIT("false"), STR_INIT("true"), STR_INIT("0"), STR_INIT("1")};

    *flag = false;
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (text.len == words[i].len && strncasecmp(text.data, words[i].data, text.len) == 0) {
            *flag = i % 2;
            return true;
        }
    }
    return !text.len;
}
