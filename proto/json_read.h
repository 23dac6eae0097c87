/* json_read.h - the reverse of json.h: a message of drift.proto from JSON with its fields' names. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"
#include "base/error.h"

/* The message lives in the arena. A key that is absent or null keeps its default; one that is unknown, or has the
 * wrong type, is an error that names it. */
void *message_from_json(const ProtobufCMessageDescriptor *type, const json_t *json, struct arena *arena,
                        struct error *err);
