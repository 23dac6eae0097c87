/* paths.h - an index of a tree's calls by their path in the model: a module's own, or for an API that of its module and
 * then its name. It lives as long as the arena, and takes time linear in the length of the paths. */
#pragma once

#include "base/buffer.h"
#include "engine/model/tree.h"

struct path_part {
    struct path_part *parent;
    size_t depth;                        /* 0 at the root. */
    struct str name, type;               /* The second is the class of its last call, or else its name. */
    uint32_t first[PHASE_GRADIENTS + 1]; /* The index of its first call of each phase, or NO_INDEX. */
    uint64_t least_layer;                /* Among its children, if it is a pipeline stage's list of layers. */
    bool has_calls, is_stage;
};

struct paths {
    struct path_part *root, **list; /* All parts, and then NULL. */
    struct map parts;               /* All but the root, by their parent's address and their name. */
    uint32_t *next;                 /* By call: the next one of its path and phase, or NO_INDEX. */
    struct buffer key;
};

/* Other calls are not in the index. */
static inline bool call_has_path(const struct call *call)
{
    return call->phase <= PHASE_GRADIENTS && call->callee->library.len;
}

/* The tree must have stacks. The caller frees `key`. */
void paths_build(struct paths *paths, struct arena *arena, const struct tree *tree);

/* The part at a dotted path below `part`, or NULL. `part` may be NULL. */
const struct path_part *paths_descend(struct paths *paths, const struct path_part *part, struct str path);
