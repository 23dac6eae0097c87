/* dataflow.h - where each tensor came from, inferred from the values where a format did not record it.
 *
 * A tensor is known by its element count and its extremes, which survive reshapes, transposes and widening casts, or
 * else by its checksum. Values are numbered through the dump, call by call. Time is linear in their number.
 */
#pragma once

#include "engine/model/dump.h"

/* For one value. Indexes are those of values, or NO_INDEX. */
struct link {
    uint32_t source; /* Where the same tensor was last made, or else first seen. */
    /* The forward API inputs that take a source, latest first. */
    uint32_t last_use, previous_use;
    uint32_t call : 29;        /* The index of its own call. */
    uint32_t is_part : 1;      /* It only shares an extreme with its source: a slice, a copy or a concatenation. */
    uint32_t is_arrival : 1;   /* Its source is the buffer of a receive that had not ended. */
    uint32_t is_parameter : 1; /* Some module lists it as one. */
};

/* A value, and the one that a golden run has in its place or NULL. */
struct value_sides {
    const struct value *own, *golden;
};

struct dataflow_input {
    const struct dump *dump;
    /* Tensors are known by their golden side where they have one, so that a fault does not hide a source. */
    struct value_sides (*sides_of)(const void *context, uint32_t value);
    const void *context;
    bool is_fully_paired; /* Every call has a golden one, which saves an index of the dump's own statistics. */
    bool has_apis;        /* Otherwise a module such as ReLU counts as the API of its name. */
};

/* A link for each value, in the arena. */
struct link *dataflow_infer(struct arena *arena, const struct dataflow_input *input);

/* Whether two values of one run show the same tensor. */
bool values_are_same_tensor(const struct value *a, const struct value *b);
