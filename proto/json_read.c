#include "proto/json_read.h"

#include <strings.h>

#include "proto/message.h"

static bool read_enum(const ProtobufCEnumDescriptor *type, const char *name, int *value, struct error *err)
{
    size_t prefix = strlen(type->values[0].name) - strlen("UNSPECIFIED");

    for (unsigned i = 0; name && i < type->n_values; i++) {
        if (strcasecmp(type->values[i].name + prefix, name) == 0) {
            *value = type->values[i].value;
            return true;
        }
    }
    return error_set(err, "expected the name of a %s", type->short_name);
}

static bool read_integer(ProtobufCType type, const json_t *json, void *value, struct error *err)
{
    json_int_t number = json_integer_value(json);
    bool is_signed = type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_SINT64;

    if (!json_is_integer(json) || (number < 0 && !is_signed) || (type == PROTOBUF_C_TYPE_UINT32 && number > UINT32_MAX))
        return error_set(err, "expected a whole number in its range");
    if (type == PROTOBUF_C_TYPE_UINT32)
        *(uint32_t *)value = (uint32_t)number;
    else
        *(int64_t *)value = number;
    return true;
}

static bool read_text(ProtobufCType type, const json_t *json, void *value, struct arena *arena, struct error *err)
{
    struct str text = arena_str(arena, (struct str){json_string_value(json), json_string_length(json)});

    if (type == PROTOBUF_C_TYPE_STRING)
        *(const char **)value = text.data;
    else
        *(ProtobufCBinaryData *)value = (ProtobufCBinaryData){text.len, (uint8_t *)text.data};
    return json_is_string(json) || error_set(err, "expected a string");
}

static bool read_value(const ProtobufCFieldDescriptor *field, const json_t *json, void *value, struct arena *arena,
                       struct error *err)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)value = json_is_true(json);
        return json_is_boolean(json) || error_set(err, "expected true or false");
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)value = json_number_value(json);
        return json_is_number(json) || error_set(err, "expected a number");
    case PROTOBUF_C_TYPE_ENUM:
        return read_enum(field->descriptor, json_string_value(json), value, err);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
        return read_text(field->type, json, value, arena, err);
    case PROTOBUF_C_TYPE_MESSAGE:
        return (*(void **)value = message_from_json(field->descriptor, json, arena, err)) != NULL;
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        return read_integer(field->type, json, value, err);
    default:
        return error_set(err, "it cannot be given as JSON");
    }
}

static bool read_field(char *message, const ProtobufCFieldDescriptor *field, const json_t *json, struct arena *arena,
                       struct error *err)
{
    void *value = message + field->offset, *quantifier = message + field->quantifier_offset;

    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        if (*(uint32_t *)quantifier)
            return error_set(err, "it cannot be given beside another of its group");
        *(uint32_t *)quantifier = field->id;
    }
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return read_value(field, json, value, arena, err);
    if (!json_is_array(json))
        return error_set(err, "expected a list");
    char *items = arena_array(arena, json_array_size(json) + 1, field_value_size(field->type));
    *(void **)value = items;
    *(size_t *)quantifier = json_array_size(json);
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!read_value(field, json_array_get(json, i), items + i * field_value_size(field->type), arena, err))
            return error_prefix(err, "item %zu", i);
    }
    return true;
}

/* No message holds one of its own type, which bounds the recursion. */
void *message_from_json(const ProtobufCMessageDescriptor *type, const json_t *json, struct arena *arena,
                        struct error *err)
{
    void *message = message_new(type, arena);
    const char *key;
    json_t *value;

    if (!json_is_object(json)) {
        error_set(err, "expected an object");
        return NULL;
    }
    json_object_foreach((json_t *)json, key, value)
    {
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(type, key);

        if (!field)
            error_set(err, "%s has no such field", type->short_name);
        if (!field || (!json_is_null(value) && !read_field(message, field, value, arena, err))) {
            error_prefix(err, "%s", key);
            return NULL;
        }
    }
    return message;
}
