#include "engine/formats/msprobe/labels.h"

#include "base/scan.h"

struct str name_stem(struct str name)
{
    str_pop_last(&name);
    str_pop_last(&name);
    return name;
}

struct str name_module_stem(struct str name)
{
    if (!str_equal(str_pop_last(&name), STR("parameters_grad")))
        str_pop_last(&name);
    return name;
}

static bool is_api(struct str label)
{
    static const struct str prefixes[] = {
        STR_INIT("Tensor"),    STR_INIT("Torch"),       STR_INIT("Functional"), STR_INIT("NPU"),
        STR_INIT("VF"),        STR_INIT("Distributed"), STR_INIT("Aten"),       STR_INIT("Mint"),
        STR_INIT("Primitive"), STR_INIT("Jit"),         STR_INIT("MindSpeed"),
    };

    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
        if (str_starts_with(label, prefixes[i]))
            return true;
    return false;
}

void callee_read_path_numbers(struct callee *callee)
{
    struct str before = {0};
    uint64_t number;

    callee->chunk = callee->layer = callee->named_layer = NO_INDEX;
    for (struct str rest = callee->path, segment; rest.len; before = segment) {
        segment = str_pop_first(&rest);
        if (!str_to_u64(segment, &number) || number >= NO_INDEX)
            continue;
        if (segment.data == callee->path.data) {
            callee->chunk = (uint32_t)number;
        } else if (callee->layer == NO_INDEX) {
            callee->layer = (uint32_t)number;
            callee->layer_path = str_slice(callee->path, 0, (size_t)(segment.data + segment.len - callee->path.data));
        }
        if (callee->named_layer == NO_INDEX &&
            (str_ends_with(before, STR("layers")) || str_ends_with(before, STR("layer"))))
            callee->named_layer = (uint32_t)number;
    }
}

static const struct callee *intern_callee(struct map *callees, struct str call_label)
{
    bool is_module = name_is_module(call_label), added;
    struct map_entry *entry =
        map_put(callees, is_module ? name_module_stem(call_label) : name_stem(call_label), &added);

    if (added) {
        struct callee *callee = entry->pointer = ARENA_NEW(callees->arena, struct callee);
        struct str rest = callee->label = entry->key;

        callee->name = str_pop_last(&rest);
        callee->library = str_pop_first(&rest);
        callee->path = is_module ? rest : STR("");
        callee->index = (uint32_t)callees->count - 1;
        callee->is_module = is_module;
        callee->is_api = is_api(callee->label);
        callee->hides_twin = str_contains(callee->label, is_module ? FORWARD : BACKWARD);
        callee_read_path_numbers(callee);
        callee->is_distributed = name_is_distributed(call_label);
        callee_find_op(callee);
    }
    return entry->pointer;
}

void call_read_label(struct call *call, struct map *callees)
{
    struct str stem = call->label, last = str_pop_last(&stem), before = str_pop_last(&stem);
    uint64_t number;

    call->callee = intern_callee(callees, call->label);
    call->number =
        (str_to_u64(last, &number) || str_to_u64(before, &number)) && number < NO_INDEX ? (uint32_t)number : NO_INDEX;
    if (str_equal(last, STR("debug")))
        call->phase = PHASE_DEBUG;
    else if (str_equal(last, STR("parameters_grad")) || str_equal(before, STR("parameters_grad")))
        call->phase = PHASE_GRADIENTS;
    else if (stem.len && (str_equal(last, FORWARD) || str_equal(before, FORWARD)))
        call->phase = PHASE_FORWARD;
    else if (stem.len && (str_equal(last, BACKWARD) || str_equal(before, BACKWARD)))
        call->phase = PHASE_BACKWARD;
    else
        call->phase = PHASE_OTHER;
}

struct node *tree_node_labelled(struct tree *tree, struct map *callees, struct str label)
{
    struct node *node = tree_find(tree, label);

    if (node)
        return node;
    struct call call = {.label = arena_str(tree->arena, label)};
    call_read_label(&call, callees);
    return tree_add(tree, &call);
}

bool op_forward_name(struct buffer *out, struct str name)
{
    struct str before = name;

    /* An API's name ends in the direction, and a module's in the number after it. */
    for (int i = 0; i < 2; i++) {
        struct str part = str_pop_last(&before);

        if (before.len && str_equal(part, BACKWARD)) {
            out->len = 0;
            buffer_add(out, before);
            buffer_add(out, STR(".forward"));
            buffer_add(out, str_skip(name, before.len + 1 + part.len));
            return true;
        }
    }
    return false;
}

bool name_is_distributed(struct str name)
{
    return str_starts_with(name, STR("Distributed.")) || str_starts_with(name, STR("MintDistributed."));
}

bool api_returns_uninitialised_memory(struct str api)
{
    static const struct str apis[] = {
        STR_INIT("empty"),     STR_INIT("empty_like"),        STR_INIT("empty_strided"), STR_INIT("empty_with_format"),
        STR_INIT("new_empty"), STR_INIT("new_empty_strided"),
    };

    return str_is_one_of(api, apis, ARRAY_LEN(apis));
}
