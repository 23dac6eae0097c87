#include "engine/diagnose/arguments.h"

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

/* A device, a backend, a dtype or a memory format. */
static bool says_how_to_store(struct str text)
{
    static const struct str starts[] = {STR_INIT("cpu"),  STR_INIT("cuda"), STR_INIT("npu"),   STR_INIT("meta"),
                                        STR_INIT("xpu"),  STR_INIT("mps"),  STR_INIT("torch"), STR_INIT("Ascend"),
                                        STR_INIT("hccl"), STR_INIT("nccl")};

    for (size_t i = 0; i < ARRAY_LEN(starts); i++)
        if (str_starts_with(text, starts[i]))
            return true;
    return dtype_named(text) != DTYPE_UNKNOWN;
}

static bool integers_differ(const struct call *call, const struct value_pair *value, struct argument_slack slack)
{
    enum { AXES_MAX = 8 };
    const struct place *place = value->target->place;
    double a = value->target->form->scalar.number, b = value->golden->form->scalar.number;

    if (MIN(a, b) < 0 && MAX(a, b) >= 0 && fabs(a - b) == call->values->form->shape.dims)
        return false; /* dim=-1 against dim=3. */
    if (MAX(a, b) > AXES_MAX)
        return !slack.may_have_flipped;
    return !(slack.has_flipped && place->key == KEY_INPUT_ARGS && place->depth > 1);
}

static bool is_number(const struct scalar *scalar)
{
    return scalar->kind == SCALAR_FLOAT || scalar->kind == SCALAR_INTEGER;
}

/* Of a few decimal digits, as people write constants. */
static bool is_short(double number)
{
    double digits = number * pow(10, 6 - floor(log10(fabs(number))));

    return fabs(digits - round(digits)) < 1e-6;
}

/* A number that was taken from a tensor carries its noise, and fits a float. */
static bool are_constants(double a, double b)
{
    return is_short(a) && is_short(b) && ((float)a != a || (float)b != b);
}

static bool differs(const struct call *call, const struct value_pair *value, struct argument_slack slack)
{
    const struct scalar *t = &value->target->form->scalar, *g = &value->golden->form->scalar;
    double a = t->number, b = g->number;

    if (scalar_equal(t, g) || str_is_one_of(value->target->place->name, harmless_names, ARRAY_LEN(harmless_names)))
        return false;
    if (t->kind == SCALAR_INTEGER && g->kind == SCALAR_INTEGER)
        return integers_differ(call, value, slack);
    if (is_number(t) && is_number(g))
        return a != b && !(fabs(a - b) <= (are_constants(a, b) ? 1e-12 : slack.relative) * MIN(fabs(a), fabs(b))) &&
               !follows_dtype(a, b);
    if (t->kind == SCALAR_TEXT && g->kind == SCALAR_TEXT)
        return !says_how_to_store(t->text) || !says_how_to_store(g->text);
    return t->kind == SCALAR_BOOL && g->kind == SCALAR_BOOL;
}

/* With a rate of zero or outside training, the other arguments of a dropout do not matter. */
static bool drops_nothing(const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        bool is_training = value_is_argument(value, (struct op_argument){2, "training"}) ||
                           value_is_argument(value, (struct op_argument){2, "train"});

        if (value->form->kind == VALUE_SCALAR && value->form->scalar.number == 0 &&
            (is_training || is_number(&value->form->scalar)))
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

const struct value_pair *call_differing_argument(const struct flow *flow, const struct call_pair *pair,
                                                 struct argument_slack slack)
{
    const struct value_pair *values = flow->trace->values + pair->first_value;
    const struct op *op = flow_op(flow, pair - flow->trace->calls);

    if (call_is_module(pair->target) || pair->target->phase != PHASE_FORWARD)
        return NULL;
    for (const struct value_pair *value = values; value < values + pair->value_count; value++) {
        if (value->target->form->kind != VALUE_SCALAR || !value->golden || value->is_output ||
            value->golden->form->kind != VALUE_SCALAR || value->healthy_error > 0 ||
            !differs(pair->target, value, slack))
            continue;
        /* Two spellings of an API order their arguments differently, a call on another tensor may be another step,
         * and a flag may stand for a mask. */
        if ((pair->is_rewritten && (!str_equal(pair->target->callee->label, pair->golden->callee->label) ||
                                    !call_floats(flow->trace, pair, false, 0) ||
                                    (values->golden && values->target->form->count != values->golden->form->count))) ||
            tensor_count_of(pair->target) != tensor_count_of(pair->golden) ||
            (op_has(op, OP_DROPOUT) && drops_nothing(pair->target) && drops_nothing(pair->golden)))
            return NULL;
        return value;
    }
    return NULL;
}
