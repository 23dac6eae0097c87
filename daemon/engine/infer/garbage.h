/* garbage.h - which of a call's tensors may hold memory that nothing has written, so that two healthy runs differ
 * there. */
#pragma once

#include "engine/model/dump.h"

enum garbage {
    GARBAGE_NO,
    GARBAGE_PASSED_ON, /* The call hands it on unread, so only a later call tells whether its contents matter. */
    GARBAGE_IGNORED,   /* Its contents do not matter: a buffer that the call fills, or of which it takes only the shape.
                        */
};

/* `value` is one of the op's values, or stands in its place. `op` may be NULL. */
enum garbage value_garbage(const struct call *call, const struct value *value);
