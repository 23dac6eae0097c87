#include "engine/infer/garbage.h"

#include <ctype.h>

#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/leaf.h"

enum condition {
    ALWAYS,
    IN_PLACE,      /* The API of the same name without a final underscore reads the operand. */
    BETA_IS_0,     /* The operand is scaled by `beta`, and at 0 not even a NaN in it counts. */
    TAKES_BUFFER,  /* Outside Mint, MindSpore's collectives of these names return a new tensor instead. */
    IS_OVERWRITTEN /* The root sends the tensor that the other ranks receive into. */
};

/* The operands that APIs do not read. Names are in lower case without underscores, which serves every framework. */
static const struct unread_operand {
    const char *apis, *position, *keyword;
    enum condition condition;
} unread_operands[] =
    {
        {"setitem fill resize newzeros newones newfull newtensor newempty newemptystrided", "0", NULL, ALWAYS},
        {"emptylike zeroslike oneslike fulllike randlike randnlike randintlike", "0", "input", ALWAYS},
        {"typeas", "1", "other", ALWAYS},
        {"copy zero foreachcopy foreachzero bernoulli exponential normal random uniform", "0", NULL, IN_PLACE},
        {"addmm addbmm baddbmm addmv addr", "0", "input", BETA_IS_0},
        {NULL, NULL, NULL, ALWAYS},
},
  receiving_buffers[] = {
      {"recv irecv scatter", "0", "tensor", ALWAYS},
      {"broadcast", "0", "tensor", IS_OVERWRITTEN},
      {"gather", "1", "gather_list", ALWAYS},
      {"allgather", "0", "tensor_list", TAKES_BUFFER},
      {"allgatherintotensor allgatherbase", "0", "output_tensor", TAKES_BUFFER},
      {"reducescatter reducescattertensor reducescatterbase alltoallsingle", "0", "output", TAKES_BUFFER},
      {"alltoall", "0", "output_tensor_list", TAKES_BUFFER},
      {NULL, NULL, NULL, ALWAYS},
};

static bool is_listed(struct str api, const char *apis)
{
    char plain[32];
    size_t len = 0;

    for (size_t i = 0; i < api.len && len < sizeof plain; i++)
        if (api.data[i] != '_')
            plain[len++] = (char)tolower((unsigned char)api.data[i]);
    for (size_t size; *apis; apis += size + (apis[size] == ' ')) {
        size = strcspn(apis, " ");
        if (size == len && memcmp(apis, plain, len) == 0)
            return true;
    }
    return false;
}

/* Whether the value is the argument of this position or keyword, or lies inside it. */
static bool is_argument(const struct value *value, const char *name)
{
    return name && value->place->section == SECTION_INPUT &&
           str_equal(str_segment(value->place->suffix, 2), str_from(name));
}

/* A collective's outputs repeat its arguments, as they are afterwards. */
static const struct value *counterpart(const struct call *call, const struct value *value)
{
    size_t half = call->value_count / 2;
    bool is_output = value->place->section == SECTION_OUTPUT;

    for (size_t i = 0; i < half; i++)
        if (call->values[i + (is_output ? half : 0)].place == value->place)
            return &call->values[i + (is_output ? 0 : half)];
    return NULL;
}

static bool has_changed(const struct value *before, const struct value *after)
{
    for (size_t i = 0; i < STAT_COUNT; i++)
        if (!pyval_same_text(LEAF_STATISTIC(before, i), LEAF_STATISTIC(after, i)))
            return true;
    return !str_equal(value_checksum(before), value_checksum(after));
}

static bool meets_condition(const struct unread_operand *row, struct str api, const struct call *call,
                            const struct value *value)
{
    const struct value *other;

    switch (row->condition) {
    case IN_PLACE:
        return str_ends_with(api, STR("_"));
    case BETA_IS_0:
        for (other = call->values; other < call->values + call->value_count; other++)
            if (is_argument(other, "beta"))
                return other->stats[STAT_MAX] == 0;
        return false;
    case TAKES_BUFFER:
        return !str_starts_with(value->form->type_label, STR("mindspore")) || str_starts_with(call->label, STR("Mint"));
    case IS_OVERWRITTEN:
        other = counterpart(call, value);
        return other && other->place->section == SECTION_OUTPUT && has_changed(value, other);
    default:
        return true;
    }
}

/* Some dumpers record a batch before its receives have ended, and then the outputs still hold the buffers. */
static bool awaits_arrival(const struct call *call, const struct value *value)
{
    const struct value *before = value->place->section == SECTION_OUTPUT ? counterpart(call, value) : NULL;

    return value->place->section == SECTION_INPUT ||
           (before && before->place->section == SECTION_INPUT && !has_changed(before, value));
}

enum garbage value_garbage(const struct call *call, const struct value *value)
{
    struct p2p_op transfer;

    if (!call || call->phase != PHASE_FORWARD || call_is_module(call) || value->form->kind != VALUE_TENSOR)
        return GARBAGE_NO;
    struct str stem = call->callee->label, api = str_pop_last(&stem);
    if (p2p_op_read(&value->form->leaf->p2p, &transfer))
        return !transfer.sends && awaits_arrival(call, value) ? GARBAGE_IGNORED : GARBAGE_NO;
    /* FSDP cuts a rank's part out of a flat buffer before it fills that. */
    if (is_listed(api, "narrow") && !(value->form->shape.dims >= 2))
        return GARBAGE_PASSED_ON;
    if (value->place->section == SECTION_OUTPUT)
        return api_returns_uninitialised_memory(api) ? GARBAGE_IGNORED
               : is_listed(api, "resize")            ? GARBAGE_PASSED_ON
                                                     : GARBAGE_NO;
    for (const struct unread_operand *row = name_is_distributed(call->label) ? receiving_buffers : unread_operands;
         row->apis; row++) {
        if ((is_argument(value, row->position) || is_argument(value, row->keyword)) && is_listed(api, row->apis))
            return meets_condition(row, api, call, value) ? GARBAGE_IGNORED : GARBAGE_NO;
    }
    return is_argument(value, "out") ? GARBAGE_IGNORED : GARBAGE_NO;
}
