#include "engine/comm/causal_order.h"

#include "base/macros.h"

struct rank_clock {
    uint32_t call;    /* The one that has started but not finished. */
    uint32_t awaited; /* Its meetings in which a sender has yet to start. */
};

struct meeting_clock {
    uint32_t unstarted, latest_start; /* Among its senders. */
};

struct simulation {
    struct causal_order order;
    const struct comm_meetings *meetings;
    struct rank_clock *ranks;
    struct meeting_clock *clocks;
    uint32_t *ready; /* A stack of the ranks that await nothing. Each is on it at most once. */
    size_t ready_count;
};

static uint32_t start_of(const struct causal_order *order, size_t log, uint32_t call)
{
    return call ? order->finish[log][call - 1] + 1 : 0;
}

static void release_receivers(struct simulation *simulation, uint32_t meeting)
{
    const struct comm_meetings *meetings = simulation->meetings;

    for (size_t i = meetings->first_party[meeting]; i < meetings->first_party[meeting + 1]; i++) {
        const struct comm_party *party = &meetings->parties[i];
        struct rank_clock *rank = &simulation->ranks[party->log];

        if (party->role & TRANSFER_RECEIVES && rank->call == party->call && rank->awaited && --rank->awaited == 0)
            simulation->ready[simulation->ready_count++] = party->log;
    }
}

static void start_call(struct simulation *simulation, uint32_t index)
{
    const struct comm_log *log = &simulation->order.logs[index];
    struct rank_clock *rank = &simulation->ranks[index];

    rank->awaited = 0;
    if (rank->call == log->calls.count)
        return;
    const struct comm_exchange *first = comm_exchanges(log, rank->call);
    const struct comm_exchange *end = first + log->calls.items[rank->call].exchange_count;
    for (const struct comm_exchange *exchange = first; exchange < end; exchange++) {
        struct meeting_clock *clock = &simulation->clocks[exchange->meeting];

        if (!(exchange->role & TRANSFER_SENDS))
            continue;
        clock->latest_start = MAX(clock->latest_start, start_of(&simulation->order, index, rank->call));
        if (--clock->unstarted == 0)
            release_receivers(simulation, exchange->meeting);
    }
    for (const struct comm_exchange *exchange = first; exchange < end; exchange++)
        rank->awaited += exchange->role & TRANSFER_RECEIVES && simulation->clocks[exchange->meeting].unstarted;
    if (!rank->awaited)
        simulation->ready[simulation->ready_count++] = index;
}

static void finish_call(struct simulation *simulation, uint32_t index)
{
    const struct comm_log *log = &simulation->order.logs[index];
    struct rank_clock *rank = &simulation->ranks[index];
    const struct comm_exchange *exchanges = comm_exchanges(log, rank->call);
    uint32_t finish = start_of(&simulation->order, index, rank->call);

    for (size_t i = 0; i < log->calls.items[rank->call].exchange_count; i++)
        if (exchanges[i].role & TRANSFER_RECEIVES)
            finish = MAX(finish, simulation->clocks[exchanges[i].meeting].latest_start);
    simulation->order.finish[index][rank->call++] = finish;
    start_call(simulation, index);
}

struct causal_order causal_order_find(struct arena *arena, const struct comm_log *logs, size_t log_count,
                                      const struct comm_meetings *meetings)
{
    struct simulation simulation = {
        .order = {logs, ARENA_ARRAY(arena, uint32_t *, log_count)},
        .meetings = meetings,
        .ranks = ARENA_ARRAY(arena, struct rank_clock, log_count),
        .clocks = ARENA_ARRAY(arena, struct meeting_clock, meetings->count),
        .ready = ARENA_ARRAY(arena, uint32_t, log_count),
    };

    for (size_t meeting = 0; meeting < meetings->count; meeting++)
        for (size_t i = meetings->first_party[meeting]; i < meetings->first_party[meeting + 1]; i++)
            simulation.clocks[meeting].unstarted += (meetings->parties[i].role & TRANSFER_SENDS) != 0;
    for (uint32_t log = 0; log < log_count; log++) {
        simulation.order.finish[log] = ARENA_ARRAY(arena, uint32_t, logs[log].calls.count);
        start_call(&simulation, log);
    }
    for (uint32_t lowest = 0; lowest < log_count;) {
        if (simulation.ready_count)
            finish_call(&simulation, simulation.ready[--simulation.ready_count]);
        else if (simulation.ranks[lowest].call < logs[lowest].calls.count)
            finish_call(&simulation, lowest);
        else
            lowest++;
    }
    return simulation.order;
}

struct moment causal_moment(const struct causal_order *order, size_t log, struct comm_position position)
{
    if (!position.is_call)
        return (struct moment){start_of(order, log, position.call), 0, position.offset};
    return (struct moment){order->finish[log][position.call],
                           order->logs[log].calls.items[position.call].only_receives ? 2 : 1, position.offset};
}

int moment_compare(struct moment a, struct moment b)
{
    if (a.tick != b.tick)
        return a.tick < b.tick ? -1 : 1;
    if (a.phase != b.phase)
        return a.phase < b.phase ? -1 : 1;
    return COMPARE(a.offset, b.offset);
}
