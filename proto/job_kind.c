#include "proto/job_kind.h"

const struct job_kind *const job_kinds[] = {
    &diagnose_kind, //
    &compare_kind,  &graph_visualize_kind, &overflow_check_kind, &merge_result_kind, &perf_check_kind, NULL,
};

const struct job_kind *job_kind_of(const Drift__JobRequest *request)
{
    const struct job_kind *const *kind = job_kinds;

    while (*kind && !(request && (*kind)->id == request->kind_case))
        kind++;
    return *kind;
}

const struct flag *job_kind_option(const struct job_kind *kind, struct str name)
{
    for (const struct flag *option = kind->options; option->name; option++) {
        if (str_equal(str_from(option->name), name))
            return option;
    }
    return NULL;
}

static const ProtobufCFieldDescriptor *member_of_request(const struct job_kind *kind)
{
    return protobuf_c_message_descriptor_get_field(&drift__job_request__descriptor, kind->id);
}

const ProtobufCFieldDescriptor *job_kind_field(const struct job_kind *kind, const struct flag *option)
{
    const ProtobufCMessageDescriptor *root =
        option->of_request ? &drift__job_request__descriptor : member_of_request(kind)->descriptor;

    return option->field ? message_find_field(root, option->field) : NULL;
}

Drift__JobRequest *job_kind_new_request(const struct job_kind *kind, struct arena *arena)
{
    Drift__JobRequest *request = message_new(&drift__job_request__descriptor, arena);
    const ProtobufCFieldDescriptor *member = member_of_request(kind);
    const ProtobufCMessage *options = message_new(member->descriptor, arena);

    message_put(&request->base, member->name, &options, arena);
    return request;
}

ProtobufCMessage *option_root(const Drift__JobRequest *request, const struct flag *option)
{
    return (ProtobufCMessage *)(option->of_request ? &request->base : job_request_options(request));
}

static bool is_default(struct field_values values)
{
    static const char zeros[sizeof(uint64_t)];
    ProtobufCType type = values.field->type;

    if (values.field->label == PROTOBUF_C_LABEL_REPEATED)
        return false;
    if (type == PROTOBUF_C_TYPE_BYTES || type == PROTOBUF_C_TYPE_STRING)
        return !option_text(values, 0).len;
    /* A number in a oneof is there so that 0 can be given. */
    return !(values.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && !memcmp(values.items, zeros, field_value_size(type));
}

struct field_values option_values(const Drift__JobRequest *request, const struct flag *option)
{
    struct field_values values = {0};

    if (option->field)
        values = message_field_at(option_root(request, option), option->field);
    if (values.count && is_default(values))
        values.count = 0;
    return values;
}

struct str option_text(struct field_values values, size_t index)
{
    if (values.field->descriptor == &drift__mapping__descriptor)
        return bytes_str(((Drift__Mapping *const *)values.items)[index]->file);
    if (values.field->type == PROTOBUF_C_TYPE_BYTES)
        return bytes_str(((const ProtobufCBinaryData *)values.items)[index]);
    return str_from(((char *const *)values.items)[index]);
}

const struct flag *option_next_set(const Drift__JobRequest *request, const struct flag *last)
{
    const struct flag *option = last ? last + 1 : job_kind_of(request)->options;

    while (option->name && !option_values(request, option).count)
        option++;
    return option->name ? option : NULL;
}
