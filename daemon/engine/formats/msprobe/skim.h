/* skim.h - the fast way from an op's text to its values. Only the loader uses it.
 *
 * It takes the shapes that nearly all ops have, and builds no JSON for them. Whatever else it meets, errors included,
 * it leaves untouched for pyjson_read() and flatten_op(), whose results it must equal.
 */
#pragma once

#include "engine/formats/json/pyjson.h"
#include "engine/formats/msprobe/flatten.h"
#include "engine/formats/msprobe/leaf_cache.h"

/* A leaf that the cache did not know. Its form is made only once the whole op has proved usual. */
struct new_leaf {
    size_t index; /* Among the flattener's values. */
    const struct path *path;
    struct str text;
    struct pyval json;
};

struct skimmer {
    struct flattener *flattener;
    struct leaf_cache cache;
    VECTOR(struct new_leaf) new_leaves;
};

void skimmer_init(struct skimmer *skimmer, struct flattener *flattener);
void skimmer_fini(struct skimmer *skimmer);

/* Reads the reader's next value, and sets the values of an op whose kind is known. False if it has read nothing. */
bool skim_op(struct skimmer *skimmer, struct pyjson *reader, struct call *call);
