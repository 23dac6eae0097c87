#include "engine/compare/pairing.h"

#include <errno.h>

#include "base/path.h"
#include "engine/compare/row_mapping.h"
#include "engine/compare/train_infer.h"
#include "engine/formats/format.h"

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE_CSV 0.5
#define READ_SHARE_SLOW_OUTPUT 0.03

static bool read_stacks(struct pairing *pairing, struct arena *arena, struct error *err)
{
    const struct compare_settings *settings = &pairing->job->settings;
    struct str folder = path_folder(str_from(pairing->files->ranks[SIDE_TARGET]->dump));

    if (!settings->wants_stacks || pairing->job->plan.is_debug)
        return true;
    pairing->stacks = dump_stacks(arena, folder.len ? arena_str(arena, folder).data : ".", settings->stack_path, err);
    return pairing->stacks || (err->errno_value == ENOENT && !settings->stack_path);
}

/* The stacks take the place of a healthy run. */
static bool read_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    struct pairing *pairing = context;
    struct rows *rows = side == SIDE_TARGET ? &pairing->target : &pairing->golden;

    if (side == SIDE_HEALTHY)
        return read_stacks(pairing, arena, err);
    const struct dump *dump = dump_load(arena, pairing->files->ranks[side]->dump, progress, err);
    if (!dump)
        return false;
    *rows = rows_build(arena, dump);
    if (!pairing->job->settings.options.fuzzy_match)
        rows_renumber_backward(arena, rows);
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
        summary_add_gap(&env->summary, pairing->files->id, path, "%s",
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

bool pairing_load(const struct compare_job *job, const struct open_unit *open, struct pairing *pairing,
                  struct error *err)
{
    *pairing = (struct pairing){
        .job = job,
        .unit = open->unit->index,
        .files = open->unit,
        .arena = open->arena,
        .read_share = job->settings.options.xlsx || unit_has_tensors(open) ? READ_SHARE_SLOW_OUTPUT : READ_SHARE_CSV,
        .judging = {.dialect = DIALECT_TABLE},
    };
    if (!unit_read(open, pairing->read_share, read_side, pairing, err) ||
        !dump_pair_mode(pairing->target.dump, pairing->golden.dump, &pairing->judging.mode, err))
        return false;
    pairing->judging.crosses_frameworks = dump_pair_crosses_frameworks(pairing->target.dump, pairing->golden.dump);
    if (pairing->judging.mode == MODE_STRUCTURE) {
        env_warn(job->env, "%s: a structure dump holds no values; `drift graph_visualize` compares structures",
                 pairing->target.dump->path);
        summary_add_gap(&job->env->summary, pairing->files->id, pairing->target.dump->path, "it holds no values");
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
