#include "engine/model/run.h"

#include "base/buffer.h"
#include "base/macros.h"

enum { NAMES_SHOWN = 8 };

const char *run_parts_describe(struct arena *arena, struct run_parts parts)
{
    struct buffer text = {0};

    for (size_t i = 0; i < MIN(parts.count, NAMES_SHOWN); i++)
        buffer_printf(&text, "%s%s", i ? ", " : "", parts.items[i].name);
    if (parts.count > NAMES_SHOWN)
        buffer_printf(&text, " and %zu more", parts.count - NAMES_SHOWN);
    return parts.count ? buffer_move_to(&text, arena).data : "none";
}
