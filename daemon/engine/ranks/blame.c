#include "engine/ranks/blame.h"

#include <stdlib.h>

static struct moment moment_of(const struct origin_search *search, size_t rank)
{
    return causal_moment(&search->order, rank, search->suspects[rank][search->stage].position);
}

/* Outside communication no rank can have infected another, so all that go wrong do so on their own. */
static bool is_among_first(const struct origin_search *search, size_t rank)
{
    return search->suspects[rank][search->stage].name &&
           (search->stage != DURING_COMMUNICATION ||
            moment_compare(moment_of(search, rank), moment_of(search, search->chosen[0])) == 0);
}

/* The log's call that takes part in the meeting, or UINT32_MAX. */
static uint32_t call_at(const struct comm_log *log, uint32_t meeting)
{
    for (uint32_t call = 0; call < log->calls.count; call++) {
        const struct comm_call *each = &log->calls.items[call];

        if (each->exchange_count && log->exchanges.items[each->first_exchange].meeting == meeting)
            return call;
    }
    return UINT32_MAX;
}

static void blame_collective(const struct origin_search *search, struct summary *summary,
                             blame_inputs_are_sound *are_sound, const void *context)
{
    const struct suspect *suspect = &search->suspects[search->chosen[0]][search->stage];
    const struct comm_log *log = &search->logs[search->chosen[0]];
    rank_list group = {0};
    bool sound = true;

    if (!suspect->position.is_call || log->calls.items[suspect->position.call].exchange_count != 1)
        return;
    uint32_t meeting = log->exchanges.items[log->calls.items[suspect->position.call].first_exchange].meeting;
    for (size_t rank = 0; sound && rank < search->ranks.count; rank++) {
        uint32_t call = call_at(&search->logs[rank], meeting);

        if (call == UINT32_MAX)
            continue;
        sound = are_sound(context, rank, call);
        VECTOR_PUSH(group, search->logs[rank].rank);
    }
    if (sound)
        summary_blame_collective(summary, str_from(suspect->name), group.items, group.count);
    free(group.items);
}

void origin_search_blame(const struct origin_search *search, struct summary *summary, blame_inputs_are_sound *are_sound,
                         const void *context)
{
    rank_list first = {0};

    for (size_t rank = 0; rank < search->ranks.count; rank++) {
        if (is_among_first(search, rank))
            VECTOR_PUSH(first, search->logs[rank].rank);
    }
    summary_set_first_ranks(summary, first.items, first.count);
    free(first.items);
    blame_collective(search, summary, are_sound, context);
}
