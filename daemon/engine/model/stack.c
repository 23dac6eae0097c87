#include "engine/model/stack.h"

#include "base/alloc.h"

const struct stack *stacks_find_caller(const struct stacks *stacks, struct str label)
{
    const struct stack *stack = stacks_find(stacks, label);
    struct buffer forward = {0};

    if (stacks && !stack && stacks->forward_label(&forward, label))
        stack = stacks_find(stacks, buffer_str(&forward));
    buffer_free(&forward);
    return stack;
}

void json_put_stack(struct json_writer *json, const char *key, const struct stack *stack)
{
    json_open(json, key, '[');
    for (size_t i = 0; stack && i < stack->count; i++)
        json_put_text(json, NULL, stack->frames[i].text);
    json_close(json, ']');
}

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
