/* The file of diagnose's --accept. */
#include "engine/diagnose/accept.h"
#include "tests/support/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct error err;
    struct job_env env;
    const struct accept_list *list =
        accept_list_load(&arena, scratch_write("accept.yaml", (struct str){(const char *)data, size}), &err);

    env_init(&env, NULL, (struct job_observer){0}, "fuzz");
    accept_list_excuses(list, STR("Functional.gelu.3.forward"), STR("layers.3.mlp"), CAUSE_OUTPUT, 0.01);
    accept_list_excuses(list, STR(""), STR(""), CAUSE_ARGUMENT, 0);
    accept_list_warn_unused(list, &env);
    env_fini(&env);
    arena_free(&arena);
    return 0;
}
