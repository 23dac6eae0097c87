/* call.h - one call of a module or an API, in one direction, with its values. */
#pragma once

#include "engine/model/op.h"

#define NO_INDEX UINT32_MAX

/* A module or an API. All its calls in one dump share it. */
struct callee {
    struct str label;          /* "Functional.gelu", "Module.layers.0.mlp.MLP". It is the callee's key between dumps. */
    struct str library;        /* "Functional", "Module". */
    struct str name;           /* "gelu", or a module's class: "MLP". */
    struct str path;           /* Of a module: "layers.0.mlp". */
    struct str word;           /* What the spellings of a name share: "add" for __iadd__, add_ and add. */
    const struct op *op;       /* Never NULL. &op_module for a module, &op_unknown for an API without a row. */
    const struct op *class_op; /* The same, but a module such as ReLU has the row of the API of that name. */
    unsigned listings;         /* Of enum op_listing. */
    unsigned roles;            /* Of enum callee_role. */
    /* Of a module in a list of layers: its path up to its number there, "layers.0". Else empty. */
    struct str layer_path;
    uint32_t layer;       /* That number, or NO_INDEX. */
    uint32_t named_layer; /* The number in the first list that is called "layers" or "layer", or NO_INDEX. */
    uint32_t chunk;       /* A path's leading number, as the chunks of a virtual pipeline have one. Or NO_INDEX. */
    uint32_t index;       /* Below the dump's callee_count, so that a table can be kept by callee. */
    bool is_module;
    bool is_api;     /* Of a library that the format knows. Some callees, such as "optimizer", are neither. */
    bool hides_twin; /* msprobe misreads its label as a direction, so its graphs leave such backward calls in place. */
    bool is_distributed; /* An API of torch.distributed, or of one of MindSpore's counterparts. */
    bool is_in_place;    /* add_, __iadd__. */
    bool is_reversed;    /* __rsub__: the first operand stands on the right. */
};

/* Fills in what follows from the callee's label, library, name, is_module and is_distributed. For formats. For a
 * module, a `namesake` of the same class spares the search. It may be NULL. */
void callee_find_op(struct callee *callee, const struct callee *namesake);

enum phase { PHASE_FORWARD, PHASE_BACKWARD, PHASE_GRADIENTS, PHASE_DEBUG, PHASE_OTHER };

struct call {
    struct str label; /* As the format names it. Unique in its dump, and never taken apart outside the format. */
    const struct callee *callee;
    const struct value *values;       /* Inputs, then parameters, then outputs. */
    const struct communication *comm; /* NULL unless it moves data between ranks. */
    uint64_t offset;                  /* Where the format finds it again. */
    uint32_t value_count;
    uint32_t number; /* Counts the callee's calls, and is the same in both directions. NO_INDEX if it has none. */
    enum phase phase : 8;
    bool is_dry_run; /* It is made only to learn shapes, on memory that nothing has written. */
};

/* Whether its operation has any of the traits. */
static inline bool call_has(const struct call *call, unsigned traits)
{
    return op_has(call->callee->op, traits);
}

/* For display: an API as in "Functional.gelu", or a module's class. */
static inline struct str call_api(const struct call *call)
{
    return call->callee->is_module ? call->callee->name : call->callee->label.len ? call->callee->label : call->label;
}

static inline bool call_is_module(const struct call *call)
{
    return call->callee->is_module;
}

/* Whether the value is that argument, or lies inside it. */
bool value_is_argument(const struct value *value, struct op_argument argument);
