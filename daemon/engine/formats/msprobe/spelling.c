#include "engine/formats/spelling.h"

#include <inttypes.h>

#include "base/scan.h"
#include "engine/formats/msprobe/labels.h"

struct str label_renumbered(struct arena *arena, const struct call *call, uint32_t number)
{
    if (number == call->number)
        return call->label;
    if (str_ends_with(call->label, STR(".backward")))
        return arena_printf(arena, "%.*s.%u.backward", STR_ARG(call->callee->label), number);
    return arena_printf(arena, "%.*s.backward.%u", STR_ARG(call->callee->label), number);
}

struct str label_api(struct str label)
{
    struct str rest = label;

    str_pop_first(&rest);
    str_pop_first(&rest);
    return str_slice(label, 0, label.len - rest.len - (rest.len > 0));
}

struct callee callee_renumbered(struct arena *arena, const struct callee *callee, uint32_t chunk, uint64_t layer)
{
    struct callee renumbered = *callee;
    struct str list = callee->layer_path, below = str_skip(callee->path, list.len);

    if ((callee->chunk == NO_INDEX || chunk == callee->chunk) && (callee->layer == NO_INDEX || layer == callee->layer))
        return renumbered;
    if (list.len) {
        str_pop_last(&list);
        renumbered.path = arena_printf(arena, "%.*s.%" PRIu64 "%.*s", STR_ARG(list), layer, STR_ARG(below));
    }
    if (callee->chunk != NO_INDEX) {
        struct str rest = str_skip(renumbered.path, str_segment(renumbered.path, 0).len);

        renumbered.path = arena_printf(arena, "%u%.*s", chunk, STR_ARG(rest));
    }
    renumbered.label = arena_printf(arena, "%.*s.%.*s.%.*s", STR_ARG(callee->library), STR_ARG(renumbered.path),
                                    STR_ARG(callee->name));
    callee_read_path_numbers(&renumbered);
    return renumbered;
}

struct str label_with_callee(struct arena *arena, const struct call *call, const struct callee *callee)
{
    if (str_equal(callee->label, call->callee->label))
        return call->label;
    return arena_concat(arena, callee->label, str_skip(call->label, call->callee->label.len));
}

struct str label_with_rank(struct arena *arena, struct str label, int64_t rank)
{
    struct str api = label_api(label);

    return arena_printf(arena, "%.*s_rank%" PRId64 "%.*s", STR_ARG(api), rank, STR_ARG(str_skip(label, api.len)));
}

struct str label_with_api(struct arena *arena, struct str label, struct str api)
{
    return arena_concat(arena, api, str_skip(label, label_api(label).len));
}

static const struct {
    struct str mindspore, pytorch;
} renamed[] = {
    {STR_INIT("Functional.bidense"), STR_INIT("Functional.bilinear")},
    {STR_INIT("Functional.dense"), STR_INIT("Functional.linear")},
    {STR_INIT("Functional.equal"), STR_INIT("Torch.eq")},
    {STR_INIT("Functional.swapaxes"), STR_INIT("Torch.transpose")},
    {STR_INIT("Tensor.asnumpy"), STR_INIT("Tensor.numpy")},
    {STR_INIT("Tensor.cauchy"), STR_INIT("Tensor.cauchy_")},
    {STR_INIT("Tensor.equal"), STR_INIT("Tensor.eq")},
    {STR_INIT("Tensor.fill_diagonal"), STR_INIT("Tensor.fill_diagonal_")},
    {STR_INIT("Tensor.gather_elements"), STR_INIT("Tensor.gather")},
    {STR_INIT("Tensor.swapaxes"), STR_INIT("Tensor.transpose")},
};

/* In mindspore.ops, but in torch and not in torch.nn.functional. Each has a space on both sides. */
static const char moved_to_torch[] =
    " abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv angle arange arccos arccosh arcsinh arctan "
    "arctanh argmax asin asinh atan atan2 atanh baddbmm bartlett_window bincount bitwise_and bitwise_or "
    "bitwise_xor blackman_window ceil cholesky_solve clamp clip column_stack conj cosh cross cumprod diag_embed "
    "diagflat diagonal digamma dist div divide einsum erf erfc exp exp2 expm1 eye flip fliplr flipud floor_divide "
    "fmax fmod full full_like gcd geqrf greater greater_equal hamming_window hann_window heaviside histc hsplit "
    "hstack hypot i0 igamma igammac imag inner inverse is_nonzero is_tensor isinf isneginf isposinf isreal "
    "kaiser_window kron lcm lerp log1p logaddexp logaddexp2 logdet logical_and logical_not logical_or logical_xor "
    "logit logspace lt lu_solve lu_unpack masked_select matmul mm moveaxis movedim msort mul multiply nan_to_num "
    "nansum neg negative nextafter nonzero not_equal numel ones_like orgqr outer permute polar pow rand rand_like "
    "randn randn_like ravel real reciprocal remainder reshape roll rot90 round row_stack rsqrt searchsorted sgn "
    "sign signbit sin sinc sinh slogdet square subtract sum swapdims t tan topk trace trapz tril tril_indices "
    "triu_indices true_divide trunc unbind unsqueeze vander view_as_real vsplit where xlogy zeros_like ";

struct str api_in_pytorch(struct arena *arena, struct str api)
{
    struct str name = api, prefix = str_pop_first(&name);

    for (size_t i = 0; i < ARRAY_LEN(renamed); i++)
        if (str_equal(api, renamed[i].mindspore))
            return renamed[i].pytorch;
    if (str_equal(prefix, STR("MintFunctional")))
        return arena_concat(arena, STR("Functional."), name);
    bool has_moved = str_equal(prefix, STR("Functional")) && !str_contains(name, STR(" ")) &&
                     str_contains(str_from(moved_to_torch), arena_printf(arena, " %.*s ", STR_ARG(name)));
    return has_moved || str_equal(prefix, STR("Mint")) ? arena_concat(arena, STR("Torch."), name) : api;
}

struct str place_suffix(struct arena *arena, enum section section, struct str slot)
{
    if (section == SECTION_GRADIENTS)
        return arena_concat(arena, STR("."), slot);
    return arena_printf(arena, ".%.*s.%.*s", STR_ARG(section_name(section)), STR_ARG(slot));
}

bool label_split(struct str label, struct label_parts *parts)
{
    static const struct str directions[] = {STR_INIT("forward"), STR_INIT("backward"), STR_INIT("parameters_grad")};

    parts->library = str_pop_first(&label);
    struct str rest = label;
    for (str_pop_first(&rest); rest.len;) {
        parts->middle = str_slice(label, 0, label.len - rest.len - 1);
        parts->direction = str_skip(label, parts->middle.len);
        if (str_is_one_of(str_pop_first(&rest), directions, ARRAY_LEN(directions)))
            return true;
    }
    return false;
}

struct str label_join(struct arena *arena, const struct label_parts *parts)
{
    return arena_printf(arena, "%.*s.%.*s%.*s", STR_ARG(parts->library), STR_ARG(parts->middle),
                        STR_ARG(parts->direction));
}

/* Moves `rest` past its next "layers.<n>" and returns the digits. Empty if there is none. */
static struct str take_layer(struct str *rest)
{
    const struct str word = STR("layers.");
    struct str digits = {0};

    for (size_t at; !digits.len && (at = str_find(*rest, word)) != STR_NOT_FOUND;) {
        *rest = str_skip(*rest, at + word.len);
        digits = scan_digits(rest);
    }
    return digits;
}

static struct str after_last(struct str text, struct str mark)
{
    size_t at = str_find_last(text, mark);

    return at == STR_NOT_FOUND ? text : str_skip(text, at + mark.len);
}

struct module_name module_name_of(const struct callee *callee, enum module_nesting nesting)
{
    struct str rest = callee->label, path = callee->label, first_layer = {0};

    for (struct str layer; (layer = take_layer(&rest)).len;) {
        first_layer = first_layer.len ? first_layer : layer;
        path = str_starts_with(rest, STR(".")) ? str_skip(rest, 1) : path;
    }
    if (nesting == NESTED_BY_FSDP)
        path = after_last(callee->label, STR("_fsdp_wrapped_module."));
    if (nesting == NESTED_FOR_INFERENCE)
        scan_prefix(&path, STR("Module.model."));
    else
        path = after_last(path, STR("module.module."));
    str_pop_last(&path);
    if (str_contains(path, STR(".")))
        str_pop_first(&path);
    return (struct module_name){first_layer, path};
}

struct str value_name(struct arena *arena, struct str call_label, const struct value *value)
{
    struct str file = value_file(value);

    return value_is_named_by_file(value) ? str_slice(file, 0, MIN(file.len, str_find_last(file, STR("."))))
                                         : arena_concat(arena, call_label, value->place->suffix);
}

struct str value_saved_by(const struct value *value)
{
    size_t end = str_find_last(value_file(value), STR(".output"));

    return end == STR_NOT_FOUND ? STR("") : str_slice(value_file(value), 0, end);
}

/* Whether it holds ".output.". A search stops wherever its first letter occurs, and a name has far more dots than p's.
 */
bool name_counts_as_output(struct str name)
{
    for (size_t at; (at = str_find(name, STR("put."))) != STR_NOT_FOUND; name = str_skip(name, at + 1))
        if (str_ends_with(str_slice(name, 0, at), STR(".out")))
            return true;
    return false;
}

bool name_counts_as_fused(struct str name)
{
    return str_contains(name, STR("qkv")) || str_contains(name, STR("gate_up"));
}

/* DTYPE_UNKNOWN for one that PyTorch and MindSpore do not share. */
static enum dtype dtype_if_shared(struct str label)
{
    struct str in_torch = str_starts_with(label, STR("torch.")) ? str_skip(label, strlen("torch.")) : STR("");

    for (enum dtype dtype = 0; dtype < STORED_DTYPE_COUNT; dtype++) {
        const struct dtype_info *info = &dtypes[dtype];

        if (info->mindspore &&
            (str_equal(label, str_from(info->mindspore)) || str_equal(in_torch, str_from(info->name))))
            return dtype;
    }
    return DTYPE_UNKNOWN;
}

bool dtype_same(struct str a, struct str b)
{
    return str_equal(a, b) || (dtype_if_shared(a) != DTYPE_UNKNOWN && dtype_if_shared(a) == dtype_if_shared(b));
}

enum dtype_spelling dtype_spelling(const struct form *form)
{
    if (dtype_if_shared(form->dtype_label) == DTYPE_UNKNOWN)
        return SPELLED_OTHERWISE;
    return str_contains(form->dtype_label, STR(".")) ? SPELLED_AS_PYTORCH : SPELLED_AS_MINDSPORE;
}

struct str module_plain_path(struct arena *arena, struct str path)
{
    static const struct str wrappers[] = {STR_INIT("module"), STR_INIT("_orig_mod"), STR_INIT("_fsdp_wrapped_module"),
                                          STR_INIT("_checkpoint_wrapped_module"), STR_INIT("_forward_module")};
    char *plain = arena_alloc(arena, path.len + 1);
    size_t len = 0;

    if (str_equal(str_segment(path, 0), STR("0")) && str_equal(str_segment(path, 1), STR("module")))
        str_pop_first(&path); /* Megatron's list of chunks. */
    while (path.len) {
        struct str part = str_pop_first(&path);

        if (!len && str_equal(part, STR("base_model")) &&
            (!path.len || str_equal(str_segment(path, 0), STR("model")))) {
            str_pop_first(&path);
        } else if (!str_is_one_of(part, wrappers, ARRAY_LEN(wrappers))) {
            if (len)
                plain[len++] = '.';
            memcpy(plain + len, part.data, part.len);
            len += part.len;
        }
    }
    return (struct str){plain, len};
}

struct str module_plain_class(struct str name)
{
    return str_starts_with(name, STR("FSDP")) ? str_skip(name, strlen("FSDP")) : name;
}
