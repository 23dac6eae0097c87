#include "engine/diagnose/layouts/batches.h"

#include "base/median.h"

enum { GRADIENTS_SAMPLED = 15 };

struct folded_runs {
    struct trace *trace;
    struct arena *arena;
    const struct assembly *target;
    double copies, passes, divisor; /* The target's over the golden run's. */
    float roundoff;                 /* The coarsest so far. */
    double rows;                    /* In the golden run's batch, over those in the target's. */
    double largest_gradient;        /* The Norm of the golden run's. */
    const struct call_pair *first_module;
};

static struct folded_runs runs_of(struct trace *trace, struct arena *arena, const struct assembly *target,
                                  const struct assembly *golden)
{
    const struct folding *t = target->grouping.ranks[0]->folding, *g = golden->grouping.ranks[0]->folding;

    trace->batch.pass_counts[SIDE_TARGET] = t->pass_count;
    trace->batch.pass_counts[SIDE_GOLDEN] = g->pass_count;
    return (struct folded_runs){trace,
                                arena,
                                target,
                                (double)t->copy_count / (double)g->copy_count,
                                (double)MAX(t->pass_count, 1) / (double)MAX(g->pass_count, 1),
                                t->divisor / g->divisor,
                                .roundoff = method.roundoff_least};
}

/* The factor that lies nearest to `wanted`. */
static double nearest(const double *factors, size_t count, double wanted)
{
    double best = factors[0];

    for (size_t i = 1; i < count; i++)
        if (fabs(log(factors[i] / wanted)) < fabs(log(best / wanted)))
            best = factors[i];
    return best;
}

/* Extremes serve, since neither slices nor rows of zeros change them much. NaN if there is no backward pass. */
static double scale_seen(const struct trace *trace)
{
    float ratios[GRADIENTS_SAMPLED];
    size_t count = 0;

    for (const struct call_pair *pair = trace->calls;
         pair < trace->calls + trace->call_count && count < GRADIENTS_SAMPLED; pair++) {
        const struct value_pair *value = call_values(trace, pair);
        bool is_gradient = pair->target->phase == PHASE_BACKWARD && pair->value_count && value->golden &&
                           value->target->form->count > 1;
        double ratio = is_gradient ? value_top(value->target) / value_top(value->golden) : NAN;

        if (ratio > 0 && isfinite(ratio))
            ratios[count++] = (float)ratio;
    }
    return count ? median_of(ratios, count) : NAN;
}

static bool is_in_backward_pass(const struct assembly *target, const struct call_pair *pair)
{
    return assembly_call(target, pair->target)->node->pass == PASS_BACKWARD;
}

void batches_remove_scale(struct trace *trace, struct arena *arena, const struct assembly *target,
                          const struct assembly *golden)
{
    struct folded_runs runs = runs_of(trace, arena, target, golden);
    double ours = (double)target->replica->copy_count, theirs = (double)golden->replica->copy_count;
    /* Either run's ranks may add their gradients up in place of averaging them. */
    const double factors[] = {runs.copies, 1, ours, 1 / theirs};
    double scale = runs.divisor * nearest(factors, ARRAY_LEN(factors), scale_seen(trace) / runs.divisor);

    trace->batch.gradient_scale = scale * trace->loss_scale;
    for (const struct call_pair *pair = trace->calls; scale != 1 && pair < trace->calls + trace->call_count; pair++) {
        /* The calls inside a backward function are listed as forward ones, and take values of both passes. */
        bool is_inside = pair->target->phase == PHASE_FORWARD, takes_gradient = false;

        for (uint32_t i = 0; (!is_inside || is_in_backward_pass(target, pair)) && i < pair->value_count; i++) {
            struct value_pair *value = &trace->values[pair->first_value + i];

            if (value->content != CONTENT_FLOATS || !value->golden)
                continue;
            bool is_gradient =
                !is_inside ||
                (value->is_output
                     ? takes_gradient
                     : nearest((double[]){1, scale}, 2, value_rms(value->target) / value_rms(value->golden)) == scale);
            if (is_gradient)
                value_pair_measure_scaled(value, arena, &pair->target->values[i], value->golden, value->scale * scale);
            takes_gradient |= is_gradient;
        }
    }
}

static struct folded_value folded_of(const struct split *split)
{
    const struct node *lead = split->group->lead;

    return lead->source->folding->calls[lead->index].values[split->index];
}

static double part_count(const struct split *split)
{
    const struct folding *folding = split->group->lead->source->folding;

    return (double)(folding->copy_count * folding->pass_count);
}

/* Measures the target as if it had the golden value's shape, and its Norm and Mean were that many times as large. */
static void measure_reshaped(const struct folded_runs *runs, struct value_pair *value, double norm, double mean)
{
    struct value *target = arena_copy(runs->arena, value->target, sizeof *target);
    struct form *form = arena_copy(runs->arena, value->golden->form, sizeof *form);
    float scale = value->scale;

    form->dtype = target->form->dtype;
    target->form = form;
    target->norm *= norm;
    target->mean *= mean;
    value_pair_measure(value, target, value->golden);
    value->scale = scale;
}

/* The parts' numbers may add up or average out, over the ranks and over each one's passes. */
static void settle_number(const struct folded_runs *runs, struct value_pair *value, bool is_loss)
{
    const double factors[] = {1, runs->passes, runs->copies, runs->passes * runs->copies, runs->passes / runs->divisor};
    double factor = nearest(factors, ARRAY_LEN(factors), value->golden->max / value->target->max);

    value_pair_measure_scaled(value, runs->arena, value->target, value->golden, 1 / factor);
    value->scale = 1;
    if (!is_loss && value->gap != GAP_NONFINITE && value->error > runs->roundoff)
        value_pair_set_aside(value);
}

/* Padding adds rows to a tensor, so its range can only grow. The first module sees the same tokens either way. */
static bool leaves_range(const struct folded_runs *runs, const struct call_pair *pair, const struct value_pair *value)
{
    const struct value *packed = runs->rows > 1 ? value->target : value->golden,
                       *padded = runs->rows > 1 ? value->golden : value->target;
    double above = packed->max - padded->max, below = padded->min - packed->min;
    double gap = pair == runs->first_module ? MAX(fabs(above), fabs(below)) : MAX(above, below);

    return !value->is_mask && gap > method.margin * runs->roundoff * value_pair_top(value);
}

static void check_range(const struct folded_runs *runs, const struct call_pair *pair, const struct value_pair *value)
{
    struct batch_facts *batch = &runs->trace->batch;
    double nearer = MIN(value_top(value->target), value_top(value->golden));

    if (!batch->first_outside && leaves_range(runs, pair, value))
        batch->first_outside = value;
    if (!batch->far_module && value->is_output && !value_is_mask(value->target) && !value_is_mask(value->golden) &&
        value_pair_top(value) > method.padded_reach_most * nearer) {
        batch->far_module = pair->target;
        batch->far_result = value;
    }
}

/* Whether one run's parts hold copies of a tensor that the other's hold, or should hold, as one. */
static bool are_repeated(const struct split_pair *parts, double ratio)
{
    bool ours = folded_of(&parts->target).is_copy, theirs = folded_of(&parts->golden).is_copy;

    return ours != theirs &&
           (ours ? ratio == part_count(&parts->target)
                 : ratio * part_count(&parts->golden) == 1 || ratio * part_count(&parts->target) == 1);
}

/* The counts differ where parts hold copies, sums or padding. */
static void settle_counts(const struct folded_runs *runs, const struct call_pair *pair, struct value_pair *value,
                          const struct split_pair *parts, bool is_optimizer)
{
    struct batch_facts *batch = &runs->trace->batch;
    double ratio = (double)value->golden->form->count / (double)value->target->form->count;
    bool are_floats = value->content == CONTENT_FLOATS && ratio > 0 && isfinite(ratio);

    if (batch->is_padded && are_floats && call_is_module(pair->target) && pair->target->phase == PHASE_FORWARD &&
        (value->is_output || value->target->place->key == KEY_INPUT_ARGS))
        check_range(runs, pair, value);
    /* Each rank's optimizer should have had the golden tensor, and each part may have had it. */
    bool are_copies =
        (is_optimizer && value->golden->form->shape.dims > 1 && ratio * runs->copies == 1) ||
        (pair->target->phase == PHASE_FORWARD &&
         (are_repeated(parts, ratio) ||
          (pair == runs->first_module && folded_of(&parts->target).is_copy && !folded_of(&parts->golden).is_copy)));
    if (batch->is_padded && are_floats && pair->target->phase == PHASE_BACKWARD && fabs(ratio / runs->rows - 1) < 1e-9)
        measure_reshaped(runs, value, 1, 1 / ratio); /* The gradient of padding is zero. */
    else if (are_floats && are_copies)
        measure_reshaped(runs, value, sqrt(ratio), 1);
    else
        value_pair_set_aside(value);
}

/* Inside a model, integers count and index the rows of one part. */
static bool takes_data(const struct trace *trace, const struct call_pair *pair)
{
    const struct call_pair *module = call_module(trace, pair);

    return call_is_module(pair->target) || call_has(pair->target, OP_LOSS) ||
           (module && module->target->callee->roles & CALLEE_EMBEDDING && call_has(pair->target, OP_TAKES_WEIGHT));
}

/* Sizes follow the part, and so does the way in which its loss is weighted. The loss and the gradients check that. */
static bool follows_the_cut(const struct folded_runs *runs, const struct call_pair *pair,
                            const struct value_pair *argument)
{
    enum scalar_kind kind = argument->target->form->scalar.kind;

    if (pair->target->values->form->count == 1)
        return runs->copies != 1 || runs->passes != 1;
    return kind == SCALAR_INTEGER || (kind == SCALAR_TEXT && call_has(pair->target, OP_LOSS));
}

static bool is_in_expert(const struct trace *trace, const struct call_pair *pair)
{
    const struct call_pair *module = call_module(trace, pair);

    return module && module->target->callee->roles & CALLEE_EXPERT;
}

static uint64_t last_size(const struct value *value)
{
    return value->form->shape.dims ? value->form->shape.sizes[value->form->shape.dims - 1] : 1;
}

/* The whole of one side's tensor: a copy, or its slices along the last dimension. NULL for any other. */
static const struct value *whole_of(struct arena *arena, struct split split, const struct split *other)
{
    const struct form *own = split_value(&split)->form;

    if (split.group->count == 1 || split_guess(&split) == PLACEMENT_COPIED)
        return split_value(&split);
    if (own->shape.dims < 2 || last_size(split_value(&split)) >= last_size(split_value(other)))
        return NULL;
    split.placement = (struct placement){PLACEMENT_SLICED, own->shape.dims - 1};
    struct value whole = split_whole(arena, &split);
    return arena_copy(arena, &whole, sizeof whole);
}

/* Padding keeps shapes from telling how the tensor-parallel ranks hold a tensor, but for the last dimension. */
static void measure_despite_padding(const struct folded_runs *runs, struct value_pair *value,
                                    const struct split_pair *parts)
{
    if (!split_is_all(&parts->target, VALUE_TENSOR) || !split_is_all(&parts->golden, VALUE_TENSOR))
        return;
    const struct value *target = whole_of(runs->arena, parts->target, &parts->golden),
                       *golden = whole_of(runs->arena, parts->golden, &parts->target);

    if (target && golden && target->form->count != golden->form->count)
        value_pair_measure_scaled(
            value, runs->arena, target, golden,
            parts->target.group->lead->call->phase == PHASE_BACKWARD ? runs->trace->batch.gradient_scale : 1);
}

/* The Norm that the sum of the copies' gradients has at least, and at most. */
struct norm_bounds {
    double least, most;
};

static struct norm_bounds bounds_of(const struct value *value, const struct split *split, double scale)
{
    struct folded_value folded = folded_of(split);
    double rest = folded.rest / scale;
    /* FSDP shows only the last micro-batch's share. */
    bool is_whole = !folded.is_partial || split->group->lead->source->folding->pass_count <= 1;

    return (struct norm_bounds){value->norm - rest, is_whole ? value->norm + rest : INFINITY};
}

/* Statistics of the ranks' gradients do not add up, but they bound the sum. */
static void settle_gradient(struct folded_runs *runs, struct value_pair *value, const struct split_pair *parts)
{
    struct batch_facts *batch = &runs->trace->batch;
    bool is_bounded = value->gap == GAP_MEASURED && value->golden->form->shape.dims > 1 &&
                      parts->target.group->count == 1 && parts->golden.group->count == 1;

    value_pair_set_aside(value);
    if (!is_bounded)
        return;
    struct norm_bounds ours = bounds_of(value->target, &parts->target, value->scale),
                       theirs = bounds_of(value->golden, &parts->golden, 1);
    bool is_larger = ours.least > theirs.most;
    double larger = is_larger ? ours.least : theirs.least, smaller = is_larger ? theirs.most : ours.most;

    runs->largest_gradient = MAX(runs->largest_gradient, value->golden->norm);
    if (larger > method.gradient_bound_excess * smaller && larger > MAX(batch->odd_norms[0], batch->odd_norms[1])) {
        batch->odd_gradient = value;
        batch->odd_norms[SIDE_TARGET] = is_larger ? larger : smaller;
        batch->odd_norms[SIDE_GOLDEN] = is_larger ? smaller : larger;
    }
}

static void settle_call(struct folded_runs *runs, const struct call_pair *pair, const struct whole_values *wholes)
{
    struct trace *trace = runs->trace;
    bool is_optimizer = assembly_call(runs->target, pair->target)->node->pass == PASS_AFTER;
    bool is_skipped = trace->batch.skips_experts && is_in_expert(trace, pair);
    bool divides_gradients = is_optimizer && call_has(pair->target, OP_DIVIDES) && runs->divisor != 1;
    bool takes_other_rows = false;

    for (uint32_t at = pair->first_value; at < pair->first_value + pair->value_count; at++) {
        struct value_pair *value = &trace->values[at];
        const struct split_pair *parts = &wholes->items[at].relation.parts;

        if (!value->golden)
            continue;
        if (trace->batch.is_padded && wholes->items[at].state == WHOLE_UNTOLD && call_is_module(pair->target))
            measure_despite_padding(runs, value, parts);
        runs->roundoff = MAX(runs->roundoff, shared_roundoff(value));
        bool is_unfit = is_skipped || folded_of(&parts->target).is_partial || folded_of(&parts->golden).is_partial;
        /* A call that one run makes for each sample gives only a term of its weight's gradient. */
        bool is_term = takes_other_rows && value->is_output && value->gap == GAP_MEASURED;
        bool had_other_count = value->gap == GAP_COUNT;
        if (value->content == CONTENT_OTHER)
            value->golden = is_unfit || follows_the_cut(runs, pair, value) ? NULL : value->golden;
        else if (is_unfit && !is_skipped && value->target->place->section == SECTION_GRADIENTS)
            settle_gradient(runs, value, parts);
        else if (is_unfit || is_term ||
                 (divides_gradients && !value->is_output && value->gap != GAP_COUNT &&
                  value->target->form->shape.dims) ||
                 (value->content == CONTENT_INTEGERS && (!takes_data(trace, pair) || value->target->form->count == 1)))
            value_pair_set_aside(value);
        else if (value->gap == GAP_COUNT && value->target->place->section != SECTION_PARAMETERS &&
                 value->target->place->section != SECTION_GRADIENTS)
            settle_counts(runs, pair, value, parts, is_optimizer);
        else if (value->gap == GAP_MEASURED && !value->target->form->shape.dims)
            settle_number(runs, value, value == trace->batch.loss);
        takes_other_rows |= had_other_count && value->gap == GAP_UNKNOWN && !value->is_output &&
                            pair->target->phase == PHASE_BACKWARD && !call_is_module(pair->target);
    }
}

/* The single number that the backward pass starts from. */
static const struct value_pair *find_loss(const struct trace *trace)
{
    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        if (pair->target->phase != PHASE_BACKWARD || call_is_module(pair->target) || pair->forward == NO_INDEX)
            continue;
        const struct call_pair *forward = &trace->calls[pair->forward];
        const struct value_pair *loss = forward->value_count ? call_end(trace, forward) - 1 : NULL;

        return loss && loss->golden && loss->content == CONTENT_FLOATS && !loss->target->form->shape.dims ? loss : NULL;
    }
    return NULL;
}

/* The first tensor that the first module takes. */
static const struct value_pair *find_batch(const struct trace *trace, const struct call_pair **module)
{
    for (*module = trace->calls; *module < trace->calls + trace->call_count; ++*module)
        for (const struct value_pair *value = call_values(trace, *module); value < call_end(trace, *module); value++)
            if (call_is_module((*module)->target) && value->target->form->count && value->golden)
                return value;
    return NULL;
}

static uint32_t parts_of(const struct node *member)
{
    return member->source->folding->calls[member->index].part_count;
}

static bool lacks_parts_of(const struct assembly *assembly, const struct call *call, const struct call *module)
{
    return call && module &&
           parts_of(assembly_call(assembly, call)->own->lead) != parts_of(assembly_call(assembly, module)->own->lead);
}

/* Where the parts take different ways through a module, as for a cache or for other experts, the n-th call of one is
 * not the n-th of another. The module's result then tells whether a difference inside it counts. */
static void mark_guesses(struct trace *trace, struct arena *arena, const struct assembly *target,
                         const struct assembly *golden)
{
    bool *is_uneven = ARENA_ARRAY(arena, bool, trace->call_count);

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        if (pair->parent != NO_INDEX)
            is_uneven[pair->parent] |= lacks_parts_of(target, pair->target, trace->calls[pair->parent].target) ||
                                       lacks_parts_of(golden, pair->golden, trace->calls[pair->parent].golden);
    for (struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        uint32_t module = call_caller(trace, pair)->parent;

        pair->is_rewritten |= module != NO_INDEX && is_uneven[module] && !call_is_module(pair->target);
    }
}

/* Nothing in a dump says how many ranks and micro-batches there should be. `rows` is the golden run's over the
 * target's. */
static void count_missing_parts(struct batch_facts *batch, const struct split_pair *parts, double rows)
{
    uint32_t ours = parts_of(parts->target.group->lead), theirs = parts_of(parts->golden.group->lead);
    uint32_t seen = rows > 1 ? ours : theirs;
    double wanted = seen * MAX(rows, 1 / rows);

    if (seen < 2 || ours == theirs || !(wanted < UINT32_MAX) || fabs(wanted - round(wanted)) > 1e-9)
        return;
    batch->parts_seen = seen;
    batch->parts_wanted = (uint32_t)round(wanted);
    batch->smaller_side = rows > 1 ? SIDE_TARGET : SIDE_GOLDEN;
}

void batches_settle(struct trace *trace, struct arena *arena, const struct whole_values *wholes,
                    const struct assembly *target, const struct assembly *golden)
{
    struct folded_runs runs = runs_of(trace, arena, target, golden);
    const struct value_pair *batch = find_batch(trace, &runs.first_module);
    const struct split_pair *parts = batch ? &wholes->items[value_index(trace, batch)].relation.parts : NULL;
    const struct value *ours = batch ? split_value(&parts->target) : NULL,
                       *theirs = batch ? split_value(&parts->golden) : NULL;
    bool sizes_differ = batch && (batch->gap == GAP_COUNT ||
                                  (batch->content == CONTENT_INTEGERS && ours->form->count != theirs->form->count));

    trace->batch.is_folded = true;
    trace->batch.is_ragged = parts && (folded_of(&parts->target).is_ragged || folded_of(&parts->golden).is_ragged);
    trace->batch.loss = find_loss(trace);
    /* More rows of the same length are no padding, but other data. */
    trace->batch.is_padded = sizes_differ && (trace->batch.is_ragged || last_size(ours) != last_size(theirs));
    runs.rows = sizes_differ ? (double)theirs->form->count / (double)ours->form->count : 1;
    if (sizes_differ && !trace->batch.is_padded) {
        count_missing_parts(&trace->batch, parts, runs.rows);
        return;
    }
    mark_guesses(trace, arena, target, golden);
    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        settle_call(&runs, pair, wholes);
    if (MAX(trace->batch.odd_norms[0], trace->batch.odd_norms[1]) < method.gradient_share_least * runs.largest_gradient)
        trace->batch.odd_gradient = NULL;
}
