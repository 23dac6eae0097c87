/* A compare result as merge_result reads it: as CSV, as a workbook, and as the XML inside one. */
#include "engine/merge_result/rank_result.h"
#include "tests/support/scratch.h"
#include "tests/support/workbook.h"

static void read_result(const char *path)
{
    struct str api = STR("a.");
    struct merge_config config = {.apis = &api, .api_count = 1};
    struct result_file file = {.path = path};
    struct rank_result result;
    struct arena arena = {0};
    struct error err;
    struct job_env env;

    config.api_finder = needles_create(&arena, &api, 1);
    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    rank_result_read(&result, &arena, &config, (struct rank_files){&file, 1}, &env, 0, &err);
    env_fini(&env);
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str input = {(const char *)data, size};

    /* A zip's checksums would stop nearly every change before it reached the XML. */
    if (str_starts_with(input, STR("<")))
        read_result(workbook_write(input, input));
    else
        read_result(scratch_write(str_starts_with(input, STR("PK")) ? "result.xlsx" : "result.csv", input));
    return 0;
}
