#include "engine/compare/compared_pair.h"

#include <errno.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/formats/format.h"
#include "engine/formats/spelling.h"
#include "engine/formats/yaml/yaml_file.h"

/* Of a unit's time, roughly, for the progress bar. */
#define READ_SHARE_CSV 0.5
#define READ_SHARE_SLOW_OUTPUT 0.03

static bool read_stacks(struct compared_pair *pair, struct arena *arena, struct error *err)
{
    const struct compare_job *job = pair->job;
    struct str folder = path_folder(str_from(pair->unit->ranks[SIDE_TARGET]->dump));

    if ((job->stack_path && !job->options.stack_mode) || job->plan.is_debug)
        return true;
    pair->stacks = dump_stacks(arena, folder.len ? arena_str(arena, folder).data : ".", job->stack_path, err);
    return pair->stacks || (err->errno_value == ENOENT && !job->stack_path);
}

/* The stacks take the place of a healthy run. */
static bool read_side(void *context, enum side side, struct arena *arena, const struct read_progress *progress,
                      struct error *err)
{
    struct compared_pair *pair = context;

    if (side == SIDE_HEALTHY)
        return read_stacks(pair, arena, err);
    pair->dumps[side] = dump_load(arena, pair->unit->ranks[side]->dump, progress, err);
    return pair->dumps[side] != NULL;
}

static bool has_rows(const struct compared_pair *pair, const struct dump *dump)
{
    struct job_env *env = pair->job->env;
    const struct call *first_skipped = NULL;
    size_t rows = dump->value_count, skipped = 0;

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        if (call->phase == PHASE_OTHER) {
            first_skipped = skipped++ ? first_skipped : call;
            rows -= call->value_count;
        }
    }
    if (first_skipped)
        env_warn(env, "%s: %zu %s not compared, being neither forward, backward nor parameters_grad; the first is %.*s",
                 dump->path, skipped, skipped == 1 ? "op is" : "ops are", STR_ARG(first_skipped->label));
    if (rows == 0)
        env_warn(env, "%s: holds no values, so nothing is compared with it", dump->path);
    if (rows == 0 || skipped)
        summary_add_gap(&env->summary, pair->unit->id, dump->path, "%s",
                        rows ? "ops of an unknown kind were not compared" : "it holds no values");
    return rows > 0;
}

/* The pairs that -lm found, as a file for -dm. */
static bool write_data_mapping(const struct compared_pair *pair, struct error *err)
{
    struct staged_file *file = pair_create_file(pair, "data_mapping", ".yaml", err);
    struct arena names = {0};
    struct buffer out = {0};
    line_vector lines = {0};
    bool ok = file != NULL;

    buffer_add(&out, pair->pairing.is_by_layers ? STR("") : STR("{}\n"));
    for (size_t i = 0; ok && pair->pairing.is_by_layers && i < pair->pairing.target->call_count; i++) {
        pair_add_lines(pair, i, &names, &lines);
        for (size_t k = 0; k < lines.count; k++)
            yaml_add_pair(&out, lines.items[k].name, lines.items[k].golden_name);
        lines.count = 0;
        if (out.len >= PAIR_FLUSH_SIZE) {
            ok = staged_file_write(file, buffer_str(&out), err);
            out.len = 0;
            arena_reset(&names);
        }
    }
    ok = ok && staged_file_write(file, buffer_str(&out), err) && staged_file_finish(file, err);
    free(lines.items);
    buffer_free(&out);
    arena_free(&names);
    return ok;
}

bool compared_pair_load(struct compared_pair *pair, const struct compare_job *job, const struct open_unit *open,
                        struct error *err)
{
    *pair = (struct compared_pair){
        .job = job,
        .unit = open->unit,
        .arena = open->arena,
        .read_share = job->options.xlsx || unit_has_tensors(open) ? READ_SHARE_SLOW_OUTPUT : READ_SHARE_CSV,
        .judging = {.dialect = DIALECT_TABLE, .backend = job->options.consistent_check},
    };
    if (!unit_read(open, pair->read_share, read_side, pair, err))
        return false;
    for (enum side side = 0; side < SIDE_COUNT; side++)
        unit_report_lacks(pair->unit, side, pair->dumps[side], job->env);
    struct pair_side target = {pair->dumps[SIDE_TARGET], NULL}, golden = {pair->dumps[SIDE_GOLDEN], NULL};
    if (!dump_pair_mode(target.dump, golden.dump, &pair->judging.mode, err))
        return false;
    pair->judging.crosses_frameworks = dump_pair_crosses_frameworks(target.dump, golden.dump);
    if (pair->judging.mode == MODE_STRUCTURE) {
        env_warn(job->env, "%s: a structure dump holds no values; `drift graph_visualize` compares structures",
                 target.dump->path);
        summary_add_gap(&job->env->summary, pair->unit->id, target.dump->path, "it holds no values");
        return true;
    }
    bool target_has_rows = has_rows(pair, target.dump), golden_has_rows = has_rows(pair, golden.dump);
    if (!target_has_rows || !golden_has_rows)
        return true;
    const struct stacks *own_stacks = job->stack_path ? NULL : pair->stacks;
    if (pairing_needs_trees(&job->policy, target.dump, golden.dump) &&
        !(pair_side_load(&target, pair->arena, job->policy.mapping, own_stacks, err) &&
          pair_side_load(&golden, pair->arena, job->policy.mapping, NULL, err)))
        return false;
    return pairing_make(&pair->pairing, pair->arena, target, golden, &job->policy, err) &&
           (!mapping_is(job->policy.mapping, MAPPING_LAYER) || write_data_mapping(pair, err));
}

static struct str name_of(struct arena *arena, const struct dumped_value *part, bool for_xlsx)
{
    struct buffer names = {0};

    if (!part->next)
        return part->value ? value_name(arena, part->call->label, part->value) : STR("N/A");
    for (; part; part = part->next) {
        buffer_add(&names, value_name(arena, part->call->label, part->value));
        buffer_add(&names, !part->next ? STR("") : for_xlsx ? STR(";\n") : STR(";  "));
    }
    return buffer_move_to(&names, arena);
}

void pair_add_lines(const struct compared_pair *pair, size_t call, struct arena *arena, line_vector *lines)
{
    const struct call_match *match = &pair->pairing.calls[call];
    bool xlsx = pair->job->options.xlsx;
    bool same_names = !match->values && match->golden && pair->judging.mode != MODE_TENSOR &&
                      str_equal(match->golden->label, pair->pairing.target->calls[call].label);

    for (size_t i = 0, count = pair_line_count(pair, call); i < count; i++) {
        struct value_match values = pairing_value(&pair->pairing, call, i);
        struct str name = name_of(arena, &values.target, xlsx);

        *VECTOR_GROW(*lines) = (struct line){
            .name = name,
            .golden_name = same_names && values.golden.value ? name : name_of(arena, &values.golden, xlsx),
            .target = values.target.value,
            .golden = values.golden.value,
            .target_call = values.target.call,
            .golden_call = values.golden.call,
            .target_rest = values.target.next,
            .golden_rest = values.golden.next,
            .is_against_inference = pair->judging.backend != BACKEND_NONE,
            .notes = values.dtype_refused ? BIT(NOTE_DTYPE_REFUSED) : 0,
        };
    }
}

struct staged_file *pair_create_file(const struct compared_pair *pair, const char *stem, const char *suffix,
                                     struct error *err)
{
    return staged_file_create(pair->job->env->staging, unit_file_prefix(pair->arena, pair->unit, stem), STAMP_SECONDS,
                              suffix, err);
}

void pair_report_progress(const struct compared_pair *pair, size_t calls)
{
    env_progress(pair->job->env, pair->unit->index, "write",
                 pair->read_share +
                     (0.99 - pair->read_share) * (double)calls / (double)pair->pairing.target->call_count);
}

void pair_summarise(const struct compared_pair *pair, struct tally *tally)
{
    const struct dump *golden = pair->pairing.golden;
    const uint32_t *counts = pairing_count_golden_only(&pair->pairing, pair->arena);
    size_t values = 0, calls = 0;

    for (size_t i = 0; i < golden->call_count; i++) {
        if (golden->calls[i].phase != PHASE_OTHER) {
            values += counts[i];
            calls += counts[i] && counts[i] == golden->calls[i].value_count;
        }
    }
    tally->golden_only = pair->job->search ? calls : values;
    summary_add_tally(&pair->job->env->summary, tally);
    summary_add_golden_only(&pair->job->env->summary, pair->unit->id, golden->path, values, "rows");
}
