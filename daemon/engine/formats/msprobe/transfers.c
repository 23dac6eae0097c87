#include "engine/formats/msprobe/transfers.h"

#include "engine/formats/msprobe/leaf.h"

/* msprobe's graphs link a call only if it passes its peer or root at `linked_place`. */
static const struct {
    enum transfer_role role;
    const char *linked_place;
} directed[EXCHANGE_ALL_TO_ALL + 1] = {
    [EXCHANGE_SEND] = {TRANSFER_SENDS, ".input.dst"},    [EXCHANGE_RECEIVE] = {TRANSFER_RECEIVES, ".input.src"},
    [EXCHANGE_BROADCAST] = {TRANSFER_SENDS, ".input.1"}, [EXCHANGE_SCATTER] = {TRANSFER_SENDS, ".input.src"},
    [EXCHANGE_REDUCE] = {TRANSFER_RECEIVES, ".input.1"}, [EXCHANGE_GATHER] = {TRANSFER_RECEIVES, ".input.dst"},
};

static const struct pyval *value_field(const struct value *value, struct str key)
{
    return pyval_get(&value->form->leaf->fields, key);
}

static int64_t rank_read(const struct pyval *number)
{
    return number && number->kind == PY_INT && number->integer >= 0 ? number->integer : NO_RANK;
}

struct rank_group rank_group_read(struct arena *arena, const struct pyval *json)
{
    if (!json || json->kind != PY_LIST)
        return (struct rank_group){0};
    int64_t *ranks = ARENA_ARRAY(arena, int64_t, json->count);

    for (size_t i = 0; i < json->count; i++)
        ranks[i] = rank_read(&json->items[i]);
    return (struct rank_group){ranks, json->count};
}

enum transfer_role p2p_role(const struct pyval *json)
{
    struct str api = pyval_str(pyval_get(json, STR("op")));

    if (str_equal(api, STR("isend")))
        return TRANSFER_SENDS;
    return str_equal(api, STR("irecv")) ? TRANSFER_RECEIVES : 0;
}

static uint64_t key_of_group(const struct pyval *id)
{
    return (id && id->kind == PY_INT ? str_hash(STR_BYTES(id->integer)) : str_hash(pyval_str(id))) | 1;
}

static const struct pyval *first_item(const struct pyval *list)
{
    return list && list->kind == PY_LIST && list->count ? list->items : NULL;
}

/* The P2POps are the first argument, which the dumper repeats as the first output. */
static struct communication *read_batch(struct arena *arena, const struct pyval *json)
{
    const struct pyval *batch = first_item(pyval_get(json, STR("input_args")));

    batch = batch ? batch : pyval_get(pyval_get(json, STR("input_kwargs")), STR("p2p_op_list"));
    batch = first_item(batch) ? batch : first_item(pyval_get(json, STR("output")));
    size_t count = first_item(batch) ? batch->count : 0;
    struct communication *comm = arena_array(arena, 1, sizeof *comm + count * sizeof *comm->transfers);

    for (size_t i = 0; i < count; i++) {
        const struct pyval *p2p = &batch->items[i];

        if (p2p_role(p2p))
            comm->transfers[comm->transfer_count++] = (struct transfer){
                p2p_role(p2p), rank_read(pyval_get(p2p, STR("peer"))), key_of_group(pyval_get(p2p, STR("group_id")))};
    }
    return comm;
}

/* The keyword src or dst; else group_src or group_dst, which count within the group; else the first integer. */
static const struct value *peer_argument(const struct call *call)
{
    const struct value *best = NULL;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;

        if (place->depth != 1 || rank_read(value_field(value, STR("value"))) == NO_RANK)
            continue;
        if (place->key == KEY_INPUT_KWARGS && value->form->kind == VALUE_PEER) {
            if (!str_starts_with(place->name, STR("group_")))
                return value;
            best = value;
        } else if (place->key == KEY_INPUT_ARGS && !best) {
            best = value;
        }
    }
    return best;
}

/* Also gives a collective its key, if its group is passed by keyword. MindSpore passes a group as a string. */
static void read_group(struct communication *comm, const struct call *call)
{
    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct form *form = value->form;

        if (form->kind == VALUE_TENSOR)
            continue;
        comm->may_be_subgroup |= str_equal(form->type_label, STR("str")) ||
                                 (str_ends_with(form->type_label, STR("ProcessGroup")) && !form->group.count);
        if (comm->group.count || !form->group.count)
            continue;
        const struct pyval *id = value_field(value, STR("group_id"));
        comm->group = form->group;
        if (id && id->kind != PY_NONE && str_equal(value->place->suffix, STR(".input.group")))
            comm->transfers->link_key = key_of_group(id);
    }
}

static struct communication *read_single(struct arena *arena, const struct call *call, enum exchange kind)
{
    struct communication *comm = arena_array(arena, 1, sizeof *comm + sizeof *comm->transfers);
    struct transfer *transfer = &comm->transfers[comm->transfer_count++];
    const struct value *peer = directed[kind].role ? peer_argument(call) : NULL;

    *transfer = (struct transfer){.role = directed[kind].role ? directed[kind].role : TRANSFER_BOTH, .peer = NO_RANK};
    read_group(comm, call);
    if (peer)
        transfer->peer = rank_read(value_field(peer, STR("value")));
    else if (kind == EXCHANGE_SCATTER && call->value_count && call->values->place->section == SECTION_INPUT)
        transfer->peer = 0; /* The default. */
    if (peer && comm->group.count && str_starts_with(peer->place->name, STR("group_")))
        transfer->peer = (size_t)transfer->peer < comm->group.count ? comm->group.ranks[transfer->peer] : NO_RANK;

    /* msprobe links send only with recv, and isend with irecv, whatever their groups. */
    if (kind == EXCHANGE_SEND || kind == EXCHANGE_RECEIVE)
        transfer->link_key = call_has(call, OP_ASYNC) ? 2 : 4;
    if (directed[kind].role && !(peer && str_equal(peer->place->suffix, str_from(directed[kind].linked_place))))
        transfer->link_key = 0;
    return comm;
}

struct communication *communication_read(struct arena *arena, const struct call *call, const struct pyval *json)
{
    enum exchange kind = call->callee->op->exchange;
    struct communication *comm = kind == EXCHANGE_BATCH ? read_batch(arena, json) : read_single(arena, call, kind);
    /* msprobe's graphs link no call of MindSpore's Mint. */
    for (size_t i = 0; !str_equal(call->callee->library, STR("Distributed")) && i < comm->transfer_count; i++)
        comm->transfers[i].link_key = 0;
    return comm;
}
