#include "engine/compare/train_infer_keys.h"

#include "base/scan.h"

static const struct {
    enum backend backend;
    struct str from, to;
} renames[] = {
    {BACKEND_FSDP, STR_INIT("q_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("k_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("v_proj"), STR_INIT("qkv_proj")},
    {BACKEND_FSDP, STR_INIT("gate_proj"), STR_INIT("gate_up_proj")},
    {BACKEND_FSDP, STR_INIT("up_proj"), STR_INIT("gate_up_proj")},
    {BACKEND_MEGATRON, STR_INIT("word_embeddings"), STR_INIT("embed_tokens")},
    {BACKEND_MEGATRON, STR_INIT("self_attention"), STR_INIT("self_attn")},
    {BACKEND_MEGATRON, STR_INIT("linear_qkv"), STR_INIT("qkv_proj")},
    {BACKEND_MEGATRON, STR_INIT("q_layernorm"), STR_INIT("q_norm")},
    {BACKEND_MEGATRON, STR_INIT("k_layernorm"), STR_INIT("k_norm")},
    {BACKEND_MEGATRON, STR_INIT("core_attention"), STR_INIT("attn")},
    {BACKEND_MEGATRON, STR_INIT("linear_proj"), STR_INIT("o_proj")},
    {BACKEND_MEGATRON, STR_INIT("router"), STR_INIT("gate")},
    {BACKEND_MEGATRON, STR_INIT("linear_fc1"), STR_INIT("gate_up_proj")},
    {BACKEND_MEGATRON, STR_INIT("linear_fc2"), STR_INIT("down_proj")},
};

/* The module calls with which a backward pass starts, and the next forward pass. */
static const struct {
    enum backend backend;
    struct str class_name;
    enum phase kind;
} pass_starts[] = {
    {BACKEND_FSDP, STR_INIT("Qwen2Model"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Qwen3Model"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Qwen3MoeModel"), PHASE_BACKWARD},
    {BACKEND_FSDP, STR_INIT("Embedding"), PHASE_FORWARD},
    {BACKEND_MEGATRON, STR_INIT("GPTModel"), PHASE_BACKWARD},
    {BACKEND_MEGATRON, STR_INIT("Embedding"), PHASE_FORWARD},
    {BACKEND_MEGATRON, STR_INIT("VocabParallelEmbedding"), PHASE_FORWARD},
};

/* Moves `rest` past its next "layers.<n>" and returns the digits. Empty if there is none. */
static struct str take_layer(struct str *rest)
{
    const struct str word = STR("layers.");

    for (size_t at; (at = str_find(*rest, word)) != STR_NOT_FOUND;) {
        *rest = str_skip(*rest, at + word.len);

        struct str digits = scan_digits(rest);

        if (digits.len)
            return digits;
    }
    return (struct str){0};
}

static struct str inside_last_layer(struct str stem)
{
    for (struct str rest = stem; take_layer(&rest).len;)
        if (str_starts_with(rest, STR(".")))
            stem = str_skip(rest, 1);
    return stem;
}

static struct str after_last(struct str text, struct str mark)
{
    size_t at = str_find_last(text, mark);

    return at == STR_NOT_FOUND ? text : str_skip(text, at + mark.len);
}

/* A module's path less its first part, which names the block around it, in the inference engine's words. */
static struct str renamed(enum backend backend, struct str path)
{
    if (str_contains(path, STR(".")))
        str_pop_first(&path);
    for (size_t i = 0; i < ARRAY_LEN(renames); i++)
        if (renames[i].backend == backend && str_equal(renames[i].from, path))
            return renames[i].to;
    return path;
}

static struct str training_module(enum backend backend, struct str stem)
{
    struct str path =
        backend == BACKEND_FSDP ? after_last(stem, STR("_fsdp_wrapped_module.")) : inside_last_layer(stem);

    path = after_last(path, STR("module.module."));
    str_pop_last(&path);
    return renamed(backend, path);
}

static struct str inference_module(enum backend backend, struct str stem)
{
    struct str path = inside_last_layer(stem);

    scan_prefix(&path, STR("Module.model."));
    str_pop_last(&path);
    return backend == BACKEND_FSDP ? after_last(path, STR(".")) : renamed(backend, path);
}

/* The last two parts of the op's name, with their dot in front. */
static struct str call_of(const struct call *call)
{
    return str_skip(call->label, call->callee->label.len);
}

static void set_key(struct arena *arena, struct row *row, struct str module, struct str call)
{
    struct str stem = row->op->callee->label, layer = take_layer(&stem);

    row->key = arena_printf(arena, "%.*s\n%.*s\n%.*s%.*s", STR_ARG(layer), STR_ARG(module), STR_ARG(call),
                            STR_ARG(row_suffix(row)));
}

/* The kind of the pass that `op` belongs to, given that of the op before it. */
static enum phase pass_of(enum backend backend, const struct call *call, enum phase before)
{
    struct str stem = call->callee->label, class_name = str_pop_last(&stem);

    for (size_t i = 0; i < ARRAY_LEN(pass_starts); i++)
        if (pass_starts[i].backend == backend && pass_starts[i].kind == call->phase &&
            str_equal(pass_starts[i].class_name, class_name))
            return call->phase;
    return before;
}

static struct str next_call(struct arena *arena, struct map *calls, const struct call *call)
{
    if (call->phase != PHASE_FORWARD)
        return call_of(call);
    size_t number = map_put(calls, call->callee->label, NULL)->number++;
    return str_ends_with(call->label, STR(".forward")) ? arena_printf(arena, ".%zu.forward", number)
                                                       : arena_printf(arena, ".forward.%zu", number);
}

void rows_key_training(struct arena *arena, enum backend backend, struct rows *rows)
{
    enum phase pass = PHASE_FORWARD;
    struct map calls;
    size_t kept = 0, next = 0;

    map_init(&calls, arena, 0);
    for (const struct call *op = rows->dump->calls; op < rows->dump->calls + rows->dump->call_count; op++) {
        size_t first = next;
        pass = pass_of(backend, op, pass);
        if (next < rows->count && rows->items[next].op == op)
            next = rows_op_end(rows, next);
        if (pass != PHASE_FORWARD || first == next)
            continue;
        struct str module = training_module(backend, op->callee->label), call = next_call(arena, &calls, op);
        for (size_t i = first; i < next; i++) {
            rows->items[kept] = rows->items[i];
            set_key(arena, &rows->items[kept++], module, call);
        }
    }
    rows->count = kept;
}

void rows_key_inference(struct arena *arena, enum backend backend, struct rows *rows)
{
    for (struct row *row = rows->items; row < rows->items + rows->count; row++)
        set_key(arena, row, inference_module(backend, row->op->callee->label), call_of(row->op));
}
