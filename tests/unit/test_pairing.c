#include "engine/formats/format.h"
#include "engine/pair/policy.h"
#include "tests/support/check.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

enum { API_COUNT = 3, CALLS_MAX = 2000 };

/* The calls of one run, while it is written. */
struct script {
    struct buffer text;
    unsigned numbers[API_COUNT];
    size_t count;
};

static void open_call(struct script *script, uint64_t api, const char *direction)
{
    buffer_printf(&script->text, "%s\"Torch.api%u.%u.%s\": {\"output\": {", script->count++ ? "," : "{\"data\": {",
                  (unsigned)api, script->numbers[api]++, direction);
}

static void add_tensor(struct script *script, const char *separator, char key, double norm)
{
    buffer_printf(
        &script->text,
        "%s\"%c\": {\"type\": \"torch.Tensor\", \"dtype\": \"torch.float32\", \"shape\": [2], \"Norm\": %.1f}",
        separator, key, norm);
}

static struct pair_side load(struct arena *arena, struct script *script)
{
    struct error err;

    buffer_add(&script->text, STR("}}"));
    struct pair_side side = {dump_load(arena, scratch_write("dump.json", buffer_str(&script->text)), NULL, &err), NULL};
    buffer_free(&script->text);
    assert_true(side.dump && pair_side_load(&side, arena, NULL, NULL, &err));
    return side;
}

/* Calls of either direction with gaps in their numbers, and with some of four keys in any order. */
static struct pair_side random_run(struct arena *arena, uint64_t *seed)
{
    struct script script = {0};

    for (size_t i = 1 + random_below(seed, 12); i > 0; i--) {
        uint64_t api = random_below(seed, API_COUNT), first = random_below(seed, 4);

        script.numbers[api] += random_below(seed, 4) == 0;
        open_call(&script, api, random_below(seed, 2) ? "forward" : "backward");
        for (uint64_t k = 0, count = random_below(seed, 5); k < count; k++)
            add_tensor(&script, k ? "," : "", (char)('a' + (first + k) % 4), 1);
        buffer_add(&script.text, STR("}}"));
    }
    return load(arena, &script);
}

static uint32_t turn_of(const struct dump *dump, const struct call *call)
{
    uint32_t turn = 0;

    for (const struct call *other = dump->calls; other < call; other++)
        turn += other->callee == call->callee && other->phase == call->phase;
    return call->phase == PHASE_BACKWARD ? turn : call->number;
}

static const struct value *partner_slowly(const struct pairing *pairing, const struct call *call, size_t index)
{
    const struct dump *golden = pairing->golden;

    for (const struct call *other = golden->calls; other < golden->calls + golden->call_count; other++) {
        if (!str_equal(other->callee->label, call->callee->label) || other->phase != call->phase ||
            turn_of(golden, other) != turn_of(pairing->target, call))
            continue;
        for (size_t i = 0; i < other->value_count; i++)
            if (str_equal(other->values[i].place->suffix, call->values[index].place->suffix))
                return &other->values[i];
    }
    return NULL;
}

TEST(pairing_by_turn_agrees_with_its_plain_twin)
{
    struct arena arena = {0};
    uint64_t seed = 3;

    for (int round = 0; round < 1000; round++) {
        struct pair_side target = random_run(&arena, &seed), golden = random_run(&arena, &seed);
        struct pairing pairing;
        size_t golden_only = golden.dump->value_count, counted = 0;

        pairing_make(&pairing, &arena, target, golden, &(struct pair_policy){.method = PAIR_BY_TURN}, NULL);
        for (size_t i = 0; i < target.dump->call_count; i++) {
            for (size_t k = 0; k < target.dump->calls[i].value_count; k++) {
                const struct value *expected = partner_slowly(&pairing, &target.dump->calls[i], k);

                assert_ptr_equal(pairing_value(&pairing, i, k).golden.value, expected);
                golden_only -= expected != NULL;
            }
        }
        const uint32_t *counts = pairing_count_golden_only(&pairing, &arena);
        for (size_t i = 0; i < golden.dump->call_count; i++)
            counted += counts[i];
        assert_int_equal(counted, golden_only);
        arena_reset(&arena);
    }
    arena_free(&arena);
}

/* Each call has a norm of its own, but neighbours in the longer runs are within rounding of a 16-bit dtype. */
TEST(pairing_by_structure_leaves_exactly_the_extra_calls_of_either_run_unpaired)
{
    struct arena arena = {0};
    uint64_t seed = 5;

    for (int round = 0; round < 200; round++) {
        struct script scripts[2] = {0};
        size_t count = round % 50 ? 2 + random_below(&seed, 30) : CALLS_MAX,
               extra_at = 1 + random_below(&seed, count - 1);
        struct pairing pairing;

        for (size_t i = 0; i < count; i++) {
            uint64_t api = random_below(&seed, API_COUNT);

            for (int side = 0; side < 2; side++) {
                if (side == round % 2 && (i == extra_at || (i && random_below(&seed, 40) == 0)))
                    continue;
                open_call(&scripts[side], api, "forward");
                add_tensor(&scripts[side], "", 'a', (double)i + 1);
                buffer_add(&scripts[side].text, STR("}}"));
            }
        }
        struct pair_side target = load(&arena, &scripts[0]), golden = load(&arena, &scripts[1]);
        pairing_make(&pairing, &arena, target, golden, &(struct pair_policy){.method = PAIR_BY_STRUCTURE}, NULL);
        size_t paired = 0;
        for (size_t i = 0; i < target.dump->call_count; i++) {
            const struct call *partner = pairing.calls[i].golden;

            paired += partner != NULL;
            assert_true(!partner || value_same_statistics(partner->values, target.dump->calls[i].values));
        }
        assert_int_equal(paired, MIN(target.dump->call_count, golden.dump->call_count));
        arena_reset(&arena);
    }
    arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pairing_by_turn_agrees_with_its_plain_twin),
        cmocka_unit_test(pairing_by_structure_leaves_exactly_the_extra_calls_of_either_run_unpaired),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
