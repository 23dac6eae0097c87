/* What a line's rules and notes are called: in general for Err_message, and with its numbers for the summary. */
#include "base/json_writer.h"
#include "engine/measure/line.h"
#include "engine/measure/rules.h"

static const struct str sentences[RULE_COUNT] = {
    [RULE_NONFINITE] = STR_INIT("error: the target holds NaN or infinity and the golden run does not"),
    [RULE_NORM] = STR_INIT("error: the norm is off by more than 50% while the inputs agree within 10%"),
    [RULE_RATIO] = STR_INIT("error: over 90% of each input is within 0.1% but under 10% of an output is"),
    [RULE_REQUIRES_GRAD] = STR_INIT("error: requires_grad differs"),
    [RULE_SCALAR] = STR_INIT("error: the scalar argument differs"),
    [RULE_DTYPE] = STR_INIT("error: the dtype differs"),
    [RULE_SHAPE] = STR_INIT("error: the shape differs"),
    [RULE_CHECKSUM] = STR_INIT("error: the checksum differs"),
    [RULE_COPIES] = STR_INIT("error: the ranks' copies disagree"),
    [RULE_GROWTH] = STR_INIT("warning: the norm's relative error grows sharply from the inputs to the outputs"),
    [RULE_COSINE] = STR_INIT("warning: the cosine drops by more than 0.1 from the inputs to the outputs"),
    [RULE_CHECKSUM_ABSENT] = STR_INIT("warning: only one side has a checksum"),
};

void line_add_messages(struct buffer *out, const struct line *line)
{
    struct json_writer json = {.out = out};

    /* Nearly every line has nothing to say, and this is in the loop over a table's rows. */
    if (!line->rules && !line->notes && !line->remark.len) {
        buffer_add(out, STR("[]"));
        return;
    }
    json_open(&json, NULL, '[');
    for (unsigned rules = line->rules; rules; rules &= rules - 1)
        json_put_text(&json, NULL, sentences[__builtin_ctz(rules)]);
    for (unsigned notes = line->notes; notes; notes &= notes - 1)
        json_put_text(&json, NULL, note_sentence((enum note)__builtin_ctz(notes)));
    if (line->remark.len)
        json_put_text(&json, NULL, line->remark);
    json_close(&json, ']');
}

static void add_quoted(struct buffer *out, const struct scalar *scalar)
{
    struct str quote = scalar->kind == SCALAR_TEXT ? STR("'") : STR("");

    buffer_add(out, quote);
    scalar_add_text(out, scalar);
    buffer_add(out, quote);
}

static void add_brief(struct buffer *out, struct scalar statistic)
{
    if (statistic.kind == SCALAR_FLOAT)
        buffer_printf(out, "%.6g", statistic.number);
    else
        add_quoted(out, &statistic);
}

void line_add_statistic(struct buffer *out, const struct line *line, enum statistic statistic)
{
    buffer_printf(out, "%.*s ", STR_ARG(statistic_keys[statistic]));
    add_brief(out, line_statistic(line, SIDE_TARGET, statistic));
    if (line->golden) {
        buffer_add(out, STR(" against "));
        add_brief(out, line_statistic(line, SIDE_GOLDEN, statistic));
    }
}

static void add_fields(struct buffer *out, const char *opening, const struct line *line, enum line_field field)
{
    buffer_add(out, str_from(opening));
    line_add_field(out, line, SIDE_TARGET, field);
    buffer_add(out, STR(" against "));
    line_add_field(out, line, SIDE_GOLDEN, field);
}

static void explain(struct buffer *out, const struct line *line, enum rule rule)
{
    static const char *const grads[] = {"absent", "False", "True"};
    const struct value *t = line->target, *g = line->golden;

    if (rule == RULE_NONFINITE) {
        line_add_statistic(out, line, STAT_MAX);
        buffer_add(out, STR(", "));
        line_add_statistic(out, line, STAT_MIN);
    } else if (!g) {
        buffer_add(out, STR("the golden run has no such value"));
    } else if (rule == RULE_NORM) {
        line_add_statistic(out, line, STAT_NORM);
        buffer_add(out, STR(", while the inputs agree"));
    } else if (rule == RULE_SCALAR) {
        add_quoted(out, &t->form->scalar);
        buffer_add(out, STR(" against "));
        add_quoted(out, &g->form->scalar);
    } else if (rule == RULE_REQUIRES_GRAD) {
        buffer_printf(out, "requires_grad %s against %s", grads[t ? t->form->requires_grad : GRAD_ABSENT],
                      grads[g->form->requires_grad]);
    } else if (rule == RULE_DTYPE) {
        add_fields(out, "dtype ", line, FIELD_DTYPE);
    } else if (rule == RULE_SHAPE) {
        add_fields(out, "shape ", line, FIELD_SHAPE);
    } else if (rule == RULE_CHECKSUM || rule == RULE_CHECKSUM_ABSENT) {
        add_fields(out, "checksum ", line, FIELD_CHECKSUM);
    } else if (rule == RULE_COPIES) {
        buffer_printf(out, "it disagrees with its copy on %.*s: ", STR_ARG(line->golden_name));
        line_add_statistic(out, line, STAT_NORM);
        buffer_add(out, STR(", "));
        line_add_statistic(out, line, STAT_MAX);
    } else if (rule == RULE_GROWTH) {
        line_add_statistic(out, line, STAT_NORM);
        buffer_add(out, STR("; the error grows sharply in this op"));
    } else {
        buffer_add(out, STR("the outputs differ far more than the inputs"));
        if (line->metrics[METRIC_COSINE].kind == CELL_FLOAT)
            buffer_printf(out, " (cosine %.4g here)", line->metrics[METRIC_COSINE].number);
    }
}

static void explain_note(struct buffer *out, const struct line *line, enum note note)
{
    const struct cell *norm = &line->metrics[METRIC_NORM_ERROR];

    buffer_add(out, note_text(note));
    if (note == NOTE_SHAPE_DIFFERS)
        add_fields(out, ": ", line, FIELD_SHAPE);
    else if (note == NOTE_LARGE_ERROR && norm->kind == CELL_PERCENT && norm->number > LARGE_PERCENT)
        buffer_printf(out, ": off by %.3g%%", norm->number);
    if (note == NOTE_ELEMENTS_DIFFER) {
        buffer_add(out, STR(": "));
        sketch_gap_add_text(out, line_sketch_gap(line));
    }
}

void line_explain(struct buffer *out, const struct line *line)
{
    unsigned rules = line->rules & (line->verdict == VERDICT_ERROR ? ERROR_RULES : WARNING_RULES);
    size_t start = out->len;

    for (; rules && (line->golden || out->len == start); rules &= rules - 1) {
        buffer_add(out, out->len > start ? STR("; ") : STR(""));
        explain(out, line, (enum rule)__builtin_ctz(rules));
    }
    for (enum note note = 0; out->len == start && note < NOTE_COUNT; note++) {
        if (line->notes & BIT(note) && notes_verdict(BIT(note)) >= line->verdict)
            explain_note(out, line, note);
    }
}

void line_report(struct summary *summary, struct unit_id unit, uint64_t position, const struct line *line)
{
    struct buffer reason = {0};

    line_explain(&reason, line);
    summary_add_finding(summary, unit, position, line->verdict,
                        line->target || !line->golden ? line->name : line->golden_name, buffer_str(&reason));
    buffer_free(&reason);
}
