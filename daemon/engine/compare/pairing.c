#include "engine/compare/pairing.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/file.h"
#include "base/path.h"
#include "engine/compare/row_mapping.h"
#include "engine/compare/train_infer.h"
#include "engine/formats/msprobe/dump_file.h"

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE_CSV 0.5
#define READ_SHARE_SLOW_OUTPUT 0.03

struct pair_load {
    struct pairing *pairing;
    struct pairing_memory *memory;
    const char *stack_path;
    struct part_reading {
        struct pair_load *reading;
        _Atomic double fraction;
        bool ok;
        struct error err;
    } parts[PART_COUNT];
};

void pairing_memory_free(struct pairing_memory *memory)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        arena_free(&memory->arenas[i]);
}

static void report_read(void *context, double fraction)
{
    struct part_reading *part = context;
    const struct pair_load *reading = part->reading;
    const struct pairing *pairing = reading->pairing;

    part->fraction = fraction;
    double mean = (reading->parts[PART_TARGET].fraction + reading->parts[PART_GOLDEN].fraction) / 2;
    env_progress(pairing->job->env, pairing->unit, "read", mean * pairing->read_share);
}

static bool read_side(struct part_reading *part, struct arena *arena, const char *path, struct rows *rows)
{
    const struct dump *dump = dump_load(arena, path, &(struct read_progress){report_read, part}, &part->err);

    if (!dump)
        return false;
    *rows = rows_build(arena, dump);
    if (!part->reading->pairing->job->settings.options.fuzzy_match)
        rows_renumber_backward(arena, rows);
    report_read(part, 1);
    return true;
}

static bool read_stacks(const struct pair_load *reading, struct arena *arena, struct error *err)
{
    struct pairing *pairing = reading->pairing;

    if (!reading->stack_path)
        return true;
    pairing->stacks = stacks_load(arena, reading->stack_path, err);
    return pairing->stacks || (err->errno_value == ENOENT && !pairing->job->settings.stack_path);
}

static void read_part(void *context, size_t index, unsigned worker)
{
    struct pair_load *reading = context;
    struct pairing *pairing = reading->pairing;
    struct part_reading *part = &reading->parts[index];
    struct arena *arena = &reading->memory->arenas[index];

    (void)worker;
    if (index == PART_TARGET)
        part->ok = read_side(part, arena, pairing->files->target, &pairing->target);
    else if (index == PART_GOLDEN)
        part->ok = read_side(part, arena, pairing->files->golden, &pairing->golden);
    else
        part->ok = read_stacks(reading, arena, &part->err);
}

static const char *beside(struct arena *arena, const char *path, const char *name)
{
    return arena_concat(arena, path_folder(str_from(path)), str_from(name)).data;
}

static bool read_parts(struct pairing *pairing, struct pairing_memory *memory, struct error *err)
{
    const struct compare_settings *settings = &pairing->job->settings;
    const char *target = pairing->files->target;
    struct pair_load reading = {.pairing = pairing, .memory = memory};

    if (settings->wants_stacks && !pairing->files->is_debug)
        reading.stack_path = settings->stack_path ? settings->stack_path : beside(pairing->arena, target, "stack.json");
    bool slow_output = settings->options.xlsx || path_is_folder(beside(pairing->arena, target, "dump_tensor_data"));
    pairing->read_share = slow_output ? READ_SHARE_SLOW_OUTPUT : READ_SHARE_CSV;
    for (size_t i = 0; i < PART_COUNT; i++)
        reading.parts[i].reading = &reading;
    env_progress(pairing->job->env, pairing->unit, "read", 0);
    parallel_for(pairing->job->env->parallel, PART_COUNT, read_part, &reading);
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (!reading.parts[i].ok) {
            *err = reading.parts[i].err;
            return false;
        }
    }
    return true;
}

static bool has_rows(const struct pairing *pairing, const struct rows *rows)
{
    struct job_env *env = pairing->job->env;
    const char *path = rows->dump->path;

    if (rows->skipped_op_count)
        env_warn(env, "%s: %zu %s not compared, being neither forward, backward nor parameters_grad; the first is %.*s",
                 path, rows->skipped_op_count, rows->skipped_op_count == 1 ? "op is" : "ops are",
                 STR_ARG(rows->first_skipped_op));
    if (rows->count == 0)
        env_warn(env, "%s: holds no values, so nothing is compared with it", path);
    if (rows->count == 0 || rows->skipped_op_count)
        summary_add_gap(&env->summary, pairing->files->unit, path, "%s",
                        rows->count ? "ops of an unknown kind were not compared" : "it holds no values");
    return rows->count > 0;
}

static void match_rows(struct pairing *pairing)
{
    if (pairing->job->settings.options.fuzzy_match) {
        rows_blur_keys(pairing->arena, &pairing->target);
        rows_blur_keys(pairing->arena, &pairing->golden);
        pairing->matches = match_in_order(pairing->arena, &pairing->target, &pairing->golden);
    } else {
        pairing->matches = match_exactly(pairing->arena, &pairing->target, &pairing->golden);
    }
    match_refuse_dtypes(pairing->matches, &pairing->target, pairing->judging.crosses_frameworks);
}

bool pairing_load(const struct compare_job *job, size_t unit, struct pairing_memory *memory, struct pairing *pairing,
                  struct error *err)
{
    for (size_t i = 0; i < PART_COUNT; i++)
        arena_reset(&memory->arenas[i]);
    *pairing = (struct pairing){
        .job = job,
        .unit = unit,
        .files = &job->plan.pairs[unit],
        .arena = &memory->arenas[PART_STACKS],
        .judging = {.dialect = DIALECT_TABLE},
    };
    if (!read_parts(pairing, memory, err) ||
        !dump_pair_mode(pairing->target.dump, pairing->golden.dump, &pairing->judging.mode, err))
        return false;
    pairing->judging.crosses_frameworks = dump_pair_crosses_frameworks(pairing->target.dump, pairing->golden.dump);
    if (pairing->judging.mode == MODE_STRUCTURE) {
        env_warn(job->env, "%s: a structure dump holds no values; `drift graph_visualize` compares structures",
                 pairing->files->target);
        summary_add_gap(&job->env->summary, pairing->files->unit, pairing->files->target, "it holds no values");
        return true;
    }
    bool target_has_rows = has_rows(pairing, &pairing->target), golden_has_rows = has_rows(pairing, &pairing->golden);
    if (!target_has_rows || !golden_has_rows)
        return true;
    if (job->settings.options.consistent_check != BACKEND_NONE)
        return train_infer_match(pairing, err);
    if (job->mapping)
        return row_mapping_match(job->mapping, pairing, match_rows, err);
    match_rows(pairing);
    return true;
}

struct line pairing_line(const struct pairing *pairing, size_t row)
{
    const struct row *target = &pairing->target.items[row], *golden = pairing->matches[row].golden;

    return (struct line){
        .name = target->name,
        .golden_name = golden ? golden->name : STR("N/A"),
        .target = target->value,
        .golden = golden ? golden->value : NULL,
        .target_op = target->op,
        .golden_op = golden ? golden->op : NULL,
        .notes = pairing->matches[row].dtype_refused ? BIT(NOTE_DTYPE_REFUSED) : 0,
    };
}
