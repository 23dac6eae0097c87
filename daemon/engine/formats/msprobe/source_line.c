#include "engine/formats/msprobe/source_line.h"

#include "base/alloc.h"
#include "engine/formats/msprobe/labels.h"

char *frame_describe(const struct frame *frame)
{
    return xasprintf("%.*s:%.*s%s%.*s", STR_ARG(frame->file), STR_ARG(frame->line), frame->source.len ? ": " : "",
                     STR_ARG(frame->source));
}

static bool is_framework_file(struct str file)
{
    return str_contains(file, STR("-packages/torch/")) || str_contains(file, STR("-packages/torch_npu/")) ||
           str_contains(file, STR("-packages/mindspore/")) || str_contains(file, STR("/msprobe/"));
}

char *op_source_line(const struct stacks *stacks, struct str op_name)
{
    const struct stack *stack = stacks_find(stacks, op_name);
    struct buffer forward = {0};
    struct frame frame, best = {0};

    if (!stack && op_forward_name(&forward, op_name))
        stack = stacks_find(stacks, buffer_str(&forward));
    buffer_free(&forward);
    for (size_t i = 0; stack && i < stack->frames.count && (!best.file.len || is_framework_file(best.file)); i++)
        if (frame_parse(pyval_str(&stack->frames.items[i]), &frame) &&
            (!best.file.len || !is_framework_file(frame.file)))
            best = frame;
    return best.file.len ? frame_describe(&best) : NULL;
}
