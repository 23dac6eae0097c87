/* msprobe's rules, and drift's notes on what they miss. A line passes only if neither speaks against it. */
#include "engine/measure/rules.h"

#include <float.h>

#include "engine/formats/spelling.h"
#include "engine/measure/line.h"

enum { FLOAT16_MAX = 65504 };

/* The metrics of a call's inputs, or of its outputs, taken together. */
struct worst_metrics {
    double norm_error; /* The largest, as a fraction. */
    double cosine, ratio;
};

struct call_view {
    bool is_exempt, inputs_are_exempt; /* The second: one of them is a receiving buffer. */
    struct worst_metrics inputs, outputs;
    const struct line *first_output;
};

static void lower_to(double *least, const struct cell *cell)
{
    if (cell->kind == CELL_FLOAT && cell->number < *least)
        *least = cell->number;
}

static void worsen(struct worst_metrics *worst, enum dump_mode mode, const struct line *line)
{
    const struct cell *norm = &line->metrics[METRIC_NORM_ERROR];

    if (mode == MODE_TENSOR) {
        lower_to(&worst->cosine, &line->metrics[METRIC_COSINE]);
        lower_to(&worst->ratio, &line->metrics[METRIC_ONE_THOUSANDTH]);
    } else if (mode == MODE_STATISTICS && norm->kind == CELL_PERCENT && norm->number / 100 > worst->norm_error) {
        worst->norm_error = norm->number / 100;
    }
}

static struct call_view view_call(const struct judging *how, const struct line *lines, size_t count)
{
    struct call_view view = {.inputs = {.cosine = 1, .ratio = 1}, .outputs = {.cosine = 1, .ratio = 1}};
    bool has_input = false;

    for (const struct line *line = lines; line < lines + count; line++) {
        bool output = name_counts_as_output(line->name);

        worsen(output ? &view.outputs : &view.inputs, how->mode, line);
        if (output && !view.first_output)
            view.first_output = line;
        has_input |= !output;
    }
    const struct call *call = lines->target_call;
    const struct callee *callee = has_input && call && !call_is_module(call) ? call->callee : NULL;
    view.is_exempt = callee && (callee->listings & LISTED_UNJUDGED || op_has(callee->op, OP_UNINITIALISED));
    view.inputs_are_exempt = callee && callee->listings & LISTED_INPUTS_UNJUDGED;
    return view;
}

/* 0 for what is finite or no number; else one value each for NaN, inf and -inf. */
static int nonfinite_class(enum scalar_kind kind, double number)
{
    if (isfinite(number) || kind == SCALAR_ABSENT || kind == SCALAR_OTHER)
        return 0;
    return isnan(number) ? 1 : 2 + (number < 0);
}

static bool has_nonfinite_bound(const struct value *value)
{
    return value && (nonfinite_class(value->stat_kinds[STAT_MAX], value->max) ||
                     nonfinite_class(value->stat_kinds[STAT_MIN], value->min));
}

static bool any_has_nonfinite_bound(const struct value *first, const struct dumped_value *rest)
{
    while (rest && !has_nonfinite_bound(rest->value))
        rest = rest->next;
    return rest || has_nonfinite_bound(first);
}

bool line_turns_nonfinite(const struct line *line)
{
    return any_has_nonfinite_bound(line->target, line->target_rest) &&
           !any_has_nonfinite_bound(line->golden, line->golden_rest);
}

static bool has_parts(const struct line *line)
{
    return line->target_rest || line->golden_rest;
}

static bool has_large_norm_error(const struct line *line)
{
    const struct cell *cell = &line->metrics[METRIC_NORM_ERROR];

    return (cell->kind == CELL_PERCENT && cell->number > LARGE_PERCENT) ||
           (cell->kind == CELL_FLOAT && isinf(cell->number));
}

/* 1 and 1.0 are alike. */
static bool scalars_differ(const struct scalar *t, const struct scalar *g)
{
    if ((t->kind == SCALAR_FLOAT && g->kind == SCALAR_INTEGER) ||
        (t->kind == SCALAR_INTEGER && g->kind == SCALAR_FLOAT))
        return t->number != g->number;
    return !scalars_look_alike(t, g);
}

/* A set that holds a rule or a note if it applies, and is empty otherwise. */
static unsigned bit_if(unsigned rule_or_note, bool applies)
{
    return applies ? BIT(rule_or_note) : 0;
}

static bool lacks_shape(const struct form *form)
{
    return form->kind == VALUE_NULL || (form->kind == VALUE_TENSOR && !form->shape.is_known);
}

/* The size of the next dimension, from `*at` on, that is not 1. It is 1 at the end. */
static uint64_t next_size(struct shape shape, uint32_t *at)
{
    while (*at < shape.dims && shape.sizes[*at] == 1)
        ++*at;
    return *at < shape.dims ? shape.sizes[(*at)++] : 1;
}

static size_t squeezed_dims(struct shape shape)
{
    size_t dims = 0;

    for (uint32_t at = 0; next_size(shape, &at) != 1;)
        dims++;
    return dims;
}

/* The shape rule against an inference run, which ignores dimensions of size 1. */
static bool squeezed_shapes_differ(enum backend backend, const struct line *line)
{
    struct shape t = line->target->form->shape, g = line->golden->form->shape;
    uint32_t at = 0, golden_at = 0;

    if (backend == BACKEND_FSDP && name_counts_as_fused(line->golden_name))
        return false;
    if (has_parts(line) || !t.is_known || !g.is_known)
        return has_parts(line) || !str_equal(line->target->form->shape_label, line->golden->form->shape_label);
    /* Megatron keeps the attention heads in a dimension of their own. */
    if (backend == BACKEND_MEGATRON && squeezed_dims(t) == 3 && squeezed_dims(g) == 2)
        return next_size(t, &at) != next_size(g, &golden_at) || shape_count(t) != shape_count(g);
    while (at < t.dims || golden_at < g.dims)
        if (next_size(t, &at) != next_size(g, &golden_at))
            return true;
    return false;
}

/* dtype, shape and requires_grad. A graph skips a field that is null, and holds a surplus parameter to all three. */
static unsigned form_rules(enum dialect dialect, const struct line *line)
{
    const struct form *t = line->target->form, *g = line->golden ? line->golden->form : NULL;
    unsigned fired = BIT(RULE_REQUIRES_GRAD) | BIT(RULE_DTYPE) | BIT(RULE_SHAPE);

    if (g)
        fired = bit_if(RULE_REQUIRES_GRAD, t->requires_grad != g->requires_grad) |
                bit_if(RULE_DTYPE, (has_parts(line) || !str_equal(t->dtype_label, g->dtype_label)) &&
                                       !name_counts_as_fused(line->golden_name)) |
                bit_if(RULE_SHAPE, has_parts(line) || !str_equal(t->shape_label, g->shape_label));
    /* In a graph, a tensor's shape never equals that of something else, even if both print as []. */
    if (g && dialect == DIALECT_GRAPH)
        fired |= bit_if(RULE_SHAPE, (t->kind == VALUE_TENSOR) != (g->kind == VALUE_TENSOR));
    if (dialect == DIALECT_TABLE || !fired)
        return g ? fired : 0;
    g = g ? g : t;
    return fired & ~(bit_if(RULE_REQUIRES_GRAD, t->requires_grad == GRAD_ABSENT || g->requires_grad == GRAD_ABSENT) |
                     bit_if(RULE_DTYPE, t->kind == VALUE_NULL || g->kind == VALUE_NULL) |
                     bit_if(RULE_SHAPE, lacks_shape(t) || lacks_shape(g)));
}

static unsigned checksum_rules(enum dialect dialect, const struct line *line)
{
    const struct str absent = STR("N/A");
    struct str t = value_shown_checksum(line->target), g = line->golden ? value_shown_checksum(line->golden) : absent;

    if (dialect == DIALECT_GRAPH)
        return line->golden ? bit_if(RULE_CHECKSUM, !str_equal(t, g)) : BIT(RULE_CHECKSUM_ABSENT);
    return bit_if(str_equal(t, absent) || str_equal(g, absent) ? RULE_CHECKSUM_ABSENT : RULE_CHECKSUM,
                  has_parts(line) || !str_equal(t, g));
}

/* The rules that hold a call's outputs against its inputs. */
static unsigned flow_rules(enum dump_mode mode, const struct call_view *view, const struct line *line)
{
    const struct worst_metrics *in = &view->inputs, *out = &view->outputs;
    bool first = line == view->first_output;

    if (mode == MODE_TENSOR)
        return bit_if(RULE_RATIO, first && in->ratio > 0.9 && out->ratio < 0.1) |
               bit_if(RULE_COSINE, first && in->cosine > 0.9 && in->cosine - out->cosine > 0.1);
    return bit_if(RULE_NORM, in->norm_error < 0.1 && has_large_norm_error(line) && name_counts_as_output(line->name)) |
           bit_if(RULE_GROWTH,
                  first && (in->norm_error == 0 ? out->norm_error > 0.1 : out->norm_error / in->norm_error > 10));
}

/* The rules that the caller has waived, or that a graph does not fire since 1 equals True there. */
static unsigned waived_rules(const struct judging *how, const struct line *line)
{
    unsigned waived = bit_if(RULE_SHAPE, how->ignores_shapes);

    if (!line->golden || how->dialect != DIALECT_GRAPH)
        return waived;
    const struct scalar *t = &line->target->form->scalar, *g = &line->golden->form->scalar;
    return waived | bit_if(RULE_SCALAR, t->fits_int64 && g->fits_int64 && t->integer == g->integer);
}

static unsigned fired_rules(const struct judging *how, const struct call_view *view, const struct line *line)
{
    /* With statistics, msprobe holds the N/A cells of a line without a target against the golden's. */
    if (!line->target && how->mode == MODE_STATISTICS)
        return BIT(RULE_SHAPE) | bit_if(RULE_REQUIRES_GRAD, !line_requires_grad_consistent(how->dialect, line));
    if (!line->target)
        return 0;
    if (view->is_exempt || (view->inputs_are_exempt && !name_counts_as_output(line->name)))
        return 0;
    if (how->mode == MODE_MD5)
        return checksum_rules(how->dialect, line);

    unsigned fired =
        form_rules(how->dialect, line) |
        bit_if(RULE_NONFINITE, (line->golden || how->dialect == DIALECT_TABLE) && line_turns_nonfinite(line));
    if (how->backend != BACKEND_NONE && how->mode == MODE_TENSOR && line->golden)
        fired = (fired & ~(BIT(RULE_REQUIRES_GRAD) | BIT(RULE_SHAPE))) |
                bit_if(RULE_SHAPE, squeezed_shapes_differ(how->backend, line));
    if (view->inputs_are_exempt)
        return fired;
    return fired | flow_rules(how->mode, view, line) |
           bit_if(RULE_SCALAR, line->golden && line->target->form->kind == VALUE_SCALAR &&
                                   line->golden->form->kind == VALUE_SCALAR &&
                                   scalars_differ(&line->target->form->scalar, &line->golden->form->scalar) &&
                                   !name_counts_as_output(line->name));
}

/* The rules that fire only because two frameworks record one thing differently. */
static unsigned spelling_rules(const struct judging *how, const struct line *line)
{
    const struct form *t = line->target->form, *g = line->golden->form;
    bool one_lacks_grad = t->requires_grad == GRAD_ABSENT || g->requires_grad == GRAD_ABSENT;

    return bit_if(RULE_DTYPE, !has_parts(line) && dtype_same(t->dtype_label, g->dtype_label)) |
           bit_if(RULE_SCALAR, t->scalar.kind == SCALAR_TEXT && dtype_same(t->scalar.text, g->scalar.text)) |
           bit_if(RULE_REQUIRES_GRAD, how->crosses_frameworks && one_lacks_grad);
}

enum garbage line_garbage(const struct line *line)
{
    enum garbage ours = line->target ? value_garbage(line->target_call, line->target) : GARBAGE_NO;
    enum garbage theirs = line->golden ? value_garbage(line->golden_call, line->golden) : GARBAGE_NO;

    return MAX(ours, theirs);
}

/* The Mean and the Norm of finite elements overflow where these are large, as in a mask of the least float. */
static bool sums_may_overflow(const struct value *value)
{
    double limit = value->form->dtype == DTYPE_FLOAT16 ? FLOAT16_MAX : sqrt((double)FLT_MAX);

    return !has_nonfinite_bound(value) && value_top(value) * sqrt((double)value->form->count) > limit;
}

/* A statistic that one side did not record shows nothing. */
static bool nonfinite_differs(const struct line *line)
{
    const struct value *target = line->target, *golden = line->golden;

    if (!has_parts(line) && isfinite(target->max + target->min + target->mean + target->norm + golden->max +
                                     golden->min + golden->mean + golden->norm))
        return false;
    for (size_t i = 0; i < STAT_COUNT; i++) {
        struct scalar t = line_statistic(line, SIDE_TARGET, i), g = line_statistic(line, SIDE_GOLDEN, i);
        int ours = nonfinite_class(t.kind, t.number), theirs = nonfinite_class(g.kind, g.number);

        if (ours != theirs && t.kind != SCALAR_ABSENT && g.kind != SCALAR_ABSENT &&
            ((ours && !sums_may_overflow(target)) || (theirs && !sums_may_overflow(golden))))
            return true;
    }
    return false;
}

/* Two runs are meant to be on different devices. */
static bool contents_differ(const struct form *target, const struct form *golden)
{
    if (target->kind == VALUE_TENSOR || golden->kind == VALUE_TENSOR)
        return target->kind != golden->kind;
    return scalars_differ(&target->scalar, &golden->scalar) && !(target->is_device && golden->is_device) &&
           !(target->scalar.kind == SCALAR_TEXT && dtype_same(target->scalar.text, golden->scalar.text));
}

static bool is_far_off(double target, double golden)
{
    return fabs((target - golden) / golden * 100) > LARGE_PERCENT;
}

static bool has_large_error(enum dump_mode mode, const struct line *line)
{
    const struct cell *cosine = &line->metrics[METRIC_COSINE], *norm = &line->metrics[METRIC_NORM_ERROR];

    if (mode == MODE_TENSOR)
        return (cosine->kind == CELL_FLOAT && cosine->number < LEAST_COSINE) || has_large_norm_error(line);
    if (mode != MODE_STATISTICS)
        return false;
    if (norm->kind == CELL_PERCENT && isfinite(norm->number))
        return norm->number > LARGE_PERCENT;
    double t = line->target->stats[STAT_NORM], g = line->golden->stats[STAT_NORM];
    if (isfinite(t) && isfinite(g))
        return is_far_off(t, g);
    if ((isinf(t) && isfinite(g) && sums_may_overflow(line->target)) ||
        (isfinite(t) && isinf(g) && sums_may_overflow(line->golden)))
        return true;
    /* Integers, float64 and dumps with `precision: high` have no Norm, and that of a float16 overflows. */
    return line->target->form->kind == VALUE_TENSOR && is_far_off(value_top(line->target), value_top(line->golden));
}

/* Where no rule has said that the two differ. */
static bool shapes_differ(const struct judging *how, const struct line *line)
{
    const struct form *t = line->target->form, *g = line->golden->form;

    if (line->rules & (BIT(RULE_SHAPE) | BIT(RULE_CHECKSUM)) || line->notes & BIT(NOTE_UNREADABLE))
        return false;
    if (how->mode == MODE_TENSOR && line->metrics[METRIC_COSINE].kind == CELL_SHAPE_UNMATCHED)
        return true;
    return t->kind == VALUE_TENSOR && g->kind == VALUE_TENSOR && !how->ignores_shapes && how->backend == BACKEND_NONE &&
           !str_equal(t->shape_label, g->shape_label);
}

static unsigned notes_of(const struct judging *how, const struct line *line)
{
    const unsigned rules_on_values = ERROR_RULES & ~BIT(RULE_REQUIRES_GRAD);
    const struct value *t = line->target, *g = line->golden;
    unsigned notes = line->notes | bit_if(NOTE_NO_CHECKSUM, how->mode == MODE_MD5 && ((t && value_lacks_checksum(t)) ||
                                                                                      (g && value_lacks_checksum(g))));

    if (!g || !t)
        return notes | bit_if(NOTE_UNMATCHED, !(notes & BIT(NOTE_DTYPE_REFUSED)));
    return notes |
           bit_if(NOTE_NO_VALUES,
                  how->mode == MODE_STATISTICS && (value_lacks_statistics(t) || value_lacks_statistics(g))) |
           bit_if(NOTE_NONFINITE_DIFFERS, nonfinite_differs(line)) |
           bit_if(NOTE_VALUE_DIFFERS, !(line->rules & rules_on_values) && contents_differ(t->form, g->form)) |
           bit_if(NOTE_SHAPE_DIFFERS, shapes_differ(how, line)) |
           bit_if(NOTE_ELEMENTS_DIFFER, t->details && sketch_gap_is_large(line_sketch_gap(line))) |
           bit_if(NOTE_LARGE_ERROR, !line->rules && has_large_error(how->mode, line));
}

/* The form of such a tensor still counts. Contents that may yet matter are worth a warning, but prove no error. */
static void excuse_garbage(struct line *line)
{
    const unsigned on_form = BIT(RULE_REQUIRES_GRAD) | BIT(RULE_DTYPE) | BIT(RULE_SHAPE);
    const unsigned despite_garbage = BIT(NOTE_UNMATCHED) | BIT(NOTE_DTYPE_REFUSED) | BIT(NOTE_SPELLING_ONLY);
    enum garbage garbage = line_garbage(line);

    if (garbage == GARBAGE_NO)
        return;
    bool differs = line->golden && (line->rules & ~on_form || line->notes & BIT(NOTE_NONFINITE_DIFFERS));
    line->rules &= on_form;
    if (garbage == GARBAGE_IGNORED)
        line->notes &= despite_garbage;
    else
        line->notes = (line->notes & ~BIT(NOTE_NONFINITE_DIFFERS)) | bit_if(NOTE_LARGE_ERROR, differs);
}

void lines_judge(const struct judging *how, struct line *lines, size_t count)
{
    if (count == 0)
        return;
    for (size_t i = 0; how->mode == MODE_STATISTICS && i < count; i++)
        line_measure_statistics(how->dialect, &lines[i]);
    struct call_view view = view_call(how, lines, count);
    for (struct line *line = lines; line < lines + count; line++) {
        line->rules = how->skips_rules ? 0 : fired_rules(how, &view, line);
        if (line->rules)
            line->rules &= ~waived_rules(how, line);
        if (line->rules & ERROR_RULES && line->target && line->golden &&
            !(line->rules & ERROR_RULES & ~spelling_rules(how, line))) {
            line->rules &= ~ERROR_RULES;
            line->notes |= BIT(NOTE_SPELLING_ONLY);
        }
        line->notes = notes_of(how, line);
        if (line->rules || line->notes)
            excuse_garbage(line);
        enum verdict by_rules = line->rules ? VERDICT_WARNING : VERDICT_PASS;
        line->verdict = line->rules & ERROR_RULES ? VERDICT_ERROR : MAX(by_rules, notes_verdict(line->notes));
    }
}
