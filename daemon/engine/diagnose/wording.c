#include "engine/diagnose/wording.h"

#include "base/percent.h"
#include "engine/diagnose/exact.h"

enum { APIS_NAMED_MAX = 3, CONTEXT_CALLS = 8, NEIGHBOURS = 2, ARGUMENT_TEXT_MAX = 200 };

static const char *dtype_of(const struct value *value)
{
    return dtypes[value->form->dtype].name;
}

/* With as many digits as tell the two apart. */
static void add_pair(struct buffer *out, double target, double golden)
{
    double gap = fabs(target - golden) / MAX(fabs(target), fabs(golden));
    int digits = gap > 0 && gap < 0.1 ? MIN(2 - (int)floor(log10(gap)), 9) : 3;

    buffer_printf(out, "%.*g against %.*g", digits, target, digits, golden);
}

/* Thresholds take an error over the larger of the two sides, so that it stays below 1. People take it over the golden
 * side. */
double candidate_shown_error(const struct judgement *judgement, const struct candidate *candidate)
{
    const struct value_pair *value = &judgement->trace->values[candidate->value];
    const struct value *t = value->target, *g = value->golden;
    double error = candidate->error;

    if (!g || value->content != CONTENT_FLOATS || value->is_mask || candidate->cause == CAUSE_BIAS ||
        candidate->cause == CAUSE_ARGUMENT || candidate->cause == CAUSE_PRECISION ||
        (value->gap != GAP_MEASURED && value->gap != GAP_COUNT))
        return error;
    bool is_extreme = value->gap == GAP_MEASURED && candidate->seen_in <= STAT_MIN;
    double growth = is_extreme ? value_top(t) / value_top(g) : value_rms(t) / value_rms(g);
    if (is_extreme)
        error = fabs(t->stats[candidate->seen_in] - g->stats[candidate->seen_in]) / value_pair_top(value);
    return growth > 1 && isfinite(growth) ? error * growth : error;
}

static void add_error(struct buffer *out, const struct value_pair *value, const struct candidate *candidate,
                      double error)
{
    const struct value *t = value->target, *g = value->golden;
    double times = error / candidate->noise;

    if (value->gap == GAP_COUNT) {
        buffer_add(out, STR("the root mean square is "));
        add_pair(out, value_rms(t), value_rms(g));
    } else if (candidate->seen_in < STAT_COUNT) {
        buffer_printf(out, "%s is ", t->form->count == 1 ? "the value" : statistic_keys[candidate->seen_in].data);
        add_pair(out, t->stats[candidate->seen_in], g->stats[candidate->seen_in]);
    }
    if (value->content == CONTENT_FLOATS && error >= 10)
        buffer_printf(out, "%s %.2g times the golden tensor's size",
                      candidate->seen_in < STAT_COUNT ? ": an error of" : "the elements are off by", error);
    else if (value->content == CONTENT_FLOATS)
        buffer_printf(out, "%s%s, %.*f times the noise here (%s)",
                      candidate->seen_in == SEEN_IN_PEAK       ? "the worst element is off by "
                      : candidate->seen_in == SEEN_IN_ELEMENTS ? "the elements are off by "
                                                               : ": an error of ",
                      PERCENT_TEXT(error), times < 9.95, times, PERCENT_TEXT(candidate->noise));
}

/* A reason is one line, whatever a text holds. */
static void add_argument(struct buffer *out, const struct scalar *scalar)
{
    struct str quote = scalar->kind == SCALAR_TEXT ? STR("'") : STR("");

    buffer_add(out, quote);
    for (size_t i = 0; i < MIN(scalar->text.len, ARGUMENT_TEXT_MAX); i++) {
        unsigned char byte = (unsigned char)scalar->text.data[i];

        buffer_printf(out, byte < ' ' || byte == 0x7f ? "\\x%02x" : "%c", byte);
    }
    buffer_add(out, scalar->text.len > ARGUMENT_TEXT_MAX ? STR("...") : quote);
}

static void add_nonfinite(struct buffer *out, const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;
    bool in_golden =
        g && !value_is_nonfinite(t) && t->min != -INFINITY && (value_is_nonfinite(g) || g->min == -INFINITY);
    const struct value *bad = in_golden ? g : t;

    buffer_printf(out, "%s%s%s", isnan(bad->max) || isnan(bad->min) ? "NaN" : "infinity",
                  in_golden                    ? " in the golden run only"
                  : g && value_has_extremes(g) ? " in the target only"
                                               : "",
                  value->is_output ? ", which no input had" : "");
}

/* The APIs of some calls, each once: "Torch.matmul, Functional.softmax and others". */
struct api_names {
    struct str names[APIS_NAMED_MAX];
    size_t count;
    bool has_more;
};

static void api_names_add(struct api_names *list, const struct call *call)
{
    if (str_is_one_of(call_api(call), list->names, list->count))
        return;
    if (list->count < APIS_NAMED_MAX)
        list->names[list->count++] = call_api(call);
    else
        list->has_more = true;
}

static void add_api_names(struct buffer *out, const struct api_names *list)
{
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(out, "%s%.*s",
                      i == 0                                    ? ""
                      : i + 1 == list->count && !list->has_more ? " and "
                                                                : ", ",
                      STR_ARG(list->names[i]));
    buffer_add(out, list->has_more ? STR(" and others") : STR(""));
}

static void add_extra_call(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate)
{
    const struct trace *trace = judgement->trace;
    uint32_t seen_at = judgement->flow.links[candidate->value].call;
    struct api_names names = {0};

    for (uint32_t i = candidate->start; i < seen_at && i - candidate->start < 2 * CONTEXT_CALLS; i++)
        if (!trace->calls[i].golden && (i == candidate->start || candidate->count > 1))
            api_names_add(&names, trace->calls[i].target);
    buffer_add(out, STR("only the target calls "));
    add_api_names(out, &names);
    buffer_printf(out, " here, and the result is off in %.*s.", STR_ARG(trace->calls[seen_at].target->label));
}

static void add_exact_reason(struct buffer *out, const struct trace *trace, const struct candidate *candidate)
{
    const struct call_pair *pair = &trace->calls[candidate->call];
    const struct value *t = trace->values[candidate->value].target, *g = trace->values[candidate->value].golden;

    if (candidate->rule != EXACT_FORMULA)
        buffer_printf(out, "%.*s: ", STR_ARG(place_text(t->place)));
    switch (candidate->rule) {
    case EXACT_CONSTANT:
        buffer_printf(out, "the constant is %.9g against %.9g", value_single_number(t),
                      value_single_number(&pair->golden->values[1]));
        break;
    case EXACT_TABLE:
        buffer_printf(out, "these constants run from %.5g to %.5g against %.5g to %.5g", t->min, t->max, g->min,
                      g->max);
        break;
    case EXACT_DETACHED:
        buffer_printf(out, "only in the %s does a gradient flow back through it to the module's input",
                      candidate->seen_in ? "target" : "golden run");
        break;
    case EXACT_FORMULA:
        buffer_printf(out, "%s %.*s against %.*s",
                      call_is_module(pair->target) ? "the module's class computes" : "the approximation is",
                      STR_ARG(call_formula(pair->target)), STR_ARG(call_formula(pair->golden)));
        break;
    case EXACT_FROZEN:
        buffer_printf(out, "only the %s trains this weight",
                      t->form->requires_grad == GRAD_TRUE ? "target" : "golden run");
        break;
    case EXACT_NO_GRADIENT:
        buffer_printf(out, "its gradient is None in the %s only", candidate->seen_in ? "golden run" : "target");
        break;
    case EXACT_TIED:
        buffer_printf(out, "only in the %s does the output layer share its weight with the embedding",
                      candidate->seen_in ? "target" : "golden run");
        break;
    case EXACT_IN_PLACE:
        buffer_add(out, pair->golden ? STR("just before this call, only the golden run changes a weight in place")
                                     : STR("only the target changes this weight in place"));
        break;
    case EXACT_ANGLE:
        buffer_printf(out, "angles of up to %.4g are held in %s against %s, which moves them by up to %.2g radians",
                      value_top(g), dtype_of(t), dtype_of(g), value_top(g) * value_roundoff(t));
        break;
    case EXACT_BOUND:
        buffer_printf(out, "the values run from %.4g to %.4g against %.4g to %.4g: only one run clamps them", t->min,
                      t->max, g->min, g->max);
        break;
    case EXACT_RANGE:
        buffer_printf(out, "the values run from %.5g to %.5g against %.5g to %.5g, which padding does not explain",
                      t->min, t->max, g->min, g->max);
        break;
    case EXACT_SUM:
        buffer_printf(out, "however the ranks' gradients add up, the Norms come no nearer than ");
        add_pair(out, trace->batch.odd_norms[SIDE_TARGET], trace->batch.odd_norms[SIDE_GOLDEN]);
        break;
    default:
        buffer_add(out, STR("this recomputation has the input of its first pass and another result, so it draws other "
                            "random numbers"));
    }
}

void candidate_add_reason(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate)
{
    const struct value_pair *value = &judgement->trace->values[candidate->value];
    const struct value *t = value->target, *g = value->golden;
    enum cause cause = candidate->cause;
    bool are_integers = value->content == CONTENT_INTEGERS;

    if (candidate->rule) {
        add_exact_reason(out, judgement->trace, candidate);
        return;
    }
    if (cause == CAUSE_EXTRA_CALL)
        add_extra_call(out, judgement, candidate);
    buffer_add(out, t->place->suffix.len ? place_text(t->place) : STR("the value"));
    buffer_add(out, cause == CAUSE_PARAMETER ? STR(", a weight: ")
                    : cause == CAUSE_DATA    ? STR(": the runs read different data: ")
                                             : STR(": "));
    if (cause == CAUSE_ARGUMENT) {
        buffer_add(out, STR("the argument is "));
        add_argument(out, &t->form->scalar);
        buffer_add(out, STR(" against "));
        add_argument(out, &g->form->scalar);
    } else if (cause == CAUSE_NONFINITE || value->gap == GAP_NONFINITE) {
        add_nonfinite(out, value);
    } else if (cause == CAUSE_SHAPE || (value->gap == GAP_COUNT && (cause == CAUSE_PARAMETER || are_integers))) {
        buffer_printf(out, "the shape is %.*s against %.*s", STR_ARG(t->form->shape_label),
                      STR_ARG(g->form->shape_label));
    } else if (cause == CAUSE_CHECKSUM) {
        buffer_printf(out, "the checksum is %.*s against %.*s", STR_ARG(value_checksum(t)), STR_ARG(value_checksum(g)));
    } else if (cause == CAUSE_PRECISION) {
        buffer_printf(out, "the target drops to %s against %s, in only %u of its calls", dtype_of(t), dtype_of(g),
                      candidate->count);
    } else if (cause == CAUSE_BIAS) {
        buffer_printf(out,
                      "over %u calls the result is too %s by %s on average, where rounding would average out to %s",
                      candidate->count, candidate->seen_in == STAT_MAX ? "large" : "small",
                      PERCENT_TEXT(candidate->error), PERCENT_TEXT(candidate->noise));
    } else if (value->gap == GAP_MASK) {
        buffer_add(out, value->is_exact    ? STR("the runs mask different positions")
                        : value_is_mask(t) ? STR("only the target holds mask values")
                                           : STR("only the golden run holds mask values"));
    } else if (are_integers && (value->is_exact || value->error == 0)) {
        buffer_add(out, STR("the elements differ"));
    } else {
        add_error(out, value, candidate, candidate_shown_error(judgement, candidate));
    }
}

/* The tensor's own evidence says this better, where there is one. */
static void add_common_factor(struct buffer *out, const struct value_pair *value, const struct candidate *candidate)
{
    const struct value *t = value->target, *g = value_reference(value);
    double factor = t->norm / g->norm, slack = value_top(t) * MIN(fabs(factor - 1) / 4, 3 * candidate->noise);

    if (!value->is_exact && value->gap == GAP_MEASURED && t->form->count > 1 && t->max != t->min && isfinite(factor) &&
        fabs(t->max - factor * g->max) < slack && fabs(t->min - factor * g->min) < slack)
        buffer_printf(out, "Max, Min and Norm are all %.3g times the golden run's.\n", factor);
}

/* Names the calls from `first` up to `end` that only one run makes. With a `module`, only its forward calls count. */
static void add_unpaired(struct buffer *out, const char *where, const struct trace *trace, uint32_t first, uint32_t end,
                         const struct call_pair *module, bool of_target_too)
{
    struct api_names names[2] = {0}; /* The golden run's, and the target's. */

    for (const struct call_pair *pair = trace->calls + first; pair < trace->calls + end; pair++) {
        if (module && (pair->target->phase != PHASE_FORWARD || call_module(trace, pair) != module))
            continue;
        for (uint32_t k = 0; k < MIN(pair->absent_count, CONTEXT_CALLS); k++)
            api_names_add(&names[0], trace->absent[pair->first_absent + k]);
        if (!pair->golden && of_target_too)
            api_names_add(&names[1], pair->target);
    }
    for (size_t side = 0; side < 2; side++) {
        if (names[side].count) {
            buffer_printf(out, "%s, only the %s calls ", where, side ? "target" : "golden run");
            add_api_names(out, &names[side]);
            buffer_add(out, STR(".\n"));
        }
    }
}

/* Max and Min are all that statistics tell of integers. */
static bool takes_unseen_integers(const struct trace *trace, const struct call_pair *pair)
{
    for (const struct value_pair *value = call_values(trace, pair); value < call_end(trace, pair); value++)
        if (value->content == CONTENT_INTEGERS && !value->is_exact && !value->is_output &&
            !value_checksum(value->target).len)
            return true;
    return false;
}

static void add_input_details(struct buffer *out, const struct flow *flow, uint32_t input, uint32_t neighbours)
{
    const struct trace *trace = flow->trace;
    uint32_t producer = flow_producer(flow, input), taker = flow->links[input].call;
    const struct call_pair *module = call_module(trace, &trace->calls[taker]);

    /* Indexing is not recorded, so what spoiled an input may lie well before it. */
    if (module)
        add_unpaired(out, "Earlier in the module", trace, taker - MIN(taker, method.module_reach), neighbours, module,
                     true);
    if (producer != NO_INDEX && !flow->links[input].is_part)
        buffer_printf(out, "The golden run passes the result of %.*s here; the target passes something else.\n",
                      STR_ARG(trace->calls[producer].target->label));
    else
        buffer_add(out, STR("No recorded call answers for this input: look at the code just before the call.\n"));
}

void candidate_add_details(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate)
{
    const struct trace *trace = judgement->trace;
    const struct value_pair *value = &trace->values[candidate->value];
    const struct op *op = flow_op(&judgement->flow, candidate->call);
    uint32_t seen_at = judgement->flow.links[candidate->value].call, neighbours = seen_at - MIN(seen_at, NEIGHBOURS);
    enum cause cause = candidate->cause;

    if (candidate->is_from_outcomes)
        buffer_add(out, STR("The outcomes differ, and statistics cannot tell at which call that begins. This is the "
                            "first module to show it.\n"));
    if (candidate->is_unseen)
        buffer_printf(out, "That is in %.*s, the first call to show it.\n",
                      STR_ARG(trace->calls[seen_at].target->label));
    if (candidate->is_weighting)
        buffer_printf(
            out, "That is in %.*s, over the whole batch. Check how the micro-batches and ranks weight their losses.\n",
            STR_ARG(trace->calls[seen_at].target->label));
    if (candidate->is_unseen || candidate->is_weighting || (candidate->rule && candidate->rule != EXACT_IN_PLACE))
        return;
    if (value->content == CONTENT_FLOATS &&
        (cause == CAUSE_OUTPUT || cause == CAUSE_INPUT || cause == CAUSE_PARAMETER || cause == CAUSE_EXTRA_CALL))
        add_common_factor(out, value, candidate);
    if (trace->golden)
        add_unpaired(out, "Just before it", trace, neighbours, seen_at + 1, NULL, cause != CAUSE_EXTRA_CALL);
    if (cause == CAUSE_INPUT)
        add_input_details(out, &judgement->flow, candidate->value, neighbours);
    if (cause != CAUSE_OUTPUT)
        return;
    if (takes_unseen_integers(trace, &trace->calls[candidate->call]))
        buffer_add(out, STR("It takes integers, of which only Max and Min were compared: the tokens, labels or mask "
                            "may differ.\n"));
    if (op_has(op, OP_RANDOM | OP_DROPOUT))
        buffer_add(out, STR("This call draws random numbers. Give both runs one generator, or switch it off.\n"));
    if (op == &op_unknown)
        buffer_add(out, STR("drift has no rule for this operation. If it enlarges rounding errors by its nature, this "
                            "may be no fault.\n"));
    /* Those round each factor to 11 bits. */
    if (op_has(op, OP_PRODUCT) && candidate->error < 0x1p-10 && candidate->error > 0x1p-17 &&
        value->target->form->dtype == DTYPE_FLOAT32)
        buffer_add(out, STR("An error of this size is what TF32 or HF32 products give.\n"));
}

static void note_dtypes(struct buffer *out, const struct judgement *judgement)
{
    const struct census *census = &judgement->census;
    const struct value_pair *first = &judgement->trace->values[census->first_unlike];
    const struct call_pair *pair = &judgement->trace->calls[judgement->flow.links[census->first_unlike].call];
    size_t unlike = census->unlike_dtypes;

    buffer_printf(out, "The target has %s against %s", dtype_of(first->target), dtype_of(first->golden));
    if (3 * unlike >= 2 * (size_t)census->floats)
        buffer_add(out, STR(" throughout."));
    else
        buffer_printf(out, " in %zu%% of its tensors, first in %.*s.", MAX(100 * unlike / census->floats, 1),
                      STR_ARG(pair->target->label));
}

static void note_unpaired(struct buffer *out, const struct trace *trace, bool golden)
{
    struct api_names names = {0};
    const struct call *first = NULL;
    size_t count = 0;

    for (uint32_t i = 0; i < (golden ? trace->absent_count : trace->call_count); i++) {
        const struct call *call = golden ? trace->absent[i] : trace->calls[i].golden ? NULL : trace->calls[i].target;

        if (call && call->phase == PHASE_FORWARD && !call->is_dry_run) {
            first = count++ ? first : call;
            api_names_add(&names, call);
        }
    }
    if (!first)
        return;
    buffer_printf(out, "Only the %s makes %zu call%s of ", golden ? "golden run" : "target", count,
                  count == 1 ? "" : "s");
    add_api_names(out, &names);
    buffer_printf(out, "%s %.*s.", count == 1 ? ":" : "; the first is", STR_ARG(first->label));
}

static void note_dropout(struct buffer *out, const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;

    for (uint32_t i = 0; i < trace->call_count && !out->len; i++) {
        const struct call_pair *pair = &trace->calls[i];

        if (!op_has(flow_op(&judgement->flow, i), OP_DROPOUT) || pair->target->phase != PHASE_FORWARD)
            continue;
        const struct value_pair *in = call_floats(trace, pair, false, 0), *result = call_floats(trace, pair, true, 0);
        if (in && result && result->gap == GAP_MEASURED && !values_repeat(in, result) &&
            value_reference(in)->norm != result->golden->norm)
            buffer_printf(out, "Dropout is on in both runs (%.*s), so they agree only if they draw the same numbers.",
                          STR_ARG(pair->target->label));
    }
}

static void note_no_rule(struct buffer *out, const struct trace *trace)
{
    struct api_names names = {0};

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        if (pair->target->callee->op == &op_unknown && pair->target->phase == PHASE_FORWARD && pair->golden &&
            call_floats(trace, pair, true, 0))
            api_names_add(&names, pair->target);
    if (!names.count)
        return;
    buffer_add(out, STR("drift has no rule for "));
    add_api_names(out, &names);
    buffer_add(out, STR(", and assumed that rounding errors pass through unchanged."));
}

static bool has_experts(const struct dump *dump)
{
    for (size_t i = 0; i < dump->call_count; i++)
        if (dump->calls[i].callee->roles & CALLEE_EXPERT)
            return true;
    return false;
}

void unit_note_add(struct buffer *out, const struct judgement *judgement, enum unit_note note)
{
    if (note == UNIT_NOTE_START && judgement->drift.starts_moved)
        buffer_printf(out,
                      "The weights differ %sfrom the first dumped step on, so the runs may have drifted apart by "
                      "themselves before it.",
                      judgement->drift.starts_apart ? "" : "very slightly ");
    else if (note == UNIT_NOTE_DTYPES && judgement->census.unlike_dtypes)
        note_dtypes(out, judgement);
    else if (note == UNIT_NOTE_TARGET_ONLY || note == UNIT_NOTE_GOLDEN_ONLY)
        note_unpaired(out, judgement->trace, note == UNIT_NOTE_GOLDEN_ONLY);
    else if (note == UNIT_NOTE_LOSS_SCALE && judgement->trace->loss_scale != 1)
        buffer_printf(out,
                      "The target's loss scale is %g times the golden run's; its gradients are judged without that.",
                      judgement->trace->loss_scale);
    else if (note == UNIT_NOTE_DROPOUT)
        note_dropout(out, judgement);
    else if (note == UNIT_NOTE_NO_RULE)
        note_no_rule(out, judgement->trace);
    else if (note == UNIT_NOTE_PADDING && judgement->trace->batch.is_padded)
        buffer_add(out, STR("One run has more rows, as with padding against packing, so the forward pass is judged by "
                            "the outcomes."));
    else if (note == UNIT_NOTE_PADDING && judgement->trace->batch.skips_experts)
        buffer_add(out, STR("The ranks hold different experts, which are judged by the layer around them."));
    else if (note == UNIT_NOTE_QUANTISED && judgement->trace->quantised_noise > 0)
        buffer_printf(out, "Only one run has quantised modules, whose results are granted a noise of %s.",
                      PERCENT_TEXT(judgement->trace->quantised_noise));
    else if (note == UNIT_NOTE_UNUSED_ROWS && judgement->first_unused != NO_INDEX)
        buffer_printf(out,
                      "The forward values differ from %.*s on, but the outcomes agree: the difference lies in rows "
                      "that nothing uses, such as padding.",
                      STR_ARG(judgement->trace->calls[judgement->first_unused].target->label));
    else if (note == UNIT_NOTE_FLIP && judgement->first_flip != NO_INDEX)
        buffer_printf(out, "Rounding changed a selection%s first in %.*s; what depends on it is judged more loosely.",
                      has_experts(judgement->trace->target) ? ", such as a token's expert," : "",
                      STR_ARG(judgement->trace->calls[judgement->first_flip].target->label));
}

const char *factor_meaning(double factor, size_t rank_count, const struct batch_facts *batch)
{
    double size = factor > 1 ? factor : 1 / factor;
    double passes = batch ? (double)MAX(batch->pass_counts[SIDE_TARGET], batch->pass_counts[SIDE_GOLDEN]) : 0;

    if (passes > 1 && fabs(size / passes - 1) < 0.03)
        return factor > 1 ? ", which is the number of micro-batches" : ", which is 1 over the number of micro-batches";
    if (rank_count > 1 && fabs(size / (double)rank_count - 1) < 0.03)
        return factor > 1 ? ", which is the number of ranks" : ", which is 1 over the number of ranks";
    return "";
}

void loss_add_text(struct buffer *out, const struct judgement *judgement)
{
    const struct value_pair *result = judgement->ends.result;

    if (!result || !result->golden)
        return;
    bool is_number = result->target->form->count == 1;
    buffer_add(out, is_number ? STR("Loss: ") : STR("Last result: "));
    if (is_number && result->target->max == result->golden->max) {
        buffer_printf(out, "%.3g in both runs.", result->golden->max);
        return;
    }
    if (!is_number && result->error == 0) {
        buffer_add(out, STR("no difference."));
        return;
    }
    if (is_number) {
        add_pair(out, result->target->max, result->golden->max);
        buffer_add(out, STR(", "));
    }
    buffer_printf(out, "off by %s.", PERCENT_TEXT(ends_shown_error(&judgement->ends)));
}

void gradients_add_text(struct buffer *out, const struct judgement *judgement, size_t rank_count)
{
    const struct ends *ends = &judgement->ends;
    const struct trace *trace = judgement->trace;

    if (ends->gradient_factor > 0) {
        buffer_printf(out, "Gradients: all are %.3g times the golden run's%s.", ends->gradient_factor,
                      factor_meaning(ends->gradient_factor, rank_count, &trace->batch));
    } else if (ends->gradient_error == 0 && ends->worst_gradient && ends->worst_gradient->error == 0) {
        buffer_add(out, STR("Gradients: no difference."));
    } else if (ends->worst_gradient) {
        const struct call *module =
            trace->calls[judgement->flow.links[value_index(trace, ends->worst_gradient)].call].target;

        buffer_printf(out, "Gradients: the median is off by %s, and the worst matrix's by %s (%.*s.%.*s).",
                      PERCENT_TEXT(ends->gradient_error), PERCENT_TEXT(ends->worst_gradient->error),
                      STR_ARG(module->callee->path), STR_ARG(ends->worst_gradient->target->place->name));
    } else if (ends->gradient_error >= 0) {
        buffer_printf(out, "Gradients: the median is off by %s.", PERCENT_TEXT(ends->gradient_error));
    }
}
