/* direct.h - how drift starts driftd for a command that needs no daemon. The frames travel over standard input. */
#pragma once

#include <direct.pb-c.h>

#include "proto/frame.h"
#include "proto/message.h"

#define DIRECT_FLAG "--direct"

/* As frame_receive, for the one frame that each side sends. */
void *direct_receive(int fd, const ProtobufCMessageDescriptor *type);
