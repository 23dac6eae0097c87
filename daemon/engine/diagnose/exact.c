#include "engine/diagnose/exact.h"

#include "engine/diagnose/blame.h"
#include "engine/model/run.h"

static void propose_exact(struct walk *walk, enum cause cause, enum exact_rule rule, const struct value_pair *value)
{
    struct candidate *best = &walk->check.candidate;

    if (best->excess > 1)
        return;
    propose_certain(walk, cause, value, walk->check.inputs.is_spoiled);
    best->rule = (uint8_t)rule;
}

double value_single_number(const struct value *value)
{
    if (value->form->kind == VALUE_SCALAR)
        return value->form->scalar.kind == SCALAR_FLOAT ? value->form->scalar.number : NAN;
    return value->form->count == 1 && value_roundoff(value) > 0 ? value->max : NAN;
}

/* A number against a tensor that holds it rounded. With results of one dtype, the rounding is a choice. */
static void check_constant(struct walk *walk, const struct value_pair *values)
{
    const struct call *t = walk->check.pair->target, *g = walk->check.pair->golden;

    if (!op_has(walk->check.op, OP_MULTIPLIES) || t->value_count != 3 || g->value_count != 3 ||
        walk->has_gone_backward || t->values[2].form->dtype != g->values[2].form->dtype ||
        t->values[0].form->count < 2 || t->values[1].form->kind == g->values[1].form->kind ||
        has_whole_source(link_of(walk, &values[1])))
        return;
    double ours = value_single_number(&t->values[1]), theirs = value_single_number(&g->values[1]);
    if (fabs(ours - theirs) > method.roundoff_least * fabs(theirs))
        propose_exact(walk, CAUSE_ARGUMENT, EXACT_CONSTANT, &values[1]);
}

struct str call_formula(const struct call *call)
{
    const struct op *op = call->callee->class_op;

    if (call_is_module(call))
        return op->formula ? str_from(op->formula) : STR("");
    for (size_t i = 0; op->mode.keyword && i < call->value_count; i++)
        if (value_is_argument(&call->values[i], op->mode))
            return call->values[i].form->scalar.text;
    return op->mode.keyword ? STR("none") : STR("");
}

static void check_formula(struct walk *walk, const struct value_pair *values)
{
    struct str ours = call_formula(walk->check.pair->target);
    struct str theirs = ours.len ? call_formula(walk->check.pair->golden) : ours;

    if (theirs.len && !str_equal(ours, theirs))
        propose_exact(walk, CAUSE_ARGUMENT, EXACT_FORMULA, values);
}

static void check_frozen(struct walk *walk, const struct value_pair *value)
{
    enum requires_grad ours = value->target->form->requires_grad, theirs = value->golden->form->requires_grad;

    if (value->target->place->section == SECTION_PARAMETERS && ours && theirs && ours != theirs &&
        walk->judgement->census.both_go_backward)
        propose_exact(walk, CAUSE_PARAMETER, EXACT_FROZEN, value);
}

static void check_angle(struct walk *walk, const struct value_pair *angle)
{
    if (value_roundoff(angle->target) > value_roundoff(angle->golden) &&
        value_top(angle->golden) * value_roundoff(angle->target) > method.angle_error_most)
        propose_exact(walk, CAUSE_PRECISION, EXACT_ANGLE, angle);
}

/* Until a weight is multiplied, a tensor that no call made is a table of constants, such as rotary frequencies. Its
 * small entries count as much as its large ones. */
static void check_table(struct walk *walk, const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;

    if (!walk->has_used_weights && !value->is_output && link_of(walk, value)->source == NO_INDEX &&
        !link_of(walk, value)->is_parameter && value->gap == GAP_MEASURED && value->healthy_error <= 0 &&
        t->form->count > 1 && t->form->requires_grad != GRAD_TRUE && MIN(t->min, g->min) > 0 &&
        value_pair_step(value) == 0 &&
        fabs(t->min / g->min - 1) > method.margin * MAX(method.roundoff_most, value_pair_roundoff(value)))
        propose_exact(walk, CAUSE_INPUT, EXACT_TABLE, value);
}

/* Among numbers that use all of float32's digits, a whole one is no accident. */
static bool stops_at(const struct value *bounded, double bound, double other_end, double beyond, double slack)
{
    int exponent;
    double digits = ldexp(frexp(other_end, &exponent), 16);

    return bounded->form->dtype == DTYPE_FLOAT32 && fabs(bound) > 1 && fabs(bound) < 1024 && bound == floor(bound) &&
           (digits != floor(digits) || other_end == -bound) && beyond / bound > 1 + slack;
}

/* The dumper does not record every clamp. */
static void check_bound(struct walk *walk, const struct value_pair *value)
{
    const struct value *t = value->target, *g = value->golden;
    double slack = method.margin * walk->background.roundoff;

    if (value->gap != GAP_MEASURED || value->is_mask || t->form->count < method.bias_elements ||
        value->healthy_error > slack / 4 || estimate_of(walk, value)->is_spoiled || link_of(walk, value)->is_parameter)
        return;
    if (stops_at(g, g->max, g->min, t->max, slack) || stops_at(g, g->min, g->max, t->min, slack) ||
        stops_at(t, t->max, t->min, g->max, slack) || stops_at(t, t->min, t->max, g->min, slack))
        propose_exact(walk, value->is_output ? CAUSE_OUTPUT : CAUSE_INPUT, EXACT_BOUND, value);
}

bool call_changes_weight(const struct call *call)
{
    const struct value *weight = call->values, *result = call->values + call->value_count - 1;

    return call->callee->is_in_place && call->value_count > 1 && weight->form->requires_grad == GRAD_TRUE &&
           value_has_extremes(weight) && !value_same_statistics(weight, result);
}

/* Runs whose optimizers are written in different ways, or lie in only one dump, tell nothing by an extra call. */
static void check_in_place(struct walk *walk, const struct value_pair *values)
{
    const struct call_pair *pair = walk->check.pair;
    bool is_optimizer = walk->has_gone_backward && walk->flow->backward[walk->check.index] == NO_INDEX &&
                        pair->parent == NO_INDEX && walk->judgement->census.both_update;

    if (pair->is_rewritten)
        return;
    if (!pair->golden && call_changes_weight(pair->target) && (is_optimizer || link_of(walk, values)->is_parameter))
        propose_exact(walk, CAUSE_EXTRA_CALL, EXACT_IN_PLACE, values);
    for (uint32_t i = 0; is_optimizer && i < pair->absent_count; i++)
        if (call_changes_weight(walk->trace->absent[pair->first_absent + i]))
            propose_exact(walk, CAUSE_INPUT, EXACT_IN_PLACE, values);
}

void check_exact(struct walk *walk)
{
    const struct call_check *check = &walk->check;
    const struct value_pair *values = call_values(walk->trace, check->pair), *end = call_end(walk->trace, check->pair);

    if (check->phase != PHASE_FORWARD || values == end)
        return;
    if (check->pair->absent_count || !check->pair->golden)
        check_in_place(walk, values);
    if (!check->pair->golden)
        return;
    check_constant(walk, values);
    check_formula(walk, values);
    if (op_has(check->op, OP_PERIODIC) && values->golden)
        check_angle(walk, values);
    for (const struct value_pair *value = values; value < end; value++) {
        if (value->content != CONTENT_FLOATS || !value->golden)
            continue;
        check_table(walk, value);
        walk->has_used_weights |= op_has(check->op, OP_PRODUCT) && (link_of(walk, value)->is_parameter ||
                                                                    value->target->form->requires_grad == GRAD_TRUE);
        if (check->is_module)
            check_frozen(walk, value);
        else if (value->error > walk->background.roundoff)
            check_bound(walk, value);
    }
}

/* How far the backward pass came in a module. */
enum reach { REACHED_NOT, REACHED_WEIGHTS, REACHED_INPUT };

/* By callee. `*has_ended` says that the dump goes on after the backward pass. */
static const uint8_t *list_reached(struct arena *arena, const struct dump *dump, bool *has_ended)
{
    uint8_t *reached = ARENA_ARRAY(arena, uint8_t, dump->callee_count);

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        const struct value *last = call->value_count ? &call->values[call->value_count - 1] : NULL;
        bool returns =
            call->phase == PHASE_BACKWARD && last && last->place->section == SECTION_OUTPUT && last->form->count;

        if (call->phase == PHASE_BACKWARD || call->phase == PHASE_GRADIENTS)
            reached[call->callee->index] = MAX(reached[call->callee->index], returns ? REACHED_INPUT : REACHED_WEIGHTS);
    }
    *has_ended = dump->calls[dump->call_count - 1].phase == PHASE_FORWARD;
    return reached;
}

static const struct value_pair *first_trained_weight(const struct trace *trace, const struct call_pair *pair)
{
    for (const struct value_pair *value = call_values(trace, pair); value < call_end(trace, pair); value++)
        if (value->target->place->section == SECTION_PARAMETERS && value->target->form->requires_grad == GRAD_TRUE)
            return value;
    return NULL;
}

/* A dump that was cut off lacks the first modules' gradients too. The last module without one lies next to the cause.
 */
void find_missing_gradient(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    struct candidate last = {CAUSE_PARAMETER, .start = trace->call_count - 1, .error = 1, .excess = INFINITY,
                             .rule = EXACT_NO_GRADIENT};
    const struct candidate *first = walk->cause_count ? walk->candidates.items : NULL;
    bool may_follow_from_it = first && !first->rule && trace->calls[first->call].target->phase != PHASE_FORWARD &&
                              walk->judgement->first_flip == NO_INDEX;
    bool is_whole[SIDE_COUNT];

    if ((walk->cause_count && !may_follow_from_it) || !walk->judgement->census.both_go_backward ||
        !walk->judgement->census.has_modules)
        return;
    const uint8_t *ours = list_reached(walk->arena, trace->target, &is_whole[SIDE_TARGET]);
    const uint8_t *theirs = list_reached(walk->arena, trace->golden, &is_whole[SIDE_GOLDEN]);
    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        const struct value_pair *weight =
            pair->golden && call_is_module(pair->target) ? first_trained_weight(trace, pair) : NULL;

        if (!weight)
            continue;
        enum reach in_target = ours[pair->target->callee->index], in_golden = theirs[pair->golden->callee->index];
        /* The input of the module around it shows whether there was a gradient to cut off. */
        const struct call_pair *around = pair->parent == NO_INDEX ? NULL : &trace->calls[pair->parent];
        const struct call *lacking = !around ? NULL : in_target < in_golden ? around->target : around->golden;
        bool is_detached = in_target && in_golden && lacking && lacking->value_count &&
                           lacking->values->form->requires_grad == GRAD_TRUE;
        if (in_target != in_golden &&
            (is_detached || (!MIN(in_target, in_golden) && is_whole[in_target ? SIDE_GOLDEN : SIDE_TARGET]))) {
            last.call = (uint32_t)(pair - trace->calls);
            last.value = value_index(trace, weight);
            last.count++;
            last.seen_in = in_target > in_golden;
            last.rule = is_detached ? EXACT_DETACHED : EXACT_NO_GRADIENT;
        }
        is_whole[SIDE_TARGET] |= in_target;
        is_whole[SIDE_GOLDEN] |= in_golden;
    }
    if (may_follow_from_it)
        last.start = first->start - 1;
    if (last.count && (!first || last.rule == EXACT_NO_GRADIENT))
        add_candidate(walk, last);
}

/* Modules that share a weight list the same gradient. */
void find_untied_weights(struct walk *walk)
{
    const struct trace *trace = walk->trace;
    const struct value_pair *output = NULL, *embedding = NULL;

    for (const struct call_pair *pair = trace->calls; !walk->cause_count && pair < trace->calls + trace->call_count;
         pair++) {
        const struct value_pair *value = call_values(trace, pair);

        if (pair->target->phase != PHASE_GRADIENTS || !pair->value_count || !value->golden ||
            value->golden->form->shape.dims != 2 ||
            !(pair->target->callee->roles & (CALLEE_EMBEDDING | CALLEE_OUTPUT_LAYER)) || !(value->golden->norm > 0))
            continue;
        *(pair->target->callee->roles & CALLEE_OUTPUT_LAYER ? &output : &embedding) = value;
        if (!output || !embedding || output->golden->form->count != embedding->golden->form->count)
            continue;
        bool in_target = value_same_statistics(output->target, embedding->target);
        uint32_t index = value_index(trace, output), call = walk->flow->links[index].call;
        if (in_target != value_same_statistics(output->golden, embedding->golden))
            add_candidate(walk, (struct candidate){CAUSE_PARAMETER, call, call, index, 1, .excess = INFINITY,
                                                   .count = 1, .seen_in = in_target, .rule = EXACT_TIED});
        output = embedding = NULL;
    }
}

/* A changed selection may leave an expert without tokens. */
void find_odd_gradient(struct walk *walk)
{
    const struct batch_facts *batch = &walk->trace->batch;

    if (!batch->odd_gradient || walk->cause_count || walk->judgement->first_flip != NO_INDEX)
        return;
    uint32_t index = value_index(walk->trace, batch->odd_gradient), call = walk->flow->links[index].call;
    double ours = batch->odd_norms[SIDE_TARGET], theirs = batch->odd_norms[SIDE_GOLDEN];
    add_candidate(walk,
                  (struct candidate){CAUSE_OUTPUT, call, call, index, (float)(fabs(ours - theirs) / MAX(ours, theirs)),
                                     .excess = INFINITY, .count = 1, .rule = EXACT_SUM});
}

/* The call that this one repeats: in the first pass of a module around it, of the same API and with the same input. */
static const struct call_pair *first_pass_of(const struct trace *trace, const struct call_pair *pair)
{
    uint32_t module = pair->parent;

    for (size_t depth = 0;
         module != NO_INDEX && trace->calls[module].recomputes == NO_INDEX && depth < method.depth_most; depth++)
        module = trace->calls[module].parent;
    uint32_t original = module == NO_INDEX ? NO_INDEX : trace->calls[module].recomputes;
    for (uint32_t i = original; original != NO_INDEX && i-- && original - i <= method.module_reach;) {
        const struct call *call = trace->calls[i].target;

        if (call->callee == pair->target->callee && call->phase == PHASE_FORWARD &&
            call->value_count == pair->value_count && value_same_statistics(call->values, pair->target->values))
            return &trace->calls[i];
    }
    return NULL;
}

void find_fresh_random_numbers(struct walk *walk)
{
    const struct trace *trace = walk->trace;

    for (uint32_t i = 0; walk->judgement->census.has_backward && i < trace->call_count; i++) {
        const struct call_pair *pair = &trace->calls[i], *first;

        if (!call_has(pair->target, OP_DROPOUT) || pair->target->phase != PHASE_FORWARD || !pair->value_count ||
            walk->judgement->outcomes[i].status == CALL_CAUSE || !(first = first_pass_of(trace, pair)))
            continue;
        const struct value_pair *again = call_floats(trace, pair, true, 0),
                                *before = call_floats(trace, first, true, 0);
        /* A golden run that does the same agrees with the target. */
        if (!again || !before || value_same_statistics(again->target, before->target) ||
            (again->golden && before->golden && !value_same_statistics(again->golden, before->golden)))
            continue;
        add_candidate(walk, (struct candidate){CAUSE_OUTPUT, i, i, value_index(trace, again), again->error,
                                               .excess = INFINITY, .count = 1, .rule = EXACT_RECOMPUTED});
        return;
    }
}
