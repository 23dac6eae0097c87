/* garbage.h - which of a call's tensors may hold memory that nothing has written, so that two healthy runs differ
 * there. */
#pragma once

#include "engine/model/dump.h"

enum garbage {
    GARBAGE_NO,
    GARBAGE_PASSED_ON, /* The call hands it on unread, so only a later call tells whether its contents matter. */
    GARBAGE_IGNORED,   /* Its contents do not matter: the call fills it, or takes only its shape. */
};

/* `value` is one of the call's values, or stands in its place. `call` may be NULL. */
enum garbage value_garbage(const struct call *call, const struct value *value);

/* Whether the value is the buffer of a receive, on its own or in a batch. */
bool value_is_received(const struct call *call, const struct value *value);
