/* flatten.h - lists the values in a call's JSON, in two ways that must agree. Only the loader uses it. */
#pragma once

#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/call_cache.h"
#include "engine/formats/msprobe/forms.h"
#include "engine/model/call.h"

/* Every value's name repeats its call's label and the keys above it, so long ones would multiply a small file. */
enum { NAME_SIZE_MAX = 4096 };

struct flattener {
    struct arena *arena; /* The dump's. */
    struct arena scratch;
    struct forms forms;
    struct leaf_cache leaves;
    struct call_cache calls;
    struct place_node *roots[KEY_DEBUG + 1];
    struct map members; /* The places in objects, by the object's place, the position and the name. */
    struct buffer key;
    /* Of the call in hand. */
    enum phase phase;
    struct syntax *syntax;
    struct found_values found;
};

void flattener_init(struct flattener *flattener, struct arena *arena);
void flattener_fini(struct flattener *flattener);

/* Sets the values of a call whose phase is known. False if a place in it is longer than NAME_SIZE_MAX. */
bool flatten_json(struct flattener *flattener, const struct pyval *json, struct call *call);

/* The same for the reader's next value, but faster, since it builds JSON only for leaves that the caches do not know.
 * False if the text is unusual or wrong. Then it is still to be read. */
bool flatten_text(struct flattener *flattener, struct pyjson *reader, struct call *call);
