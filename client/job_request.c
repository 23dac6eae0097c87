#include "client/job_request.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "proto/job_check.h"

/* Room for one value of any type. */
union value {
    protobuf_c_boolean truth;
    ProtobufCBinaryData bytes;
    const char *text;
    Drift__Mapping *mapping;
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

static bool read_integer(ProtobufCType type, const char *text, union value *value)
{
    bool narrow = type == PROTOBUF_C_TYPE_UINT32 || type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_SINT32;
    bool negative = text[0] == '-' && type != PROTOBUF_C_TYPE_UINT32 && type != PROTOBUF_C_TYPE_UINT64;
    uint64_t number;

    if (!str_to_u64(str_from(text + negative), &number) || number > (narrow ? INT32_MAX : INT64_MAX))
        return false;
    number = negative ? -number : number;
    if (narrow)
        value->narrow = (uint32_t)number;
    else
        value->wide = number;
    return true;
}

/* False if the text is not the number that the field needs. */
static bool read_value(const ProtobufCFieldDescriptor *field, const char *text, union value *value, struct arena *arena)
{
    char *end;

    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        value->truth = true;
        return true;
    case PROTOBUF_C_TYPE_BYTES:
        value->bytes = bytes_from(text);
        return true;
    case PROTOBUF_C_TYPE_STRING:
        value->text = text;
        return true;
    case PROTOBUF_C_TYPE_ENUM:
        value->choice = enum_value(field->descriptor, text);
        return true;
    case PROTOBUF_C_TYPE_DOUBLE:
        value->real = strtod(text, &end);
        return end != text && !*end && isfinite(value->real);
    case PROTOBUF_C_TYPE_MESSAGE:
        assert(field->descriptor == &drift__mapping__descriptor);
        value->mapping = message_new(field->descriptor, arena);
        value->mapping->file = bytes_from(text);
        return true;
    default:
        return read_integer(field->type, text, value);
    }
}

static bool set_field(ProtobufCMessage *message, const struct flag *flag, const char *text, struct arena *arena,
                      struct error *err)
{
    const ProtobufCFieldDescriptor *field = message_find_field(message->descriptor, flag->field);
    union value value;

    if (!read_value(field, text, &value, arena))
        return error_set(err, "%s needs a %s, not '%s'", flag->name,
                         field->type == PROTOBUF_C_TYPE_DOUBLE ? "number" : "whole number in its range", text);
    message_put(message, flag->field, &value, arena);
    return true;
}

static bool fill_from_flag(ProtobufCMessage *message, const struct flag *flag, const struct arguments *arguments,
                           struct arena *arena, struct error *err)
{
    if (!flag->field)
        return true;
    if (flag->usual && !argument(arguments, flag->name))
        return set_field(message, flag, flag->usual, arena, err);
    for (size_t i = 0; i < arguments->flags.count; i++) {
        struct given_flag given = arguments->flags.items[i];
        const char *text = given.value[0] || !flag->usual ? given.value : flag->usual;

        if (given.flag == flag && !set_field(message, flag, text, arena, err))
            return false;
    }
    return true;
}

bool message_fill(ProtobufCMessage *message, const struct flag *flags, const struct arguments *arguments,
                  struct arena *arena, struct error *err)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!fill_from_flag(message, flag, arguments, arena, err))
            return false;
    }
    return true;
}

/* Such a path, which is also what a shell makes of <(...), would name a descriptor of the job's own process. */
static bool check_is_reachable(struct given_flag given, struct error *err)
{
    static const char *const starts[] = {"/dev/fd/", "/proc/self/fd/", "/dev/stdin", "/dev/stdout", "/dev/stderr"};

    for (size_t i = 0; given.flag->path && i < ARRAY_LEN(starts); i++) {
        if (str_starts_with(str_from(given.value), str_from(starts[i])))
            return error_set(err,
                             "%s %s: a job runs in the daemon, which cannot reach this command's pipes; use a file",
                             given.flag->name, given.value);
    }
    return true;
}

Drift__JobRequest *job_request_from(const struct job_kind *kind, const struct arguments *arguments, struct arena *arena,
                                    struct error *err)
{
    Drift__JobRequest *request = job_kind_new_request(kind, arena);

    for (size_t i = 0; i < arguments->flags.count; i++) {
        if (!check_is_reachable(arguments->flags.items[i], err))
            return NULL;
    }
    for (const struct flag *option = kind->options; option->name; option++) {
        if (!fill_from_flag(option_root(request, option), option, arguments, arena, err))
            return NULL;
    }
    return job_check_usage(request, err) ? request : NULL;
}
