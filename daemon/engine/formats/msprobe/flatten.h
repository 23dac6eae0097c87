/* flatten.h - walks an op's JSON and lists its values. Only the loader uses it. */
#pragma once

#include "base/alloc.h"
#include "engine/formats/msprobe/forms.h"
#include "engine/model/dump.h"

/* The places met so far form a tree, so a value finds its place without building its name. */
struct path {
    struct place place;
    bool names_a_peer;
    struct path **items; /* By position in a list. Members of objects are in named_paths. */
    size_t item_capacity;
};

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

/* False unless it is a key under which a forward or backward op has values. */
bool op_key_named(struct str name, enum op_key *key);

struct path *flattener_item_path(struct flattener *flattener, struct path *list, uint32_t index);
struct path *flattener_member_path(struct flattener *flattener, const struct path *object, uint32_t index,
                                   struct str name);

/* Every value's name repeats its op's name and the keys above it, so long ones would multiply a small file. */
enum { NAME_SIZE_MAX = 4096 };

/* Sets the values of an op whose kind is known. False if a place in it is longer than NAME_SIZE_MAX. */
bool flatten_op(struct flattener *flattener, const struct pyval *json, struct call *call);
