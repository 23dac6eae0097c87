#include "engine/model/stack.h"

#include "base/alloc.h"

const struct frame *stack_frame_of(const struct stack *stack, enum frame_owner owner)
{
    for (size_t i = 0; stack && i < stack->count; i++)
        if (stack->frames[i].file.len && stack->frames[i].owner <= owner)
            return &stack->frames[i];
    return NULL;
}

char *frame_describe(const struct frame *frame)
{
    return xasprintf("%.*s:%.*s%s%.*s", STR_ARG(frame->file), STR_ARG(frame->line), frame->source.len ? ": " : "",
                     STR_ARG(frame->source));
}

char *stack_source_line(const struct stack *stack)
{
    const struct frame *frame = stack_frame_of(stack, OWNER_LIBRARY);

    frame = frame ? frame : stack_frame_of(stack, OWNER_FRAMEWORK);
    return frame ? frame_describe(frame) : NULL;
}
