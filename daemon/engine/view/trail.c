#include "engine/view/trail.h"

#include <math.h>

#include "engine/comm/log.h"
#include "engine/formats/sqlite/database.h"

const char *const trail_link_names[LINK_COUNT] = {
    [LINK_INPUT] = "input", [LINK_RESULT] = "result", [LINK_FORWARD] = "forward",
    [LINK_SENT] = "sent",   [LINK_BEFORE] = "before", [LINK_VERDICT] = "verdict"};

/* What a link adds to the length of a trail, so that a cause on this rank, by recorded links, is preferred. */
static const float link_lengths[LINK_COUNT] = {[LINK_INPUT] = 1,   [LINK_RESULT] = 1,  [LINK_FORWARD] = 3,
                                               [LINK_BEFORE] = 20, [LINK_SENT] = 1e5F, [LINK_VERDICT] = 1e6F};

/* Another rank answers for what a call received only if it sent this many times the call's own error. */
#define SENDER_MARGIN 2

struct trail_origin {
    uint32_t position; /* For a link within the rank. */
    float length;      /* Of the trail from here. Infinite if the call has no error to pass on. */
    uint8_t link;
    bool asks_senders; /* If one of them answers for it, the link is not used. */
};

struct step_meetings {
    int64_t step;
    struct comm_log *logs; /* By rank. Each transfer is a call of its own. */
    const struct stored_transfer **transfers;
    size_t count;
    struct comm_meetings meetings;
};

static bool first_suspect(const struct survey *survey, struct trail_place *place)
{
    struct sql_rows rows = sql_open(survey->db, "SELECT step, rank, position FROM causes WHERE suspect = 1", "");
    bool is_found = sql_next(&rows);

    if (is_found)
        *place = (struct trail_place){{sqlite3_column_int64(rows.row, 0), sqlite3_column_int64(rows.row, 1)},
                                      (uint32_t)sqlite3_column_int64(rows.row, 2)};
    return sql_close(&rows, &(struct error){0}) && is_found;
}

static void consider(const struct survey_unit *unit, uint32_t position, uint32_t earlier, enum trail_link link)
{
    struct trail_origin *origin = &unit->origins[position];

    if (earlier == NO_INDEX)
        return;
    /* A receive may be recorded before it has ended, and then shows no error itself. */
    bool is_arrival = unit->ops[position].marks & MARK_RECEIVED && unit->ops[earlier].marks & MARK_EXCHANGES;
    float length = link_lengths[link] + (is_arrival ? fminf(unit->origins[earlier].length, link_lengths[LINK_SENT])
                                                    : unit->origins[earlier].length);
    if (length < origin->length)
        *origin = (struct trail_origin){earlier, length, link, false};
}

static void find_origins(struct survey_unit *unit, bool follows_suspect)
{
    uint32_t last_off = NO_INDEX, last_passed_on = NO_INDEX;

    unit->origins = ARENA_ARRAY(&unit->arena, struct trail_origin, unit->count);
    for (uint32_t i = 0; i < unit->count; i++) {
        const struct survey_op *op = &unit->ops[i];
        struct trail_origin *origin = &unit->origins[i];
        bool is_off = op->role >= ROLE_INHERITS, exchanges = op->marks & MARK_EXCHANGES;

        origin->length = op->role == ROLE_CAUSE ? 0 : INFINITY;
        for (uint32_t k = 0; k < op->input_count; k++)
            consider(unit, i, op->inputs[k].producer, LINK_INPUT);
        consider(unit, i, op->maker, LINK_RESULT);
        consider(unit, i, op->forward, LINK_FORWARD);
        bool is_recorded = isfinite(origin->length);
        /* After the suspect's step, what no input explains is a weight that the fault has spoiled. */
        if (!is_recorded && (is_off || exchanges) && !(follows_suspect && op->marks & MARK_BLAMED))
            consider(unit, i, exchanges ? last_off : last_passed_on, LINK_BEFORE);
        if (!isfinite(origin->length) && (is_off || exchanges))
            *origin = (struct trail_origin){NO_INDEX, link_lengths[LINK_VERDICT], LINK_VERDICT, false};
        origin->asks_senders = exchanges && op->role != ROLE_CAUSE && (!is_recorded || op->marks & MARK_RECEIVED);
        if (origin->asks_senders)
            origin->length = link_lengths[LINK_SENT];
        if (!is_off && (op->error == 0 || (exchanges && !is_recorded)))
            origin->length = INFINITY;
        last_off = is_off ? i : last_off;
        last_passed_on = is_off && !(op->marks & MARK_GRADIENTS) ? i : last_passed_on;
    }
}

static void read_log(struct survey *survey, struct step_meetings *step, struct unit_id id)
{
    struct arena *arena = &survey->meetings_arena;
    struct comm_log *log = &step->logs[step->count];
    struct str blob;
    bool is_read = survey_read_blob(survey, id, "transfers", arena, &blob, &(struct error){0});
    size_t count = is_read ? blob.len / sizeof(struct stored_transfer) : 0;
    const struct stored_transfer *transfers = step->transfers[step->count++] = (const void *)blob.data;

    log->rank = id.rank;
    log->calls.items = ARENA_ARRAY(arena, struct comm_call, count);
    log->exchanges.items = ARENA_ARRAY(arena, struct comm_exchange, count);
    log->calls.count = log->exchanges.count = count;
    for (uint32_t i = 0; i < count; i++) {
        log->calls.items[i] = (struct comm_call){i, .exchange_count = 1};
        log->exchanges.items[i] =
            (struct comm_exchange){transfers[i].channel, .role = transfers[i].role & TRANSFER_BOTH};
    }
}

static const struct step_meetings *meetings_of(struct survey *survey, int64_t number)
{
    struct arena *arena = &survey->meetings_arena;

    if (survey->meetings && survey->meetings->step == number)
        return survey->meetings;
    arena_reset(arena);
    struct step_meetings *step = survey->meetings = ARENA_NEW(arena, struct step_meetings);
    step->step = number;
    step->logs = ARENA_ARRAY(arena, struct comm_log, survey->units.count);
    step->transfers = ARENA_ARRAY(arena, const struct stored_transfer *, survey->units.count);
    for (size_t i = 0; i < survey->units.count; i++)
        if (survey->units.items[i].step == number)
            read_log(survey, step, survey->units.items[i]);
    step->meetings = comm_meetings_find(arena, step->logs, step->count);
    return step;
}

/* Moves `place` to the call that sent it most error, if one stands out. */
static bool find_sender(struct survey *survey, struct trail_place *place)
{
    const struct step_meetings *step = meetings_of(survey, place->unit.step);
    const struct comm_meetings *meetings = &step->meetings;
    const struct trail_place receiver = *place;
    size_t own = 0;
    float most = 0;

    while (own < step->count && step->logs[own].rank != receiver.unit.rank)
        own++;
    for (size_t i = 0; own < step->count && i < step->logs[own].exchanges.count; i++) {
        const struct stored_transfer *transfer = &step->transfers[own][i];
        uint32_t meeting = step->logs[own].exchanges.items[i].meeting;
        float least = transfer->role & TRANSFER_SENDS ? SENDER_MARGIN * transfer->sent : 0;

        if (transfer->position != receiver.position || !(transfer->role & TRANSFER_RECEIVES))
            continue;
        for (size_t k = meetings->first_party[meeting]; k < meetings->first_party[meeting + 1]; k++) {
            const struct comm_party *party = &meetings->parties[k];
            const struct stored_transfer *theirs = &step->transfers[party->log][party->call];

            if (party->log != own && party->role & TRANSFER_SENDS && theirs->sent > fmaxf(most, least)) {
                most = theirs->sent;
                *place = (struct trail_place){{step->step, step->logs[party->log].rank}, theirs->position};
            }
        }
    }
    return most > 0;
}

enum trail_link trail_follow(struct survey *survey, struct trail_place *place)
{
    struct survey_unit *unit = survey_load(survey, place->unit, &(struct error){0});
    struct trail_origin origin = {.link = LINK_VERDICT};
    struct trail_place suspect = *place;

    if (unit && place->position < unit->count) {
        if (!unit->origins)
            find_origins(unit, first_suspect(survey, &suspect) && suspect.unit.step < unit->id.step);
        origin = unit->origins[place->position];
    }
    if (origin.asks_senders && find_sender(survey, place))
        return LINK_SENT;
    if (origin.link != LINK_VERDICT) {
        place->position = origin.link ? origin.position : place->position;
        return origin.link;
    }
    if (!first_suspect(survey, &suspect) ||
        (unit_id_equal(suspect.unit, place->unit) && suspect.position == place->position))
        return LINK_NONE;
    *place = suspect;
    return LINK_VERDICT;
}
