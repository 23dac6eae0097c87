/* job_request.h - a command's flags as the message of its kind of job. */
#pragma once

#include "base/arena.h"
#include "client/command.h"

/* Sets the member of JobRequest.kind that has the command's name, with '_' for '-', from the flags that name a field.
 * A repeated field takes every use of its flag. A failure is a usage error. */
bool job_request_fill(Drift__JobRequest *request, const struct command *command, const struct arguments *arguments,
                      struct arena *arena, struct error *err);
/* The same for any message. */
bool message_fill(ProtobufCMessage *options, const struct flag *flags, const struct arguments *arguments,
                  struct arena *arena, struct error *err);
