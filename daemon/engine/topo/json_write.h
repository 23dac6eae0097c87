/* json_write.h - writes JSON with each device or link on a line of its own, since people edit the result. */
#pragma once

#include "engine/formats/json/pyval.h"

/* Start with all zeros and `out`. Each `key` is NULL inside a list. */
struct json_writer {
    struct buffer *out;
    unsigned depth, one_line_depth;
    bool has_items, has_key;
};

enum json_layout { JSON_LINES, JSON_ONE_LINE };

/* `bracket` is one of []{}. Closing the outermost ends the line. */
void json_open(struct json_writer *writer, const char *key, char bracket, enum json_layout layout);
void json_close(struct json_writer *writer, char bracket);

void json_put_text(struct json_writer *writer, const char *key, struct str text);
void json_put_number(struct json_writer *writer, const char *key, double number);
void json_put_bool(struct json_writer *writer, const char *key, bool truth);
void json_put_member(struct json_writer *writer, const struct pymember *member);
