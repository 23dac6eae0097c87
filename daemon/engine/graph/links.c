#include "engine/graph/links.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/macros.h"
#include "engine/formats/msprobe/dump_file.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/graph/parameters.h"

enum direction { SENDS = 1, RECEIVES = 2, SENDS_AND_RECEIVES = SENDS | RECEIVES };

/* The APIs that name a rank. Every other one is a collective among equals. */
static const struct api {
    struct str name, rank_argument;
    enum direction direction; /* Of a collective, its root's. */
    struct str opposite;      /* Empty for a collective. */
} apis[] = {
    {STR_INIT("send"), STR_INIT(".input.dst"), SENDS, STR_INIT("recv")},
    {STR_INIT("isend"), STR_INIT(".input.dst"), SENDS, STR_INIT("irecv")},
    {STR_INIT("recv"), STR_INIT(".input.src"), RECEIVES, STR_INIT("send")},
    {STR_INIT("irecv"), STR_INIT(".input.src"), RECEIVES, STR_INIT("isend")},
    {STR_INIT("broadcast"), STR_INIT(".input.1"), SENDS, {0}},
    {STR_INIT("scatter"), STR_INIT(".input.src"), SENDS, {0}},
    {STR_INIT("reduce"), STR_INIT(".input.1"), RECEIVES, {0}},
    {STR_INIT("gather"), STR_INIT(".input.dst"), RECEIVES, {0}},
};

struct channel {
    size_t number;          /* Of its entry in the log's map; so too for a group. */
    struct str partner_key; /* Of the channel that holds the partners, on their rank. */
    enum direction direction;
    int64_t peer; /* Point to point. */
    const struct linked_call **calls;
    size_t count, capacity;
};

/* A call's place in a channel. The partner has the same place in its own. A batch has several. */
struct turn {
    const struct channel *channel;
    size_t number;
};

struct group {
    size_t number, count;
    int64_t ranks[];
};

struct linked_call {
    size_t number;
    struct str name, state;
    const struct group *group; /* NULL when point to point. */
    bool is_root;
    size_t turn_count;
    struct turn turns[];
};

struct logger {
    struct call_log *log;
    struct buffer key;
};

static const struct api *find_api(struct str name)
{
    for (size_t i = 0; i < ARRAY_LEN(apis); i++) {
        if (str_equal(apis[i].name, name))
            return &apis[i];
    }
    return NULL;
}

static const struct pyval *argument_field(const struct node *node, struct str suffix, struct str field)
{
    const struct value *argument = node_argument(node, suffix);

    return argument ? value_field(argument, field) : NULL;
}

/* `group_id` is NULL for a call on its own, so that it never pairs with one in a batch. */
static struct str channel_key(struct logger *logger, struct str api, int64_t peer, const struct pyval *group_id)
{
    logger->key.len = 0;
    buffer_add_bytes(&logger->key, &peer, sizeof peer);
    buffer_add(&logger->key, api);
    if (group_id) {
        buffer_add_char(&logger->key, '.');
        pyval_add_text(&logger->key, group_id);
    }
    return buffer_str(&logger->key);
}

static void join_channel(struct logger *logger, struct linked_call *call, struct str api_name, int64_t peer,
                         const struct pyval *group_id)
{
    struct arena *arena = &logger->log->arena;
    struct map_entry *entry = map_put_copy(&logger->log->channels, channel_key(logger, api_name, peer, group_id), NULL);
    struct channel *channel = entry->pointer;

    if (!channel) {
        const struct api *api = find_api(api_name);

        channel = entry->pointer = ARENA_NEW(arena, struct channel);
        channel->number = logger->log->channels.count - 1;
        channel->peer = peer;
        channel->direction = api ? api->direction : SENDS_AND_RECEIVES;
        channel->partner_key = api && api->opposite.len
                                   ? arena_str(arena, channel_key(logger, api->opposite, logger->log->rank, group_id))
                                   : entry->key;
    }
    channel->calls = arena_make_room(arena, channel->calls, channel->count, &channel->capacity, sizeof *channel->calls);
    call->turns[call->turn_count++] = (struct turn){channel, channel->count};
    channel->calls[channel->count++] = call;
}

static struct linked_call *create_call(struct call_log *log, struct node *node, size_t turns)
{
    node->link = arena_array(&log->arena, 1, sizeof(struct linked_call) + turns * sizeof(struct turn));
    node->link->name = arena_str(&log->arena, node->label);
    node->link->number = log->calls.count;
    VECTOR_PUSH(log->calls, node->link);
    return node->link;
}

/* Thousands of calls name one group, so its ranks are kept once. */
static const struct group *add_group(struct call_log *log, struct str ranks)
{
    const struct group *known = map_get(&log->groups, ranks);

    if (known)
        return known;
    struct group *group = arena_alloc(&log->arena, sizeof *group + ranks.len);
    group->number = log->groups.count;
    group->count = ranks.len / sizeof *group->ranks;
    if (ranks.len)
        memcpy(group->ranks, ranks.data, ranks.len);
    map_put(&log->groups, (struct str){(const char *)group->ranks, ranks.len}, NULL)->pointer = group;
    return group;
}

static const struct group *keep_group(struct logger *logger, const struct pyval *ranks)
{
    struct buffer *key = &logger->key;

    key->len = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        int64_t rank = rank_in(&ranks->items[i]);

        if (rank != NO_RANK)
            buffer_add_bytes(key, &rank, sizeof rank);
    }
    return add_group(logger->log, buffer_str(key));
}

static void log_single(struct logger *logger, struct node *node, struct str api_name)
{
    const struct api *api = find_api(api_name);
    int64_t named = api ? rank_in(argument_field(node, api->rank_argument, STR("value"))) : NO_RANK;

    if (api && api->opposite.len) {
        if (named != NO_RANK)
            join_channel(logger, create_call(logger->log, node, 1), api_name, named, NULL);
        return;
    }
    const struct pyval *ranks = argument_field(node, STR(".input.group"), STR("group_ranks"));
    const struct pyval *id = argument_field(node, STR(".input.group"), STR("group_id"));
    if (!ranks || ranks->kind != PY_LIST || !id || id->kind == PY_NONE)
        return;
    struct linked_call *call = create_call(logger->log, node, 1);
    call->group = keep_group(logger, ranks);
    call->is_root = named == logger->log->rank;
    join_channel(logger, call, api_name, 0, id);
}

static void log_p2p_op(struct logger *logger, struct node *node, const struct pyval *json, size_t most)
{
    static const struct pyval none;
    struct p2p_op p2p;

    if (p2p_op_read(json, &p2p) && p2p.peer != NO_RANK)
        join_channel(logger, node->link ? node->link : create_call(logger->log, node, most), p2p.api, p2p.peer,
                     p2p.group_id ? p2p.group_id : &none);
}

/* The values of a MindSpore P2POp hold only its tensor, so the op is read again. */
static bool log_batch_from_file(struct logger *logger, struct node *node, struct error *err)
{
    struct arena scratch = {0};
    struct pyval json;
    bool ok = dump_read_op(&scratch, node->source->dump->path, node->call->offset, &json, err);
    const struct pyval *batch = p2p_batch_in_output(ok ? &json : NULL);

    for (size_t i = 0; i < batch->count; i++)
        log_p2p_op(logger, node, &batch->items[i], batch->count);
    arena_free(&scratch);
    return ok;
}

static bool log_batch(struct logger *logger, struct node *node, struct error *err)
{
    if (node->source->dump->framework != FRAMEWORK_PYTORCH)
        return log_batch_from_file(logger, node, err);
    for (size_t i = 0; i < node->call->value_count; i++) {
        const struct value *value = &node->call->values[i];

        if (value->place->key == KEY_OUTPUT && value->place->index == 0)
            log_p2p_op(logger, node, &value->form->leaf->p2p, node->call->value_count);
    }
    return true;
}

bool call_log_fill(struct call_log *log, int64_t rank, struct tree *graph, struct error *err)
{
    struct logger logger = {.log = log};
    bool ok = true;

    log->rank = rank;
    map_init(&log->channels, &log->arena, 0);
    map_init(&log->groups, &log->arena, 0);
    for (size_t i = 0; ok && i < graph->count; i++) {
        struct node *node = graph->order[i];

        if (!node->is_dumped || !node_is_distributed(node))
            continue;
        struct str api = str_segment(node->label, 1);
        if (str_equal(api, STR("batch_isend_irecv")))
            ok = log_batch(&logger, node, err);
        else
            log_single(&logger, node, api);
    }
    buffer_free(&logger.key);
    return ok;
}

void call_log_fini(struct call_log *log)
{
    free(log->calls.items);
    arena_free(&log->arena);
}

static void pass_groups(struct call_log *log, struct part *part)
{
    for (size_t i = 0, count = part_count(part, log->groups.count); i < count; i++) {
        struct str ranks = part_view(part, part->loading ? STR("") : log->groups.entries[i].key);

        if (part->loading)
            add_group(log, ranks);
    }
}

static void pass_channels(struct call_log *log, struct part *part)
{
    for (size_t i = 0, count = part_count(part, log->channels.count); i < count; i++) {
        struct str key = part_view(part, part->loading ? STR("") : log->channels.entries[i].key);
        struct channel *channel =
            part->loading ? ARENA_NEW(&log->arena, struct channel) : log->channels.entries[i].pointer;

        part_str(part, &channel->partner_key, &log->arena);
        PART_PLAIN(part, channel->direction);
        part_require(part, (unsigned)channel->direction <= SENDS_AND_RECEIVES);
        PART_PLAIN(part, channel->peer);
        channel->count = part_count(part, channel->count);
        if (part->loading) {
            channel->calls = ARENA_ARRAY(&log->arena, const struct linked_call *, channel->count);
            map_put_copy(&log->channels, key, NULL)->pointer = channel;
        }
    }
}

static void pass_turn(struct call_log *log, struct linked_call *call, struct turn *turn, struct part *part)
{
    size_t number = part_number(part, part->loading ? 0 : turn->channel->number);

    turn->number = part_number(part, turn->number);
    if (!part->loading || !part_require(part, number < log->channels.count))
        return;
    turn->channel = log->channels.entries[number].pointer;
    if (part_require(part, turn->number < turn->channel->count))
        turn->channel->calls[turn->number] = call;
}

static struct linked_call *pass_call(struct call_log *log, struct linked_call *call, struct part *part)
{
    size_t turns = part_count(part, call ? call->turn_count : 0);
    size_t group = part_number(part, call && call->group ? call->group->number + 1 : 0);

    if (!call)
        call = arena_array(&log->arena, 1, sizeof *call + turns * sizeof(struct turn));
    call->turn_count = turns;
    if (group && part_require(part, group <= log->groups.count && turns))
        call->group = log->groups.entries[group - 1].pointer;
    call->is_root = part_number(part, call->is_root);
    part_str(part, &call->name, &log->arena);
    part_str(part, &call->state, &log->arena);
    for (size_t i = 0; i < turns; i++)
        pass_turn(log, call, &call->turns[i], part);
    return call;
}

void call_log_pass(struct call_log *log, struct part *part)
{
    if (part->loading) {
        map_init(&log->channels, &log->arena, 0);
        map_init(&log->groups, &log->arena, 0);
    }
    PART_PLAIN(part, log->rank);
    pass_groups(log, part);
    pass_channels(log, part);
    PART_LENGTH(part, log->calls);
    for (size_t i = 0; i < log->calls.count; i++)
        log->calls.items[i] = pass_call(log, log->calls.items[i], part);
}

size_t call_number(const struct linked_call *call)
{
    return call->number;
}

void call_set_state(struct linked_call *call, struct str state)
{
    call->state = state;
}

static int order_by_rank(const void *rank, const void *log)
{
    int64_t wanted = *(const int64_t *)rank, found = ((const struct call_log *)log)->rank;

    return COMPARE(wanted, found);
}

static const struct linked_call *find_partner(struct peers peers, int64_t rank, const struct turn *turn)
{
    const struct call_log *log = bsearch(&rank, peers.logs, peers.count, sizeof *peers.logs, order_by_rank);
    const struct channel *channel = log ? map_get(&log->channels, turn->channel->partner_key) : NULL;

    return channel && turn->number < channel->count ? channel->calls[turn->number] : NULL;
}

static void add_partner(struct buffer *list, int64_t rank, const struct linked_call *partner)
{
    buffer_add(list, list->len ? STR(",\"") : STR("\""));
    buffer_add_int(list, rank);
    buffer_add(list, STR("\":[\""));
    buffer_add(list, partner->state);
    buffer_add(list, STR("\","));
    buffer_add_json_string(list, partner->name);
    buffer_add_char(list, ']');
}

static enum direction list_group(struct buffer *list, const struct linked_call *call, int64_t own_rank,
                                 struct peers peers)
{
    enum direction direction = call->turns[0].channel->direction;
    bool wants_root = direction != SENDS_AND_RECEIVES && !call->is_root;

    for (size_t i = 0; i < call->group->count && !(wants_root && list->len); i++) {
        int64_t rank = call->group->ranks[i];
        const struct linked_call *partner = rank == own_rank ? NULL : find_partner(peers, rank, &call->turns[0]);

        if (partner && (!wants_root || partner->is_root))
            add_partner(list, rank, partner);
    }
    return wants_root ? SENDS_AND_RECEIVES ^ direction : direction;
}

static enum direction list_peers(struct buffer *list, const struct linked_call *call, struct peers peers)
{
    VECTOR(int64_t) listed = {0};
    unsigned directions = 0;

    for (const struct turn *turn = call->turns; turn < call->turns + call->turn_count; turn++) {
        int64_t rank = turn->channel->peer;
        const struct linked_call *partner = find_partner(peers, rank, turn);
        size_t at = 0;

        if (!partner)
            continue;
        directions |= turn->channel->direction;
        while (at < listed.count && listed.items[at] != rank)
            at++;
        if (at == listed.count) {
            VECTOR_PUSH(listed, rank);
            add_partner(list, rank, partner);
        }
    }
    free(listed.items);
    return directions;
}

void call_add_links(struct buffer *out, const struct linked_call *call, const struct call_log *own, struct peers peers)
{
    static const struct str names[] = {
        [SENDS] = STR_INIT("send"), [RECEIVES] = STR_INIT("receive"), [SENDS_AND_RECEIVES] = STR_INIT("send_receive")};
    struct buffer list = {0};
    enum direction direction = call->group ? list_group(&list, call, own->rank, peers) : list_peers(&list, call, peers);

    buffer_add_char(out, '{');
    if (list.len) {
        buffer_add(out, STR("\"communications_type\":\""));
        buffer_add(out, names[direction]);
        buffer_add(out, STR("\",\"nodes_info\":{"));
        buffer_add(out, buffer_str(&list));
        buffer_add_char(out, '}');
    }
    buffer_add_char(out, '}');
    buffer_free(&list);
}
