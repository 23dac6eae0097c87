#include "engine/overflow/recorded_scan.h"

#include "engine/model/recording.h"

enum { MINUS_INFINITY = 1, PLUS_INFINITY = 2 };

/* What is known of one tensor. The indexes are those of tensors. */
struct nonfinite_spread {
    uint32_t origin;     /* NO_INDEX if it is finite. */
    uint32_t unmeasured; /* If it has no statistics: the result, such as a collective's, that it is a view of. */
    uint8_t mask_signs;  /* Those of its infinities, if it is a mask. */
    bool is_read;
    bool is_dry; /* It is not finite because of a dry run. */
    /* Of an origin: */
    bool is_blamed, reaches_an_end;
    const struct value *shown; /* The first tensor that shows its value. */
};

struct tracer {
    const struct dump *dump;
    const struct recording *recording;
    struct nonfinite_spread *spreads;
};

static unsigned signs_of(const struct value *value)
{
    return (value->min == -INFINITY ? MINUS_INFINITY : 0) | (value->max == INFINITY ? PLUS_INFINITY : 0);
}

/* Of a value that is a tensor. */
static struct nonfinite_spread *spread_of(const struct tracer *tracer, const struct value *value)
{
    return &tracer->spreads[value_tensor(value) - tracer->recording->tensors];
}

static uint32_t origin_of(const struct tracer *tracer, const struct value *value)
{
    return value_tensor(value) ? spread_of(tracer, value)->origin : NO_INDEX;
}

/* By call: the infinities among the numbers that it is given, as masked_fill is. */
static const uint8_t *find_asked_signs(struct arena *arena, const struct dump *dump)
{
    uint8_t *signs = ARENA_ARRAY(arena, uint8_t, dump->call_count);

    for (size_t i = 0; i < dump->call_count; i++)
        for (size_t k = 0; k < dump->calls[i].value_count; k++)
            if (dump->calls[i].values[k].form->scalar.kind == SCALAR_FLOAT)
                signs[i] |= signs_of(&dump->calls[i].values[k]);
    return signs;
}

/* What a tensor's sources hand on to it. Each is a tensor or NO_INDEX. */
struct inheritance {
    uint32_t fault, mask, unmeasured;
    unsigned mask_signs;
    bool is_dry;
};

static struct inheritance inherit(const struct tracer *tracer, const struct recorded_tensor *tensor)
{
    struct inheritance got = {NO_INDEX, NO_INDEX, NO_INDEX, 0, false};

    for (size_t i = 0; i < tensor->source_count; i++) {
        struct nonfinite_spread *source = &tracer->spreads[tensor->sources[i]];

        source->is_read = true;
        got.is_dry |= source->is_dry;
        got.mask_signs |= source->mask_signs;
        got.unmeasured = source->unmeasured == NO_INDEX ? got.unmeasured : source->unmeasured;
        if (source->mask_signs)
            got.mask = MIN(got.mask, source->origin);
        else if (source->origin != NO_INDEX &&
                 (got.fault == NO_INDEX || tracer->recording->tensors[got.fault].is_unseen))
            got.fault = source->origin; /* What a buffer held before is the least likely cause. */
    }
    return got;
}

static void find_origin(const struct tracer *tracer, uint32_t index, const uint8_t *asked_signs)
{
    const struct recorded_tensor *tensor = &tracer->recording->tensors[index];
    struct inheritance got = inherit(tracer, tensor);
    struct nonfinite_spread *spread = &tracer->spreads[index];
    enum finiteness finiteness = value_finiteness(&tensor->value);
    uint32_t own = got.unmeasured == NO_INDEX ? index : got.unmeasured;

    *spread = (struct nonfinite_spread){NO_INDEX, .unmeasured = NO_INDEX};
    if (!tensor_is_measured(tensor))
        *spread = (struct nonfinite_spread){got.fault, .unmeasured = own};
    spread->is_dry =
        finiteness != ALL_FINITE && ((got.is_dry && got.fault == NO_INDEX) ||
                                     (tensor->call != NO_INDEX && tracer->dump->calls[tensor->call].is_dry_run));
    if (finiteness == ALL_FINITE || spread->is_dry)
        return;
    /* A mask may also have been made before the step, or on another rank. */
    bool is_given = own != index || (tensor->call == NO_INDEX && !tensor->source_count);
    unsigned allowed =
        got.mask_signs | (is_given ? MINUS_INFINITY : 0) | (tensor->call == NO_INDEX ? 0 : asked_signs[tensor->call]);
    if (got.fault == NO_INDEX && finiteness != SOME_NAN && !(signs_of(&tensor->value) & ~allowed))
        spread->mask_signs = signs_of(&tensor->value);
    spread->origin = got.fault != NO_INDEX ? got.fault : spread->mask_signs && got.mask != NO_INDEX ? got.mask : own;
    if (!tracer->spreads[spread->origin].shown)
        tracer->spreads[spread->origin].shown = &tensor->value;
}

static void reach_end(const struct tracer *tracer, const struct nonfinite_spread *spread, bool may_be_mask)
{
    if (spread->origin != NO_INDEX && !(may_be_mask && spread->mask_signs))
        tracer->spreads[spread->origin].reaches_an_end = true;
}

/* The ends are the losses, the parameters, what is sent, and the results at the top that no op reads. */
static void find_ends(const struct tracer *tracer)
{
    const struct recording *recording = tracer->recording;

    for (size_t i = 0; i < recording->loss_count; i++)
        reach_end(tracer, &tracer->spreads[recording->losses[i]], false);
    for (size_t i = 0; i < tracer->dump->call_count; i++) {
        const struct call *call = &tracer->dump->calls[i];
        const struct recorded_call *recorded = &recording->calls[i];

        for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
            if (!value_tensor(value))
                continue;
            const struct nonfinite_spread *spread = spread_of(tracer, value);
            bool is_result = value->place->section == SECTION_OUTPUT && recorded->parent == NO_INDEX &&
                             (call_is_module(call) || (!spread->is_read && !value_tensor(value)->may_be_unwritten));

            if (recorded->is_parameter || is_result || (call->comm && value->place->section == SECTION_INPUT))
                reach_end(tracer, spread, !recorded->is_parameter);
        }
    }
}

/* A buffer that is filled later, and a mask, are no faults unless they reach an end. */
static bool is_fault(const struct tracer *tracer, uint32_t origin)
{
    const struct nonfinite_spread *spread = &tracer->spreads[origin];

    return spread->shown && (spread->reaches_an_end || !(tracer->recording->tensors[origin].may_be_unwritten ||
                                                         spread_of(tracer, spread->shown)->mask_signs));
}

/* By call: the origin that it made, or that it is the first to hold if no call made it. Else NO_INDEX. */
static const uint32_t *blame_calls(struct arena *arena, const struct tracer *tracer)
{
    const struct dump *dump = tracer->dump;
    uint32_t *origins =
        memset(arena_alloc(arena, dump->call_count * sizeof *origins), 0xff, dump->call_count * sizeof *origins);

    for (uint32_t i = 0; i < dump->call_count; i++) {
        for (size_t k = 0; !dump->calls[i].is_dry_run && k < dump->calls[i].value_count; k++) {
            uint32_t origin = origin_of(tracer, &dump->calls[i].values[k]);

            if (origin == NO_INDEX || tracer->spreads[origin].is_blamed || !is_fault(tracer, origin))
                continue;
            uint32_t maker = tracer->recording->tensors[origin].call, *blamed = &origins[maker == NO_INDEX ? i : maker];
            tracer->spreads[origin].is_blamed = true;
            if (*blamed == NO_INDEX || !tracer->spreads[*blamed].reaches_an_end)
                *blamed = origin;
        }
    }
    return origins;
}

static struct suspect describe(const struct tracer *tracer, uint32_t index, uint32_t origin,
                               struct comm_position position)
{
    const struct call *call = &tracer->dump->calls[index];
    const struct recorded_tensor *tensor = &tracer->recording->tensors[origin];
    const struct value *value = call->values, *end = value + call->value_count;
    struct buffer fault = {0};

    while (value < end && origin_of(tracer, value) != origin)
        value++;
    buffer_add(&fault, value < end ? place_text(value->place) : STR("its result"));
    overflow_add_extremes(&fault, value < end ? value : tracer->spreads[origin].shown);
    buffer_add(&fault, tensor->call == NO_INDEX ? STR(", and no recorded call made it")
                       : tensor->is_unseen
                           ? STR(": a kernel outside the dispatcher wrote that, or nothing filled the buffer")
                           : STR(", while the inputs are finite or masks"));
    return (struct suspect){xstrdup_str(call->label), buffer_release(&fault), .index = index, .position = position};
}

static void count_call(struct overflow_scan *scan, const struct tracer *tracer, const struct call *call, bool is_blamed)
{
    bool holds_fault = is_blamed;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        scan->has_statistics |= value_tensor(value) != NULL;
        scan->has_masks |= value_tensor(value) && spread_of(tracer, value)->mask_signs;
        holds_fault |=
            !call->is_dry_run && origin_of(tracer, value) != NO_INDEX && is_fault(tracer, origin_of(tracer, value));
    }
    ++*(holds_fault ? &scan->nonfinite_count : &scan->finite_count);
}

struct overflow_scan overflow_scan_recording(struct origin_search *search, const struct unit *unit,
                                             const struct dump *dump)
{
    struct arena arena = {0};
    const struct tracer tracer = {dump, dump->recording,
                                  ARENA_ARRAY(&arena, struct nonfinite_spread, dump->recording->tensor_count)};
    const uint8_t *asked_signs = find_asked_signs(&arena, dump);
    struct suspect *suspect = &search->suspects[unit->index];
    struct overflow_scan scan = {0};

    for (uint32_t i = 0; i < dump->recording->tensor_count; i++)
        find_origin(&tracer, i, asked_signs);
    find_ends(&tracer);
    const uint32_t *origins = blame_calls(&arena, &tracer);
    for (uint32_t i = 0; i < dump->call_count; i++) {
        struct comm_position position = comm_log_add(&search->logs[unit->index], unit->step->world, &dump->calls[i]);

        count_call(&scan, &tracer, &dump->calls[i], origins[i] != NO_INDEX);
        if (origins[i] != NO_INDEX && !scan.first.suspect.label)
            scan.first = (struct nonfinite_call){describe(&tracer, i, origins[i], position), .is_bad = true};
        if (origins[i] != NO_INDEX && tracer.spreads[origins[i]].reaches_an_end && !suspect->label)
            *suspect = describe(&tracer, i, origins[i], position);
    }
    arena_free(&arena);
    return scan;
}
