/* Writes the one shape of YAML that drift emits, a flat map of row names, with PyYAML's quotes, escapes and folds, so
 * that the file equals msprobe's. libyaml's emitter folds otherwise, and would cost more than the comparison itself. */
#include <ctype.h>

#include "base/utf8.h"
#include "engine/formats/yaml/yaml_file.h"

enum {
    FOLD_COLUMN = 80,
    SIMPLE_KEY_CHARACTERS_MAX = 122,
    SIMPLE_KEY_BYTES_MAX = 1024, /* YAML demands it. */
};

enum style { PLAIN, SINGLE_QUOTED, DOUBLE_QUOTED };

struct yaml_writer {
    struct buffer *out;
    size_t line_start;
    bool may_fold;
};

/* A letter first and a dot or a slash inside rule out numbers, booleans and null. */
static enum style style_of(struct str text)
{
    bool has_separator = false, has_indicator = false;

    for (size_t i = 0; i < text.len; i++) {
        char byte = text.data[i];
        bool is_last = i + 1 == text.len;

        if (byte < ' ' || byte > '~')
            return DOUBLE_QUOTED;
        has_separator |= byte == '.' || byte == '/';
        if (byte == ':' || byte == ' ')
            has_indicator |= is_last || text.data[i + 1] == (byte == ':' ? ' ' : '#');
    }
    return has_separator && !has_indicator && isalpha((unsigned char)text.data[0]) ? PLAIN : SINGLE_QUOTED;
}

static bool passes_fold(const struct yaml_writer *writer, size_t allowance)
{
    return writer->may_fold && writer->out->len - writer->line_start > FOLD_COLUMN + allowance;
}

static void break_line(struct yaml_writer *writer, struct str indent)
{
    buffer_add_char(writer->out, '\n');
    writer->line_start = writer->out->len;
    buffer_add(writer->out, indent);
}

/* A line break stands for a lone space between two words. */
static void add_words(struct yaml_writer *writer, struct str text, enum style style)
{
    if (style == PLAIN && !memchr(text.data, ' ', text.len)) {
        buffer_add(writer->out, text);
        return;
    }
    for (size_t i = 0; i < text.len; i++) {
        const char *at = text.data + i;

        if (*at == ' ' && i && i + 1 < text.len && at[-1] != ' ' && at[1] != ' ' && passes_fold(writer, 0))
            break_line(writer, STR("  "));
        else
            buffer_add(writer->out, *at == '\'' && style == SINGLE_QUOTED ? STR("''") : (struct str){at, 1});
    }
}

static void add_escape(struct buffer *out, uint32_t code)
{
    static const uint32_t codes[] = {0, 7, 8, 9, 10, 11, 12, 13, 27, '"', '\\', 0x85, 0xa0, 0x2028, 0x2029};
    static const char letters[] = "0abtnvfre\"\\N_LP";

    for (size_t i = 0; i < ARRAY_LEN(codes); i++) {
        if (code == codes[i]) {
            buffer_printf(out, "\\%c", letters[i]);
            return;
        }
    }
    buffer_printf(out, code <= 0xff ? "\\x%02X" : code <= 0xffff ? "\\u%04X" : "\\U%08X", code);
}

static void fold_before(struct yaml_writer *writer, struct str rest)
{
    buffer_add_char(writer->out, '\\');
    break_line(writer, rest.data[0] == ' ' ? STR("  \\") : STR("  "));
}

/* A line may end after an escape or before a space, but not next to the first or the last character. */
static void add_escaped(struct yaml_writer *writer, struct str text)
{
    bool follows_escape = false;

    for (struct str rest = text; rest.len;) {
        uint32_t code;
        size_t length = utf8_decode(rest, &code);
        struct str next = str_skip(rest, MAX(length, 1));
        bool is_inner = rest.len < text.len && next.len;

        if (!length)
            code = UTF8_REPLACEMENT;
        bool is_escape = code < ' ' || code > '~' || code == '"' || code == '\\';
        if (is_escape) {
            add_escape(writer->out, code);
            if (is_inner && passes_fold(writer, 1))
                fold_before(writer, next);
        } else {
            if (is_inner && (code == ' ' || follows_escape) && passes_fold(writer, 0))
                fold_before(writer, rest);
            buffer_add_char(writer->out, (char)code);
        }
        follows_escape = is_escape;
        rest = next;
    }
}

static void add_scalar(struct yaml_writer *writer, struct str text)
{
    static const struct str quotes[] = {[SINGLE_QUOTED] = STR_INIT("'"), [DOUBLE_QUOTED] = STR_INIT("\"")};
    enum style style = style_of(text);

    buffer_add(writer->out, quotes[style]);
    if (style == DOUBLE_QUOTED)
        add_escaped(writer, text);
    else
        add_words(writer, text, style);
    buffer_add(writer->out, quotes[style]);
}

/* PyYAML puts "? " before a key that is long or holds one of Unicode's line breaks. */
static bool is_simple_key(struct str key)
{
    size_t characters = 0;

    for (size_t i = 0; i < key.len; i++)
        characters += (key.data[i] & 0xc0) != 0x80;
    return characters <= SIMPLE_KEY_CHARACTERS_MAX &&
           (characters == key.len || !(str_contains(key, STR("\xc2\x85")) || str_contains(key, STR("\u2028")) ||
                                       str_contains(key, STR("\u2029"))));
}

void yaml_add_pair(struct buffer *out, struct str key, struct str value)
{
    struct yaml_writer writer = {out, out->len, false};

    add_scalar(&writer, key);
    writer.may_fold = true;
    if (out->len - writer.line_start > SIMPLE_KEY_BYTES_MAX || !is_simple_key(key)) {
        out->len = writer.line_start;
        buffer_add(out, STR("? "));
        add_scalar(&writer, key);
        break_line(&writer, STR(""));
    }
    buffer_add(out, STR(": "));
    add_scalar(&writer, value);
    buffer_add_char(out, '\n');
}
