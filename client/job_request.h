/* job_request.h - a command's flags as the message of its kind of job. */
#pragma once

#include "base/arena.h"
#include "client/flags.h"
#include "proto/job_kind.h"

/* Sets the field that each flag names. A repeated field takes every use of its flag. A failure is a usage error. */
bool message_fill(ProtobufCMessage *message, const struct flag *flags, const struct arguments *arguments,
                  struct arena *arena, struct error *err);
/* The same for a job, which is then checked against its kind's declaration. It has no environment yet. */
Drift__JobRequest *job_request_from(const struct job_kind *kind, const struct arguments *arguments, struct arena *arena,
                                    struct error *err);
