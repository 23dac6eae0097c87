#include "client/job_request.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* Room for one value of any type. */
union value {
    protobuf_c_boolean truth;
    ProtobufCBinaryData bytes;
    const void *pointer;
    int choice;
    uint32_t narrow;
    uint64_t wide;
    double real;
};

/* An enum's values end in the flag's choices. */
static int enum_value(const ProtobufCEnumDescriptor *type, const char *choice)
{
    for (unsigned i = 0; i < type->n_values; i++) {
        if (strcasecmp(strrchr(type->values[i].name, '_') + 1, choice) == 0)
            return type->values[i].value;
    }
    return 0;
}

static size_t read_integer(ProtobufCType type, const char *text, union value *value)
{
    bool narrow = type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_SINT32;
    bool negative = text[0] == '-' && type != PROTOBUF_C_TYPE_UINT32 && type != PROTOBUF_C_TYPE_UINT64;
    uint64_t number;

    if (!str_to_u64(str_from(text + negative), &number) || number > (narrow ? INT32_MAX : INT64_MAX))
        return 0;
    number = negative ? -number : number;
    if (narrow)
        value->narrow = (uint32_t)number;
    else
        value->wide = number;
    return narrow ? sizeof value->narrow : sizeof value->wide;
}

static Drift__Mapping *make_mapping(const char *file, struct arena *arena)
{
    Drift__Mapping *mapping = ARENA_NEW(arena, Drift__Mapping);

    drift__mapping__init(mapping);
    mapping->file = bytes_from(file);
    return mapping;
}

/* Returns the value's size, or 0 if the text is not the number that the field needs. */
static size_t read_value(const ProtobufCFieldDescriptor *field, const char *text, union value *value,
                         struct arena *arena)
{
    char *end;

    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        value->truth = true;
        return sizeof value->truth;
    case PROTOBUF_C_TYPE_BYTES:
        value->bytes = bytes_from(text);
        return sizeof value->bytes;
    case PROTOBUF_C_TYPE_STRING:
        value->pointer = text;
        return sizeof value->pointer;
    case PROTOBUF_C_TYPE_ENUM:
        value->choice = enum_value(field->descriptor, text);
        return sizeof value->choice;
    case PROTOBUF_C_TYPE_DOUBLE:
        value->real = strtod(text, &end);
        return end != text && !*end && isfinite(value->real) ? sizeof value->real : 0;
    case PROTOBUF_C_TYPE_MESSAGE:
        assert(field->descriptor == &drift__mapping__descriptor);
        value->pointer = make_mapping(text, arena);
        return sizeof value->pointer;
    default:
        return read_integer(field->type, text, value);
    }
}

/* For "a.b", `message` becomes its member `a`, which is made if need be. */
static const ProtobufCFieldDescriptor *find_field(ProtobufCMessage **message, const char *path, struct arena *arena)
{
    const char *dot = strchr(path, '.');
    const char *name = dot ? arena_str(arena, (struct str){path, (size_t)(dot - path)}).data : path;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name((*message)->descriptor, name);

    if (!dot)
        return field;
    const ProtobufCMessageDescriptor *type = field->descriptor;
    ProtobufCMessage **inner = (ProtobufCMessage **)((char *)*message + field->offset);
    if (!*inner)
        protobuf_c_message_init(type, *inner = arena_alloc(arena, type->sizeof_message));
    *message = *inner;
    return protobuf_c_message_descriptor_get_field_by_name(type, dot + 1);
}

static bool set_field(ProtobufCMessage *message, const struct flag *flag, const char *text, size_t most_values,
                      struct arena *arena, struct error *err)
{
    const ProtobufCFieldDescriptor *field = find_field(&message, flag->field, arena);
    void *member = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
    union value value;
    size_t size = read_value(field, text, &value, arena);

    if (!size)
        return error_set(err, "%s needs a %s, not '%s'", flag->name,
                         field->type == PROTOBUF_C_TYPE_DOUBLE ? "number" : "whole number in its range", text);
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        char **values = member;
        size_t *count = quantifier;

        if (!*count)
            *values = arena_alloc(arena, most_values * size);
        member = *values + (*count)++ * size;
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        *(uint32_t *)quantifier = field->id;
    }
    memcpy(member, &value, size);
    return true;
}

bool message_fill(ProtobufCMessage *options, const struct flag *flags, const struct arguments *arguments,
                  struct arena *arena, struct error *err)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (flag->field && flag->usual && !argument(arguments, flag->name) &&
            !set_field(options, flag, flag->usual, 1, arena, err))
            return false;
    }
    for (size_t i = 0; i < arguments->flags.count; i++) {
        struct given_flag given = arguments->flags.items[i];
        const char *text = given.value[0] || !given.flag->usual ? given.value : given.flag->usual;

        if (given.flag->field && !set_field(options, given.flag, text, arguments->flags.count, arena, err))
            return false;
    }
    return true;
}

/* Such a path, which is also what a shell makes of <(...), would name a descriptor of the job's own process. */
static bool check_is_reachable(struct given_flag given, struct error *err)
{
    static const char *const starts[] = {"/dev/fd/", "/proc/self/fd/", "/dev/stdin", "/dev/stdout", "/dev/stderr"};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        if (str_starts_with(str_from(given.value), str_from(starts[i])))
            return error_set(err,
                             "%s %s: a job runs in the daemon, which cannot reach this command's pipes; use a file",
                             given.flag->name, given.value);
    }
    return true;
}

bool job_request_fill(Drift__JobRequest *request, const struct command *command, const struct arguments *arguments,
                      struct arena *arena, struct error *err)
{
    const ProtobufCFieldDescriptor *kind = request->base.descriptor->fields;

    while (command_find(kind->name) != command)
        kind++;
    const ProtobufCMessageDescriptor *type = kind->descriptor;
    ProtobufCMessage *options = arena_alloc(arena, type->sizeof_message);

    protobuf_c_message_init(type, options);
    request->kind_case = (Drift__JobRequest__KindCase)kind->id;
    *(ProtobufCMessage **)((char *)request + kind->offset) = options;
    for (size_t i = 0; i < arguments->flags.count; i++) {
        struct given_flag given = arguments->flags.items[i];

        if (!check_is_reachable(given, err))
            return false;
        if (!given.flag->field && strcmp(given.flag->name, "--cluster") == 0) {
            request->cluster_case = DRIFT__JOB_REQUEST__CLUSTER_CLUSTER_PATH;
            request->cluster_path = bytes_from(given.value);
        }
    }
    return message_fill(options, command->flags, arguments, arena, err);
}
