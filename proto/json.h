/* json.h - any message of drift.proto as JSON, so that a new field needs no code here.
 *
 * Keys are the fields' names, and all are present. Enums are in lower case without their prefix,
 * maps are objects, and `bytes` are text with U+FFFD for what is not UTF-8. NaN and the infinities
 * are strings. An absent message is null, as is an unknown step or rank (a negative sint64).
 */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

#include "base/str.h"

json_t *message_to_json(const ProtobufCMessage *message);
