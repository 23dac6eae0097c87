#include "engine/topo/json_write.h"

#include <math.h>

#include "base/utf8.h"

/* Every whole number up to here is exact in a double. */
static const double whole_max = 0x1p53;

static void break_line(struct json_writer *writer)
{
    buffer_add_char(writer->out, '\n');
    for (unsigned i = 0; i < writer->depth; i++)
        buffer_add(writer->out, STR("  "));
}

static void begin_item(struct json_writer *writer)
{
    if (writer->has_items)
        buffer_add(writer->out, writer->one_line_depth ? STR(", ") : STR(","));
    if (writer->depth && !writer->one_line_depth)
        break_line(writer);
    writer->has_items = true;
}

static void add_string(struct buffer *out, struct str text)
{
    struct buffer valid = {0};
    bool ascii = true;

    for (size_t i = 0; i < text.len; i++)
        ascii &= (unsigned char)text.data[i] < 0x80;
    if (!ascii)
        utf8_repair(&valid, text);
    buffer_add_json_string(out, ascii ? text : buffer_str(&valid));
    buffer_free(&valid);
}

static void json_put_key(struct json_writer *writer, struct str key)
{
    begin_item(writer);
    add_string(writer->out, key);
    buffer_add(writer->out, STR(": "));
    writer->has_key = true;
}

static void begin_value(struct json_writer *writer, const char *key)
{
    if (key)
        json_put_key(writer, str_from(key));
    if (!writer->has_key)
        begin_item(writer);
    writer->has_key = false;
}

void json_open(struct json_writer *writer, const char *key, char bracket, enum json_layout layout)
{
    begin_value(writer, key);
    buffer_add_char(writer->out, bracket);
    writer->depth++;
    writer->has_items = false;
    if (layout == JSON_ONE_LINE && !writer->one_line_depth)
        writer->one_line_depth = writer->depth;
}

void json_close(struct json_writer *writer, char bracket)
{
    writer->depth--;
    if (writer->has_items && !writer->one_line_depth)
        break_line(writer);
    if (writer->one_line_depth > writer->depth)
        writer->one_line_depth = 0;
    buffer_add_char(writer->out, bracket);
    writer->has_items = writer->depth > 0;
    if (!writer->depth)
        buffer_add_char(writer->out, '\n');
}

void json_put_text(struct json_writer *writer, const char *key, struct str text)
{
    begin_value(writer, key);
    add_string(writer->out, text);
}

void json_put_number(struct json_writer *writer, const char *key, double number)
{
    begin_value(writer, key);
    if (!isfinite(number))
        buffer_add(writer->out, isnan(number) ? STR("\"NaN\"")
                                : number > 0  ? STR("\"Infinity\"")
                                              : STR("\"-Infinity\""));
    else if (fabs(number) < whole_max && number == floor(number))
        buffer_add_int(writer->out, (int64_t)number);
    else
        buffer_add_double(writer->out, number);
}

void json_put_bool(struct json_writer *writer, const char *key, bool truth)
{
    begin_value(writer, key);
    buffer_add(writer->out, truth ? STR("true") : STR("false"));
}

void json_put_member(struct json_writer *writer, const struct pymember *member)
{
    json_put_key(writer, member->key);
    begin_value(writer, NULL);
    pyval_add_json(writer->out, &member->value);
}
