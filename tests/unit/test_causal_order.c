/* The linear simulation is held to a plain one that searches for every partner anew. */
#include "tests/support/check.h"

#include "engine/comm/causal_order.h"
#include "engine/formats/format.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { RANKS_MAX = 5, CALLS_MAX = 14 };

static struct arena arena;
static struct run_part folders[RANKS_MAX] = {{.number = 0}, {.number = 1}, {.number = 2}, {.number = 3}, {.number = 4}};

#define INT(n) "{\"type\": \"int\", \"value\": " #n "}"
#define GROUP(...) "{\"type\": \"torch.ProcessGroup\", \"group_ranks\": [" #__VA_ARGS__ "]}"
#define TENSOR "{\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", \"shape\": []}"
#define P2P(kind, op, peer) \
    "{\"class_type\": \"" kind ".distributed.P2POp\", \"tensor\": " TENSOR ", \"op\": \"" op "\", \"peer\": " #peer "}"
#define CALL(api, args, kwargs) \
    "\"Distributed." api ".forward\": {\"input_args\": [" args "], \"input_kwargs\": {" kwargs "}}"

static const struct dump *dump_of(const char *ops)
{
    struct error err;
    struct str text = arena_printf(&arena, "{\"task\": \"statistics\", \"data\": {%s}}", ops);
    const struct dump *dump = dump_load(&arena, scratch_write("dump.json", text), NULL, &err);

    REQUIRE(dump);
    return dump;
}

static struct comm_log log_of(int64_t rank, size_t rank_count, const char *ops)
{
    struct comm_log log = {.rank = rank};
    const struct dump *dump = dump_of(ops);

    for (size_t i = 0; i < dump->call_count; i++)
        comm_log_add(&log, (struct run_parts){folders, rank_count}, &dump->calls[i]);
    return log;
}

TEST(test_calls_meet_however_their_peers_are_spelled)
{
    static const struct {
        const char *rank0, *rank2;
        bool meet, rank2_only_receives;
    } cases[] = {
        {CALL("send.0", TENSOR "," INT(2), ""), CALL("irecv.0", "null", "\"src\":" INT(0)), true, true},
        {CALL("isend.0", "", "\"dst\": null, \"group_dst\":" INT(1) ", \"group\":" GROUP(0, 2)),
         CALL("recv.0", "null," INT(0), ""), true, true},
        {CALL("send_object_list.0", "[" INT(1) "]," INT(2), ""), CALL("recv_object_list.0", "[]," INT(0), ""), true,
         true},
        {CALL("send.0", TENSOR "," INT(1), ""), CALL("recv.0", "null," INT(0), ""), false, true},
        {CALL("batch_isend_irecv.0", "[" P2P("torch", "isend", 2) "]", ""),
         CALL("batch_isend_irecv.0", "[" P2P("torch", "irecv", 0) "]", ""), true, true},
        {CALL("batch_isend_irecv.0", "[" P2P("mindspore.mint", "isend", 2) "]", ""),
         CALL("batch_isend_irecv.0", "[" P2P("mindspore.mint", "irecv", 0) "," P2P("mindspore.mint", "isend", 1) "]",
              ""),
         true, false},
        {CALL("broadcast.0", TENSOR "," INT(0), ""), CALL("broadcast.7", TENSOR "," INT(0), ""), true, true},
        {CALL("broadcast.0", TENSOR "," INT(2), ""), CALL("broadcast.0", TENSOR "," INT(2), ""), true, false},
        {CALL("scatter.0", TENSOR, ""), CALL("scatter.0", TENSOR, ""), true, true},
        {CALL("all_reduce.0", TENSOR, ""), CALL("all_reduce.0", TENSOR "," GROUP(0, 1, 2), ""), true, false},
        {CALL("all_reduce.0", TENSOR "," GROUP(0, 1), ""), CALL("all_reduce.0", TENSOR "," GROUP(1, 2), ""), false,
         false},
        {CALL("all_gather.0", TENSOR, ""), CALL("all_gather_into_tensor.0", TENSOR, ""), false, false},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct comm_log logs[] = {log_of(0, 3, cases[i].rank0), log_of(2, 3, cases[i].rank2)};

        comm_meetings_find(&arena, logs, 2);
        REQUIRE(logs[0].exchanges.count && logs[1].exchanges.count);
        assert_int_equal(logs[0].exchanges.items[0].meeting == logs[1].exchanges.items[0].meeting, cases[i].meet);
        assert_int_equal(logs[1].calls.items[0].only_receives, cases[i].rank2_only_receives);
        comm_log_fini(&logs[0]);
        comm_log_fini(&logs[1]);
    }
}

TEST(test_a_tensor_is_as_finite_as_its_extremes_say)
{
    static const struct {
        const char *extremes;
        enum finiteness finiteness;
    } cases[] = {
        {"\"Max\": 1.0, \"Min\": -1.0, \"Mean\": Infinity", ALL_FINITE},
        {"\"Max\": null, \"Min\": null", ALL_FINITE},
        {"\"Max\": 0.0, \"Min\": -Infinity", SOME_MINUS_INFINITY},
        {"\"Max\": -Infinity, \"Min\": -Infinity", ALL_MINUS_INFINITY},
        {"\"Max\": \"inf\", \"Min\": -Infinity", SOME_INFINITY},
        {"\"Min\": NaN", SOME_NAN},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct str call = arena_printf(
            &arena, CALL("all_reduce.0", "{\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", %s}", ""),
            cases[i].extremes);
        const struct dump *dump = dump_of(call.data);

        assert_int_equal(value_finiteness(dump->calls->values), cases[i].finiteness);
    }
}

/* Each rank's calls, with up to two exchanges each. A channel of 100 or more is a collective. */
static void fill_randomly(struct comm_log *logs, size_t rank_count, uint64_t *seed)
{
    for (size_t rank = 0; rank < rank_count; rank++) {
        for (size_t calls = random_below(seed, CALLS_MAX + 1); calls--;) {
            struct comm_call call = {.first_exchange = (uint32_t)logs[rank].exchanges.count};
            bool is_collective = random_below(seed, 3) == 0;

            call.exchange_count = is_collective ? 1 : (uint32_t)random_below(seed, 3);
            for (size_t i = 0; i < call.exchange_count; i++) {
                uint64_t peer = random_below(seed, rank_count);
                struct comm_exchange exchange = {100 + peer % 2, TRANSFER_BOTH, 0};

                if (!is_collective)
                    exchange = random_below(seed, 2) ? (struct comm_exchange){rank * 10 + peer, TRANSFER_SENDS, 0}
                                                     : (struct comm_exchange){peer * 10 + rank, TRANSFER_RECEIVES, 0};
                VECTOR_PUSH(logs[rank].exchanges, exchange);
            }
            VECTOR_PUSH(logs[rank].calls, call);
        }
    }
}

static size_t earlier_uses(const struct comm_log *log, size_t index)
{
    const struct comm_exchange *all = log->exchanges.items;
    size_t count = 0;

    for (size_t i = 0; i < index; i++)
        count += all[i].channel == all[index].channel && all[i].role == all[index].role;
    return count;
}

static bool receives_from(const struct comm_log *log, size_t call, const struct comm_log *other, size_t other_call)
{
    const struct comm_call *a = &log->calls.items[call], *b = &other->calls.items[other_call];

    for (size_t i = a->first_exchange; i < a->first_exchange + a->exchange_count; i++)
        for (size_t j = b->first_exchange; j < b->first_exchange + b->exchange_count; j++)
            if (log->exchanges.items[i].role & TRANSFER_RECEIVES && other->exchanges.items[j].role & TRANSFER_SENDS &&
                log->exchanges.items[i].channel == other->exchanges.items[j].channel &&
                earlier_uses(log, i) == earlier_uses(other, j))
                return true;
    return false;
}

struct plain_order {
    const struct comm_log *logs;
    size_t rank_count, done[RANKS_MAX];
    uint32_t start[RANKS_MAX][CALLS_MAX + 1];
};

static bool try_to_finish(struct plain_order *order, size_t rank, bool is_forced)
{
    size_t call = order->done[rank];
    uint32_t finish = order->start[rank][call];

    if (call == order->logs[rank].calls.count)
        return false;
    for (size_t other = 0; other < order->rank_count; other++) {
        for (size_t i = 0; i < order->logs[other].calls.count; i++) {
            if (!receives_from(&order->logs[rank], call, &order->logs[other], i))
                continue;
            if (i <= order->done[other])
                finish = MAX(finish, order->start[other][i]);
            else if (!is_forced)
                return false;
        }
    }
    order->start[rank][++order->done[rank]] = finish + 1;
    return true;
}

static void order_plainly(struct plain_order *order)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (size_t rank = 0; rank < order->rank_count; rank++)
            moved |= try_to_finish(order, rank, false);
        for (size_t rank = 0; rank < order->rank_count && !moved; rank++)
            moved = try_to_finish(order, rank, true);
    }
}

TEST(test_the_order_equals_a_plain_simulation_even_with_deadlocks)
{
    uint64_t seed = 11;

    for (int round = 0; round < 2000; round++) {
        struct comm_log logs[RANKS_MAX] = {0};
        struct plain_order plain = {.logs = logs, .rank_count = 1 + random_below(&seed, RANKS_MAX)};

        fill_randomly(logs, plain.rank_count, &seed);
        order_plainly(&plain);
        struct comm_meetings meetings = comm_meetings_find(&arena, logs, plain.rank_count);
        struct causal_order order = causal_order_find(&arena, logs, plain.rank_count, &meetings);
        for (size_t rank = 0; rank < plain.rank_count; rank++) {
            for (size_t call = 0; call < logs[rank].calls.count; call++)
                assert_int_equal(order.finish[rank][call] + 1, plain.start[rank][call + 1]);
            comm_log_fini(&logs[rank]);
        }
        arena_reset(&arena);
    }
}

TEST(test_time_passes_along_a_pipeline_of_1024_ranks)
{
    enum { RANKS = 1024 };
    struct comm_log *logs = ARENA_ARRAY(&arena, struct comm_log, RANKS);

    /* It flows from the highest rank down, against the order of the logs. */
    for (uint64_t rank = 0; rank < RANKS; rank++) {
        VECTOR_PUSH(logs[rank].exchanges, (struct comm_exchange){rank + 1, TRANSFER_RECEIVES, 0});
        VECTOR_PUSH(logs[rank].exchanges, (struct comm_exchange){rank, TRANSFER_SENDS, 0});
        VECTOR_PUSH(logs[rank].calls, (struct comm_call){0, 1, true});
        VECTOR_PUSH(logs[rank].calls, (struct comm_call){1, 1, false});
    }
    struct comm_meetings meetings = comm_meetings_find(&arena, logs, RANKS);
    struct causal_order order = causal_order_find(&arena, logs, RANKS, &meetings);
    assert_int_equal(order.finish[0][1], RANKS);
    struct moment send = causal_moment(&order, 1, (struct comm_position){1, 9, true});
    assert_true(moment_compare(causal_moment(&order, 1, (struct comm_position){1, 8, false}), send) < 0);
    assert_true(moment_compare(send, causal_moment(&order, 0, (struct comm_position){0, 0, true})) < 0);
    for (size_t rank = 0; rank < RANKS; rank++)
        comm_log_fini(&logs[rank]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_calls_meet_however_their_peers_are_spelled),
        cmocka_unit_test(test_a_tensor_is_as_finite_as_its_extremes_say),
        cmocka_unit_test(test_the_order_equals_a_plain_simulation_even_with_deadlocks),
        cmocka_unit_test(test_time_passes_along_a_pipeline_of_1024_ranks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
