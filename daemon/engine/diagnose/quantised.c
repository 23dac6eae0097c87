#include "engine/diagnose/quantised.h"

static const struct value *matrix_of(const struct call *module)
{
    for (const struct value *value = module->values; value < module->values + module->value_count; value++)
        if (value->place->section == SECTION_PARAMETERS && value->form->shape.dims > 1)
            return value;
    return NULL;
}

/* A module is listed right after its last call. */
static bool follows(const struct dump *dump, const struct call *module, unsigned traits)
{
    return module > dump->calls && call_has(module - 1, traits);
}

/* 0 unless `own` is quantised and `other` is not. PyTorch's own quantised layers list no weight, and call nothing that
 * is recorded. */
static float noise_against(const struct dump *dump, const struct call *own, const struct dump *other_dump,
                           const struct call *other)
{
    const struct value *ours = matrix_of(own), *theirs = matrix_of(other);
    unsigned roles = own->callee->roles & ~other->callee->roles;

    if (!theirs || dtypes[theirs->form->dtype].size < 2)
        return 0;
    bool is_narrow = ours && dtypes[ours->form->dtype].size < 2;
    if (roles & CALLEE_4_BITS || (is_narrow && ours->form->count < theirs->form->count))
        return method.quantised_4_bits;
    bool is_packed = !ours && op_has(own->callee->class_op, OP_PRODUCT) && !follows(dump, own, OP_PRODUCT | OP_ADDS) &&
                     follows(other_dump, other, OP_PRODUCT);
    return roles & CALLEE_8_BITS || is_narrow || is_packed ? method.quantised_8_bits : 0;
}

static void grant(struct trace *trace, const struct call_pair *pair, float noise)
{
    for (struct value_pair *value = trace->values + pair->first_value; value < call_end(trace, pair); value++)
        if (value->content == CONTENT_FLOATS && (value->is_output || value->target->form->shape.dims == 2))
            value->healthy_error = MAX(value->healthy_error, noise);
}

void trace_allow_for_quantisation(struct trace *trace)
{
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call_pair *pair = &trace->calls[i];
        const struct call_pair *module = pair->target->phase == PHASE_FORWARD ? pair : call_caller(trace, pair);

        if (!call_is_module(pair->target) || !module->golden)
            continue;
        float noise = MAX(noise_against(trace->target, module->target, trace->golden, module->golden),
                          noise_against(trace->golden, module->golden, trace->target, module->target));
        for (uint32_t end = i + 1; noise > 0 && end && (end > i || trace->calls[end - 1].parent == i); end--)
            grant(trace, &trace->calls[end - 1], noise);
        trace->quantised_noise = MAX(trace->quantised_noise, noise);
    }
}
