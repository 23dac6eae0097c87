#include "engine/comm/meetings.h"

#include <stdlib.h>

/* The n-th use of a channel on one rank meets the n-th use on the others. */
struct channel {
    VECTOR(uint32_t) meetings;
    size_t log;     /* The one that `uses` counts for. */
    size_t uses[2]; /* Sends apart from the rest, since a rank may send to itself. */
};

static size_t number_meetings(struct comm_log *logs, size_t log_count)
{
    struct arena arena = {0};
    struct map channels;
    VECTOR(struct channel *) all = {0};
    uint32_t count = 0;

    map_init(&channels, &arena, 0);
    for (size_t log = 0; log < log_count; log++) {
        for (size_t i = 0; i < logs[log].exchanges.count; i++) {
            struct comm_exchange *exchange = &logs[log].exchanges.items[i];

            struct map_entry *entry = map_put(&channels, STR_BYTES(exchange->channel), NULL);

            if (!entry->pointer) {
                entry->pointer = ARENA_NEW(&arena, struct channel);
                VECTOR_PUSH(all, entry->pointer);
            }
            struct channel *channel = entry->pointer;
            if (channel->log != log)
                channel->uses[0] = channel->uses[1] = 0;
            channel->log = log;
            size_t use = channel->uses[exchange->role == TRANSFER_SENDS]++;
            while (channel->meetings.count <= use)
                VECTOR_PUSH(channel->meetings, count++);
            exchange->meeting = channel->meetings.items[use];
        }
    }
    for (size_t i = 0; i < all.count; i++)
        free(all.items[i]->meetings.items);
    free(all.items);
    arena_free(&arena);
    return count;
}

struct comm_meetings comm_meetings_find(struct arena *arena, struct comm_log *logs, size_t log_count)
{
    size_t count = number_meetings(logs, log_count);
    /* A counting sort. Placing the parties moves each start up by one place, to where it belongs. */
    size_t *first = ARENA_ARRAY(arena, size_t, count + 2);

    for (size_t log = 0; log < log_count; log++)
        for (size_t i = 0; i < logs[log].exchanges.count; i++)
            first[logs[log].exchanges.items[i].meeting + 2]++;
    for (size_t i = 1; i < count + 2; i++)
        first[i] += first[i - 1];

    struct comm_party *parties = ARENA_ARRAY(arena, struct comm_party, first[count + 1]);
    for (uint32_t log = 0; log < log_count; log++) {
        for (uint32_t index = 0; index < logs[log].calls.count; index++) {
            const struct comm_call *call = &logs[log].calls.items[index];

            for (size_t i = 0; i < call->exchange_count; i++) {
                const struct comm_exchange *exchange = &logs[log].exchanges.items[call->first_exchange + i];
                parties[first[exchange->meeting + 1]++] = (struct comm_party){log, index, exchange->role};
            }
        }
    }
    return (struct comm_meetings){parties, first, count};
}
