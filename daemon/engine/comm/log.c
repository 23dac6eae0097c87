#include "engine/comm/log.h"

#include <stdlib.h>

#include "base/macros.h"
#include "engine/formats/msprobe/dump_file.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/leaf.h"

struct call_arguments {
    int64_t peer;                /* Or the root. */
    const struct pyval *members; /* NULL for all ranks. */
    bool has_inputs;
};

static struct call_arguments read_arguments(const struct call *call)
{
    struct call_arguments arguments = {.peer = NO_RANK};
    int64_t positional = NO_RANK, in_group = NO_RANK;

    for (const struct value *value = call->values; value < call->values + call->value_count; value++) {
        const struct place *place = value->place;
        const struct pyval *members = value_field(value, STR("group_ranks"));
        int64_t number = place->depth == 1 ? rank_in(value_content(value)) : NO_RANK;

        arguments.has_inputs |= place->section == SECTION_INPUT;
        if (!arguments.members && members && members->kind == PY_LIST && members->count)
            arguments.members = members;
        if (number == NO_RANK)
            continue;
        if (place->key == KEY_INPUT_ARGS && positional == NO_RANK)
            positional = number;
        else if (place->key == KEY_INPUT_KWARGS && value->form->kind == VALUE_PEER)
            *(str_contains(place->suffix, STR(".group_")) ? &in_group : &arguments.peer) = number;
    }
    if (arguments.peer != NO_RANK)
        return arguments;
    if (in_group == NO_RANK)
        arguments.peer = positional;
    else if (!arguments.members)
        arguments.peer = in_group;
    else if (in_group < arguments.members->count)
        arguments.peer = rank_in(&arguments.members->items[in_group]);
    return arguments;
}

static uint64_t hash_pair(uint64_t first, uint64_t second)
{
    uint64_t both[] = {first, second};

    return str_hash(STR_BYTES(both));
}

static int compare_with_folder(const void *rank, const void *folder)
{
    int64_t a = *(const int64_t *)rank, b = ((const struct run_part *)folder)->number;

    return COMPARE(a, b);
}

/* The same for any order of the members, and 0 for all ranks, whether they are spelled out or not. */
static uint64_t hash_members(const struct pyval *members, struct run_parts world)
{
    uint64_t sum = 0;
    size_t dumped = 0;

    for (size_t i = 0; members && i < members->count; i++) {
        int64_t rank = rank_in(&members->items[i]);

        sum += hash_pair((uint64_t)rank, 0);
        dumped += bsearch(&rank, world.items, world.count, sizeof *world.items, compare_with_folder) != NULL;
    }
    return dumped == world.count ? 0 : sum;
}

/* Returns the role, so that callers can gather the roles of a batch. */
static unsigned add_transfer(struct comm_log *log, enum transfer_role role, int64_t peer)
{
    uint64_t own = (uint64_t)log->rank, other = (uint64_t)peer;

    if (peer != NO_RANK)
        VECTOR_PUSH(log->exchanges, (struct comm_exchange){.channel = role == TRANSFER_SENDS ? hash_pair(own, other)
                                                                                             : hash_pair(other, own),
                                                           .role = role});
    return role;
}

static unsigned add_p2p_op(struct comm_log *log, const struct pyval *json)
{
    struct p2p_op p2p;

    return p2p_op_read(json, &p2p) ? add_transfer(log, p2p.sends ? TRANSFER_SENDS : TRANSFER_RECEIVES, p2p.peer) : 0;
}

/* MindSpore's P2POps are plain containers, so the op's values have lost their peers. */
static unsigned add_batch_from_file(struct comm_log *log, const struct dump *dump, const struct call *call)
{
    struct arena arena = {0};
    struct pyval json;
    struct error ignored; /* The file was just read whole. If it has changed since, the call has no partners. */
    unsigned roles = 0;

    if (dump_read_op(&arena, dump->path, call->offset, &json, &ignored)) {
        const struct pyval *batch = p2p_batch_in_input(&json);

        for (size_t i = 0; i < batch->count; i++)
            roles |= add_p2p_op(log, &batch->items[i]);
    }
    arena_free(&arena);
    return roles;
}

static unsigned add_batch(struct comm_log *log, const struct dump *dump, const struct call *call, bool has_inputs)
{
    unsigned roles = 0;

    /* The outputs repeat the arguments. */
    for (const struct value *value = call->values; value < call->values + call->value_count; value++)
        if (!has_inputs || value->place->section == SECTION_INPUT)
            roles |= add_p2p_op(log, &value->form->leaf->p2p);
    return roles ? roles : add_batch_from_file(log, dump, call);
}

static unsigned add_collective(struct comm_log *log, struct run_parts world, struct str api,
                               const struct call_arguments *arguments)
{
    bool scatters = str_equal(api, STR("scatter")) || str_equal(api, STR("scatter_object_list"));
    bool spreads = scatters || str_equal(api, STR("broadcast")) || str_equal(api, STR("broadcast_object_list"));
    /* scatter's src is optional. */
    int64_t root = scatters && arguments->has_inputs && arguments->peer == NO_RANK ? 0 : arguments->peer;

    VECTOR_PUSH(log->exchanges,
                (struct comm_exchange){.channel = hash_pair(str_hash(api), hash_members(arguments->members, world)),
                                       .role = TRANSFER_BOTH});
    return spreads && root != NO_RANK && root != log->rank ? TRANSFER_RECEIVES : TRANSFER_BOTH;
}

static unsigned add_exchanges(struct comm_log *log, struct run_parts world, const struct dump *dump,
                              const struct call *call)
{
    static const struct str sends[] = {STR_INIT("send"), STR_INIT("isend"), STR_INIT("send_object_list")};
    static const struct str receives[] = {STR_INIT("recv"), STR_INIT("irecv"), STR_INIT("recv_object_list")};
    struct call_arguments arguments = read_arguments(call);
    struct str api = str_segment(call->label, 1);

    if (str_is_one_of(api, sends, ARRAY_LEN(sends)))
        return add_transfer(log, TRANSFER_SENDS, arguments.peer);
    if (str_is_one_of(api, receives, ARRAY_LEN(receives)))
        return add_transfer(log, TRANSFER_RECEIVES, arguments.peer);
    if (str_equal(api, STR("batch_isend_irecv")))
        return add_batch(log, dump, call, arguments.has_inputs);
    return add_collective(log, world, api, &arguments);
}

struct op_position comm_log_add(struct comm_log *log, struct run_parts world, const struct dump *dump,
                                const struct call *op)
{
    struct op_position position = {(uint32_t)log->calls.count, log->offset++, name_communicates(op->label)};

    if (position.is_call) {
        struct comm_call call = {.op = (uint32_t)(op - dump->calls), .first_exchange = (uint32_t)log->exchanges.count};

        call.only_receives = add_exchanges(log, world, dump, op) == TRANSFER_RECEIVES;
        call.exchange_count = (uint32_t)log->exchanges.count - call.first_exchange;
        VECTOR_PUSH(log->calls, call);
        log->offset = 0;
    }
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
    PART_PLAIN(part, log->offset);
    PART_VECTOR(part, log->calls);
    PART_VECTOR(part, log->exchanges);
}
