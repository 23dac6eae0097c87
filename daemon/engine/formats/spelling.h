/* spelling.h - how msprobe spells the names of calls and values. Users write mappings against these names, whatever
 * the format of their dumps. Results that are built live in the arena. */
#pragma once

#include "base/buffer.h"
#include "engine/model/dump.h"

/* A recording's files have only numbers. */
static inline bool value_is_named_by_file(const struct value *value)
{
    return value_file(value).len && !value->details->tensor;
}

/* A row's name: such a file's less the extension, or else the call's label and the value's place. */
struct str value_name(struct arena *arena, struct str call_label, const struct value *value);

/* The label of the call that a row's name starts with; the whole name if it starts with none. */
struct str row_call(struct str name);
/* Replaces `out` with the label of a backward call's forward call. False for any other call. */
bool label_add_forward(struct buffer *out, struct str label);
/* The same, and for a module's gradients its first forward call. */
bool label_add_caller(struct buffer *out, struct str label);

/* The label of the call whose result a value's file was saved as, or nothing. A later call may name the same file. */
struct str value_saved_by(const struct value *value);
/* msprobe's rules go by a row's name and not by its place: all rows of a module called "output" are outputs. */
bool name_counts_as_output(struct str name);
/* Whether it is one projection for several, as an inference engine has them. */
bool name_counts_as_fused(struct str name);

/* The label that a backward call would have with another number. */
struct str label_renumbered(struct arena *arena, const struct call *call, uint32_t number);
/* "Functional.gelu" of "Functional.gelu.3.forward". */
struct str label_callee(struct str label);

/* A module's path without the parts that wrappers add: DDP, FSDP, torch.compile, checkpointing, peft. */
struct str module_plain_path(struct arena *arena, struct str path);
/* Its class before FSDP2 renamed it. */
struct str module_plain_class(struct str name);

/* For an assembly. The callee in another chunk and layer, as far as it has either. */
struct callee callee_renumbered(struct arena *arena, const struct callee *callee, uint32_t chunk, uint64_t layer);
/* The label that the call would have with that callee. */
struct str label_with_callee(struct arena *arena, const struct call *call, const struct callee *callee);
/* "Torch.add_rank2.5.forward". */
struct str label_with_rank(struct arena *arena, struct str label, int64_t rank);

/* For -am. The first two parts of a label, such as "Mint.add". */
struct str label_api(struct str label);
struct str label_with_api(struct arena *arena, struct str label, struct str api);
/* What PyTorch calls one of MindSpore's APIs. One that needs no renaming comes back as it is. */
struct str api_in_pytorch(struct arena *arena, struct str api);
/* The suffix of the place at a position ("1.2") or under a keyword. */
struct str place_suffix(struct arena *arena, enum section section, struct str slot);

/* For -cm. "Module", "fc.Linear" and ".forward.0"; or "Torch", "add.3" and ".forward". */
struct label_parts {
    struct str library, middle, direction;
};
/* False for a label without a direction. */
bool label_split(struct str label, struct label_parts *parts);
struct str label_join(struct arena *arena, const struct label_parts *parts);

/* For --consistent_check. What two engines' names for one module have in common, although they wrap and nest it in
 * their own ways. */
struct module_name {
    struct str layer; /* Its number, or empty. */
    struct str path;  /* Inside the layer's attention or MLP, or inside the model. */
};
enum module_nesting { NESTED_BY_FSDP, NESTED_BY_MEGATRON, NESTED_FOR_INFERENCE };
struct module_name module_name_of(const struct callee *callee, enum module_nesting nesting);

/* The last is for what only one framework has, such as an 8-bit float, and for what is no tensor of either. */
enum dtype_spelling { SPELLED_AS_PYTORCH, SPELLED_AS_MINDSPORE, SPELLED_OTHERWISE };
enum dtype_spelling dtype_spelling(const struct form *form);
/* Equal labels, or the two frameworks' names for one dtype. */
bool dtype_same(struct str a, struct str b);
