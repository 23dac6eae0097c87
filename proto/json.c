#include "proto/json.h"

#include <ctype.h>
#include <math.h>

#include "base/json_text.h"
#include "proto/message.h"

static json_t *enum_to_json(const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    struct buffer name = {0};

    if (!value || number == 0)
        return value ? json_null() : json_integer(number);
    /* Each enum starts with <prefix>UNSPECIFIED. */
    for (const char *at = value->name + strlen(type->values[0].name) - strlen("UNSPECIFIED"); *at; at++)
        buffer_add_char(&name, (char)tolower((unsigned char)*at));
    json_t *json = json_string(buffer_cstr(&name));
    buffer_free(&name);
    return json;
}

static json_t *double_to_json(double number)
{
    if (isfinite(number))
        return json_real(number);
    return json_string(isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
}

static json_t *value_to_json(const ProtobufCFieldDescriptor *field, const void *values, size_t index)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(((const protobuf_c_boolean *)values)[index]);
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(((const uint32_t *)values)[index]);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_SINT64: {
        int64_t number = ((const int64_t *)values)[index];
        return field->type == PROTOBUF_C_TYPE_SINT64 && number < 0 ? json_null() : json_integer(number);
    }
    case PROTOBUF_C_TYPE_DOUBLE:
        return double_to_json(((const double *)values)[index]);
    case PROTOBUF_C_TYPE_ENUM:
        return enum_to_json(field->descriptor, ((const int *)values)[index]);
    case PROTOBUF_C_TYPE_STRING:
        return json_text(str_from(((char *const *)values)[index]));
    case PROTOBUF_C_TYPE_BYTES:
        return json_text(bytes_str(((const ProtobufCBinaryData *)values)[index]));
    case PROTOBUF_C_TYPE_MESSAGE:
        return message_to_json(((ProtobufCMessage *const *)values)[index]);
    default: /* drift.proto uses no other type. */
        return json_null();
    }
}

static bool is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *type = field->descriptor;

    return field->type == PROTOBUF_C_TYPE_MESSAGE && type->n_fields == 2 && strcmp(type->fields[0].name, "key") == 0;
}

static json_t *repeated_to_json(const ProtobufCFieldDescriptor *field, const void *values, size_t count)
{
    json_t *all = is_map(field) ? json_object() : json_array();

    for (size_t i = 0; i < count; i++) {
        json_t *item = value_to_json(field, values, i);

        if (json_is_object(all))
            json_object_set(all, json_string_value(json_object_get(item, "key")), json_object_get(item, "value"));
        else
            json_array_append(all, item);
        json_decref(item);
    }
    return all;
}

json_t *message_to_json(const ProtobufCMessage *message)
{
    json_t *object = json_object();

    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        size_t count;
        const void *values = message_field(message, field, &count);

        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            json_object_set_new(object, field->name, repeated_to_json(field, values, count));
        else if (count || !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF))
            json_object_set_new(object, field->name, count ? value_to_json(field, values, 0) : json_null());
    }
    return object;
}
