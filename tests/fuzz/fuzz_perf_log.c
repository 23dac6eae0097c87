/* Every format of benchmark result. What is read must survive `perf import`, and never be slower than itself. */
#include <assert.h>

#include "engine/formats/benchmark/benchmark_file.h"
#include "engine/perf/gate.h"
#include "tests/support/scratch.h"

static void check_round_trip(const struct sample_set *set, struct job_env *env)
{
    struct gate_options options = {.min_efficiency = -1};
    struct sample_set again;
    struct gate_result gate;
    struct buffer lines = {0};
    struct arena arena = {0};
    struct error err;

    sample_set_init(&again);
    sample_set_write(&lines, set);
    bool ok = perf_read_json(&(struct perf_file){&again, "lines", &(struct perf_hints){0}, env, 0}, &lines, &err) &&
              gate_judge(&gate, &arena, set, &again, &options, env, &err);
    assert(ok && again.samples.count == set->samples.count);
    assert(gate.counts[STATUS_OK] + gate.counts[STATUS_WRONG] == gate.row_count);
    sample_set_fini(&again);
    buffer_free(&lines);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_write("input.log", (struct str){(const char *)data, size});
    struct sample_set set;
    struct error err;
    struct job_env env;

    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    sample_set_init(&set);
    if (perf_read_file(&set, path, &(struct perf_hints){0}, &env, &err))
        check_round_trip(&set, &env);
    sample_set_fini(&set);
    env_fini(&env);
    return 0;
}
