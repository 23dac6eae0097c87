/* columns.h - the table's header, and a judged line as its cells. */
#pragma once

#include "engine/formats/format.h"
#include "engine/measure/line.h"
#include "engine/report/sheet_rows.h"

struct table_columns {
    enum dump_mode mode;
    bool has_stacks, has_accuracy, highlight;
    bool has_sketches; /* The runs are recordings. */
};

void columns_add_header(const struct table_columns *columns, struct sheet_rows *rows);

/* A stack as an encoded cell. Stacks are most of a table's bytes, so each is encoded once. */
struct str columns_encode_stack(struct arena *arena, enum sheet_format format, const struct stack *stack);

/* What one thread keeps between the lines of one table. All zeros is a new one. */
struct line_encoder {
    struct buffer scratch;
    struct recent_cells *recent;
};

void line_encoder_free(struct line_encoder *encoder);

/* `stack_cell` is from columns_encode_stack(), or empty for none. */
void columns_add_line(const struct table_columns *columns, struct sheet_rows *rows, struct line_encoder *encoder,
                      const struct line *line, struct str stack_cell);
