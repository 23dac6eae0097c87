/* Every kind of YAML file that drift takes, and the JSON file of -i, from the same bytes. */
#include "engine/compare/settings.h"
#include "engine/merge_result/merge_config.h"
#include "engine/pair/mapping/api_mapping.h"
#include "engine/pair/mapping/cell_mapping.h"
#include "engine/pair/mapping/layer_mapping.h"
#include "engine/pair/mapping/name_table.h"
#include "tests/support/scratch.h"

static void rename_a_cell(struct arena *arena, const struct name_table *table)
{
    struct cell_renamer renamer;
    struct buffer name = {0};

    cell_renamer_init(&renamer, table, cell_mapping_pieces(arena, table), &(struct dump){0});
    cell_renamer_add_name(&renamer, &name, STR("Cell.h.0.fc1.Dense.forward.0"));
    cell_renamer_fini(&renamer);
    buffer_free(&name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = scratch_write("input.yaml", (struct str){(const char *)data, size});
    struct arena arena = {0};
    struct name_table table;
    struct merge_config config;
    struct merge_metrics metrics;
    struct compare_settings settings;
    struct error err;
    struct job_env env;

    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    if (name_table_load(&table, &arena, path, "a: b", &err)) {
        rename_a_cell(&arena, &table);
        entry_uses_warn(table.file, table.entries, table.count, &env);
    }
    layer_mapping_load(&arena, path, &err);
    api_mapping_load(&arena, path, &env, &err);
    if (merge_config_load(&config, &arena, path, &env, &err))
        merge_config_metrics(&config, MODE_STATISTICS, &metrics, &err);
    compare_settings_resolve(&arena, &env, &(struct compare_options){.input = path}, &settings, &err);
    env_fini(&env);
    arena_free(&arena);
    return 0;
}
