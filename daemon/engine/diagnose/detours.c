/* Calls that only one run makes.
 *
 * Where one run passes a tensor on as it is and the other sends it through more calls, what those did can be read
 * off the second run alone. The noise between the two runs has no part in that, so far less shows. */
#include "engine/diagnose/walk.h"

/* Calls that undo each other leave a few roundings. */
#define DETOUR_MARGIN 3
enum { LOOSE_END_REACH = 256 };

static bool same_extremes(const struct value *a, const struct value *b)
{
    return a->form->count == b->form->count && a->max == b->max && a->min == b->min;
}

/* The mean is left out: it may be zero but for rounding. */
static double change_between(const struct value *before, const struct value *after, uint8_t *seen_in)
{
    double top = 2 * MAX(value_top(before), value_top(after)), largest = 0;
    const double changes[STAT_COUNT] = {
        [STAT_MAX] = fabs(after->max - before->max) / top,
        [STAT_MIN] = fabs(after->min - before->min) / top,
        [STAT_NORM] = fabs(after->norm - before->norm) / MAX(after->norm, before->norm),
    };

    for (size_t i = 0; i < STAT_COUNT; i++) {
        if (changes[i] > largest) {
            largest = changes[i];
            *seen_in = (uint8_t)i;
        }
    }
    return largest;
}

static bool is_plain(const struct value_pair *value)
{
    return value && value->content == CONTENT_FLOATS && value->gap == GAP_MEASURED && !value->is_mask &&
           !value->is_exact && value_has_extremes(value->target) && value->target->min < value->target->max;
}

void weigh_detour(const struct walk *walk, uint32_t index, struct assessment *assessment)
{
    const struct call_pair *calls = walk->trace->calls, *call = &calls[walk->flow->links[index].call], *maker = call;
    const struct value_pair *after = &walk->trace->values[index];

    if (call->target->phase != PHASE_FORWARD || call->is_rewritten || !is_plain(after) || assessment->excess > 1)
        return;
    while (maker > calls && call - maker < NEAR_MISS_REACH && !(--maker)->golden)
        continue;
    bool in_target = call - maker > 1;
    const struct value_pair *before = call_floats(walk->trace, maker, true, 0);
    if (in_target == (call->absent_count > 0) || !is_plain(before) ||
        !(in_target ? same_extremes(before->golden, after->golden) : same_extremes(before->target, after->target)))
        return;
    uint8_t seen_in = STAT_NORM;
    double change = change_between(in_target ? before->target : before->golden,
                                   in_target ? after->target : after->golden, &seen_in);
    float floor = MAX(walk->background.roundoff, MAX(after->healthy_error, before->error / 2));
    if (change > DETOUR_MARGIN * floor) {
        assessment->excess = (float)(change / floor / DETOUR_MARGIN);
        assessment->error = (float)change;
        assessment->floor = floor;
        assessment->seen_in = seen_in;
    }
}

uint32_t find_loose_end(const struct walk *walk, uint32_t index)
{
    const struct link *links = walk->flow->links;
    uint32_t taker = links[index].call;
    const struct call_pair *calls = walk->trace->calls;

    if (calls[taker].target->phase != PHASE_FORWARD || calls[taker].is_rewritten || calls[taker].parent == NO_INDEX ||
        (links[index].source != NO_INDEX && !links[index].is_part))
        return NO_INDEX;
    for (uint32_t i = taker; i-- && taker - i <= LOOSE_END_REACH;) {
        const struct value_pair *result = call_floats(walk->trace, &calls[i], true, 0);

        /* A single number is more likely logged than used. */
        if (!calls[i].golden && calls[i].parent == calls[taker].parent && !call_is_module(calls[i].target) && result &&
            result->target->form->count > 1 && links[result - walk->trace->values].last_use == NO_INDEX)
            return i;
    }
    return NO_INDEX;
}
