/* message.h - small conveniences over the code that protobuf-c generates from drift.proto. */
#pragma once

#include <drift.pb-c.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"

static inline struct str bytes_str(ProtobufCBinaryData bytes)
{
    return (struct str){(const char *)bytes.data, bytes.len};
}

/* Borrows the text. */
static inline ProtobufCBinaryData bytes_from(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

void message_pack(struct buffer *out, const ProtobufCMessage *message);
/* NULL if the bytes are not such a message. */
void *message_unpack(const ProtobufCMessageDescriptor *type, struct str bytes);
/* Also NULL if it would take more than `budget` bytes of memory: two bytes of an empty message become a hundred. */
void *message_unpack_within(const ProtobufCMessageDescriptor *type, struct str bytes, size_t budget);
void *message_clone(const ProtobufCMessage *message) __attribute__((returns_nonnull));
/* For what those three return. Takes NULL. */
void message_free(void *message);
/* As message_unpack, but the message lives in the arena. */
void *message_unpack_into(struct arena *arena, const ProtobufCMessageDescriptor *type, struct str bytes);

/* A field's values, as an array of its C type: none for an absent message or member of a oneof. */
const void *message_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, size_t *count);
/* The bytes that one of them takes. */
size_t field_value_size(ProtobufCType type);

/* With every field at its default. */
void *message_new(const ProtobufCMessageDescriptor *type, struct arena *arena);

struct field_values {
    const ProtobufCFieldDescriptor *field;
    const void *items;
    size_t count;
};

/* In these three, a path is a field's name, or "a.b" for a field of the message `a`. The first returns NULL if there is
 * no such field; the others need one. */
const ProtobufCFieldDescriptor *message_find_field(const ProtobufCMessageDescriptor *type, const char *path);
struct field_values message_field_at(const ProtobufCMessage *message, const char *path);
/* Copies in one value of the field's C type, and makes `a` if need be. A repeated field gains it at its end, and must
 * have had all its values from here. */
void message_put(ProtobufCMessage *message, const char *path, const void *value, struct arena *arena);

/* These three look into nested messages too. */
bool message_has_unknown_fields(const ProtobufCMessage *message);
bool message_strings_are_utf8(const ProtobufCMessage *message);
bool message_any_bytes(const ProtobufCMessage *message, bool (*matches)(struct str bytes));

/* A heap copy of any text that is fit for a `string` field: valid UTF-8, and cut to about `limit` bytes. */
char *message_string(const char *text, size_t limit) __attribute__((returns_nonnull));
char *message_string_in(struct arena *arena, const char *text, size_t limit) __attribute__((returns_nonnull));

/* The member of JobRequest.kind that is set, or NULL. Its name is that of the kind. */
const ProtobufCFieldDescriptor *job_request_kind(const Drift__JobRequest *request);
/* That member's value, for a request that has a kind. */
const ProtobufCMessage *job_request_options(const Drift__JobRequest *request);

/* The variables that travel with a job, and are stored with it. NULL ends the list. */
extern const char *const job_variables[];

const char *job_state_name(Drift__JobState state);

static inline bool job_state_has_ended(Drift__JobState state)
{
    return state >= DRIFT__JOB_STATE__JOB_STATE_DONE;
}
