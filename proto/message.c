#include "proto/message.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/utf8.h"

const char *const job_variables[] = {"TZ", "PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET", NULL};

void message_pack(struct buffer *out, const ProtobufCMessage *message)
{
    char *room = buffer_reserve(out, protobuf_c_message_get_packed_size(message));

    out->len += protobuf_c_message_pack(message, (uint8_t *)room);
}

void *message_unpack(const ProtobufCMessageDescriptor *type, struct str bytes)
{
    return protobuf_c_message_unpack(type, NULL, bytes.len, (const uint8_t *)bytes.data);
}

static void *allocate_within(void *context, size_t size)
{
    size_t *budget = context, cost = size + 2 * sizeof(size_t);

    if (cost > *budget)
        return NULL;
    *budget -= cost;
    return malloc(size);
}

static void release(void *context, void *memory)
{
    (void)context;
    free(memory);
}

void *message_unpack_within(const ProtobufCMessageDescriptor *type, struct str bytes, size_t budget)
{
    ProtobufCAllocator allocator = {allocate_within, release, &budget};

    return protobuf_c_message_unpack(type, &allocator, bytes.len, (const uint8_t *)bytes.data);
}

static void *allocate_in_arena(void *arena, size_t size)
{
    return arena_alloc(arena, size);
}

static void leave_in_arena(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

void *message_unpack_into(struct arena *arena, const ProtobufCMessageDescriptor *type, struct str bytes)
{
    ProtobufCAllocator allocator = {allocate_in_arena, leave_in_arena, arena};

    return protobuf_c_message_unpack(type, &allocator, bytes.len, (const uint8_t *)bytes.data);
}

void *message_clone(const ProtobufCMessage *message)
{
    struct buffer packed = {0};

    message_pack(&packed, message);
    void *clone = message_unpack(message->descriptor, buffer_str(&packed));
    buffer_free(&packed);
    if (!clone)
        alloc_fail();
    return clone;
}

void message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

const void *message_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, size_t *count)
{
    const void *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;

    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = *(const size_t *)quantifier;
        return *(const void *const *)member;
    }
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id)
        *count = 0;
    else
        *count = field->type != PROTOBUF_C_TYPE_MESSAGE || *(const void *const *)member;
    return member;
}

size_t field_value_size(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_UINT32:
        return sizeof(uint32_t);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    default:
        return sizeof(uint64_t);
    }
}

void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena)
{
    void *message = arena_alloc(arena, type->sizeof_message);

    protobuf_c_message_init(type, message);
    return message;
}

/* Removes the first name from `path`, which becomes NULL after the last. */
static const ProtobufCFieldDescriptor *take_field(const ProtobufCMessageDescriptor *type, const char **path)
{
    struct str name = {*path, strcspn(*path, ".")};

    *path = name.data[name.len] ? name.data + name.len + 1 : NULL;
    for (unsigned f = 0; f < type->n_fields; f++) {
        if (str_equal(str_from(type->fields[f].name), name))
            return &type->fields[f];
    }
    return NULL;
}

const ProtobufCFieldDescriptor *message_find_field(const ProtobufCMessageDescriptor *type, const char *path)
{
    const ProtobufCFieldDescriptor *field = take_field(type, &path);

    return field && path ? message_find_field(field->descriptor, path) : field;
}

struct field_values message_field_at(const ProtobufCMessage *message, const char *path)
{
    struct field_values values = {.field = take_field(message->descriptor, &path)};

    assert(values.field);
    values.items = message_field(message, values.field, &values.count);
    if (path && values.count)
        return message_field_at(*(ProtobufCMessage *const *)values.items, path);
    return path ? (struct field_values){.field = message_find_field(values.field->descriptor, path)} : values;
}

/* The array has room up to the next power of two. */
static void *append(void **items, size_t *count, size_t size, struct arena *arena)
{
    if ((*count & (*count - 1)) == 0) {
        void *larger = arena_array(arena, MAX(2 * *count, 1), size);

        *items = *count ? memcpy(larger, *items, *count * size) : larger;
    }
    return (char *)*items + (*count)++ * size;
}

void message_put(ProtobufCMessage *message, const char *path, const void *value, struct arena *arena)
{
    const ProtobufCFieldDescriptor *field = take_field(message->descriptor, &path);

    assert(field);
    void *member = (char *)message + field->offset, *quantifier = (char *)message + field->quantifier_offset;
    if (path) {
        ProtobufCMessage **inner = member;

        if (!*inner)
            *inner = message_new(field->descriptor, arena);
        message_put(*inner, path, value, arena);
        return;
    }
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        member = append(member, quantifier, field_value_size(field->type), arena);
    else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)quantifier = field->id;
    memcpy(member, value, field_value_size(field->type));
}

struct message_search {
    bool unknown_fields;
    bool (*string)(struct str text), (*bytes)(struct str bytes);
};

/* No message contains its own type, so the depth is that of drift.proto. */
static bool search_message(const ProtobufCMessage *message, const struct message_search *search)
{
    bool found = search->unknown_fields && message->n_unknown_fields;

    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        size_t count;
        const void *values = message_field(message, field, &count);

        for (size_t i = 0; i < count && !found; i++) {
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                found = search_message(((ProtobufCMessage *const *)values)[i], search);
            else if (field->type == PROTOBUF_C_TYPE_STRING && search->string)
                found = search->string(str_from(((char *const *)values)[i]));
            else if (field->type == PROTOBUF_C_TYPE_BYTES && search->bytes)
                found = search->bytes(bytes_str(((const ProtobufCBinaryData *)values)[i]));
        }
    }
    return found;
}

static bool is_not_utf8(struct str text)
{
    uint32_t code;

    for (size_t length; text.len; text = str_skip(text, length)) {
        length = utf8_decode(text, &code);
        if (!length)
            return true;
    }
    return false;
}

bool message_has_unknown_fields(const ProtobufCMessage *message)
{
    return search_message(message, &(struct message_search){.unknown_fields = true});
}

bool message_strings_are_utf8(const ProtobufCMessage *message)
{
    return !search_message(message, &(struct message_search){.string = is_not_utf8});
}

bool message_any_bytes(const ProtobufCMessage *message, bool (*matches)(struct str bytes))
{
    return search_message(message, &(struct message_search){.bytes = matches});
}

char *message_string(const char *text, size_t limit)
{
    struct buffer valid = {0};

    utf8_repair(&valid, (struct str){text, strnlen(text, limit + 1)});
    if (valid.len > limit) {
        valid.len = limit;
        while (valid.len && (valid.data[valid.len] & 0xc0) == 0x80)
            valid.len--;
        buffer_add(&valid, STR("..."));
    }
    char *copy = xstrdup(buffer_cstr(&valid));
    buffer_free(&valid);
    return copy;
}

char *message_string_in(struct arena *arena, const char *text, size_t limit)
{
    char *valid = message_string(text, limit), *copy = arena_copy(arena, valid, strlen(valid) + 1);

    free(valid);
    return copy;
}

const ProtobufCFieldDescriptor *job_request_kind(const Drift__JobRequest *request)
{
    return request ? protobuf_c_message_descriptor_get_field(request->base.descriptor, request->kind_case) : NULL;
}

const ProtobufCMessage *job_request_options(const Drift__JobRequest *request)
{
    size_t count;

    return *(ProtobufCMessage *const *)message_field(&request->base, job_request_kind(request), &count);
}

const char *job_state_name(Drift__JobState state)
{
    static const char *const names[] = {"unknown", "queued", "running", "done", "failed", "cancelled"};

    return names[(size_t)state < ARRAY_LEN(names) ? state : 0];
}
