#include "engine/pair/mapping/api_names.h"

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
