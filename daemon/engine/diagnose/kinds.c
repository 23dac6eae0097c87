#include "engine/diagnose/kinds.h"

#include <fnmatch.h>

#include "engine/comm/log.h"
#include "engine/formats/msprobe/labels.h"

enum { WORD_MAX = 96 };

/* Patterns for a word in lower case without underscores, so that one serves PyTorch, MindSpore and vendors'
 * kernels. The first row that fits wins. */
static const struct {
    enum kind kind;
    const char *patterns;
} rows[] = {
    {KIND_UNINITIALISED, "empty* newempty* resize*"},
    {KIND_OVERWRITE, "setitem"},
    {KIND_ATTENTION, "*attention* *attn*"},
    {KIND_DROPOUT, "*dropout*"},
    {KIND_RANDOM, "rand* bernoulli multinomial normal uniform exponential poisson gumbelsoftmax"},
    {KIND_TEST, "isnan isinf isfinite isneginf isposinf isfloatingpoint numel size"},
    {KIND_LOSS, "*crossentropy* *logsoftmax* logsumexp kldiv"},
    {KIND_KINKED, "*relu *relu6 abs absolute clamp* clip hard* threshold maximum minimum amax amin *maxpool* l1loss "
                  "*shrink *margin*loss gridsample* selu"},
    {KIND_SPREAD, "var std varmean stdmean mseloss smoothl1loss huberloss cdist pdist pairwisedistance dist diff"},
    {KIND_SOFTMAX, "*softmax* softmin"},
    {KIND_NORMALISE, "*layernorm* *batchnorm* *groupnorm* *instancenorm* *rmsnorm* normalize localresponsenorm"},
    {KIND_ADD_PRODUCT, "addmm addbmm baddbmm addmv"},
    {KIND_PRODUCT, "linear dense *matmul* mm bmm mv dot vdot inner einsum tensordot bilinear cosinesimilarity"},
    {KIND_CONVOLUTION, "conv?d convtranspose?d convolution conv?dtranspose"},
    {KIND_RECURRENT, "lstm* gru* rnn* *scan*"},
    {KIND_ADD, "add sub subtract lerp indexadd scatteradd foreachadd foreachsub"},
    {KIND_MULTIPLY, "mul muls multiply outer"},
    {KIND_STEPPED, "sign sgn round floor ceil trunc frac floordiv floordivide fmod mod remainder heaviside *addcdiv "
                   "*quant* *adam* angle atan2"},
    {KIND_DIVIDE, "div truediv divide truedivide realdiv reciprocal"},
    {KIND_POWER, "pow square floatpower"},
    {KIND_ROOT, "sqrt rsqrt foreachsqrt"},
    {KIND_GATHER, "embedding embeddingbag indexselect gather take takealongdim getitem repeatinterleave"},
    {KIND_SUM, "sum nansum reducesum cumsum trace"},
    {KIND_MEAN, "mean nanmean reducemean *avgpool*"},
    {KIND_EXP, "exp exp2 expm1 sinh cosh cumprod prod"},
    {KIND_LOG, "log log2 log10 log1p logit"},
    {KIND_PERIODIC, "sin cos tan polar"},
    {KIND_SATURATING, "tanh sigmoid erf softsign expit"},
    {KIND_SMOOTH, "*gelu* silu swish mish elu celu softplus logsigmoid *glu"},
    {KIND_SELECT, "*topk* sort argsort argmax argmin max min median kthvalue mode"},
    {KIND_SOLVE, "*inv inverse *solve* *cholesky* *svd* *eig* qr linalgqr *det lstsq ctcloss"},
};

struct str op_api(const struct call *call)
{
    struct str stem = call->callee->label;

    if (call->phase == PHASE_DEBUG || call->phase == PHASE_OTHER)
        return call->callee->label.len ? call->callee->label : call->label;
    return call_is_module(call) ? str_pop_last(&stem) : call->callee->label;
}

struct str op_word(const struct call *call)
{
    static const struct str operators[] = {STR_INIT("add"), STR_INIT("sub"),      STR_INIT("mul"),    STR_INIT("div"),
                                           STR_INIT("pow"), STR_INIT("truediv"),  STR_INIT("matmul"), STR_INIT("mod"),
                                           STR_INIT("and"), STR_INIT("floordiv"), STR_INIT("or")};
    struct str api = op_api(call), word = str_pop_last(&api);

    while (word.len && word.data[0] == '_')
        word = str_skip(word, 1);
    while (word.len && word.data[word.len - 1] == '_')
        word.len--;
    if (word.len && (word.data[0] == 'i' || word.data[0] == 'r') &&
        str_is_one_of(str_skip(word, 1), operators, ARRAY_LEN(operators)))
        word = str_skip(word, 1);
    return str_equal(word, STR("truediv")) ? STR("div") : word;
}

static bool fits(const char *patterns, const char *word)
{
    char pattern[WORD_MAX];

    while (*patterns) {
        size_t len = strcspn(patterns, " ");

        memcpy(pattern, patterns, len);
        pattern[len] = '\0';
        if (fnmatch(pattern, word, FNM_CASEFOLD) == 0)
            return true;
        patterns += len + (patterns[len] == ' ');
    }
    return false;
}

static enum kind look_up(const struct call *call)
{
    struct str word = op_word(call);
    char plain[WORD_MAX];
    size_t len = 0;

    if (name_communicates(call->label))
        return KIND_COMMUNICATE;
    /* A module is called Quantised for what is somewhere in it. */
    if (call_is_module(call) && str_contains(word, STR("uant")))
        return KIND_MODULE;
    if (str_starts_with(word, STR("npu_")))
        word = str_skip(word, 4);
    for (size_t i = 0; i < word.len && len + 1 < sizeof plain; i++)
        if (word.data[i] != '_')
            plain[len++] = word.data[i];
    plain[len] = '\0';
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        if (fits(rows[i].patterns, plain))
            return rows[i].kind;
    return call_is_module(call) ? KIND_MODULE : KIND_PLAIN;
}

enum kind op_kind_of(struct map *known, const struct call *call, bool by_class)
{
    bool added;

    if (call_is_module(call) && !by_class)
        return KIND_MODULE;
    struct map_entry *entry = map_put(known, op_api(call), &added);
    if (added)
        entry->number = look_up(call);
    return (enum kind)entry->number;
}
