#include "engine/infer/garbage.h"

#include "engine/model/recording.h"

/* A collective's outputs repeat its arguments, as they are afterwards. This gives the other of the two, or NULL. */
static const struct value *counterpart(const struct call *call, const struct value *value)
{
    size_t half = call->value_count / 2, at = ((uintptr_t)value - (uintptr_t)call->values) / sizeof *value;

    if (at >= call->value_count) /* It stands in the place of one of the call's own. */
        for (at = 0; at < call->value_count && call->values[at].place != value->place;)
            at++;
    const struct value *other = at < half ? &call->values[at + half] : at < 2 * half ? &call->values[at - half] : NULL;
    return other && other->place->section != value->place->section ? other : NULL;
}

static bool is_unchanged(const struct value *a, const struct value *b)
{
    return value_same_statistics(a, b) && str_equal(value_checksum(a), value_checksum(b));
}

static bool is_unread(const struct call *call, const struct value *value)
{
    const struct value *other, *end = call->values + call->value_count;

    switch (call->callee->op->unread_when) {
    case UNREAD_IN_PLACE:
        return call->callee->is_in_place;
    case UNREAD_IF_BETA_0:
        for (other = call->values; value->place->depth == 1 && other < end; other++)
            if (value_is_argument(other, (struct op_argument){BY_KEYWORD_ONLY, "beta"}))
                return other->max == 0;
        return false;
    case UNREAD_IF_BUFFER:
        for (other = call->values; value->place->depth == 1 && other < end; other++)
            if (other->form->kind == VALUE_TENSOR && other->place->section == SECTION_INPUT &&
                !value_is_argument(other, call->callee->op->unread))
                return true;
        return value->place->depth > 1;
    case UNREAD_IF_REPLACED:
        other = counterpart(call, value);
        return other && !is_unchanged(value, other);
    default:
        return true;
    }
}

bool value_is_received(const struct call *call, const struct value *value)
{
    return value->form->batch_role == TRANSFER_RECEIVES || call->callee->op->exchange == EXCHANGE_RECEIVE;
}

/* Some dumpers record a batch before its receives have ended, and then the outputs still hold the buffers. */
static bool awaits_arrival(const struct call *call, const struct value *value)
{
    const struct value *before = value->place->section == SECTION_OUTPUT ? counterpart(call, value) : NULL;

    return value->place->section == SECTION_INPUT || (before && is_unchanged(before, value));
}

/* A recording has no value for a buffer that an op only fills, and its backward calls are ops like any other. */
static enum garbage recorded_garbage(const struct call *call, const struct value *value)
{
    if (call_has(call, OP_UNINITIALISED))
        return GARBAGE_IGNORED;
    if (call->callee->op->unread_when == UNREAD_IF_BETA_0 && value_is_argument(value, call->callee->op->unread) &&
        is_unread(call, value))
        return GARBAGE_IGNORED;
    return call_has(call, OP_RESIZES) || (call_has(call, OP_MOVES) && value_tensor(value)->may_be_unwritten)
               ? GARBAGE_PASSED_ON
               : GARBAGE_NO;
}

enum garbage value_garbage(const struct call *call, const struct value *value)
{
    if (call && call->is_dry_run)
        return GARBAGE_IGNORED;
    if (call && value_tensor(value))
        return recorded_garbage(call, value);
    if (!call || call->phase != PHASE_FORWARD || call_is_module(call) || value->form->kind != VALUE_TENSOR)
        return GARBAGE_NO;
    if (value->form->batch_role)
        return value_is_received(call, value) && awaits_arrival(call, value) ? GARBAGE_IGNORED : GARBAGE_NO;
    /* FSDP cuts a rank's part out of a flat buffer before it fills that. */
    if (call_has(call, OP_CUTS) && value->form->shape.dims < 2)
        return GARBAGE_PASSED_ON;
    if (value->place->section == SECTION_OUTPUT)
        return call_has(call, OP_UNINITIALISED) ? GARBAGE_IGNORED
               : call_has(call, OP_RESIZES)     ? GARBAGE_PASSED_ON
                                                : GARBAGE_NO;
    if (value_is_argument(value, call->callee->op->unread))
        return is_unread(call, value) ? GARBAGE_IGNORED : GARBAGE_NO;
    return value_is_argument(value, (struct op_argument){BY_KEYWORD_ONLY, "out"}) ? GARBAGE_IGNORED : GARBAGE_NO;
}
