#include "engine/formats/msprobe/labels.h"

#include "engine/formats/spelling.h"

enum { CLASS_SEARCH_MAX = 32 };

static bool name_is_module(struct str name)
{
    return str_starts_with(name, STR("Module.")) || str_starts_with(name, STR("Cell."));
}

struct str label_callee(struct str label)
{
    bool is_module = name_is_module(label);

    /* The gradients of older dumps have no number. */
    if (!str_equal(str_pop_last(&label), STR("parameters_grad")) || !is_module)
        str_pop_last(&label);
    return label;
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

/* A model repeats its layers, so a module's class was mostly met just before. */
static const struct callee *recent_of_class(const struct map *callees, const struct callee *module)
{
    for (size_t back = 1; back <= MIN(module->index, CLASS_SEARCH_MAX); back++) {
        const struct callee *earlier = callees->entries[module->index - back].pointer;

        if (earlier->is_module && str_equal(earlier->name, module->name))
            return earlier;
    }
    return NULL;
}

static const struct callee *intern_callee(struct map *callees, struct str label, struct str call_label)
{
    struct map_entry *entry = map_put(callees, label, NULL);

    if (!entry->pointer) {
        struct callee *callee = entry->pointer = ARENA_NEW(callees->arena, struct callee);
        struct str rest = callee->label = label;

        callee->is_module = name_is_module(call_label);
        callee->name = str_pop_last(&rest);
        callee->library = str_pop_first(&rest);
        callee->path = callee->is_module ? rest : STR("");
        callee->index = (uint32_t)callees->count - 1;
        callee->is_api = !callee->is_module && is_api(label);
        callee->hides_twin = str_contains(label, callee->is_module ? STR("forward") : STR("backward"));
        callee_read_path_numbers(callee);
        callee->is_distributed = name_is_distributed(call_label);
        callee_find_op(callee, callee->is_module ? recent_of_class(callees, callee) : NULL);
    }
    return entry->pointer;
}

void call_read_label(struct call *call, struct map *callees)
{
    struct str stem = call->label, last = str_pop_last(&stem), before = str_pop_last(&stem);
    bool ends_in_gradients = str_equal(last, STR("parameters_grad"));
    uint64_t number;

    call->callee = intern_callee(callees, ends_in_gradients ? label_callee(call->label) : stem, call->label);
    call->number =
        (str_to_u64(last, &number) || str_to_u64(before, &number)) && number < NO_INDEX ? (uint32_t)number : NO_INDEX;
    if (str_equal(last, STR("debug")))
        call->phase = PHASE_DEBUG;
    else if (ends_in_gradients || str_equal(before, STR("parameters_grad")))
        call->phase = PHASE_GRADIENTS;
    else if (stem.len && (str_equal(last, STR("forward")) || str_equal(before, STR("forward"))))
        call->phase = PHASE_FORWARD;
    else if (stem.len && (str_equal(last, STR("backward")) || str_equal(before, STR("backward"))))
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

bool name_is_distributed(struct str name)
{
    return str_starts_with(name, STR("Distributed.")) || str_starts_with(name, STR("MintDistributed."));
}

bool label_add_forward(struct buffer *out, struct str name)
{
    struct str before = name;

    /* An API's name ends in the direction, and a module's in the number after it. */
    for (int i = 0; i < 2; i++) {
        struct str part = str_pop_last(&before);

        if (before.len && str_equal(part, STR("backward"))) {
            out->len = 0;
            buffer_add(out, before);
            buffer_add(out, STR(".forward"));
            buffer_add(out, str_skip(name, before.len + 1 + part.len));
            return true;
        }
    }
    return false;
}

bool label_add_caller(struct buffer *out, struct str label)
{
    struct str before = label, last = str_pop_last(&before);

    if (!str_equal(last, STR("parameters_grad")) && !str_equal(str_pop_last(&before), STR("parameters_grad")))
        return label_add_forward(out, label);
    out->len = 0;
    buffer_add(out, before);
    buffer_add(out, STR(".forward.0"));
    return true;
}

struct str row_call(struct str name)
{
    static const struct str directions[] = {STR_INIT("forward"), STR_INIT("backward"), STR_INIT("parameters_grad"),
                                            STR_INIT("debug")};

    for (struct str rest = name, after = {0}, part; rest.len; after = part) {
        size_t end = rest.len;

        part = str_pop_last(&rest);
        if (str_is_one_of(part, directions, ARRAY_LEN(directions)))
            return str_slice(name, 0,
                             name_is_module(name) && after.len && str_is_digits(after) ? end + 1 + after.len : end);
    }
    return name;
}
