#include "runner/job_call.h"

void job_fill_options(const struct job_call *call, void *engine_options)
{
    for (const struct flag *option = NULL; (option = option_next_set(call->request, option));) {
        struct field_values values = option_values(call->request, option);
        char *member = (char *)engine_options + option->member.offset;

        if (option->member.type == MEMBER_BOOL) {
            *(bool *)member = true;
        } else if (option->member.type == MEMBER_TEXT) {
            *(const char **)member = arena_str(call->arena, option_text(values, 0)).data;
        } else if (option->member.type != MEMBER_NONE) {
            memcpy(member, &values.items, sizeof values.items);
            *(size_t *)((char *)engine_options + option->member.count_offset) = values.count;
        }
    }
}

const char *job_output_folder(const struct job_handler *handler, const struct job_call *call)
{
    if (handler->output_folder)
        return handler->output_folder(call);
    for (const struct flag *option = NULL; (option = option_next_set(call->request, option));) {
        if (option->path == PATH_OUTPUT_FOLDER)
            return arena_str(call->arena, option_text(option_values(call->request, option), 0)).data;
    }
    return NULL;
}

const char *job_path(const struct job_call *call, ProtobufCBinaryData path)
{
    return path.len ? arena_str(call->arena, bytes_str(path)).data : NULL;
}
