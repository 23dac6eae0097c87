/* Decides which causes stand, and makes each a finding of the rank that is to blame. */
#include "engine/diagnose/recorded/partners.h"

#include <assert.h>
#include <stdlib.h>

#include "base/percent.h"
#include "engine/diagnose/accept.h"
#include "engine/diagnose/evidence.h"
#include "engine/diagnose/findings.h"
#include "engine/diagnose/recorded/tokens.h"

enum { FINDINGS_MOST = 24, ABSENT_CALLS_SHOWN = 3 };

struct explainer {
    struct recorded_step *step;
    const struct meter *meter;
    struct source_reader sources[SIDE_COUNT];
    struct map groups; /* From a rank, an API and a kind of cause to the number of its finding, plus 1. */
    struct buffer reason, details;
};

/* An error that vanishes at the next borders was none: the tensor was a partial sum, or is laid out in another way.
 * In 16 bits and without gradients, a true one may vanish in the noise, so there only another layout excuses it. */
bool cause_stands(const struct recorded_step *step, struct recorded_cause *cause)
{
    const struct recorded_cause *first = cause_first(cause);
    const struct scope *scope = cause->rank->scopes[cause->call];

    if (first->is_pick)
        return false;
    return first->has_effect || first->fades || !first->vanishes ||
           (step_is_coarse(step) && !step->has_backward[SIDE_TARGET] &&
            step->sides[SIDE_TARGET].count == step->sides[SIDE_GOLDEN].count && (!scope || scope->is_aligned));
}

bool step_has_faults(const struct recorded_step *step)
{
    for (size_t i = 0; i < step->causes.count; i++)
        if (cause_stands(step, step->causes.items[i]) || cause_first(step->causes.items[i])->is_pick)
            return true;
    return false;
}

static void add_error(struct buffer *out, const struct value *value, float error, float noise)
{
    buffer_printf(out, "%.*s: off by %s, where rounding would leave %s", STR_ARG(place_text(value->place)),
                  PERCENT_TEXT(error), PERCENT_TEXT(noise));
}

static void add_row(struct buffer *out, struct shape shape, uint32_t row)
{
    uint64_t *index = xcalloc(shape.dims, sizeof *index), rest = row;

    for (size_t dim = shape.dims - 1; dim-- > 0; rest /= shape.sizes[dim])
        index[dim] = rest % shape.sizes[dim];
    shape_add_text(out, (struct shape){index, shape.dims - 1, true});
    free(index);
}

static void keep_token_errors(struct unit_finding *finding, const float *by_row, uint32_t count)
{
    finding->token_count = count;
    for (size_t i = 0; i < TOKEN_BINS; i++)
        finding->token_errors[i] = -1;
    for (uint32_t row = 0; row < count; row++) {
        float *bin = &finding->token_errors[row / token_bin_size(count)];

        *bin = MAX(*bin, by_row[row]);
    }
}

static void explain_tokens(struct explainer *explainer, const struct recorded_cause *cause,
                           struct unit_finding *finding)
{
    const struct border *border = cause->border;
    struct shape shape = border->value->form->shape;
    struct buffer *out = &explainer->details;
    float *by_row = xcalloc(border->batch->row_count, sizeof *by_row);
    struct row_errors errors = border_measure(explainer->step, border, 0, by_row);
    uint32_t wrong = 0, first = 0;

    for (uint32_t row = border->batch->row_count; row-- > 0;) {
        bool is_wrong =
            by_row[row] > MIN(errors.peak / 2, (float)method.margin_exact * method.peak_over_noise * cause->noise);

        wrong += is_wrong;
        first = is_wrong ? row : first;
    }
    keep_token_errors(finding, by_row, border->batch->row_count);
    free(by_row);
    finding->shown_error = errors.golden_error;
    if (border->key->index == 0 && border->batch->lost_count)
        buffer_printf(out, "%u of the golden run's tokens %s missing.\n", border->batch->lost_count,
                      border->batch->lost_count == 1 ? "is" : "are");
    if (errors.factor)
        buffer_printf(out, "The target is the golden tensor times %.*g.\n", fabs(errors.factor - 1) < 0.01 ? 7 : 4,
                      errors.factor);
    if (errors.factor && border->key->result && border->rank->recording->calls[finding->position].parent == NO_INDEX)
        buffer_add(out, STR("So this micro-batch's loss has another weight than its tokens have in the golden run.\n"));
    if (!wrong || errors.factor || errors.worst == NO_INDEX)
        return;
    if (4 * wrong <= 3 * errors.count) {
        buffer_printf(out, "%u of %u tokens %s off: %s ", wrong, errors.count, wrong == 1 ? "is" : "are",
                      wrong == 1 ? "token" : "the first is token");
        add_row(out, shape, first);
        buffer_add(out, STR(" of "));
        shape_add_text(out, (struct shape){shape.sizes, shape.dims - 1, true});
        buffer_add(out, STR(".\n"));
    }
    struct token found = border_find_row(explainer->step, border, errors.worst),
                 partner = border->batch->partners[errors.worst];
    if (found.batch && partner.batch && finding->cause != CAUSE_DATA && errors.peak > 2 * method.token_distance &&
        (found.batch != partner.batch || found.row != partner.row) && border->value->norm > 0 && !border->key->result &&
        value_tensor(border->value)->rows.scales[errors.worst] > 0) {
        buffer_add(out, STR("Tokens have changed places: token "));
        add_row(out, shape, errors.worst);
        buffer_add(out, STR(" has what the golden run has at "));
        add_row(out, found.batch->tensors[border->key->index]->value.form->shape, found.row);
        buffer_add(out, STR(".\n"));
    }
}

/* Returns the kind of finding. */
static enum cause explain_lead(struct buffer *out, const struct lead *lead)
{
    struct str place = lead->value ? place_text(lead->value->place) : STR("its result");
    bool is_input = lead->value && lead->value->place->section == SECTION_INPUT;

    switch (lead->sign) {
    case SIGN_ARGUMENT:
        assert(lead->value && lead->golden);
        buffer_printf(out, "%.*s: the argument is ",
                      STR_ARG(lead->value->place->name.len ? lead->value->place->name : place));
        scalar_add_text(out, &lead->value->form->scalar);
        buffer_add(out, STR(" against "));
        scalar_add_text(out, &lead->golden->form->scalar);
        return CAUSE_ARGUMENT;
    case SIGN_EXTRA:
        buffer_add(out, STR("the golden run does not make this call"));
        return CAUSE_EXTRA_CALL;
    case SIGN_UNSEEN:
        buffer_add(out, STR("a kernel outside the dispatcher wrote a wrong result into this buffer"));
        return CAUSE_OUTPUT;
    case SIGN_COARSE:
        buffer_printf(out, "%.*s: it is %s, which is coarser than the rest of both runs", STR_ARG(place),
                      lead->value ? dtypes[lead->value->form->dtype].name : "in a dtype");
        return CAUSE_PRECISION;
    case SIGN_NONFINITE:
        buffer_printf(out, "%.*s: NaN or infinity first appears here", STR_ARG(place));
        return CAUSE_NONFINITE;
    default:
        break;
    }
    if (lead->value && value_roundoff(lead->value) == 0) {
        buffer_printf(out, "%.*s: the integers differ", STR_ARG(place));
        return is_input ? CAUSE_DATA : CAUSE_OUTPUT;
    }
    buffer_printf(out, "%.*s: %s by %s, where rounding would leave %s", STR_ARG(place),
                  lead->sign == SIGN_SIZE ? "its size over all ranks and passes is off" : "off",
                  PERCENT_TEXT(lead->golden && lead->value && lead->sign == SIGN_SKETCH && lead->golden->norm > 0 &&
                                       lead->value->norm > 0
                                   ? lead->error * lead->value->norm / lead->golden->norm
                                   : MIN(lead->error, 1)),
                  PERCENT_TEXT(lead->noise));
    return is_input ? CAUSE_INPUT : CAUSE_OUTPUT;
}

/* Calls that the target lacks are as likely a cause as those that it adds. */
static void add_absent_calls(struct explainer *explainer, const struct scope *scope)
{
    const struct scope *golden = scope ? scope->partner : NULL;
    size_t shown = 0;

    if (!golden || !scope->is_rewritten || !scope->site->modules[SIDE_TARGET])
        return;
    bool *is_paired = xcalloc(golden->rank->dump->call_count, sizeof *is_paired);
    for (size_t i = 0; i < scope->op_count; i++)
        if (scope->rank->partners[scope->ops[i]] != NO_INDEX)
            is_paired[scope->rank->partners[scope->ops[i]]] = true;
    for (size_t i = 0; i < golden->op_count && shown < ABSENT_CALLS_SHOWN; i++) {
        const struct call *call = &golden->rank->dump->calls[golden->ops[i]];

        if (!is_paired[golden->ops[i]] && !call_only_moves(call))
            buffer_printf(&explainer->details, "%s%.*s", shown++ ? ", " : "In this module only the golden run calls ",
                          STR_ARG(call->label));
    }
    buffer_add(&explainer->details, shown ? STR(".\n") : STR(""));
    free(is_paired);
}

/* With no lead, the op that made the tensor is to blame if it had nothing but sound inputs. Else the fault lies in one
 * of the ops that could not be compared, and their module is named. */
static uint32_t find_culprit(const struct recorded_cause *cause)
{
    const struct recorded_rank *rank = cause->rank;
    const struct recorded_tensor *tensor = value_tensor(cause->border->value);

    while (tensor->source_count == 1 &&
           (tensor->call == NO_INDEX ||
            (call_only_moves(&rank->dump->calls[tensor->call]) && !rank->dump->calls[tensor->call].comm)) &&
           !state_of(rank, &rank->recording->tensors[*tensor->sources])->borders)
        tensor = &rank->recording->tensors[*tensor->sources];
    return tensor->call != NO_INDEX ? tensor->call : cause->call;
}

/* Tokens are the only integers that a pass starts from. */
static bool comes_from_data(const struct recorded_rank *rank, const struct recorded_cause *cause, uint32_t call)
{
    const struct call *maker = &rank->dump->calls[call];
    bool takes_integers = false;

    for (size_t i = 0; i < maker->value_count; i++)
        takes_integers |= value_tensor(&maker->values[i]) && !tensor_has_floats(value_tensor(&maker->values[i]));
    return cause->border->key->index == 0 && cause->border->batch->is_first &&
           !rank->recording->calls[call].is_opaque && (takes_integers || call == cause->call);
}

static bool add_elements(struct explainer *explainer, const struct trace *trace, const struct value *ours,
                         const struct value *theirs, float noise)
{
    struct value_pair pair;

    if (!value_file(ours).len || !value_file(theirs).len)
        return false;
    value_pair_measure(&pair, ours, theirs);
    if (pair.gap == GAP_MEASURED)
        evidence_add(&explainer->details, trace, &pair, noise, explainer->meter);
    return pair.gap == GAP_MEASURED;
}

/* With --tensors: of the op that is blamed, or else of the border, if one golden tensor has the same tokens. */
static void add_kept_tensors(struct explainer *explainer, const struct recorded_cause *cause)
{
    const struct lead *lead = cause->lead;
    const struct border *border = cause->border;
    const struct scope *scope = lead ? lead->rank->scopes[lead->call] : NULL;

    if (scope && scope->partner && lead->value && lead->golden &&
        add_elements(explainer, &(struct trace){lead->rank->dump, .golden = scope->partner->rank->dump}, lead->value,
                     lead->golden, lead->noise))
        return;
    bool is_in_order = false;
    const struct token_batch *other = border ? batch_find_partner(border->batch, &is_in_order) : NULL;
    if (!other || !is_in_order || other->shape != border->batch->shape || !other->tensors[border->key->index])
        return;
    struct value golden = other->tensors[border->key->index]->value;
    golden.place = border->value->place;
    add_elements(explainer, &(struct trace){border->rank->dump, .golden = other->rank->dump}, border->value, &golden,
                 cause->noise);
}

static uint32_t call_with_stack(const struct recorded_rank *rank, const struct recorded_cause *cause, uint32_t call)
{
    uint32_t module = rank->recording->calls[call].is_parameter ? find_module_call(rank, cause->module) : NO_INDEX;

    return module == NO_INDEX ? call : module;
}

static struct str module_of(const struct recorded_rank *rank, const struct recorded_cause *cause, uint32_t call)
{
    uint32_t module = call_is_module(&rank->dump->calls[call]) ? call : rank->recording->calls[call].parent;

    return module != NO_INDEX                                ? rank->paths[rank->dump->calls[module].callee->index]
           : cause->lead && cause->lead->call != cause->call ? STR("")
                                                             : cause->module;
}

static void describe(struct explainer *explainer, const struct recorded_cause *cause, struct recorded_rank *rank,
                     struct unit_finding *finding)
{
    const struct call *golden = partner_call(rank, finding->position);
    const struct call *shown_in = &cause->rank->dump->calls[cause->call];

    struct recorded_cause plain = *cause;

    if (cause->border && (!cause->lead || cause->lead->sign == SIGN_SIZE) &&
        comes_from_data(rank, cause, finding->position) &&
        !border_measure(explainer->step, cause->border, 0, NULL).factor) {
        finding->cause = CAUSE_DATA;
        plain.lead = NULL;
        cause = &plain;
        buffer_add(&explainer->reason, STR("the runs are given different data: "));
    }
    if (cause->lead)
        finding->cause = explain_lead(&explainer->reason, cause->lead);
    if (cause->lead && (cause->border || cause->reason))
        buffer_printf(&explainer->details, "It shows in %.*s, ", STR_ARG(shown_in->label));
    else if (cause->border && finding->position != cause->call)
        buffer_printf(&explainer->reason, "in %.*s, ", STR_ARG(shown_in->label));
    struct buffer *out = cause->lead ? &explainer->details : &explainer->reason;
    if (cause->border && cause->cause == CAUSE_NONFINITE)
        buffer_printf(out, "%.*s: only one run has NaN or infinity", STR_ARG(place_text(cause->border->value->place)));
    else if (cause->border)
        add_error(out, cause->border->value, border_measure(explainer->step, cause->border, 0, NULL).golden_error,
                  cause->noise);
    else if (cause->reason)
        buffer_add(out, str_from(cause->reason));
    buffer_add(out, cause->lead && (cause->border || cause->reason) ? STR(".\n") : STR(""));
    if (cause->border)
        explain_tokens(explainer, cause, finding);
    buffer_add(&explainer->details, str_from(cause->details ? cause->details : ""));
    if (call_has(&rank->dump->calls[finding->position], OP_RANDOM | OP_DROPOUT))
        buffer_add(&explainer->details, STR("It draws random numbers. Turn dropout off, or seed both runs alike.\n"));
    add_absent_calls(explainer, rank->scopes[finding->position]);
    add_kept_tensors(explainer, cause);
    finding->texts[FINDING_REASON] = buffer_release(&explainer->reason);
    finding->texts[FINDING_DETAILS] = buffer_release(&explainer->details);
    finding_add_source(finding, SIDE_TARGET, explainer->sources, rank->dump->folder,
                       rank->dump->calls[call_with_stack(rank, cause, finding->position)].label);
    if (golden) {
        finding->texts[FINDING_GOLDEN_OP] = record_text(golden->label);
        finding_add_source(finding, SIDE_GOLDEN, &explainer->sources[SIDE_GOLDEN],
                           rank->scopes[finding->position]->partner->rank->dump->folder, golden->label);
    }
}

static void finding_free(struct unit_finding *finding)
{
    for (size_t i = 0; i < FINDING_TEXT_COUNT; i++)
        free(finding->texts[i]);
}

/* A fault in code that every layer runs may first stand out in a later one. */
static const struct lead *find_first_alike(const struct recorded_step *step, const struct lead *lead)
{
    for (size_t i = 0; i < MIN(lead->order, step->leads.count); i++) {
        const struct lead *other = step->leads.items[i];

        if (other->rank == lead->rank && other->sign == lead->sign && !other->is_refuted &&
            other->rank->dump->calls[other->call].callee == lead->rank->dump->calls[lead->call].callee &&
            other->rank->recording->calls[other->call].stack == lead->rank->recording->calls[lead->call].stack)
            return other;
    }
    return lead;
}

static void add_finding(struct explainer *explainer, const struct recorded_cause *cause,
                        const struct accept_list *accept)
{
    struct recorded_rank *rank = cause->lead ? cause->lead->rank : cause->rank;
    uint32_t index = cause->lead ? cause->lead->call : cause->border ? find_culprit(cause) : cause->call;
    const struct call *call = &rank->dump->calls[index];
    struct str module = module_of(rank, cause, index);
    struct str api = rank->recording->calls[index].is_parameter ? call->callee->library : call_api(call);
    const uint64_t group[] = {(uint64_t)rank->number, str_hash(api), call->phase, cause->cause};
    struct map_entry *entry = map_put_copy(&explainer->groups, STR_BYTES(group), NULL);
    struct unit_record *record = rank->record;

    rank->statuses[index] = CALL_CAUSE;
    if (entry->number || record->findings.count == FINDINGS_MOST) {
        if (entry->number && record->findings.items[entry->number - 1].position != index)
            record->findings.items[entry->number - 1].calls++;
        return;
    }
    struct unit_finding finding = {
        .texts = {[FINDING_OP] = record_text(call->label),
                  [FINDING_MODULE] = record_text(module),
                  [FINDING_API] = xasprintf("%.*s%s", STR_ARG(api), call->phase == PHASE_BACKWARD ? " backward" : "")},
        .cause = cause->cause,
        .position = index,
        .start = rank->positions[index],
        .error = cause->error,
        .noise = cause->noise,
        .excess = MAX(cause->excess, (float)method.excess_weak),
        .shown_error = MAX(cause->error, 0),
        .calls = cause->count,
        .is_communication = call->comm != NULL,
        .is_update = cause->is_at_start};
    for (size_t i = 0; !rank->recording->calls[index].is_parameter && i < rank->dump->call_count; i++)
        finding.api_calls += rank->dump->calls[i].callee == call->callee && rank->dump->calls[i].phase == call->phase;
    finding.is_entry = cause->border && !cause->lead && value_tensor(cause->border->value)->call == NO_INDEX &&
                       !value_tensor(cause->border->value)->source_count;
    describe(explainer, cause, rank, &finding);
    if (accept_list_excuses(accept, call->label, module, finding.cause, finding.shown_error)) {
        rank->statuses[index] = CALL_ACCEPTED;
        finding_free(&finding);
        return;
    }
    if (cause->border && !value_file(cause->border->value).len && finding.cause != CAUSE_DATA &&
        finding.cause != CAUSE_ARGUMENT)
        finding.texts[FINDING_TENSORS] = record_text(module);
    record->figures.parameters_differ |= cause->is_at_start;
    record->figures.data_differ |= finding.cause == CAUSE_DATA;
    VECTOR_PUSH(record->findings, finding);
    entry->number = record->findings.count;
}

void causes_explain(struct recorded_step *step, const struct accept_list *accept, const struct meter *meter)
{
    struct explainer explainer = {step, .meter = meter};

    map_init(&explainer.groups, step->arena, 0);
    for (size_t i = 0; i < step->causes.count; i++) {
        struct recorded_cause *cause = step->causes.items[i];

        if (!cause_stands(step, cause))
            continue;
        if (cause->lead && explainer.groups.count < FINDINGS_MOST)
            cause->lead = find_first_alike(step, cause->lead);
        add_finding(&explainer, cause, accept);
    }
    for (enum side side = 0; side < SIDE_COUNT; side++)
        arena_free(&explainer.sources[side].arena);
}
