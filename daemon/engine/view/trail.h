/* trail.h - the way from a call that inherits an error back to a cause.
 *
 * It follows the dataflow where that is known, by the fewest calls, and says where it has to guess. Within a rank it
 * only goes back in time. The first step in a rank costs time linear in its calls.
 */
#pragma once

#include "engine/view/survey.h"

/* What a call has to do with the next on its trail. */
enum trail_link {
    LINK_NONE,    /* The trail ends. */
    LINK_INPUT,   /* That made one of its inputs. */
    LINK_RESULT,  /* That made its result, as a module's last call does. */
    LINK_FORWARD, /* That is its forward call, whose tensors it uses. */
    LINK_SENT,    /* That sent it more error than any other rank did. */
    LINK_BEFORE,  /* A guess: that is the last call before it that is off. */
    LINK_VERDICT, /* Nothing recorded leads on, and that is the first suspect: in an earlier step, or on another rank.
                   */
    LINK_COUNT
};
extern const char *const trail_link_names[LINK_COUNT];

struct trail_place {
    struct unit_id unit;
    uint32_t position;
};

/* Moves `place` to the next call. That may be in a unit whose calls were left out. */
enum trail_link trail_follow(struct survey *survey, struct trail_place *place);
