/* stack.h - where in the program a call was made. Everything here lives as long as the arena that it was read into. */
#pragma once

#include "base/json_writer.h"
#include "base/map.h"

/* Whose code a frame is in. */
enum frame_owner {
    OWNER_USER,
    OWNER_LIBRARY,   /* An installed package, such as transformers. */
    OWNER_FRAMEWORK, /* PyTorch, MindSpore or the dumper. */
};

/* A line of free text has that as its `source` too, and no file. */
struct frame {
    struct str text; /* As the format has it. */
    struct str file, line, function, source;
    enum frame_owner owner;
};

struct stack {
    const struct frame *frames; /* Innermost first. */
    uint32_t count;
    uint32_t index; /* Below its set's stack_count. Calls with equal frames share one stack. */
};

/* The stacks of one dump. They go by label, so they can be read without the dump, or beside it. */
struct stacks {
    size_t stack_count;
    struct map by_label;
    /* Old dumpers also record the calls that a framework's function makes inside itself. */
    bool has_inner_calls;
    /* Replaces `out` with the label of a backward call's forward call. False for any other label. */
    bool (*forward_label)(struct buffer *out, struct str label);
};

/* NULL if the call has no stack, or `stacks` is NULL. */
static inline const struct stack *stacks_find(const struct stacks *stacks, struct str label)
{
    return stacks ? map_get(&stacks->by_label, label) : NULL;
}

/* The same, but a backward call without a stack has that of its forward call. */
const struct stack *stacks_find_caller(const struct stacks *stacks, struct str label);

/* A list of the frames' texts, which is empty for NULL. */
void json_put_stack(struct json_writer *json, const char *key, const struct stack *stack);

/* The innermost frame that belongs to `owner`, or to someone nearer the user. NULL if none does, or `stack` is NULL. */
const struct frame *stack_frame_of(const struct stack *stack, enum frame_owner owner);

/* "train.py:26: x = f(x)", on the heap. */
char *frame_describe(const struct frame *frame);

/* The same for the innermost frame outside the framework, or else the innermost. NULL if there is none. */
char *stack_source_line(const struct stack *stack);
