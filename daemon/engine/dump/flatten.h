/* flatten.h - walks an op's JSON and lists its values. Only the loader uses it. */
#pragma once

#include "base/alloc.h"
#include "engine/dump/dump.h"
#include "engine/dump/forms.h"

struct flattener {
    struct arena *arena; /* The dump's. */
    struct arena scratch;
    struct forms forms;
    struct path *roots[KEY_DEBUG + 1];
    struct map named_paths;
    struct buffer path_key;
    VECTOR(struct value) values;
};

void flattener_init(struct flattener *flattener, struct arena *arena);
void flattener_fini(struct flattener *flattener);

/* Sets the values of an op whose kind is known. */
void flatten_op(struct flattener *flattener, const struct pyval *json, struct op *op);
