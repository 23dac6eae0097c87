/* diff_json.h - the JSON that -da writes about a call. */
#pragma once

#include "engine/comm/origin.h"
#include "engine/measure/line.h"
#include "engine/model/stack.h"

struct diff_call {
    enum dump_mode mode; /* Statistics or md5. */
    const struct call *call;
    const struct line *lines; /* Measured, with their notes. */
    size_t line_count;
};

/* The gradients of parameters are what their call gives, so they count as its outputs. */
static inline enum section diff_section(const struct line *line)
{
    return line->target->place->section == SECTION_GRADIENTS ? SECTION_OUTPUT : line->target->place->section;
}

/* A rank's result, with a line for each call and for each of its values. The caller may empty `out` at any time. */
struct diff_json {
    struct buffer out, scratch;
    struct arena *arena;
    const struct stacks *stacks; /* May be NULL. */
    struct str *frames;          /* Each stack as JSON, by its index, once a call has used it. */
    size_t call_count;
};

struct diff_json diff_json_begin(struct arena *arena, const struct stacks *stacks);
/* msprobe's results leave out a call whose name has fewer than four parts. */
bool diff_json_takes(const struct call *call);
void diff_json_add(struct diff_json *file, const struct diff_call *call, bool differs);
/* The caller then frees `out`. */
void diff_json_end(struct diff_json *file);

/* Sets the `json` and the `source` of the suspect that is this call. */
void diff_json_describe(const struct diff_json *file, const struct diff_call *call, struct suspect *suspect);
