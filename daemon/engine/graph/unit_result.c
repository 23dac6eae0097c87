#include "engine/graph/unit_result.h"

#include <stdlib.h>

void unit_result_pass(struct unit_result *result, const struct visdb *db, struct part *part)
{
    PART_PLAIN(part, *result);
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t kind = 0; kind < MERGE_WARNING_COUNT; kind++)
            part_text(part, &result->warnings[kind][side]);
        links_pass(&result->stored[side], db, part);
    }
}

void unit_result_fini(struct unit_result *result)
{
    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t kind = 0; kind < MERGE_WARNING_COUNT; kind++)
            free(result->warnings[kind][side]);
        links_fini(&result->stored[side]);
    }
}
