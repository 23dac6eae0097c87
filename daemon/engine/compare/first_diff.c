#include "engine/compare/first_diff.h"

#include <stdlib.h>

#include "engine/measure/rules.h"
#include "engine/report/diff_json.h"
#include "engine/report/origin_json.h"

bool first_diff_applies(const struct compare_job *job)
{
    if (!job->options.diff_analyze)
        return false;
    if (job->plan.is_debug || job->plan.extent == EXTENT_DUMP) {
        env_warn(job->env, "-da has no effect on %s",
                 job->plan.is_debug ? "a dump of level debug, which holds no ops" : "two files; give their folders");
        return false;
    }
    if (job->options.xlsx)
        env_warn(job->env, "-da writes JSON in place of tables, so there is no workbook");
    return true;
}

/* Also where the golden value is not finite in another way, as a mask is. */
static bool overflows(const struct line *line)
{
    return line_turns_nonfinite(line) ||
           (line->notes & BIT(NOTE_NONFINITE_DIFFERS) && value_finiteness(line->target) != ALL_FINITE);
}

/* The statistic that is furthest off, if that is enough to differ. Otherwise STAT_COUNT. */
static enum statistic differing_statistic(const struct line *line)
{
    enum statistic worst = STAT_COUNT;
    double most = LARGE_PERCENT;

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
        return line->golden && !str_equal(value_shown_checksum(line->target), value_shown_checksum(line->golden));
    /* A sketch sees more than statistics, and is not misled by a mean that is near 0. */
    if (!overflows(line) && (line->notes & BIT(NOTE_ELEMENTS_DIFFER) || line_sketch_gap(line).error >= 0))
        return line->notes & BIT(NOTE_ELEMENTS_DIFFER);
    return differing_statistic(line) != STAT_COUNT;
}

static char *describe_difference(enum dump_mode mode, const struct line *line)
{
    struct buffer text = {0};

    buffer_printf(&text, "%.*s has ", STR_ARG(place_text(line->target->place)));
    if (mode == MODE_MD5) {
        buffer_printf(&text, "the checksum %.*s against %.*s", STR_ARG(value_shown_checksum(line->target)),
                      STR_ARG(value_shown_checksum(line->golden)));
    } else if (!overflows(line) && line->notes & BIT(NOTE_ELEMENTS_DIFFER)) {
        buffer_add(&text, STR("other elements: "));
        sketch_gap_add_text(&text, line_sketch_gap(line));
    } else {
        line_add_statistic(&text, line, differing_statistic(line));
        if (overflows(line)) {
            buffer_add(&text, STR(", "));
            line_add_statistic(&text, line, STAT_MIN);
        }
    }
    return buffer_release(&text);
}

struct call_review {
    const struct line *differing; /* The first output that differs, or NULL. */
    const struct line *worst;     /* Of the lines with a note, or NULL. */
    unsigned notes;
};

static struct call_review review_call(const struct diff_call *call)
{
    struct call_review review = {0};

    for (const struct line *line = call->lines; line < call->lines + call->line_count; line++) {
        const struct place *place = line->target->place;

        if (call_has(call->call, OP_RETURNS_SEED) && place->section == SECTION_OUTPUT &&
            (place->index == 4 || place->index == 5))
            continue;
        if (!review.differing && diff_section(line) == SECTION_OUTPUT && line_differs(call->mode, line) &&
            !line_garbage(line))
            review.differing = line;
        if (line->notes && (!review.worst || line->verdict > review.worst->verdict))
            review.worst = line;
        review.notes |= line->notes;
    }
    return review;
}

/* One unit, on one thread. */
struct rank_pass {
    const struct compared_pair *pair;
    struct comm_log *log;
    struct suspect *suspect;
    line_vector lines;
    struct arena names; /* Of those lines. */
    struct diff_json json;
    struct tally tally;
};

/* The table's rules are not applied, but the notes tell what the search cannot see. */
static struct diff_call measure_call(struct rank_pass *pass, size_t index)
{
    const struct compared_pair *pair = pass->pair;
    const struct call *call = &pair->dumps[SIDE_TARGET]->calls[index];
    enum dump_mode mode = pair->judging.mode == MODE_MD5 ? MODE_MD5 : MODE_STATISTICS;

    pass->lines.count = 0;
    arena_reset(&pass->names);
    pair_add_lines(pair, index, &pass->names, &pass->lines);
    lines_judge(&(struct judging){.mode = mode, .dialect = DIALECT_TABLE, .skips_rules = true}, pass->lines.items,
                pass->lines.count);
    return (struct diff_call){mode, call, pass->lines.items, pass->lines.count};
}

/* A call that differs is an error, and any other has the verdict of its worst note. One that the search ignores is
 * counted only if it has a note. */
static void add_call(struct rank_pass *pass, size_t index)
{
    const struct compared_pair *pair = pass->pair;
    const struct diff_call call = measure_call(pass, index);
    struct call_review review = review_call(&call);
    bool is_ignored = call.call->callee->listings & LISTED_NO_ORIGIN || call_has(call.call, OP_WRITES_PART);
    bool differs = review.differing && !is_ignored, is_first = !pass->suspect->label;
    enum verdict verdict = differs ? VERDICT_ERROR : notes_verdict(review.notes);

    diff_json_add(&pass->json, &call, review.differing != NULL);
    if (review.worst && !differs && is_first && pass->tally.verdicts[verdict] < SUMMARY_FINDINGS_MAX)
        line_report(&pair->job->env->summary, pair->unit->id, index, review.worst);
    if (review.notes || !is_ignored)
        tally_count(&pass->tally, verdict, review.notes);
    if (is_ignored)
        return;
    struct comm_position position = comm_log_add(pass->log, pair->unit->step->world, call.call);
    if (differs && is_first) {
        *pass->suspect =
            (struct suspect){xstrdup_str(call.call->label), describe_difference(call.mode, review.differing),
                             .index = index, .position = position};
        diff_json_describe(&pass->json, &call, pass->suspect);
    }
}

static bool write_calls(struct rank_pass *pass, struct staged_file *file, struct error *err)
{
    const struct compared_pair *pair = pass->pair;
    const struct dump *target = pair->dumps[SIDE_TARGET];
    struct buffer *out = &pass->json.out;
    bool ok = true;

    for (size_t i = 0; ok && i < target->call_count; i++) {
        if (pair_line_count(pair, i) && diff_json_takes(&target->calls[i]))
            add_call(pass, i);
        if (out->len < PAIR_FLUSH_SIZE)
            continue;
        ok = staged_file_write(file, buffer_str(out), err);
        out->len = 0;
        pair_report_progress(pair, i);
    }
    diff_json_end(&pass->json);
    return ok && staged_file_write(file, buffer_str(out), err) && staged_file_finish(file, err);
}

bool first_diff_add(const struct compared_pair *pair, struct error *err)
{
    struct origin_search *search = pair->job->search;
    struct staged_file *file = pair_create_file(pair, "compare_result", ".json", err);
    struct rank_pass pass = {pair, &search->logs[pair->unit->index], &search->suspects[pair->unit->index],
                             .json = diff_json_begin(pair->arena, pair->stacks)};
    const uint64_t *verdicts = pass.tally.verdicts;
    bool ok = file && write_calls(&pass, file, err);

    if (ok)
        pair_summarise(pair, &pass.tally);
    else
        staged_file_discard(file);
    if (ok && !verdicts[VERDICT_PASS] && !verdicts[VERDICT_WARNING] && !verdicts[VERDICT_ERROR])
        summary_add_gap(&pair->job->env->summary, pair->unit->id, pair->dumps[SIDE_TARGET]->path,
                        "-da can judge none of its ops");
    free(pass.lines.items);
    arena_free(&pass.names);
    buffer_free(&pass.json.out);
    return ok;
}

static const char *explain_no_origin(const struct summary *summary, bool is_whole)
{
    if (summary->tally.verdicts[VERDICT_ERROR])
        return "The runs differ as the errors say, but the search found no output at which that begins.";
    if (is_whole && !summary->finding_count)
        return "No op differs.";
    return "Whether the runs differ cannot be told, since not everything was compared or found equal.";
}

bool first_diff_conclude(struct origin_search *search, struct job_env *env, bool is_whole, struct error *err)
{
    const struct plan *plan = search->plan;
    struct arena arena = {0};
    size_t reports = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < plan->count; i += plan->units[i].step->unit_count) {
        const char *folder = plan->units[i].step->folder;

        env_progress(env, LAST_PASS, "order", (double)i / (double)plan->count);
        arena_reset(&arena);
        struct origin origin = origin_find(&arena, search, plan->units[i].step, true);
        if (!origin.reported_count)
            continue;
        origin_add_findings(&origin, &env->summary);
        ok = origin_json_write(&origin, env, arena_printf(&arena, "%sdiff_analyze_", folder).data, err);
        struct str in_step = arena_printf(&arena, "In %.*s, the difference", (int)strlen(folder) - 1, folder);
        /* Later steps inherit the fault through the weights. */
        if (ok && reports++ == 0)
            origin_remark(&origin, &env->summary, *folder ? in_step.data : "The difference");
    }
    arena_free(&arena);
    if (ok && !reports)
        summary_remark(&env->summary, "%s There is no diff_analyze file.", explain_no_origin(&env->summary, is_whole));
    env_progress(env, LAST_PASS, "order", 1);
    return ok;
}
