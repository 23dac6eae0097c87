/* call.h - one call of a module or an API, in one direction, with its values. */
#pragma once

#include "engine/model/value.h"

#define NO_INDEX UINT32_MAX

/* A module or an API. All its calls in one dump share it. */
struct callee {
    struct str label;   /* "Functional.gelu", "Module.layers.0.mlp.MLP". It is the callee's key between dumps. */
    struct str library; /* "Functional", "Module". */
    struct str name;    /* "gelu", or a module's class: "MLP". */
    struct str path;    /* Of a module: "layers.0.mlp". */
    uint32_t index;     /* Below the dump's callee_count, so that a table can be kept by callee. */
    bool is_module;
    bool is_distributed; /* An API of torch.distributed, or of one of MindSpore's counterparts. */
};

enum phase { PHASE_FORWARD, PHASE_BACKWARD, PHASE_GRADIENTS, PHASE_DEBUG, PHASE_OTHER };

struct call {
    struct str label; /* As the format names it. Unique in its dump, and never taken apart outside the format. */
    const struct callee *callee;
    const struct value *values; /* Inputs, then parameters, then outputs. */
    uint64_t offset;            /* Where the format finds it again. */
    uint32_t value_count;
    uint32_t number; /* Counts the callee's calls, and is the same in both directions. NO_INDEX if it has none. */
    enum phase phase;
};

static inline bool call_is_module(const struct call *call)
{
    return call->callee->is_module;
}
