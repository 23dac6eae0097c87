#include "tests/support/checkpoint_check.h"

#include <stdlib.h>

#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/format.h"
#include "engine/pair/content/content.h"
#include "engine/pair/policy.h"
#include "tests/support/scratch.h"

enum { ELEMENTS_MAX = 1 << 16 };

static bool pairs_with_itself(struct arena *arena, const struct dump *dump)
{
    struct meter meter;
    struct pairing pairing;
    struct error err;

    meter_init(&meter, NULL);
    const struct pair_policy policy = {PAIR_BY_CONTENT, .content = &(struct content_options){.meter = &meter}};
    bool ok =
        pairing_make(&pairing, arena, (struct pair_side){dump, NULL}, (struct pair_side){dump, NULL}, &policy, &err);
    EACH_TENSOR (target, pairing.content, SIDE_TARGET)
        ok &= !target->tensor->stored.count || target->twin || (target->links && link_holds(target->links));
    meter_fini(&meter);
    return ok;
}

static bool load_and_pair(const char *path, struct error *err)
{
    struct arena arena = {0};
    const struct dump *dump = checkpoint_read(&arena, path, NULL, err);
    bool is_small = dump != NULL;

    for (size_t i = 0; dump && i < dump->call_count; i++)
        is_small &= dump->checkpoint->tensors[i].stored.count <= ELEMENTS_MAX;
    if (dump)
        dump_assert_sound(dump);
    if (is_small && !pairs_with_itself(&arena, dump))
        abort();
    checkpoint_close(dump);
    arena_free(&arena);
    return dump != NULL;
}

bool checkpoint_check(struct str packed, struct error *err)
{
    static const struct {
        const char *input, *files[3];
    } kinds[] = {
        {"a.safetensors", {"a.safetensors"}},
        {"a.pt", {"a.pt"}},
        {"a.npz", {"a.npz"}},
        {"shards", {"shards/model.safetensors.index.json", "shards/a.safetensors", "shards/b.safetensors"}},
        {"dcp", {"dcp/.metadata", "dcp/__0_0.distcp", "dcp/__1_0.distcp"}},
        {"megatron", {"megatron/mp_rank_00/model_optim_rng.pt", "megatron/mp_rank_01/model_optim_rng.pt"}},
    };
    static const char *inputs[ARRAY_LEN(kinds)];
    const struct str mark = STR("\n<next file>\n");

    size_t kind = (uint8_t)packed.data[0] % ARRAY_LEN(kinds);
    struct str rest = str_skip(packed, 1);
    for (size_t i = 0; i < ARRAY_LEN(kinds->files) && kinds[kind].files[i]; i++) {
        size_t end = MIN(str_find(rest, mark), rest.len);

        scratch_write(kinds[kind].files[i], str_slice(rest, 0, end));
        rest = str_skip(rest, MIN(end + mark.len, rest.len));
    }
    inputs[kind] = inputs[kind] ? inputs[kind] : scratch_path(kinds[kind].input);
    return load_and_pair(inputs[kind], err);
}
