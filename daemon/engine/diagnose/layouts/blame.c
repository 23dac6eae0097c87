#include "engine/diagnose/layouts/blame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/diagnose/evidence.h"
#include "engine/diagnose/findings.h"
#include "engine/formats/format.h"
#include "engine/formats/msprobe/labels.h"
#include "engine/formats/msprobe/leaf.h"
#include "engine/measure/value_pair.h"

/* A rank shares the blame if its error is at least this share of the worst. */
#define SHARED_BLAME 0.125
/* A term answers for the error of a sum if that error points its way, by this squared cosine. */
#define ALIGNED 0.9
#define SLIGHT_ERROR 0.004F

/* One finding while its ranks are sought. */
struct inquiry {
    struct blaming *blaming;
    const struct candidate *candidate;
    const struct call_pair *call;
    const struct value_pair *value;
    const struct joint *joint;
    double *guilt; /* For each slice; 0 clears it. */
    bool is_guess, has_unread;
    struct error unread; /* The files were read a moment ago, but a mount can fail at any time. */
    struct buffer details;
};

static size_t most_guilty(const struct inquiry *inquiry)
{
    size_t most = 0;

    for (size_t i = 1; i < inquiry->blaming->target->slice_count; i++)
        most = inquiry->guilt[i] > inquiry->guilt[most] ? i : most;
    return most;
}

static double guilt_by_elements(struct inquiry *inquiry, const struct tensor_pair *tensors)
{
    struct value_pair part = *inquiry->value;

    if (!value_pair_measure_elements(&part, inquiry->blaming->meter, &tensors->target, &tensors->golden,
                                     &inquiry->unread)) {
        inquiry->has_unread = true;
        return 0;
    }
    return part.gap == GAP_MEASURED ? MAX(part.error, part.peak_error) : 1e9;
}

static double product_of(struct inquiry *inquiry, const struct tensor *a, const struct tensor *b,
                         struct difference *difference)
{
    if (tensors_measure(inquiry->blaming->meter, a, b, NULL, difference, &inquiry->unread))
        return difference->sums.product;
    inquiry->has_unread = true;
    return NAN;
}

/* A term that is scaled, or counted twice, leaves an error that is a multiple of itself. */
static void weigh_terms(struct inquiry *inquiry, const struct wholes *wholes, const struct tensor_pair *sums)
{
    struct difference whole = {0}, part = {0};

    product_of(inquiry, &sums->target, &sums->golden, &whole);
    for (size_t i = 0; i < wholes->pair.target.count; i++) {
        const struct tensor *term = &wholes->target[i].tensor;
        double along =
            product_of(inquiry, term, &sums->target, &part) - product_of(inquiry, term, &sums->golden, &part);

        inquiry->guilt[i] = along * along > ALIGNED * part.sums.target_square * whole.sums.error_square;
    }
}

static void weigh_by_elements(struct inquiry *inquiry, struct wholes *wholes)
{
    const struct split *target = &wholes->pair.target;
    struct tensor_pair tensors;

    for (size_t i = 0; target->kind != SPLIT_TERMS && i < target->count; i++)
        if (target->kind == SPLIT_SLICES ? wholes_of_slice(wholes, i, &tensors) : wholes_in_turn(wholes, i, &tensors))
            inquiry->guilt[i] = guilt_by_elements(inquiry, &tensors);
    if (!wholes_in_turn(wholes, most_guilty(inquiry), &tensors))
        return;
    if (target->kind == SPLIT_TERMS)
        weigh_terms(inquiry, wholes, &tensors);
    if (inquiry->value->scale == 1 && inquiry->joint->state != JOINT_UNREDUCED &&
        inquiry->candidate->cause != CAUSE_BIAS && inquiry->candidate->cause != CAUSE_PRECISION)
        evidence_explain(&inquiry->details, inquiry->value, &tensors.target, &tensors.golden, inquiry->candidate->noise,
                         inquiry->blaming->meter);
}

/* Only the whole has golden statistics. A slice that leaves its range is wrong, one that still has an extreme of it
 * is probably right, and among the rest the norm leans one way. */
static void weigh_slices_by_statistics(struct inquiry *inquiry)
{
    const struct split *split = &inquiry->joint->pair.target;
    const struct value *t = inquiry->value->target, *g = value_reference(inquiry->value);
    double slack = 2 * inquiry->candidate->noise * value_top(g), scale = inquiry->value->scale;
    enum statistic seen_in = inquiry->candidate->seen_in;
    /* An extreme that has moved a little is still the same element. */
    bool is_slight = seen_in <= STAT_MIN && inquiry->candidate->error < SLIGHT_ERROR, any_leaves = false;
    size_t left = 0;

    for (size_t i = 0; i < split->count; i++) {
        const struct value *value = split->pieces[i].value;
        double beyond = MAX(value->stats[STAT_MAX] / scale - g->max, g->min - value->stats[STAT_MIN] / scale);
        bool holds_shifted = is_slight && value->stats[seen_in] / scale == (seen_in == STAT_MAX ? t->max : t->min);

        inquiry->guilt[i] = beyond > slack || holds_shifted;
        any_leaves |= inquiry->guilt[i] > 0;
    }
    for (size_t i = 0; !any_leaves && i < split->count; i++) {
        const struct value *value = split->pieces[i].value;
        double share = value->stats[STAT_NORM] / scale / t->norm;
        bool has_extreme = fabs(value->stats[STAT_MAX] / scale - g->max) <= slack ||
                           fabs(value->stats[STAT_MIN] / scale - g->min) <= slack;

        inquiry->guilt[i] = (has_extreme ? 2 : 4) + (!(share <= 1) ? 0 : t->norm > g->norm ? share : -share);
        left += !has_extreme;
    }
    for (size_t i = 0; !any_leaves && left && i < split->count; i++)
        inquiry->guilt[i] = inquiry->guilt[i] < 3 ? 0 : inquiry->guilt[i];
    inquiry->is_guess = !any_leaves && left != 1;
}

static void weigh_by_statistics(struct inquiry *inquiry)
{
    const struct split_pair *pair = &inquiry->joint->pair;

    if ((inquiry->joint->state == JOINT_REDUCED && pair->target.kind != SPLIT_UNLIKE) ||
        split_pair_has(pair, SPLIT_TERMS) || pair->is_padded)
        return;
    if (pair->target.kind == SPLIT_SLICES) {
        weigh_slices_by_statistics(inquiry);
        return;
    }
    for (size_t i = 0; i < pair->target.count; i++) {
        struct value_pair own;

        pair_measure_turn(&own, inquiry->blaming->arena, pair, i, inquiry->value->scale);
        inquiry->guilt[i] = value_badness(&own);
    }
}

/* True if that settles it. */
static bool weigh_by_oddity(struct inquiry *inquiry)
{
    const struct split *split = &inquiry->joint->pair.target;
    bool found = false;

    for (size_t i = 0; i < split->count; i++) {
        const struct value *value = split->pieces[i].value;

        if (!value)
            continue;
        if (inquiry->candidate->cause == CAUSE_ARGUMENT)
            inquiry->guilt[i] = pyval_equal(&value->form->leaf->fields, &inquiry->value->target->form->leaf->fields);
        else if (inquiry->value->gap == GAP_NONFINITE)
            inquiry->guilt[i] = value_is_nonfinite(value);
        found |= inquiry->guilt[i] > 0;
    }
    return found;
}

/* False if a file fails. A rank that was not weighed must not seem clear, so nothing then counts. */
static bool weigh_by_files(struct inquiry *inquiry)
{
    struct wholes wholes = {0};

    inquiry->has_unread = !wholes_open(&wholes, &inquiry->joint->pair, inquiry->blaming->meter, &inquiry->unread);
    if (!inquiry->has_unread)
        weigh_by_elements(inquiry, &wholes);
    wholes_close(&wholes);
    if (!inquiry->has_unread)
        return true;
    memset(inquiry->guilt, 0, inquiry->blaming->target->slice_count * sizeof *inquiry->guilt);
    buffer_printf(&inquiry->details, "The ranks are judged by statistics alone: %s.\n", inquiry->unread.text);
    return false;
}

static void weigh(struct inquiry *inquiry)
{
    if (!weigh_by_oddity(inquiry) && inquiry->joint->state >= JOINT_TOLD &&
        !(inquiry->value->is_exact && weigh_by_files(inquiry)))
        weigh_by_statistics(inquiry);
    double worst = inquiry->guilt[most_guilty(inquiry)];
    for (size_t i = 0; i < inquiry->blaming->target->slice_count; i++) {
        if (!(worst > 0) || inquiry->joint->state == JOINT_UNREDUCED)
            inquiry->guilt[i] = 1;
        else if (inquiry->guilt[i] < SHARED_BLAME * worst ||
                 (inquiry->guilt[i] < worst / 2 && inquiry->guilt[i] < 4 * inquiry->candidate->noise))
            inquiry->guilt[i] = 0;
    }
    inquiry->is_guess |= !(worst > 0);
}

static void describe(struct inquiry *inquiry)
{
    const struct joint *joint = inquiry->joint;
    const struct model *model = inquiry->blaming->target;
    const struct call_pair *module = call_module(inquiry->blaming->judgement->trace, inquiry->call);
    struct buffer *out = &inquiry->details;

    if (joint->state == JOINT_UNREDUCED)
        buffer_printf(
            out,
            "The %s ranks hold partial sums here, which add up to about the other run's tensor: an all-reduce "
            "is missing.\n",
            joint->pair.target.kind == SPLIT_UNLIKE ? "target's" : "golden run's");
    else if (joint->state == JOINT_REDUCED)
        buffer_add(out, STR("Partial sums are judged by the result of their reduction, which may be at fault too.\n"));
    else if (joint->state == JOINT_TOLD && joint->pair.target.kind == SPLIT_UNLIKE && split_pair_is_open(&joint->pair))
        buffer_printf(out, "The tensor-parallel ranks should all hold the same tensor here, and do not%s.\n",
                      joint->takes_slices && value_is_output(inquiry->value) ? ", as when an all-reduce is missing"
                                                                             : "");
    if (inquiry->is_guess && model->slice_count > 1)
        buffer_add(out, STR("Which of the tensor-parallel ranks is at fault cannot be told.\n"));
    if (!module)
        return;
    struct str whole = name_module_stem(model_member(model, module->target, 0)->whole_name);
    str_pop_first(&whole);
    str_pop_last(&whole);
    if (!str_equal(whole, module->target->callee->path))
        buffer_printf(out, "In the whole model, this module is %.*s.\n", STR_ARG(whole));
}

static void set_text(struct unit_finding *finding, enum finding_text which, char *text)
{
    free(finding->texts[which]);
    finding->texts[which] = text;
}

struct stack_file {
    const struct stacks *stacks;
    struct str problem;
};

static const struct stack_file *stack_file_of(struct blaming *blaming, const struct dump *dump)
{
    struct arena *arena = blaming->arena;

    if (!blaming->stacks.arena)
        map_init(&blaming->stacks, arena, 0);
    struct map_entry *entry = map_put(&blaming->stacks, str_from(dump->folder), NULL);
    if (!entry->pointer) {
        struct stack_file *file = entry->pointer = ARENA_NEW(arena, struct stack_file);
        file->stacks = stacks_beside(arena, dump, &file->problem);
    }
    return entry->pointer;
}

static char *source_of(struct blaming *blaming, struct unit_finding *finding, const struct rank_op *call)
{
    const struct stack_file *file = stack_file_of(blaming, call->rank->files.dump);
    const char *details = finding->texts[FINDING_DETAILS] ? finding->texts[FINDING_DETAILS] : "";

    if (file->problem.len && !str_contains(str_from(details), file->problem))
        set_text(finding, FINDING_DETAILS, xasprintf("%s%.*s", details, STR_ARG(file->problem)));
    return stack_source_line(stacks_find_caller(file->stacks, call->op->label));
}

/* Communication is no part of the trace, so its faults show in the value that follows. That was right when it left. */
static const struct rank_op *faulty_transfer(const struct inquiry *inquiry, size_t slice)
{
    const struct judgement *judgement = inquiry->blaming->judgement;
    const struct link *link = &judgement->flow.links[inquiry->candidate->value];
    bool is_handed_on = inquiry->candidate->cause == CAUSE_OUTPUT && call_is_module(inquiry->call->target);

    if ((inquiry->candidate->cause != CAUSE_INPUT && !is_handed_on) || inquiry->joint->state != JOINT_TOLD ||
        link->call != inquiry->candidate->call || link->source == NO_INDEX ||
        judgement->trace->values[link->source].gap != GAP_MEASURED)
        return NULL;
    const struct model *model = inquiry->blaming->target;
    const struct call *maker = judgement->trace->calls[judgement->flow.links[link->source].call].target;
    struct split terms = inquiry->blaming->joints->items[link->source].pair.target;
    /* Terms that changed on their way to the reduction are not its fault. */
    if (terms.kind == SPLIT_TERMS && !model_reduce(model, inquiry->blaming->arena, maker, &terms))
        return NULL;
    return model_bringer(model, inquiry->call->target, slice, inquiry->joint->pair.target.pieces[slice].value);
}

static void name_finding(const struct inquiry *inquiry, struct unit_finding *finding, const struct provenance *member,
                         size_t slice)
{
    struct blaming *blaming = inquiry->blaming;
    const struct call_pair *call = inquiry->call, *calls = blaming->judgement->trace->calls;
    const struct call_pair *caller =
        call->target->phase == PHASE_GRADIENTS && call->forward != NO_INDEX ? &calls[call->forward] : call;
    const struct provenance *own_caller = model_member(blaming->target, caller->target, slice);
    const struct rank_op *transfer = faulty_transfer(inquiry, slice), *own = transfer ? transfer : &member->own;

    finding->position = (uint32_t)(own->op - own->rank->files.dump->calls);
    set_text(finding, FINDING_OP, record_text(own->op->label));
    if (transfer) {
        set_text(finding, FINDING_API, record_text(call_api(transfer->op)));
        set_text(finding, FINDING_GOLDEN_OP, NULL);
        set_text(finding, FINDING_DETAILS, NULL);
        set_text(
            finding, FINDING_REASON,
            xasprintf("its result is off in %.*s.%s", STR_ARG(member->own.op->label), finding->texts[FINDING_REASON]));
        finding->api_calls = 1;
    }
    set_text(finding, FINDING_SOURCE, source_of(blaming, finding, transfer || !own_caller ? own : &own_caller->own));
    set_text(finding, FINDING_GOLDEN_SOURCE,
             caller->golden && !transfer
                 ? source_of(blaming, finding, &model_member(blaming->golden, caller->golden, 0)->own)
                 : NULL);
    if (inquiry->value->is_exact)
        set_text(finding, FINDING_SCOPE, NULL);
}

static void hand_over(const struct inquiry *inquiry, const struct unit_finding *whole, size_t slice)
{
    const struct model *model = inquiry->blaming->target;
    const struct provenance *member = model_member(model, inquiry->call->target, slice);
    struct unit_finding finding = *whole;

    for (size_t i = 0; i < FINDING_TEXT_COUNT; i++)
        finding.texts[i] = whole->texts[i] ? xstrdup(whole->texts[i]) : NULL;
    name_finding(inquiry, &finding, member, slice);
    set_text(&finding, FINDING_DETAILS,
             xasprintf("%.*s%s", STR_ARG(buffer_str(&inquiry->details)),
                       finding.texts[FINDING_DETAILS] ? finding.texts[FINDING_DETAILS] : ""));
    /* The whole model's order is the clock of all its ranks. The likeliest rank comes first. */
    finding.start =
        (struct op_position){.offset = 2 * inquiry->candidate->start +
                                       (inquiry->guilt[slice] < 0.99 * inquiry->guilt[most_guilty(inquiry)])};
    finding.is_entry = finding.is_received = false;
    VECTOR_PUSH(inquiry->blaming->records[member->own.rank - model->ranks]->findings, finding);
}

void finding_blame(struct blaming *blaming, const struct unit_finding *finding)
{
    const struct judgement *judgement = blaming->judgement;
    const struct candidate *candidate = judgement->candidates;
    size_t slices = blaming->target->slice_count;

    while (candidate->call != finding->position || candidate->cause != finding->cause)
        candidate++;
    struct inquiry inquiry = {blaming,
                              candidate,
                              &judgement->trace->calls[candidate->call],
                              &judgement->trace->values[candidate->value],
                              &blaming->joints->items[candidate->value],
                              .guilt = ARENA_ARRAY(blaming->arena, double, slices)};
    weigh(&inquiry);
    describe(&inquiry);
    /* The first slice makes every call of the trace. */
    if (!model_member(blaming->target, inquiry.call->target, most_guilty(&inquiry)))
        inquiry.guilt[0] = inquiry.guilt[most_guilty(&inquiry)];
    for (size_t slice = 0; slice < slices; slice++)
        if (inquiry.guilt[slice] > 0 && model_member(blaming->target, inquiry.call->target, slice))
            hand_over(&inquiry, finding, slice);
    buffer_free(&inquiry.details);
}
