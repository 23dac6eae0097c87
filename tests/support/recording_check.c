#include "tests/support/recording_check.h"

#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "base/path.h"
#include "engine/diagnose/diagnose.h"
#include "engine/formats/format.h"
#include "engine/graph/build.h"
#include "engine/graph/verdicts.h"
#include "engine/model/recording.h"
#include "engine/overflow/recorded_scan.h"
#include "engine/pair/nodes.h"
#include "tests/support/random.h"
#include "tests/support/scratch.h"

#define EXAMPLE "examples/recordings/good/step0"
#define SECOND_RANK "examples/recordings/bad/step0/rank1"

/* Returns the path of the step. */
static const char *write_step(struct arena *arena, const char *name, struct str packed)
{
    const char *end = packed.len ? memchr(packed.data, '\0', packed.len) : NULL;
    struct str head = end ? str_slice(packed, 0, (size_t)(end - packed.data)) : packed;
    struct str numbers = end ? str_skip(packed, head.len + 1) : STR("");

    scratch_write(arena_printf(arena, "%s/rank0/numbers.bin", name).data, numbers);
    scratch_write(arena_printf(arena, "%s/rank0/recording.json", name).data,
                  arena_printf(arena, "{\"size\":%zu,\"crc32\":%lu,%.*s", numbers.len,
                               crc32_z(0, (const Bytef *)numbers.data, numbers.len), STR_ARG(head)));
    return scratch_path(name);
}

/* A step that lacks a rank is not judged at all. */
static void give_second_rank(struct arena *arena, const char *step, bool is_needed)
{
    const char *link = path_join(arena, step, "rank1");
    char *source = realpath(SECOND_RANK, NULL);

    unlink(link);
    if (!source || (is_needed && symlink(source, link) != 0))
        abort();
    free(source);
}

static bool is_match(const char *target, const char *golden, const char *noise)
{
    struct arena arena = {0};
    struct diagnosis diagnosis;
    struct job_env env;
    struct error err;

    env_init(&env, NULL, (struct job_observer){0}, "check");
    bool ok = diagnose_run(&(struct diagnose_options){target, golden, .noise = noise}, &env, &arena, &diagnosis, &err);
    env_fini(&env);
    arena_free(&arena);
    return ok && !diagnosis.suspect_count && !diagnosis.missing_count;
}

static void compare_graphs(struct arena *arena, const char *target, const char *golden)
{
    const struct graph_options options = {.overflow_check = true};
    struct error err;
    struct tree *ours = graph_load(arena, &(struct run_part){.dump = target}, &options, &err),
                *theirs = graph_load(arena, &(struct run_part){.dump = golden}, &options, &err);
    struct summary summary;

    if (!ours || !theirs)
        return;
    summary_init(&summary);
    nodes_pair(ours, theirs, &(struct pair_policy){.method = PAIR_BY_STRUCTURE});
    nodes_judge(&(struct comparison){.how.dialect = DIALECT_GRAPH, .summary = &summary}, arena, ours->order,
                ours->count, &(struct verdict_counts){0});
    graph_assign_pages(ours, theirs);
    summary_fini(&summary);
}

static void scan_for_overflow(struct arena *arena, const struct dump *dump)
{
    struct unit unit = {.step = &(struct planned_step){0}};
    const struct plan plan = {&unit, .count = 1};
    struct origin_search search = origin_search_create(arena, &plan);
    struct overflow_scan scan = overflow_scan_recording(&search, &unit, dump);

    if (scan.finite_count + scan.nonfinite_count != dump->call_count)
        abort();
    suspect_fini(&scan.first.suspect);
    origin_search_fini(&search);
}

bool recording_check(struct str packed, struct error *err)
{
    struct arena arena = {0};
    const char *step = write_step(&arena, "run", packed);
    const struct dump *dump = dump_load(&arena, path_join(&arena, step, "rank0/recording.json"), NULL, err);

    if (dump) {
        const char *copy = write_step(&arena, "copy", packed);

        give_second_rank(&arena, step, dump->recording->world_size == 2);
        give_second_rank(&arena, copy, dump->recording->world_size == 2);
        unsigned matches = is_match(step, NULL, NULL) + is_match(step, copy, NULL) + is_match(EXAMPLE, step, NULL) +
                           is_match(step, EXAMPLE, dump->recording->is_checked ? copy : NULL);
        if (matches && dump->recording->lack_count)
            abort();
        compare_graphs(&arena, dump->path, EXAMPLE "/rank0/recording.json");
        scan_for_overflow(&arena, dump);
    }
    arena_free(&arena);
    return dump != NULL;
}

void recording_change(char *packed, size_t size, uint64_t *seed)
{
    static const float odd[] = {NAN, INFINITY, -INFINITY, 0, -1, 3e38F, 1e-44F};
    size_t head = strnlen(packed, size), words = head < size ? (size - head - 1) / 4 : 0;

    if (!head || words < 3)
        return;
    char *numbers = packed + head + 1, *digit = packed + random_below(seed, head);
    int32_t index = (int32_t)random_below(seed, random_below(seed, 2) ? 8 : 100) - 1;

    switch (random_below(seed, 3)) {
    case 0:
        digit += strcspn(digit, "0123456789");
        if (*digit)
            *digit = (char)('0' + random_below(seed, 10));
        break;
    case 1: /* The records come first. */
        memcpy(numbers + 4 * random_below(seed, words / 3), &index, sizeof index);
        break;
    default:
        memcpy(numbers + 4 * random_below(seed, words), &odd[random_below(seed, ARRAY_LEN(odd))], sizeof *odd);
    }
}
