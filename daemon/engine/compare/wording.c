/* What a line's rules are called: in general for Err_message, and with its numbers for the summary. */
#include "engine/compare/line.h"
#include "engine/compare/rules.h"

/* None needs escaping in JSON. */
static const struct str sentences[RULE_COUNT] = {
    [RULE_NONFINITE] = STR_INIT("error: the target holds NaN or infinity and the golden run does not"),
    [RULE_NORM] = STR_INIT("error: the norm is off by more than 50% while the inputs agree within 10%"),
    [RULE_RATIO] = STR_INIT("error: over 90% of each input is within 0.1% but under 10% of an output is"),
    [RULE_REQUIRES_GRAD] = STR_INIT("error: requires_grad differs"),
    [RULE_SCALAR] = STR_INIT("error: the scalar argument differs"),
    [RULE_DTYPE] = STR_INIT("error: the dtype differs"),
    [RULE_SHAPE] = STR_INIT("error: the shape differs"),
    [RULE_CHECKSUM] = STR_INIT("error: the checksum differs"),
    [RULE_GROWTH] = STR_INIT("warning: the norm's relative error grows sharply from the inputs to the outputs"),
    [RULE_COSINE] = STR_INIT("warning: the cosine drops by more than 0.1 from the inputs to the outputs"),
    [RULE_CHECKSUM_ABSENT] = STR_INIT("warning: only one side has a checksum"),
};

void line_add_messages(struct buffer *out, enum dialect dialect, const struct line *line)
{
    struct str opening = STR("[\"");

    for (unsigned rules = line->rules; rules; rules &= rules - 1, opening = STR("\", \"")) {
        buffer_add(out, opening);
        buffer_add(out, sentences[__builtin_ctz(rules)]);
    }
    unsigned notes = dialect == DIALECT_GRAPH ? line->notes : 0;
    for (unsigned left = notes; left; left &= left - 1, opening = STR("\", \"")) {
        buffer_add(out, opening);
        buffer_add(out, STR("note: "));
        buffer_add(out, note_name((enum note)__builtin_ctz(left)));
    }
    buffer_add(out, line->rules || notes ? STR("\"]") : STR("[]"));
}

static void add_brief(struct buffer *out, const struct pyval *value)
{
    if (value->kind == PY_FLOAT)
        buffer_printf(out, "%.6g", value->number);
    else
        pyval_add_repr(out, value);
}

void line_add_statistic(struct buffer *out, const struct line *line, enum statistic statistic)
{
    buffer_printf(out, "%.*s ", STR_ARG(statistic_keys[statistic]));
    add_brief(out, &line->target->stats[statistic]);
    if (line->golden) {
        buffer_add(out, STR(" against "));
        add_brief(out, &line->golden->stats[statistic]);
    }
}

static void add_texts(struct buffer *out, const char *what, struct str target, struct str golden)
{
    buffer_printf(out, "%s %.*s against %.*s", what, STR_ARG(target), STR_ARG(golden));
}

static void add_metric(struct buffer *out, const char *what, const struct cell *cell)
{
    if (cell->kind == CELL_FLOAT)
        buffer_printf(out, " (%s %.4g here)", what, cell->number);
}

static void explain(struct buffer *out, const struct line *line, enum rule rule)
{
    static const struct str grads[] = {STR_INIT("absent"), STR_INIT("False"), STR_INIT("True")};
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
        pyval_add_repr(out, &t->stats[0]);
        buffer_add(out, STR(" against "));
        pyval_add_repr(out, &g->stats[0]);
    } else if (rule == RULE_REQUIRES_GRAD) {
        add_texts(out, "requires_grad", grads[t->form->requires_grad], grads[g->form->requires_grad]);
    } else if (rule == RULE_DTYPE) {
        add_texts(out, "dtype", t->form->dtype, g->form->dtype);
    } else if (rule == RULE_SHAPE) {
        add_texts(out, "shape", t->form->shape, g->form->shape);
    } else if (rule == RULE_CHECKSUM || rule == RULE_CHECKSUM_ABSENT) {
        add_texts(out, "checksum", value_checksum(t), value_checksum(g));
    } else if (rule == RULE_GROWTH) {
        line_add_statistic(out, line, STAT_NORM);
        buffer_add(out, STR("; the error grows sharply in this op"));
    } else {
        buffer_add(out, STR("the outputs differ far more than the inputs"));
        add_metric(out, "cosine", &line->metrics[METRIC_COSINE]);
    }
}

void line_report(struct summary *summary, struct unit_id unit, uint64_t position, const struct line *line)
{
    unsigned rules = line->rules & ERROR_RULES ? line->rules & ERROR_RULES : line->rules;
    struct buffer reason = {0};

    for (; rules; rules &= rules - 1) {
        explain(&reason, line, (enum rule)__builtin_ctz(rules));
        if (!line->golden)
            break;
        if (rules & (rules - 1))
            buffer_add(&reason, STR("; "));
    }
    summary_add_finding(summary, unit, position, line->verdict, line->name, buffer_str(&reason));
    buffer_free(&reason);
}
