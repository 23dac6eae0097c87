/* pickled.h - the values of a pickle, what the names in it stand for, and what calling them would give.
 *
 * Values live in an arena and point into the pickle. They may share parts, and form cycles.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "engine/tensor/tensor.h"

/* Where a format says that the elements are. The tensor is then checked against it. */
struct storage {
    uint64_t start, size; /* In the file, in bytes. */
    uint64_t offset;      /* Of the tensor's first element in the storage, in elements. */
};

enum item_kind {
    ITEM_UNSET, /* A hole in the memo. */
    ITEM_OTHER, /* None, a float, bytes, a tensor's class: what no tensor depends on. */
    ITEM_MARK,
    ITEM_INTEGER, /* Booleans too. */
    ITEM_STRING,
    ITEM_TUPLE,
    ITEM_LIST,
    ITEM_DICT,
    ITEM_OBJECT, /* Of a class that holds data. Its function tells a NumPy array from the rest. */
    ITEM_FUNCTION,
    ITEM_DTYPE,
    ITEM_STORAGE_CLASS,
    ITEM_STORAGE, /* Its members are the checked persistent id. */
    ITEM_TENSOR,  /* Its members are the checked arguments of its function. */
};

enum function {
    REBUILD_V2,
    REBUILD_V3,
    REBUILD_NPU,
    REBUILD_PARAMETER,
    REBUILD_FROM_TYPE,
    ORDERED_DICT,
    NPU_FORMAT,
    GETATTR,
    TORCH_SIZE, /* A single tensor needs none from here on. */
    NUMPY_ARRAY,
    DATA_CLASS,
};

struct pickled {
    enum item_kind kind : 8;
    enum function function : 8; /* ITEM_FUNCTION, ITEM_TENSOR, ITEM_OBJECT. */
    enum dtype dtype : 8;       /* ITEM_DTYPE, ITEM_STORAGE_CLASS. */
    union {
        int64_t integer;
        struct str text;
        struct {
            const struct pickled *members;
            size_t count;
        };
        struct pickled_contents *contents; /* ITEM_LIST, ITEM_DICT, ITEM_OBJECT. */
    };
};

struct pickled_contents {
    struct pickled *items; /* Unless it is a list, keys and values in turn. */
    size_t count, capacity;
    struct pickled arguments, state; /* Those that an object was made from. ITEM_UNSET for none. */
    bool is_passed_over;             /* For whoever walks the values. */
};

enum pickle_kind { PICKLE_OF_TENSOR, PICKLE_OF_CHECKPOINT };

/* An item among the first few thousand of a dict, or an attribute of an object, if it is of that kind; any will do for
 * ITEM_UNSET. NULL gives NULL. */
const struct pickled *pickled_get(const struct pickled *holder, const char *key, enum item_kind kind);

/* Fills in the dtype, sizes, strides and flags of an ITEM_TENSOR. `key` names the storage's member of the archive. The
 * storage's size is what the pickle claims, and its start is 0. */
void pickled_describe(const struct pickled *result, struct tensor *tensor, struct storage *storage, struct str *key);

static inline bool pickled_is_natural(const struct pickled *item)
{
    return item && item->kind == ITEM_INTEGER && item->integer >= 0;
}

/* A tuple of natural numbers. */
static inline bool pickled_is_extents(const struct pickled *item)
{
    bool ok = item && item->kind == ITEM_TUPLE;

    for (size_t i = 0; ok && i < item->count; i++)
        ok = pickled_is_natural(&item->members[i]);
    return ok;
}

/* The rest serves the interpreter. */

/* False for a name that is neither a part of a tensor nor, in a checkpoint, a class that holds data. */
bool pickle_find_global(struct str module, struct str name, enum pickle_kind kind, struct pickled *item);

/* Checks a persistent id, and turns it into a storage. */
bool pickle_make_storage(struct pickled *id, struct error *err);

/* A dict or an object comes back without contents. */
bool pickle_call(struct pickled callee, struct pickled arguments, struct pickled *result, struct error *err);
