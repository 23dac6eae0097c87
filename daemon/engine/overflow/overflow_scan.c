#include "engine/overflow/overflow_scan.h"

#include "engine/formats/msprobe/leaf.h"

#include <math.h>

enum fault { FAULT_NONE, FAULT_MASK, FAULT_OVERFLOW };

struct sighting {
    const struct call *op; /* NULL for none. */
    struct op_position position;
    /* The first of the worst values: among the outputs if the op is bad. */
    const struct value *value;
    enum fault fault;
    bool in_input, in_output;
    bool lacks_input, lacks_other; /* A tensor there has no statistics. */
};

static enum fault fault_of(const struct value *value, bool *has_statistics)
{
    double max = 0, min = 0;

    if (value->form->kind != VALUE_TENSOR)
        return FAULT_NONE;
    bool has_max = pyval_loose_number(LEAF_STATISTIC(value, STAT_MAX), &max);
    bool has_min = pyval_loose_number(LEAF_STATISTIC(value, STAT_MIN), &min);
    *has_statistics |= has_max || has_min;
    if ((has_max && !isfinite(max)) || (has_min && !(min < INFINITY)))
        return FAULT_OVERFLOW;
    return has_min && isinf(min) ? FAULT_MASK : FAULT_NONE;
}

static void inspect(struct sighting *sighting, bool *has_statistics)
{
    const struct call *call = sighting->op;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        enum fault fault = fault_of(value, has_statistics);

        if (value_lacks_statistics(value))
            *(value->place->section == SECTION_INPUT ? &sighting->lacks_input : &sighting->lacks_other) = true;
        if (fault == FAULT_NONE)
            continue;
        sighting->in_input |= value->place->section == SECTION_INPUT;
        sighting->in_output |= value->place->section == SECTION_OUTPUT;
        if (fault > sighting->fault) {
            sighting->fault = fault;
            sighting->value = value;
        }
    }
}

static bool is_bad(const struct sighting *sighting)
{
    return sighting->in_output && !sighting->in_input;
}

static struct nonfinite_op remember(const struct dump *dump, const struct sighting *sighting)
{
    if (!sighting->op)
        return (struct nonfinite_op){0};

    const struct value *value = sighting->value;
    struct buffer fault = {0};
    buffer_add(&fault, str_skip(value->place->suffix, value->place->suffix.len > 0));
    buffer_add(&fault, STR(" has Max "));
    pyval_add_text(&fault, LEAF_STATISTIC(value, STAT_MAX));
    buffer_add(&fault, STR(" and Min "));
    pyval_add_text(&fault, LEAF_STATISTIC(value, STAT_MIN));
    if (is_bad(sighting))
        buffer_add(&fault, sighting->lacks_input ? STR(", and the dump does not tell whether the inputs are finite")
                                                 : STR(", while the inputs are finite"));
    return (struct nonfinite_op){
        .suspect = {.name = xstrdup_str(sighting->op->label),
                    .fault = buffer_release(&fault),
                    .index = (size_t)(sighting->op - dump->calls),
                    .position = sighting->position},
        .offset = sighting->op->offset,
        .is_bad = is_bad(sighting),
        .is_mask = sighting->fault == FAULT_MASK,
    };
}

struct watch {
    struct sighting suspects[ORIGIN_STAGE_COUNT], first, first_unlike_mask;
    struct sighting latest; /* The first bad compute op of the latest segment that has one. */
};

static void watch_op(struct watch *watch, const struct comm_log *log, const struct sighting *sighting)
{
    struct sighting *during = &watch->suspects[DURING_COMMUNICATION];
    uint32_t call = sighting->position.call;

    if (!watch->first.op)
        watch->first = *sighting;
    if (!watch->first_unlike_mask.op && sighting->fault == FAULT_OVERFLOW)
        watch->first_unlike_mask = *sighting;
    if (sighting->position.is_call) {
        if (!during->op && is_bad(sighting))
            *during = *sighting;
        else if (!during->op && sighting->in_input && !log->calls.items[call].only_receives)
            *during = watch->latest;
    } else if (is_bad(sighting) && (!watch->latest.op || watch->latest.position.call != call)) {
        watch->latest = *sighting;
        if (call == 0)
            watch->suspects[BEFORE_COMMUNICATION] = *sighting;
    }
}

void overflow_scan_rank(struct overflow_scan *scan, struct comm_log *log, struct run_parts world,
                        const struct dump *dump)
{
    struct watch watch = {0};

    *scan = (struct overflow_scan){0};
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        if (origin_ignores(call->label))
            continue;
        struct sighting sighting = {.op = call, .position = comm_log_add(log, world, call)};
        inspect(&sighting, &scan->has_statistics);
        scan->op_count++;
        scan->nonfinite_count += sighting.fault != FAULT_NONE;
        if (sighting.fault != FAULT_NONE)
            watch_op(&watch, log, &sighting);
        else
            scan->unchecked_count += sighting.lacks_input || sighting.lacks_other;
    }
    if (watch.latest.op && origin_stage_of(log, watch.latest.position) == AFTER_COMMUNICATION)
        watch.suspects[AFTER_COMMUNICATION] = watch.latest;
    for (size_t stage = 0; stage < ORIGIN_STAGE_COUNT; stage++)
        scan->suspects[stage] = remember(dump, &watch.suspects[stage]);
    scan->first = remember(dump, &watch.first);
    scan->first_unlike_mask = remember(dump, &watch.first_unlike_mask);
}

void overflow_scan_fini(struct overflow_scan *scan)
{
    for (size_t stage = 0; stage < ORIGIN_STAGE_COUNT; stage++)
        suspect_fini(&scan->suspects[stage].suspect);
    suspect_fini(&scan->first.suspect);
    suspect_fini(&scan->first_unlike_mask.suspect);
}
