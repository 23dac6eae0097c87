/* Two dumps and a module tree, separated by NUL, through pairing, judging and the pass over all ranks. */
#include "engine/diagnose/diagnose.h"
#include "tests/support/scratch.h"

static struct str take_piece(struct str *rest)
{
    const char *end = rest->len ? memchr(rest->data, '\0', rest->len) : NULL;
    struct str piece = end ? str_slice(*rest, 0, (size_t)(end - rest->data)) : *rest;

    *rest = end ? str_skip(*rest, piece.len + 1) : *rest;
    return piece;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str rest = {(const char *)data, size};
    struct arena arena = {0};
    const char *target = arena_str(&arena, str_from(scratch_write("target.json", take_piece(&rest)))).data;
    const char *golden = arena_str(&arena, str_from(scratch_write("golden.json", take_piece(&rest)))).data;

    scratch_write("construct.json", take_piece(&rest));
    for (int alone = 0; alone < 2; alone++) {
        struct diagnosis diagnosis;
        struct error err;
        struct job_env env;

        env_init(&env, NULL, (struct job_observer){0}, "fuzz");
        diagnose_run(&(struct diagnose_options){.target = target, .golden = alone ? NULL : golden}, &env, &arena,
                     &diagnosis, &err);
        env_fini(&env);
    }
    arena_free(&arena);
    return 0;
}
