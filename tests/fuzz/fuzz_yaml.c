/* Every kind of YAML file that drift takes, and the JSON file of -i, from the same bytes. */
#include "engine/formats/compare_input.h"
#include "engine/formats/format.h"
#include "engine/merge_result/merge_config.h"
#include "engine/pair/policy.h"
#include "tests/support/scratch.h"

static void map_a_cell(struct arena *arena, enum mapping_kind kind, const char *path, struct job_env *env)
{
    const char *paths[MAPPING_KIND_COUNT] = {0};
    struct str text = STR("{\"data\": {\"Cell.h.0.fc1.Dense.forward.0\": {\"output\": [null]}}}");
    struct pair_policy policy = {.method = PAIR_BY_TURN};
    struct pairing pairing;
    struct error err;
    struct pair_side side = {dump_load(arena, scratch_write("dump.json", text), NULL, &err), NULL};

    paths[kind] = path;
    if (mapping_load(&policy.mapping, arena, paths, env, &err) &&
        pair_side_load(&side, arena, policy.mapping, NULL, &err)) {
        pairing_make(&pairing, arena, side, side, &policy, NULL);
        mapping_warn_unused(policy.mapping, env);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_write("input.yaml", (struct str){(const char *)data, size});
    struct arena arena = {0};
    struct merge_config config;
    struct merge_metrics metrics;
    struct error err;
    struct job_env env;

    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    for (enum mapping_kind kind = 0; kind < MAPPING_KIND_COUNT; kind++)
        map_a_cell(&arena, kind, path, &env);
    if (merge_config_load(&config, &arena, path, &env, &err))
        merge_config_metrics(&config, MODE_STATISTICS, &metrics, &err);
    compare_input_read(&arena, &env, &(struct compare_input){.path = path}, &err);
    env_fini(&env);
    arena_free(&arena);
    return 0;
}
