/* diff_json.h - the JSON that -da writes about one op. `mode` is statistics or md5. */
#pragma once

#include "engine/formats/format.h"
#include "engine/measure/line.h"

struct diff_op {
    enum dump_mode mode;
    struct str name;
    const struct line *lines; /* Measured, with their notes. */
    size_t line_count;
    const struct stack *stack; /* May be NULL. */
    bool differs;
};

/* The gradients of parameters are what their op gives, so they count as its outputs. */
static inline enum section diff_section(const struct line *line)
{
    return line->target->place->section == SECTION_GRADIENTS ? SECTION_OUTPUT : line->target->place->section;
}

/* Its member of a rank's result. `frames` is the stack as JSON, or empty; `scratch` is any buffer. */
void diff_json_add_op(struct buffer *out, struct buffer *scratch, const struct diff_op *op, struct str frames);

/* The members of its entry in the report, as `json` in struct suspect. On the heap. */
char *diff_json_describe(const struct diff_op *op);
