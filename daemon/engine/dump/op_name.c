#include "engine/dump/op_name.h"

bool op_forward_name(struct buffer *out, struct str name)
{
    struct str before = name;

    /* An API's name ends in the direction, and a module's in the number after it. */
    for (int i = 0; i < 2; i++) {
        struct str part = str_pop_last(&before);

        if (before.len && str_equal(part, STR("backward"))) {
            out->len = 0;
            buffer_add(out, before);
            buffer_add(out, STR(".forward"));
            buffer_add(out, str_skip(name, before.len + 1 + part.len));
            return true;
        }
    }
    return false;
}
