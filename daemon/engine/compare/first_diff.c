#include "engine/compare/first_diff.h"

#include <stdlib.h>

#include "base/file.h"
#include "engine/comm/origin.h"
#include "engine/compare/diff_json.h"
#include "engine/compare/gaps.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/leaf.h"

enum { FLUSH_SIZE = 1 << 18, DIFFERING_PERCENT = 50 };

struct step_search {
    struct origin_search search;
    size_t first_unit;
};

struct first_diff {
    const struct compare_job *job;
    struct arena *arena;
    struct step_search *steps, **step_of_unit;
    size_t step_count;
};

struct first_diff *first_diff_create(struct arena *arena, const struct compare_job *job)
{
    const struct unit *pairs = job->plan.units;
    size_t count = job->plan.count;

    if (!job->settings.options.diff_analyze)
        return NULL;
    if (job->plan.is_debug || !path_is_folder(job->settings.options.target)) {
        env_warn(job->env, "-da has no effect on %s",
                 job->plan.is_debug ? "debug.json, which holds no ops" : "two files; give their folders");
        return NULL;
    }
    if (job->settings.options.xlsx)
        env_warn(job->env, "-da writes JSON in place of tables, so there is no workbook");
    struct first_diff *analysis = ARENA_NEW(arena, struct first_diff);
    struct run_part *ranks = ARENA_ARRAY(arena, struct run_part, count);
    *analysis = (struct first_diff){job, arena, ARENA_ARRAY(arena, struct step_search, count),
                                    ARENA_ARRAY(arena, struct step_search *, count), 0};
    for (size_t start = 0, end; start < count; start = end) {
        struct step_search *step = &analysis->steps[analysis->step_count++];

        for (end = start; end < count && pairs[end].step == pairs[start].step; end++) {
            ranks[end] = (struct run_part){.number = MAX(pairs[end].id.rank, 0)};
            analysis->step_of_unit[end] = step;
        }
        step->first_unit = start;
        origin_search_init(&step->search, (struct run_parts){ranks + start, end - start}, pairs[start].id.step);
    }
    return analysis;
}

void first_diff_destroy(struct first_diff *analysis)
{
    for (size_t i = 0; analysis && i < analysis->step_count; i++)
        origin_search_fini(&analysis->steps[i].search);
}

/* Also where the golden value is not finite in another way, as a mask is. */
static bool overflows(const struct line *line)
{
    return line_turns_nonfinite(line) ||
           (line->notes & BIT(NOTE_NONFINITE_DIFFERS) && line_turns_nonfinite(&(struct line){.target = line->target}));
}

/* The statistic that is furthest off, if that is enough to differ. Otherwise STAT_COUNT. */
static enum statistic differing_statistic(const struct line *line)
{
    enum statistic worst = STAT_COUNT;
    double most = DIFFERING_PERCENT;

    if (overflows(line))
        return STAT_MAX;
    for (unsigned i = 0; i < STAT_COUNT; i++) {
        const struct cell *cell = &line->metrics[METRIC_RELATIVE + i];

        if (cell->kind == CELL_PERCENT && cell->number > most) {
            most = cell->number;
            worst = i;
        }
    }
    return worst;
}

static bool line_differs(enum dump_mode mode, const struct line *line)
{
    if (mode == MODE_MD5)
        return line->golden && !str_equal(leaf_checksum(line->target), leaf_checksum(line->golden));
    return differing_statistic(line) != STAT_COUNT;
}

/* The fifth and sixth outputs of this op are a random seed and its offset. */
static bool is_random_state(const struct diff_op *op, const struct line *line)
{
    const struct place *place = line->target->place;

    return place->section == SECTION_OUTPUT && (place->index == 4 || place->index == 5) &&
           str_equal(str_segment(op->name, 1), STR("npu_fusion_attention"));
}

static const struct line *first_differing_output(const struct diff_op *op)
{
    for (const struct line *line = op->lines; line < op->lines + op->line_count; line++) {
        if (diff_section(line) == SECTION_OUTPUT && !is_random_state(op, line) && line_differs(op->mode, line) &&
            !line_garbage(line))
            return line;
    }
    return NULL;
}

static char *describe_difference(enum dump_mode mode, const struct line *line)
{
    struct buffer text = {0};

    buffer_printf(&text, "%.*s has ", STR_ARG(str_skip(line->target->place->suffix, 1)));
    if (mode == MODE_MD5) {
        buffer_printf(&text, "the checksum %.*s against %.*s", STR_ARG(leaf_checksum(line->target)),
                      STR_ARG(leaf_checksum(line->golden)));
    } else {
        line_add_statistic(&text, line, differing_statistic(line));
        if (overflows(line)) {
            buffer_add(&text, STR(", "));
            line_add_statistic(&text, line, STAT_MIN);
        }
    }
    return buffer_release(&text);
}

/* One unit, on one thread. */
struct rank_pass {
    const struct compared_pair *pair;
    struct origin_search *search;
    struct comm_log *log;
    line_vector lines;
    struct arena names; /* Of those lines. */
    struct str *frames; /* Each stack as JSON, by its index, once an op has used it. */
    struct buffer out, scratch;
    size_t op_count;
    struct suspect first;
    struct tally tally;
};

static struct str stack_json(struct rank_pass *pass, const struct stack *stack)
{
    if (!stack)
        return STR("");
    if (!pass->frames[stack->index].len) {
        pass->scratch.len = 0;
        json_put_stack(&(struct json_writer){.out = &pass->scratch}, NULL, stack);
        pass->frames[stack->index] = arena_str(pass->pair->arena, buffer_str(&pass->scratch));
    }
    return pass->frames[stack->index];
}

/* The table's rules are not applied, but the notes tell what the search cannot see. */
static void measure_op(struct rank_pass *pass, size_t call, enum dump_mode mode)
{
    pass->lines.count = 0;
    arena_reset(&pass->names);
    pair_add_lines(pass->pair, call, &pass->names, &pass->lines);
    for (size_t i = 0; mode == MODE_STATISTICS && i < pass->lines.count; i++)
        line_measure_statistics(DIALECT_TABLE, &pass->lines.items[i]);
    lines_judge(&(struct judging){.mode = mode, .dialect = DIALECT_TABLE, .skips_rules = true}, pass->lines.items,
                pass->lines.count);
}

/* An op that differs is an error, and any other has the verdict of its worst note. One that the search ignores is
 * counted only if it has a note. */
static void count_op(struct rank_pass *pass, const struct diff_op *op, size_t index, bool is_ignored)
{
    const struct line *worst = NULL;
    unsigned notes = 0;

    for (const struct line *line = op->lines; line < op->lines + op->line_count; line++) {
        if (!line->notes || is_random_state(op, line))
            continue;
        if (!worst || line->verdict > worst->verdict)
            worst = line;
        notes |= line->notes;
    }
    if (is_ignored && !notes)
        return;
    bool differs = op->differs && !is_ignored;
    enum verdict verdict = differs ? VERDICT_ERROR : notes_verdict(notes);
    if (worst && !differs && !pass->first.name && pass->tally.verdicts[verdict] < SUMMARY_FINDINGS_MAX)
        line_report(&pass->pair->job->env->summary, pass->pair->unit->id, index, worst);
    tally_count(&pass->tally, verdict, notes);
}

static void add_op(struct rank_pass *pass, size_t call)
{
    const struct compared_pair *pair = pass->pair;
    const struct call *source = &pair->dumps[SIDE_TARGET]->calls[call];
    enum dump_mode mode = pair->judging.mode == MODE_MD5 ? MODE_MD5 : MODE_STATISTICS;
    measure_op(pass, call, mode);
    struct diff_op op = {
        mode, source->label, pass->lines.items, pass->lines.count, stacks_find(pair->stacks, source->label), false};
    const struct line *differing = first_differing_output(&op);

    op.differs = differing != NULL;
    buffer_add(&pass->out, pass->op_count++ ? STR(",\n") : STR("\n"));
    diff_json_add_op(&pass->out, &pass->scratch, &op, stack_json(pass, op.stack));
    bool is_ignored = origin_ignores(op.name) || str_contains(op.name, STR("Tensor.__setitem__"));
    count_op(pass, &op, call, is_ignored);
    if (is_ignored)
        return;
    struct op_position position = comm_log_add(pass->log, pass->search->ranks, source);
    if (differing && !pass->first.name)
        pass->first = (struct suspect){
            .name = xstrdup_str(op.name),
            .fault = describe_difference(mode, differing),
            .index = call,
            .position = position,
            .source = stack_source_line(stacks_find_caller(pair->stacks, op.name)),
            .json = diff_json_describe(&op),
        };
}

static bool write_ops(struct rank_pass *pass, struct staged_file *file, struct error *err)
{
    const struct compared_pair *pair = pass->pair;
    const struct dump *target = pair->dumps[SIDE_TARGET];

    buffer_add_char(&pass->out, '{');
    for (size_t i = 0; i < target->call_count; i++) {
        if (pair_line_count(pair, i) && str_segment_count(target->calls[i].label) >= 4)
            add_op(pass, i);
        if (pass->out.len < FLUSH_SIZE)
            continue;
        if (!staged_file_write(file, buffer_str(&pass->out), err))
            return false;
        pass->out.len = 0;
        env_progress(pair->job->env, pair->unit->index, "write",
                     pair->read_share + (0.99 - pair->read_share) * (double)i / (double)target->call_count);
    }
    buffer_add(&pass->out, STR("\n}\n"));
    return staged_file_write(file, buffer_str(&pass->out), err) && staged_file_finish(file, err);
}

bool first_diff_add(struct first_diff *analysis, const struct compared_pair *pair, struct error *err)
{
    struct job_env *env = pair->job->env;
    struct step_search *step = analysis->step_of_unit[pair->unit->index];
    size_t rank = pair->unit->index - step->first_unit;
    struct rank_pass pass = {
        .pair = pair,
        .search = &step->search,
        .log = &step->search.logs[rank],
        .frames = ARENA_ARRAY(pair->arena, struct str, pair->stacks ? pair->stacks->stack_count : 0),
    };
    const char *prefix = unit_file_prefix(pair->arena, pair->unit, "compare_result");
    struct staged_file *file = staged_file_create(env->staging, prefix, STAMP_SECONDS, ".json", err);
    bool ok = file && write_ops(&pass, file, err);

    step->search.suspects[rank][origin_stage_of(pass.log, pass.first.position)] = pass.first;
    if (ok) {
        struct golden_only golden_only = pair_count_golden_only(pair);

        pass.tally.golden_only = golden_only.calls;
        summary_add_tally(&env->summary, &pass.tally);
        gaps_check_golden_only(&env->summary, pair->unit->id, pair->dumps[SIDE_GOLDEN], golden_only.values, "rows");
        if (!pass.tally.verdicts[VERDICT_PASS] && !pass.tally.verdicts[VERDICT_WARNING] &&
            !pass.tally.verdicts[VERDICT_ERROR])
            summary_add_gap(&env->summary, pair->unit->id, pair->dumps[SIDE_TARGET]->path,
                            "-da can judge none of its ops");
    } else {
        staged_file_discard(file);
    }
    free(pass.lines.items);
    arena_free(&pass.names);
    buffer_free(&pass.out);
    buffer_free(&pass.scratch);
    return ok;
}

void first_diff_pass(struct first_diff *analysis, size_t unit, struct part *part)
{
    struct step_search *step = analysis->step_of_unit[unit];

    origin_search_pass(&step->search, unit - step->first_unit, part);
}

bool first_diff_conclude(struct first_diff *analysis, bool is_whole, struct error *err)
{
    struct job_env *env = analysis->job->env;
    size_t reports = 0;

    for (size_t i = 0; i < analysis->step_count; i++) {
        struct origin_search *search = &analysis->steps[i].search;
        const char *folder = analysis->job->plan.units[analysis->steps[i].first_unit].step->folder;

        env_progress(env, LAST_PASS, "order", (double)i / (double)analysis->step_count);
        origin_search_choose(search, true);
        if (!search->chosen_count)
            continue;
        if (!origin_search_report(search, env, arena_printf(analysis->arena, "%sdiff_analyze_", folder).data, err))
            return false;
        /* Later steps inherit the fault through the weights. */
        if (reports++)
            continue;
        origin_search_remark(
            search, env,
            *folder ? arena_printf(analysis->arena, "In %.*s, the difference", (int)strlen(folder) - 1, folder).data
                    : "The difference");
    }
    if (!reports)
        summary_remark(
            &env->summary, "%s There is no diff_analyze file.",
            env->summary.tally.verdicts[VERDICT_ERROR]
                ? "The runs differ as the errors say, but the search found no output at which that begins."
            : is_whole && !env->summary.finding_count
                ? "No op differs."
                : "Whether the runs differ cannot be told, since not everything was compared or found equal.");
    env_progress(env, LAST_PASS, "order", 1);
    return true;
}
