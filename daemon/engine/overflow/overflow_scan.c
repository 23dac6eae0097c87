#include "engine/overflow/overflow_scan.h"
#include "engine/infer/garbage.h"

struct sighting {
    const struct call *call; /* NULL for none. */
    struct comm_position position;
    const struct value *value; /* The first that is not finite, or better the first that is no mask. Or NULL. */
    bool is_mask, in_input, in_output;
    bool lacks_input, lacks_other; /* A tensor there has no statistics. */
};

static void inspect(struct sighting *sighting, bool *has_statistics)
{
    const struct call *call = sighting->call;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        if (value->form->kind != VALUE_TENSOR)
            continue;
        enum finiteness finiteness = value_finiteness(value);

        *has_statistics |= value_has_statistic(value, STAT_MAX) || value_has_statistic(value, STAT_MIN);
        if (value_lacks_statistics(value))
            *(value->place->section == SECTION_INPUT ? &sighting->lacks_input : &sighting->lacks_other) = true;
        if (finiteness == ALL_FINITE || value_garbage(call, value))
            continue;
        /* It may lie in the rows after the last group, and is then as harmless as a mask. */
        if (call->callee->op->group_sizes.keyword && value->place->section == SECTION_OUTPUT)
            finiteness = SOME_MINUS_INFINITY;
        sighting->in_input |= value->place->section == SECTION_INPUT;
        sighting->in_output |= value->place->section == SECTION_OUTPUT;
        if (!sighting->value || (sighting->is_mask && finiteness > SOME_MINUS_INFINITY)) {
            sighting->value = value;
            sighting->is_mask = finiteness == SOME_MINUS_INFINITY;
        }
    }
}

static bool is_bad(const struct sighting *sighting)
{
    return sighting->in_output && !sighting->in_input;
}

void overflow_add_extremes(struct buffer *out, const struct value *value)
{
    for (enum statistic statistic = STAT_MAX; statistic <= STAT_MIN; statistic++) {
        buffer_add(out, statistic == STAT_MAX ? STR(" has Max ") : STR(" and Min "));
        if (value_has_statistic(value, statistic))
            buffer_add_double(out, value->stats[statistic]);
        else
            buffer_add(out, STR("None"));
    }
}

static struct nonfinite_call remember(const struct dump *dump, const struct sighting *sighting)
{
    struct buffer fault = {0};

    buffer_add(&fault, place_text(sighting->value->place));
    overflow_add_extremes(&fault, sighting->value);
    if (is_bad(sighting))
        buffer_add(&fault, sighting->lacks_input ? STR(", and the dump does not tell whether the inputs are finite")
                                                 : STR(", while the inputs are finite"));
    struct suspect suspect = {xstrdup_str(sighting->call->label), buffer_release(&fault),
                              .index = (size_t)(sighting->call - dump->calls), .position = sighting->position};
    return (struct nonfinite_call){suspect, is_bad(sighting), sighting->is_mask};
}

/* The suspect, if this sighting settles it. `latest` is the first bad call of the latest segment that has one. */
static struct sighting find_suspect(const struct comm_log *log, struct sighting *latest, const struct sighting *seen)
{
    uint32_t segment = seen->position.call;

    if (is_bad(seen) && (seen->position.is_call || segment == 0))
        return *seen;
    if (seen->position.is_call && seen->in_input && !log->calls.items[segment].only_receives)
        return *latest;
    if (is_bad(seen) && (!latest->call || latest->position.call != segment))
        *latest = *seen;
    return (struct sighting){0};
}

struct overflow_scan overflow_scan_rank(struct origin_search *search, const struct unit *unit, const struct dump *dump)
{
    struct comm_log *log = &search->logs[unit->index];
    struct overflow_scan scan = {0};
    struct sighting suspect = {0}, latest = {0};

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        if (call->callee->listings & LISTED_NO_ORIGIN)
            continue;
        struct sighting seen = {.call = call, .position = comm_log_add(log, unit->step->world, call)};
        inspect(&seen, &scan.has_statistics);
        if (!seen.value) {
            ++*(seen.lacks_input || seen.lacks_other ? &scan.unchecked_count : &scan.finite_count);
            continue;
        }
        if (scan.nonfinite_count++ == 0)
            scan.first = remember(dump, &seen);
        if (!seen.is_mask && !scan.first_unlike_mask.suspect.label)
            scan.first_unlike_mask = remember(dump, &seen);
        if (!suspect.call)
            suspect = find_suspect(log, &latest, &seen);
    }
    if (!suspect.call && latest.position.call == log->calls.count)
        suspect = latest;
    if (suspect.call) {
        search->suspects[unit->index] = remember(dump, &suspect).suspect;
        scan.suspect_offset = suspect.call->offset;
        scan.suspect_is_mask = suspect.is_mask;
    }
    return scan;
}
