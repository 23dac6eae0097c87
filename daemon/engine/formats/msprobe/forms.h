/* forms.h - turns a leaf's JSON into a value, keeping each distinct form once. Only the loader uses it. */
#pragma once

#include "base/map.h"
#include "engine/formats/msprobe/leaf.h"

struct forms {
    struct arena *arena; /* The dump's. */
    struct map by_signature;
    struct buffer text;
};

/* `scratch` need only last until forms_fini(). */
void forms_init(struct forms *forms, struct arena *arena, struct arena *scratch);
void forms_fini(struct forms *forms);

struct leaf_source {
    const struct pyval *json; /* An object, or NULL for null. */
    const struct pyval *p2p;  /* The P2POp around it, or NULL. */
    bool names_a_peer;
};

/* Fills all of `value` but its place. */
void forms_read_leaf(struct forms *forms, struct leaf_source leaf, struct value *value);
