#include "engine/comm/log.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/map.h"

static uint64_t hash_pair(uint64_t first, uint64_t second)
{
    uint64_t both[] = {first, second};

    return str_hash(STR_BYTES(both));
}

static int compare_with_part(const void *rank, const void *part)
{
    return COMPARE(*(const int64_t *)rank, ((const struct run_part *)part)->number);
}

/* The same for any order of the members, and 0 for all ranks, whether they are spelled out or not. */
static uint64_t hash_members(struct rank_group group, struct run_parts world)
{
    uint64_t sum = 0;
    size_t dumped = 0;

    for (size_t i = 0; i < group.count; i++) {
        sum += hash_pair((uint64_t)group.ranks[i], 0);
        dumped +=
            world.count && bsearch(&group.ranks[i], world.items, world.count, sizeof *world.items, compare_with_part);
    }
    return dumped && dumped == world.count ? 0 : sum;
}

static void add_transfer(struct comm_log *log, struct run_parts world, const struct call *call,
                         const struct transfer *transfer)
{
    struct comm_exchange exchange = {.role = transfer->role};
    uint64_t own = (uint64_t)log->rank, peer = (uint64_t)transfer->peer;

    if (op_is_collective(call->callee->op)) {
        exchange.role = TRANSFER_BOTH;
        exchange.channel = hash_pair(str_hash(call->callee->name), hash_members(call->comm->group, world));
    } else if (transfer->peer == NO_RANK) {
        return;
    } else {
        exchange.channel = transfer->role == TRANSFER_SENDS ? hash_pair(own, peer) : hash_pair(peer, own);
    }
    exchange.channel ^= log->by_link_key ? transfer->link_key : 0;
    if (transfer->link_key || !log->by_link_key)
        VECTOR_PUSH(log->exchanges, exchange);
}

/* The root of a reduce or a gather adds a tensor of its own, so it does more than receive. */
static bool only_receives(const struct call *call, int64_t rank)
{
    const struct transfer *transfers = call->comm->transfers;
    unsigned roles = 0;

    if (op_is_collective(call->callee->op))
        return transfers->role == TRANSFER_SENDS && transfers->peer != NO_RANK && transfers->peer != rank;
    for (size_t i = 0; i < call->comm->transfer_count; i++)
        roles |= transfers[i].role;
    return roles == TRANSFER_RECEIVES;
}

struct comm_position comm_log_add(struct comm_log *log, struct run_parts world, const struct call *call)
{
    struct comm_position position = {(uint32_t)log->calls.count, log->offset++, call->comm != NULL};
    uint32_t first = (uint32_t)log->exchanges.count;

    if (!call->comm)
        return position;
    for (size_t i = 0; i < call->comm->transfer_count; i++)
        add_transfer(log, world, call, &call->comm->transfers[i]);
    VECTOR_PUSH(log->calls,
                (struct comm_call){first, (uint32_t)log->exchanges.count - first, only_receives(call, log->rank)});
    log->offset = 0;
    return position;
}

void comm_log_fini(struct comm_log *log)
{
    free(log->calls.items);
    free(log->exchanges.items);
}

void comm_log_pass(struct comm_log *log, struct part *part)
{
    PART_PLAIN(part, log->rank);
    PART_VECTOR(part, log->calls);
    PART_VECTOR(part, log->exchanges);
}

struct channel_uses {
    size_t log, count, fewest;
};

static struct channel_uses *uses_of(struct map *channels, const struct comm_exchange *exchange)
{
    struct map_entry *entry = map_put_copy(channels, STR_BYTES(exchange->channel), NULL);

    if (!entry->pointer)
        entry->pointer = arena_copy(channels->arena, &(struct channel_uses){SIZE_MAX, .fewest = SIZE_MAX},
                                    sizeof(struct channel_uses));
    return entry->pointer;
}

/* Counts the next use on that log, whose uses are counted one after the other. */
static size_t count_use(struct channel_uses *uses, size_t log)
{
    if (uses->log != log && uses->log != SIZE_MAX)
        uses->fewest = MIN(uses->fewest, uses->count);
    uses->count = uses->log == log ? uses->count + 1 : 1;
    uses->log = log;
    return uses->count;
}

void comm_logs_align_ends(struct comm_log *logs, size_t log_count)
{
    struct arena arena = {0};
    struct map channels;

    map_init(&channels, &arena, 0);
    for (size_t log = 0; log < log_count; log++)
        for (size_t i = 0; i < logs[log].exchanges.count; i++)
            count_use(uses_of(&channels, &logs[log].exchanges.items[i]), log);
    for (size_t log = 0; log < log_count; log++) {
        for (size_t i = logs[log].exchanges.count; i-- > 0;) {
            struct comm_exchange *exchange = &logs[log].exchanges.items[i];
            struct channel_uses *uses = uses_of(&channels, exchange);

            if (count_use(uses, log_count + log) > uses->fewest)
                exchange->channel = hash_pair(exchange->channel, log);
        }
    }
    arena_free(&arena);
}

struct channel {
    uint32_t *meetings; /* By use. */
    size_t count, capacity;
    size_t log;     /* The one that `uses` counts for. */
    size_t uses[2]; /* Sends apart from the rest, since a rank may send to itself. */
};

static size_t number_meetings(struct comm_log *logs, size_t log_count)
{
    struct arena arena = {0};
    struct map channels;
    uint32_t count = 0;

    map_init(&channels, &arena, 0);
    for (size_t log = 0; log < log_count; log++) {
        for (size_t i = 0; i < logs[log].exchanges.count; i++) {
            struct comm_exchange *exchange = &logs[log].exchanges.items[i];
            struct map_entry *entry = map_put(&channels, STR_BYTES(exchange->channel), NULL);
            struct channel *channel = entry->pointer =
                entry->pointer ? entry->pointer : ARENA_NEW(&arena, struct channel);

            if (channel->log != log)
                channel->uses[0] = channel->uses[1] = 0;
            channel->log = log;
            size_t use = channel->uses[exchange->role == TRANSFER_SENDS]++;
            if (use == channel->count) {
                channel->meetings = arena_make_room(&arena, channel->meetings, use, &channel->capacity, sizeof count);
                channel->meetings[channel->count++] = count++;
            }
            exchange->meeting = channel->meetings[use];
        }
    }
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
        for (uint32_t call = 0; call < logs[log].calls.count; call++) {
            for (size_t i = 0; i < logs[log].calls.items[call].exchange_count; i++) {
                const struct comm_exchange *exchange = &comm_exchanges(&logs[log], call)[i];

                parties[first[exchange->meeting + 1]++] = (struct comm_party){log, call, exchange->role};
            }
        }
    }
    return (struct comm_meetings){parties, first, count};
}
