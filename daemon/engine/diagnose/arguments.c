#include "engine/diagnose/arguments.h"

#include "engine/formats/msprobe/leaf.h"

/* They choose how a result is computed or stored, not what it is. */
static const struct str harmless_names[] = {
    STR_INIT("inplace"), STR_INIT("async_op"),      STR_INIT("non_blocking"), STR_INIT("device"),
    STR_INIT("dtype"),   STR_INIT("requires_grad"), STR_INIT("pin_memory"),   STR_INIT("copy"),
    STR_INIT("foreach"), STR_INIT("fused"),         STR_INIT("sorted"),       STR_INIT("stable"),
    STR_INIT("group"),   STR_INIT("tag"),           STR_INIT("enable_gqa"),   STR_INIT("_stacklevel"),
    STR_INIT("keepdim"), STR_INIT("need_weights"),  STR_INIT("sparse"),       STR_INIT("deterministic"),
};

/* The eps, tiny and max of finfo follow the dtype, and huge numbers are all masks. */
static bool follows_dtype(double a, double b)
{
    static const double limits[] = {0x1p-7, 0x1p-10, 0x1p-23, 0x1p-52, 0x1p-14, 0x1p-126, 0x1p-1022};
    size_t hits = 0;

    for (size_t i = 0; i < ARRAY_LEN(limits); i++)
        hits += (fabs(a) == limits[i]) + (fabs(b) == limits[i]);
    return hits == 2 || (a <= -1e4 && b <= -1e4) || (a >= 6e4 && b >= 6e4 && MAX(a, b) > 1e30);
}

static bool names_a_device(struct str text)
{
    static const struct str devices[] = {STR_INIT("cpu"),    STR_INIT("cuda"), STR_INIT("npu"),
                                         STR_INIT("xpu"),    STR_INIT("mps"),  STR_INIT("torch."),
                                         STR_INIT("Ascend"), STR_INIT("hccl"), STR_INIT("nccl")};

    for (size_t i = 0; i < ARRAY_LEN(devices); i++)
        if (str_starts_with(text, devices[i]))
            return true;
    return false;
}

/* dim=-1 against dim=3. */
static bool same_axis(const struct call_pair *call, int64_t a, int64_t b)
{
    const struct pyval *shape = value_shape(call->target->values);

    return MIN(a, b) < 0 && MAX(a, b) >= 0 && MIN(a, b) + (int64_t)shape->count == MAX(a, b);
}

static bool counts_vary(const struct value_pair *value, int64_t larger, struct argument_slack slack)
{
    enum { AXES_MAX = 8 };
    struct str suffix = value->target->place->suffix;

    if (larger > AXES_MAX)
        return slack.may_have_flipped;
    return slack.has_flipped && value->target->place->key == KEY_INPUT_ARGS && str_segment_count(suffix) > 3;
}

static bool differs(const struct call_pair *call, const struct value_pair *value, struct argument_slack slack)
{
    const struct pyval *t = value_content(value->target), *g = value_content(value->golden);
    struct str suffix = value->target->place->suffix;
    double a, b;

    if (!t || !g || pyval_equal(t, g) || str_contains(value->target->form->type_label, STR("dtype")) ||
        str_contains(value->target->form->type_label, STR("device")) ||
        str_is_one_of(str_pop_last(&suffix), harmless_names, ARRAY_LEN(harmless_names)))
        return false;
    if (t->kind == PY_INT && g->kind == PY_INT)
        return !same_axis(call, t->integer, g->integer) && !counts_vary(value, MAX(t->integer, g->integer), slack);
    if (pyval_number(t, &a) && pyval_number(g, &b))
        return !(fabs(a - b) <= slack.relative * MIN(fabs(a), fabs(b))) && !follows_dtype(a, b);
    if (t->kind == PY_STR && g->kind == PY_STR)
        return !names_a_device(pyval_str(t)) || !names_a_device(pyval_str(g));
    return t->kind == PY_BOOL && g->kind == PY_BOOL;
}

/* With a rate of zero or outside training, the other arguments do not matter. */
static bool drops_nothing(const struct call *call)
{
    for (size_t i = 0; i < call->value_count; i++) {
        const struct value *value = &call->values[i];
        const struct pyval *content = value->form->kind == VALUE_SCALAR ? value_content(value) : NULL;
        bool is_training =
            str_ends_with(value->place->suffix, STR(".2")) || str_contains(value->place->suffix, STR(".train"));
        double rate;

        if (content &&
            (content->kind == PY_BOOL ? is_training && !content->integer : pyval_number(content, &rate) && rate == 0))
            return true;
    }
    return false;
}

static size_t tensor_count_of(const struct call *call)
{
    size_t count = 0;

    for (size_t i = 0; i < call->value_count; i++)
        count += call->values[i].form->kind == VALUE_TENSOR;
    return count;
}

const struct value_pair *call_differing_argument(const struct flow *flow, const struct call_pair *call,
                                                 struct argument_slack slack)
{
    const struct value_pair *values = flow->trace->values + call->first_value;
    const struct op *op = flow_op(flow, call - flow->trace->calls);

    if (call_is_module(call->target) || call->target->phase != PHASE_FORWARD)
        return NULL;
    for (const struct value_pair *value = values; value < values + call->value_count; value++) {
        if (value->target->form->kind != VALUE_SCALAR || !value->golden || value_is_output(value) ||
            value->golden->form->kind != VALUE_SCALAR || value->healthy_error > 0 || !differs(call, value, slack))
            continue;
        /* Two spellings of an API order their arguments differently, a call on another tensor may be another step,
         * and a flag may stand for a mask. */
        if ((call->is_rewritten &&
             (!str_equal(call->target->callee->label, call->golden->callee->label) || values->gap == GAP_COUNT)) ||
            tensor_count_of(call->target) != tensor_count_of(call->golden) ||
            (op_has(op, OP_DROPOUT) && drops_nothing(call->target) && drops_nothing(call->golden)))
            return NULL;
        return value;
    }
    return NULL;
}
