#include "engine/diagnose/wording.h"

#include "base/percent.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/measure/value_pair.h"

enum { APIS_NAMED_MAX = 3, CONTEXT_CALLS = 8, NEIGHBOURS = 2, ARGUMENT_TEXT_MAX = 200 };

static void add_relative(struct buffer *out, double error)
{
    buffer_add(out, str_from(PERCENT_TEXT(error)));
}

static void add_place(struct buffer *out, const struct value_pair *value)
{
    struct str suffix = value->target->place->suffix;

    buffer_add(out, suffix.len ? str_skip(suffix, 1) : STR("the value"));
}

static double statistic_of(const struct value *profile, unsigned statistic)
{
    const double statistics[STAT_COUNT] = {profile->max, profile->min, profile->mean, profile->norm};

    return statistics[statistic];
}

/* With as many digits as tell the two apart. */
static void add_pair(struct buffer *out, double target, double golden)
{
    double gap = fabs(target - golden) / MAX(fabs(target), fabs(golden));
    int digits = gap > 0 && gap < 0.1 ? MIN(2 - (int)floor(log10(gap)), 9) : 3;

    buffer_printf(out, "%.*g against %.*g", digits, target, digits, golden);
}

static void add_size(struct buffer *out, const struct value_pair *value, const struct candidate *candidate)
{
    if (value->gap == GAP_MASK) {
        buffer_printf(out, "%s",
                      value->is_exact                ? "the runs mask different positions"
                      : value_is_mask(value->target) ? "only the target holds mask values"
                                                     : "only the golden run holds mask values");
        return;
    }
    if (value->content == CONTENT_INTEGERS && value->gap == GAP_COUNT) {
        buffer_printf(out, "the shape is %.*s against %.*s", STR_ARG(value->target->form->shape_label),
                      STR_ARG(value->golden->form->shape_label));
    } else if (value->content == CONTENT_INTEGERS && (value->is_exact || value->error == 0)) {
        buffer_add(out, STR("the elements differ"));
    } else if (value->gap == GAP_COUNT) {
        buffer_add(out, STR("the root mean square is "));
        add_pair(out, value_rms(value->target), value_rms(value->golden));
    } else if (candidate->seen_in < STAT_COUNT) {
        buffer_printf(out, "%.*s is ",
                      STR_ARG(value->target->form->count == 1 ? STR("the value") : statistic_keys[candidate->seen_in]));
        add_pair(out, statistic_of(value->target, candidate->seen_in), statistic_of(value->golden, candidate->seen_in));
    }
    if (value->content == CONTENT_INTEGERS)
        return;
    buffer_printf(out, "%s",
                  candidate->seen_in == SEEN_IN_PEAK       ? "the worst element is off by "
                  : candidate->seen_in == SEEN_IN_ELEMENTS ? "the elements are off by "
                                                           : ": an error of ");
    add_relative(out, candidate->error);
    double times = candidate->error / candidate->noise;
    buffer_printf(out, ", %.*f times the noise here (", times < 9.95, times);
    add_relative(out, candidate->noise);
    buffer_add_char(out, ')');
}

static void add_argument(struct buffer *out, const struct value *value)
{
    struct buffer text = {0};

    pyval_add_repr(&text, value_content(value));
    buffer_add(out, str_slice(buffer_str(&text), 0, MIN(text.len, ARGUMENT_TEXT_MAX)));
    buffer_add(out, text.len > ARGUMENT_TEXT_MAX ? STR("...") : STR(""));
    buffer_free(&text);
}

static struct str dtype_of(const struct value *value)
{
    struct str dtype = value->form->dtype_label;

    return str_pop_last(&dtype);
}

static void add_nonfinite(struct buffer *out, const struct value_pair *value)
{
    bool in_golden = value->golden && !value_is_nonfinite(value->target) && value->target->min != -INFINITY &&
                     (value_is_nonfinite(value->golden) || value->golden->min == -INFINITY);
    const struct value *profile = in_golden ? value->golden : value->target;

    buffer_printf(out, "%s%s", isnan(profile->max) || isnan(profile->min) ? "NaN" : "infinity",
                  in_golden                                            ? " in the golden run only"
                  : value->golden && value_has_extremes(value->golden) ? " in the target only"
                                                                       : "");
    if (value_is_output(value))
        buffer_add(out, STR(", which no input had"));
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

void candidate_add_reason(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate)
{
    const struct value_pair *value = &judgement->trace->values[candidate->value];

    if (candidate->cause == CAUSE_EXTRA_CALL)
        add_extra_call(out, judgement, candidate);
    add_place(out, value);
    buffer_add(out, candidate->cause == CAUSE_PARAMETER ? STR(", a weight: ")
                    : candidate->cause == CAUSE_DATA    ? STR(": the runs read different data: ")
                                                        : STR(": "));
    if (candidate->cause == CAUSE_ARGUMENT) {
        buffer_add(out, STR("the argument is "));
        add_argument(out, value->target);
        buffer_add(out, STR(" against "));
        add_argument(out, value->golden);
    } else if (candidate->cause == CAUSE_NONFINITE || value->gap == GAP_NONFINITE) {
        add_nonfinite(out, value);
    } else if (candidate->cause == CAUSE_SHAPE || (candidate->cause == CAUSE_PARAMETER && value->gap == GAP_COUNT)) {
        buffer_printf(out, "the shape is %.*s against %.*s", STR_ARG(value->target->form->shape_label),
                      STR_ARG(value->golden->form->shape_label));
    } else if (candidate->cause == CAUSE_CHECKSUM) {
        buffer_printf(out, "the checksum is %.*s against %.*s", STR_ARG(value_checksum(value->target)),
                      STR_ARG(value_checksum(value->golden)));
    } else if (candidate->cause == CAUSE_PRECISION) {
        buffer_printf(out, "the target drops to %.*s against %.*s, in only %u of its calls",
                      STR_ARG(dtype_of(value->target)), STR_ARG(dtype_of(value->golden)), candidate->count);
    } else if (candidate->cause == CAUSE_BIAS) {
        buffer_printf(out, "over %u calls the result is too %s by ", candidate->count,
                      candidate->seen_in == STAT_MAX ? "large" : "small");
        add_relative(out, candidate->error);
        buffer_add(out, STR(" on average, where rounding would average out to "));
        add_relative(out, candidate->noise);
    } else {
        add_size(out, value, candidate);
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

static void add_strays(struct buffer *out, const char *where, const struct api_names *absent,
                       const struct api_names *extra)
{
    for (size_t side = 0; side < 2; side++) {
        if ((side ? extra : absent)->count) {
            buffer_printf(out, "%s, only the %s calls ", where, side ? "target" : "golden run");
            add_api_names(out, side ? extra : absent);
            buffer_add(out, STR(".\n"));
        }
    }
}

static void add_neighbours(struct buffer *out, const struct trace *trace, const struct candidate *candidate,
                           uint32_t seen_at)
{
    struct api_names absent = {0}, extra = {0};

    for (uint32_t i = seen_at - MIN(seen_at, NEIGHBOURS); i <= seen_at; i++) {
        const struct call_pair *call = &trace->calls[i];

        for (uint32_t k = 0; k < MIN(call->absent_count, CONTEXT_CALLS); k++)
            api_names_add(&absent, trace->absent[call->first_absent + k]);
        if (!call->golden && candidate->cause != CAUSE_EXTRA_CALL && trace->golden)
            api_names_add(&extra, call->target);
    }
    add_strays(out, "Just before it", &absent, &extra);
}

/* Indexing is not recorded, so what spoiled an input may lie well before it. */
static void add_earlier_strays(struct buffer *out, const struct trace *trace, uint32_t seen_at)
{
    enum { REACH = 256 };
    const struct call_pair *module = call_module(trace, &trace->calls[seen_at]);
    struct api_names absent = {0}, extra = {0};

    for (uint32_t i = seen_at - MIN(seen_at, REACH); module && i + NEIGHBOURS < seen_at; i++) {
        const struct call_pair *call = &trace->calls[i];

        if (call->target->phase != PHASE_FORWARD || call_module(trace, call) != module)
            continue;
        for (uint32_t k = 0; k < MIN(call->absent_count, CONTEXT_CALLS); k++)
            api_names_add(&absent, trace->absent[call->first_absent + k]);
        if (!call->golden)
            api_names_add(&extra, call->target);
    }
    add_strays(out, "Earlier in the module", &absent, &extra);
}

/* Max and Min are all that statistics tell of integers. */
static bool takes_unseen_integers(const struct trace *trace, const struct call_pair *call)
{
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++)
        if (trace->values[i].content == CONTENT_INTEGERS && !trace->values[i].is_exact &&
            !value_checksum(trace->values[i].target).len && !value_is_output(&trace->values[i]))
            return true;
    return false;
}

void candidate_add_details(struct buffer *out, const struct judgement *judgement, const struct candidate *candidate)
{
    const struct value_pair *value = &judgement->trace->values[candidate->value];
    const struct op *op = flow_op(&judgement->flow, candidate->call);
    uint32_t producer = flow_producer(&judgement->flow, candidate->value);
    bool is_measured = candidate->cause == CAUSE_OUTPUT || candidate->cause == CAUSE_INPUT ||
                       candidate->cause == CAUSE_PARAMETER || candidate->cause == CAUSE_EXTRA_CALL;

    if (is_measured && value->content == CONTENT_FLOATS)
        add_common_factor(out, value, candidate);
    add_neighbours(out, judgement->trace, candidate, judgement->flow.links[candidate->value].call);
    if (candidate->cause == CAUSE_INPUT)
        add_earlier_strays(out, judgement->trace, judgement->flow.links[candidate->value].call);
    if (candidate->cause == CAUSE_OUTPUT && judgement->trace->golden &&
        takes_unseen_integers(judgement->trace, &judgement->trace->calls[candidate->call]))
        buffer_add(out, STR("It takes integers, of which only Max and Min were compared: the tokens, labels or mask "
                            "may differ.\n"));
    if (candidate->cause == CAUSE_INPUT && producer != NO_INDEX && !judgement->flow.links[candidate->value].is_part)
        buffer_printf(out, "The golden run passes the result of %.*s here; the target passes something else.\n",
                      STR_ARG(judgement->trace->calls[producer].target->label));
    else if (candidate->cause == CAUSE_INPUT)
        buffer_add(out, STR("No recorded call answers for this input: look at the code just before the call.\n"));
    if (candidate->cause == CAUSE_OUTPUT && op_has(op, OP_RANDOM | OP_DROPOUT))
        buffer_add(out, STR("This call draws random numbers. Give both runs one generator, or switch it off.\n"));
    if (candidate->cause == CAUSE_OUTPUT && op_has(op, OP_PRODUCT) && candidate->error < 0x1p-10 &&
        candidate->error > 0x1p-17 && value_roundoff(value->target) == 0x1p-24F)
        buffer_add(out, STR("An error of this size is what TF32 or HF32 products give.\n"));
}

static void note_dtypes(struct buffer *out, const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    const struct value_pair *first = NULL;
    size_t floats = 0, unlike = 0;

    for (const struct value_pair *value = trace->values; value < trace->values + trace->value_count; value++) {
        if (value->content != CONTENT_FLOATS || !value->golden)
            continue;
        floats++;
        if (value_roundoff(value->target) != value_roundoff(value->golden) && unlike++ == 0)
            first = value;
    }
    if (!first)
        return;
    buffer_printf(out, "The target has %.*s against %.*s", STR_ARG(dtype_of(first->target)),
                  STR_ARG(dtype_of(first->golden)));
    if (3 * unlike >= 2 * floats)
        buffer_add(out, STR(" throughout."));
    else
        buffer_printf(out, " in %zu%% of its tensors, first in %.*s.", MAX(100 * unlike / floats, 1),
                      STR_ARG(trace->calls[judgement->flow.links[first - trace->values].call].target->label));
}

static void note_unpaired(struct buffer *out, const struct trace *trace, bool golden)
{
    struct api_names names = {0};
    const struct call *first = NULL;
    size_t count = 0;

    for (uint32_t i = 0; i < (golden ? trace->absent_count : trace->call_count); i++) {
        const struct call *call = golden ? trace->absent[i] : trace->calls[i].golden ? NULL : trace->calls[i].target;

        if (call && call->phase == PHASE_FORWARD) {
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

static void note_loss_scale(struct buffer *out, double scale)
{
    if (scale != 1)
        buffer_printf(
            out, "The target's loss scale is %g times the golden run's; its gradients are judged without that.", scale);
}

static void note_dropout(struct buffer *out, const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;

    for (uint32_t i = 0; i < trace->call_count && !out->len; i++) {
        const struct call_pair *call = &trace->calls[i];

        if (!op_has(flow_op(&judgement->flow, i), OP_DROPOUT) || call->target->phase != PHASE_FORWARD)
            continue;
        const struct value_pair *in = call_floats(trace, call, false, 0), *result = call_floats(trace, call, true, 0);
        if (in && result && result->gap == GAP_MEASURED && !values_repeat(in, result) &&
            value_reference(in)->norm != result->golden->norm)
            buffer_printf(out, "Dropout is on in both runs (%.*s), so they agree only if they draw the same numbers.",
                          STR_ARG(call->target->label));
    }
}

void unit_note_add(struct buffer *out, const struct judgement *judgement, enum unit_note note)
{
    if (note == UNIT_NOTE_START && judgement->drift.starts_moved)
        buffer_printf(out,
                      "The weights differ %sfrom the first dumped step on, so the runs may have drifted apart by "
                      "themselves before it.",
                      judgement->drift.starts_apart ? "" : "very slightly ");
    else if (note == UNIT_NOTE_DTYPES)
        note_dtypes(out, judgement);
    else if (note == UNIT_NOTE_TARGET_ONLY || note == UNIT_NOTE_GOLDEN_ONLY)
        note_unpaired(out, judgement->trace, note == UNIT_NOTE_GOLDEN_ONLY);
    else if (note == UNIT_NOTE_LOSS_SCALE)
        note_loss_scale(out, judgement->trace->loss_scale);
    else if (note == UNIT_NOTE_DROPOUT)
        note_dropout(out, judgement);
    else if (note == UNIT_NOTE_FLIP && judgement->first_flip != NO_INDEX)
        buffer_printf(out,
                      "Rounding changed a selection, such as a token's expert, first in %.*s; what depends on it is "
                      "judged more loosely.",
                      STR_ARG(judgement->trace->calls[judgement->first_flip].target->label));
}
