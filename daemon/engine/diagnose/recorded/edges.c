/* Goes through the target's tensors in the order of cause and effect, across ranks too. Each gets the noise that its
 * sources and its op leave, and where it can be measured, its error then takes the place of that prediction. */
#include "engine/diagnose/recorded/edges.h"

#include <stdlib.h>

struct rank_walk {
    struct recorded_rank *rank;
    uint32_t next;              /* Tensor. */
    uint32_t *last_sent;        /* By call of its log: the last tensor that it sends, plus 1. */
    uint32_t *calls;            /* The same: its index in the dump. */
    bool *has_arrived;          /* By tensor: it has what other ranks sent. */
    struct tensor_state recent; /* Stands in for sources that were not recorded. */
};

struct edge_walk {
    struct recorded_step *step;
    struct rank_walk *ranks;
    struct comm_meetings meetings;
};

/* The parties of the collective or the receive that gave the tensor, if it has not had their errors yet. */
struct senders {
    bool is_due;
    size_t first, end;
};

static struct senders senders_of(const struct edge_walk *walk, const struct rank_walk *own, uint32_t index)
{
    const struct recorded_rank *rank = own->rank;
    uint32_t maker = rank->recording->tensors[index].call;

    if (maker == NO_INDEX || !rank->positions[maker].is_call || own->has_arrived[index])
        return (struct senders){0};
    const struct comm_call *call = &rank->record->log.calls.items[rank->positions[maker].call];
    if (!call->exchange_count)
        return (struct senders){.is_due = true};
    const size_t *first = &walk->meetings.first_party[rank->record->log.exchanges.items[call->first_exchange].meeting];
    return (struct senders){true, first[0], first[1]};
}

static bool must_wait(const struct edge_walk *walk, const struct rank_walk *own, uint32_t index)
{
    struct senders senders = senders_of(walk, own, index);

    for (size_t i = senders.first; i < senders.end; i++) {
        const struct comm_party *party = &walk->meetings.parties[i];

        if (party->role & TRANSFER_SENDS &&
            walk->ranks[party->log].next < walk->ranks[party->log].last_sent[party->call])
            return true;
    }
    return false;
}

/* What arrives has the errors of what was sent. That is looked up only once it is used, since a receive may be posted
 * long before. */
static void take_arrival(struct edge_walk *walk, struct rank_walk *own, uint32_t index)
{
    struct senders senders = senders_of(walk, own, index);
    const struct recorded_tensor *tensor = &own->rank->recording->tensors[index];
    struct tensor_state *state = &own->rank->states[index];

    if (!senders.is_due)
        return;
    struct lead *own_lead = lead_is_live(state->lead) ? state->lead : NULL;
    for (size_t i = senders.first; i < senders.end; i++) {
        const struct rank_walk *sender = &walk->ranks[walk->meetings.parties[i].log];
        const struct call *sent = &sender->rank->dump->calls[sender->calls[walk->meetings.parties[i].call]];

        for (size_t k = 0; sender != own && k < sent->value_count && sent->values[k].place->section == SECTION_INPUT;
             k++) {
            if (value_tensor(&sent->values[k])) {
                const struct tensor_state *source = state_of(sender->rank, value_tensor(&sent->values[k]));

                state_inherit(state, source, 1);
                state->nonfinite = state->nonfinite ? state->nonfinite : source->nonfinite;
            }
        }
    }
    state->lead = own_lead ? own_lead : state->lead;     /* Ranks that make one mistake each answer for it. */
    if (state->lead && state->lead->sign == SIGN_UNSEEN) /* Buffers are sent with their padding. */
        state->lead = NULL;
    if (senders.end - senders.first < 2 && tensor_has_floats(tensor)) /* The sender was not recorded. */
        state->noise = MAX(state->noise, (float)method.gain_hidden * MAX(own->recent.noise, walk->step->roundoff));
    own->has_arrived[index] = true;
}

/* Returns false if it has to wait for another rank. */
static bool visit_tensor(struct edge_walk *walk, struct rank_walk *own, bool is_forced)
{
    struct recorded_step *step = walk->step;
    struct recorded_rank *rank = own->rank;
    const struct recorded_tensor *tensor = &rank->recording->tensors[own->next];
    struct tensor_state *state = &rank->states[own->next];

    for (size_t i = 0; i < tensor->source_count && !is_forced; i++)
        if (must_wait(walk, own, tensor->sources[i]))
            return false;
    if (state->borders && !is_forced && must_wait(walk, own, own->next))
        return false;
    for (size_t i = 0; i < tensor->source_count; i++)
        take_arrival(walk, own, tensor->sources[i]);
    if (!state->is_weight)
        tensor_predict(step, rank, tensor, &own->recent);
    if (state->borders)
        take_arrival(walk, own, own->next);
    tensor_observe(step, rank, tensor);
    if (state->borders)
        own->recent = *state;
    own->next++;
    return true;
}

static void begin_rank(struct arena *arena, struct rank_walk *own, struct recorded_rank *rank)
{
    size_t logged = rank->record->log.calls.count;

    *own = (struct rank_walk){rank, 0, ARENA_ARRAY(arena, uint32_t, logged), ARENA_ARRAY(arena, uint32_t, logged),
                              .has_arrived = ARENA_ARRAY(arena, bool, rank->recording->tensor_count)};
    rank->first_users = arena_alloc(arena, rank->recording->tensor_count * sizeof *rank->first_users);
    memset(rank->first_users, 0xff, rank->recording->tensor_count * sizeof *rank->first_users);
    for (uint32_t i = (uint32_t)rank->dump->call_count; i-- > 0;) {
        const struct call *call = &rank->dump->calls[i];

        if (rank->positions[i].is_call)
            own->calls[rank->positions[i].call] = i;
        for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
            if (!value_tensor(value) || value->place->section != SECTION_INPUT)
                continue;
            uint32_t index = tensor_index(rank, value_tensor(value));
            if (rank->partners[i] != NO_INDEX)
                rank->first_users[index] = i;
            if (rank->positions[i].is_call)
                own->last_sent[rank->positions[i].call] = MAX(own->last_sent[rank->positions[i].call], index + 1);
        }
    }
}

void edges_walk(struct recorded_step *step)
{
    struct recorded_ranks ranks = step->sides[SIDE_TARGET];
    struct edge_walk walk = {step, .ranks = ARENA_ARRAY(step->arena, struct rank_walk, ranks.count)};
    struct comm_log *logs = ARENA_ARRAY(step->arena, struct comm_log, ranks.count);

    map_init(&step->local_gradients, step->arena, 0);
    for (size_t i = 0; i < ranks.count; i++) {
        logs[i] = ranks.items[i].record->log;
        begin_rank(step->arena, &walk.ranks[i], &ranks.items[i]);
    }
    comm_logs_align_ends(logs, ranks.count);
    walk.meetings = comm_meetings_find(step->arena, logs, ranks.count);
    /* If all ranks wait, as when one takes a view of a buffer that is still on its way, the first goes on. */
    for (bool is_stuck = false, is_done = false; !is_done;) {
        bool has_moved = false;

        is_done = true;
        for (struct rank_walk *own = walk.ranks; own < walk.ranks + ranks.count; own++) {
            while (own->next < own->rank->recording->tensor_count && visit_tensor(&walk, own, is_stuck && !has_moved))
                has_moved = true;
            is_done &= own->next == own->rank->recording->tensor_count;
        }
        is_stuck = !has_moved;
    }
    for (struct rank_walk *own = walk.ranks; own < walk.ranks + ranks.count; own++)
        for (uint32_t i = 0; i < own->next; i++)
            take_arrival(&walk, own, i);
}
