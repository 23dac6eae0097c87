#include "engine/diagnose/coverage.h"

#include <stdlib.h>

#include "base/alloc.h"

/* One run's calls, and what became of them. */
struct coverage {
    const struct dump *dump;
    const char *name;
    size_t calls[2];     /* With tensors: of APIs, and of modules. */
    bool *is_paired;     /* For each call, on the heap. */
    size_t paired, tail; /* How many with tensors have a partner, and where those after the last one begin. */
    bool has_paired_backward;
};

static bool has_tensor(const struct call *call)
{
    for (size_t i = 0; i < call->value_count && !call->is_dry_run; i++)
        if (call->values[i].form->kind == VALUE_TENSOR)
            return true;
    return false;
}

static struct coverage coverage_of(const struct trace *trace, bool golden)
{
    const struct dump *dump = golden ? trace->golden : trace->target;
    struct coverage side = {dump, golden ? "golden run" : "target", .is_paired = xcalloc(dump->call_count + 1, 1)};

    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++)
        if (pair->golden)
            side.is_paired[(golden ? pair->golden : pair->target) - dump->calls] = true;
    for (size_t i = 0; i < dump->call_count; i++) {
        bool counts = has_tensor(&dump->calls[i]);

        side.calls[call_is_module(&dump->calls[i])] += counts;
        side.paired += counts && side.is_paired[i];
        side.tail = side.is_paired[i] ? i + 1 : side.tail;
        side.has_paired_backward |= side.is_paired[i] && dump->calls[i].phase == PHASE_BACKWARD;
    }
    return side;
}

/* The first few of each run, from which the user can write a mapping. */
static void add_unpaired_modules(struct buffer *out, const struct trace *trace)
{
    enum { SHOWN = 3 };

    for (enum side which = 0; which < SIDE_COUNT; which++) {
        struct coverage side = coverage_of(trace, which == SIDE_GOLDEN);
        size_t count = 0;

        for (size_t i = 0; i < side.dump->call_count && count < SHOWN; i++) {
            const struct call *call = &side.dump->calls[i];

            if (side.is_paired[i] || !call_is_module(call) || call->phase != PHASE_FORWARD || call->number)
                continue;
            if (!count++)
                buffer_printf(out, " Only the %s has", side.name);
            buffer_printf(out, "%s %.*s", count > 1 ? "," : "", STR_ARG(call->callee->path));
        }
        buffer_add(out, count == SHOWN ? STR(", ...") : count ? STR(".") : STR(""));
        free(side.is_paired);
    }
}

char *coverage_misfit(const struct trace *trace, size_t compared_calls)
{
    if (!trace->golden || 2 * compared_calls > trace->call_count)
        return NULL;
    struct coverage t = coverage_of(trace, false), g = coverage_of(trace, true);
    free(t.is_paired);
    free(g.is_paired);
    /* Pairs without values are no misfit. */
    if (t.paired && 2 * t.paired >= MIN(t.calls[0], g.calls[0]) + MIN(t.calls[1], g.calls[1]))
        return NULL;
    struct buffer text = {0};
    buffer_printf(&text,
                  "Only %zu of the %u calls in %s could be compared with %s. Both runs need the same level and "
                  "module names, or a mapping (-lm, -cm, -am, -dm).",
                  compared_calls, trace->call_count, trace->target->path, trace->golden->path);
    add_unpaired_modules(&text, trace);
    return buffer_release(&text);
}

/* The calls of one side after the last that has a partner. */
struct tail {
    size_t calls, structural; /* The latter are modules and backward calls, where an optimizer has only APIs. */
    const struct call *first;
};

/* A dump of modules alone may be held against one of modules and APIs, so `other` says which kinds count. */
static struct tail tail_of(const struct coverage *side, const struct coverage *other)
{
    struct tail tail = {0};

    for (size_t i = side->tail; i < side->dump->call_count; i++) {
        const struct call *call = &side->dump->calls[i];

        if (!has_tensor(call) || !other->calls[call_is_module(call)])
            continue;
        tail.first = tail.calls++ ? tail.first : call;
        tail.structural += call_is_module(call) || call->phase == PHASE_BACKWARD;
    }
    return tail;
}

static char *check_tail(const struct coverage *side, const struct coverage *other)
{
    struct tail tail = tail_of(side, other);
    size_t others = tail_of(other, side).calls;
    /* The dumper records only some optimizers' calls. */
    bool is_cut_forward = !others && !side->has_paired_backward && tail.calls > method.tail_calls &&
                          (double)tail.calls > method.missed_share * (double)(side->calls[0] + side->calls[1]);

    if (tail.structural <= others + method.tail_calls && !is_cut_forward)
        return NULL;
    return xasprintf(
        "The last %zu calls of the %s, from %.*s on, were not compared: %s ends before them. Dump the same "
        "part of the step in both runs, to its end.",
        tail.calls, side->name, STR_ARG(tail.first->label), other->dump->path);
}

static bool has_tensor_output(const struct call *call)
{
    for (size_t i = call->value_count; i-- && call->values[i].place->section >= SECTION_OUTPUT;)
        if (call->values[i].form->count)
            return true;
    return false;
}

static bool has_unfinished_output(const struct call *call)
{
    for (size_t i = call->value_count; i-- && call->values[i].place->section >= SECTION_OUTPUT;)
        if (value_is_unfinished(&call->values[i]))
            return true;
    return false;
}

static bool has_set_aside_output(const struct trace *trace, const struct call_pair *pair)
{
    const struct value_pair *output = call_floats(trace, pair, true, 0);

    return output && output->golden && value_has_extremes(output->golden) && !value_lacks_statistics(output->target);
}

static bool has_compared_output(const struct trace *trace, const struct call_pair *pair)
{
    for (const struct value_pair *value = call_values(trace, pair); value < call_end(trace, pair); value++)
        if (value->is_output && value_is_compared(trace, value))
            return true;
    /* Tensor-parallel experts give partial sums, for which the layer around them answers. */
    return pair->golden && ((pair->target->callee->roles & CALLEE_EXPERT && pair->target->phase != PHASE_GRADIENTS &&
                             has_set_aside_output(trace, pair)) ||
                            has_unfinished_output(pair->target) || has_unfinished_output(pair->golden));
}

/* `modules` maps a path to the phases in which its result was compared, and to those in which it was missed. */
enum { MISSED_SHIFT = 8 };

static bool parent_is_compared(const struct map *modules, const struct call *call)
{
    struct str path = call->callee->path;

    str_pop_last(&path);
    const struct map_entry *parent = map_find(modules, path);
    return parent && parent->number & BIT(call->phase == PHASE_GRADIENTS ? PHASE_BACKWARD : call->phase);
}

struct module_coverage coverage_of_modules(const struct trace *trace, bool golden, bool by_parents)
{
    const struct dump *dump = golden ? trace->golden : trace->target;
    struct module_coverage coverage = {0};
    bool has_gradients = false; /* In both runs. FSDP1 flattens its weights, and lists none. */
    struct arena arena = {0};
    struct map modules;

    map_init(&modules, &arena, 0);
    for (const struct call_pair *pair = trace->calls; pair < trace->calls + trace->call_count; pair++) {
        const struct call *call = golden ? pair->golden : pair->target;

        if (!call || !call_is_module(call) || !has_compared_output(trace, pair))
            continue;
        struct map_entry *entry = map_put(&modules, call->callee->path, NULL);
        has_gradients |= call->phase == PHASE_GRADIENTS;
        coverage.count += !(entry->number & BIT(call->phase));
        entry->number |= BIT(call->phase);
    }
    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++) {
        /* Across layouts, many gradients have no counterpart of their shape. */
        if (!call_is_module(call) || !has_tensor_output(call) || call->is_dry_run ||
            (trace->batch.skips_experts && call->callee->roles & CALLEE_EXPERT) ||
            (call->phase == PHASE_GRADIENTS && !(by_parents && has_gradients)))
            continue;
        struct map_entry *entry = map_put(&modules, call->callee->path, NULL);
        if (entry->number & (BIT(call->phase) | BIT(call->phase + MISSED_SHIFT)))
            continue;
        entry->number |= BIT(call->phase + MISSED_SHIFT);
        coverage.count++;
        if (!by_parents || !parent_is_compared(&modules, call))
            coverage.first_missed = coverage.missed++ ? coverage.first_missed : call;
    }
    if ((double)coverage.missed <= method.missed_share * (double)coverage.count)
        coverage.first_missed = NULL;
    arena_free(&arena);
    return coverage;
}

/* Without modules nothing shows that a long stretch of calls is covered by a result around it. A fused kernel stands
 * for a short one, and the tail is checked apart. */
static char *check_stretches(const struct coverage *side)
{
    size_t length = 0, most = MAX(method.stretch_calls, (size_t)(method.missed_share * (double)side->calls[false]));
    const struct call *first = NULL;

    for (size_t i = 0; i < side->tail; i++) {
        const struct call *call = &side->dump->calls[i];

        if (side->is_paired[i] && length > most)
            return xasprintf("%zu calls in a row of the %s, from %.*s on, were not compared. Dump the same part of the "
                             "step in both runs, at level mix.",
                             length, side->name, STR_ARG(first->label));
        if (side->is_paired[i])
            length = 0;
        else if (!call_is_module(call) && has_tensor(call))
            first = length++ ? first : call;
    }
    return NULL;
}

static bool has_parameters(const struct call *module)
{
    for (size_t i = 0; i < module->value_count; i++)
        if (module->values[i].place->section == SECTION_PARAMETERS)
            return true;
    return false;
}

/* A dump that stops during a backward pass has the forward calls of modules whose backward calls it lacks. In a
 * pipeline, that is not at the end of the whole model's calls. */
static char *check_backward(const struct coverage *side)
{
    const struct call *first = NULL;
    struct arena arena = {0};
    struct map paired;
    size_t weights[GRAD_TRUE + 1] = {0};
    size_t count = 0, with_weights = 0, gradients[2] = {0}; /* Without a partner, and with one. */

    map_init(&paired, &arena, 0);
    for (size_t i = 0; i < side->dump->call_count; i++) {
        const struct call *call = &side->dump->calls[i];
        uint32_t key[] = {call->callee->index, call->number};

        for (size_t k = 0; call_is_module(call) && k < call->value_count; k++)
            weights[call->values[k].form->requires_grad] += call->values[k].place->section == SECTION_PARAMETERS;
        gradients[side->is_paired[i]] += call->phase == PHASE_GRADIENTS;
        if (call_is_module(call) && call->phase == PHASE_FORWARD && side->is_paired[i])
            map_put_copy(&paired, STR_BYTES(key), NULL)->number = has_parameters(call);
        else if (call_is_module(call) && call->phase == PHASE_BACKWARD && !side->is_paired[i] && has_tensor(call) &&
                 map_find(&paired, STR_BYTES(key))) {
            first = count++ ? first : call;
            with_weights += map_find(&paired, STR_BYTES(key))->number;
        }
    }
    arena_free(&arena);
    /* If all gradients are there, one run merely goes back further through frozen modules, as checkpointing does, or
     * the dumper has missed a module that works in place. */
    if (count <= method.tail_calls ||
        (((weights[GRAD_FALSE] && weights[GRAD_TRUE]) || !with_weights) && gradients[true] && !gradients[false]))
        return NULL;
    return xasprintf("%zu modules have a backward call only in the %s, first %.*s. Dump the same part of the step in "
                     "both runs, to its end.",
                     count, side->name, STR_ARG(first->label));
}

/* A run's modules with weights, in the order of their first calls. */
struct layers {
    size_t lone_count; /* Those without a partner. */
    const struct call *first_lone, *last_paired;
    bool has_loss;
};

static struct layers layers_of(const struct trace *trace, bool golden)
{
    struct coverage side = coverage_of(trace, golden);
    struct layers layers = {0};

    for (size_t i = 0; i < side.dump->call_count; i++) {
        const struct call *call = &side.dump->calls[i];

        layers.has_loss |= call_has(call, OP_LOSS);
        if (!call_is_module(call) || call->phase != PHASE_FORWARD || call->number || !has_parameters(call))
            continue;
        if (side.is_paired[i])
            layers.last_paired = call;
        else
            layers.first_lone = layers.lone_count++ ? layers.first_lone : call;
    }
    free(side.is_paired);
    return layers;
}

char *coverage_of_stages(const struct trace *trace, uint32_t *end)
{
    if (!trace->golden)
        return NULL;
    const struct layers sides[] = {layers_of(trace, false), layers_of(trace, true)};
    bool is_golden = sides[SIDE_TARGET].lone_count > 0;
    const struct layers *shorter = &sides[is_golden], *longer = &sides[!is_golden];

    /* A model that has lost a layer still ends as the other does, and one lone module may be a forgotten norm. */
    if (shorter->lone_count || shorter->has_loss || (is_golden ? trace->golden : trace->target)->is_lone_process ||
        longer->lone_count < 2 || !shorter->last_paired || !longer->last_paired ||
        longer->first_lone < longer->last_paired)
        return NULL;
    *end = (uint32_t)(sides[SIDE_TARGET].last_paired - trace->target->calls);
    return xasprintf("The %s's model ends before %.*s, as the first stage of a pipeline would. Dump all ranks. If it "
                     "has no other stages, it lacks its last layers.",
                     is_golden ? "golden run" : "target", STR_ARG(longer->first_lone->label));
}

static char *check_modules(const struct trace *trace, bool golden, const struct coverage *side)
{
    struct module_coverage modules = coverage_of_modules(trace, golden, true);

    if (!modules.first_missed)
        return check_backward(side);
    struct buffer text = {0};
    buffer_printf(&text,
                  "%zu of the %s's %zu module results were not compared, first %.*s. Dump the same modules "
                  "in both runs, or pair them with a mapping (-lm, -cm).",
                  modules.missed, side->name, modules.count, STR_ARG(modules.first_missed->label));
    add_unpaired_modules(&text, trace);
    return buffer_release(&text);
}

char *coverage_of_calls(const struct trace *trace, size_t compared_calls)
{
    if (!trace->golden || (compared_calls == trace->call_count && compared_calls == trace->golden->call_count))
        return NULL;
    const struct coverage sides[] = {coverage_of(trace, false), coverage_of(trace, true)};
    char *lack = NULL;
    size_t most = 0;

    for (size_t i = 0; i < 2 && !lack; i++)
        lack = check_tail(&sides[i], &sides[!i]);
    for (size_t i = 0; i < 2 && !lack; i++)
        lack = sides[0].calls[true] && sides[1].calls[true] ? check_modules(trace, i, &sides[i])
                                                            : check_stretches(&sides[i]);
    for (size_t kind = 0; kind < 2; kind++)
        most += sides[0].calls[kind] && sides[1].calls[kind] ? MAX(sides[0].calls[kind], sides[1].calls[kind]) : 0;
    /* A fused kernel stands for many plain calls. A dump that was filtered has no calls of its own. */
    const struct coverage *fewer = &sides[sides[1].calls[false] < sides[0].calls[false]];
    if (!fewer->calls[true] && fewer->paired < fewer->calls[false] &&
        most < method.stretch_calls * (fewer->calls[false] - fewer->paired) + fewer->paired)
        most = fewer->calls[false];
    free(sides[0].is_paired);
    free(sides[1].is_paired);
    if (lack || 2 * compared_calls >= most)
        return lack;
    return xasprintf("Only %zu calls could be compared, where %s has %zu and %s has %zu. Dump both runs at level mix, "
                     "with the same scope, list and data_mode.",
                     compared_calls, trace->target->path, trace->target->call_count, trace->golden->path,
                     trace->golden->call_count);
}

/* A checksum alone can show that two tensors are equal. It cannot show NaN, nor how far apart they are. */
static bool tells_nothing(const struct judgement *judgement, const struct value_pair *value)
{
    if (!judgement->trace->golden)
        return !value_has_extremes(value->target);
    if (value->is_exact || (value_has_extremes(value->target) && value_has_extremes(value->golden)))
        return false;
    /* A merge sets aside the values whose shards it cannot place, and answers for them by modules. */
    if (!value_lacks_statistics(value->target) && value_has_extremes(value->golden))
        return false;
    return value->gap != GAP_MEASURED || !judgement->compares_bits || value->bits_differ;
}

/* Tensors of floats, counted in order of execution. */
struct blanks {
    size_t floats[PHASE_OTHER + 1], blank[PHASE_OTHER + 1]; /* By the phase of their call. */
    size_t at_end;
    const struct call *first;
};

static void blanks_add(struct blanks *blanks, const struct call *call, const struct value *value, bool is_blank)
{
    blanks->floats[call->phase]++;
    blanks->blank[call->phase] += is_blank;
    blanks->at_end = is_blank ? blanks->at_end + (value->place->section >= SECTION_OUTPUT) : 0;
    blanks->first = is_blank && !blanks->first ? call : blanks->first;
}

static char *blanks_describe(const struct blanks *blanks, const char *purpose, bool has_xor)
{
    bool are_many = blanks->at_end > method.tail_calls;
    size_t floats = 0, blank = 0;

    for (size_t kind = 0; kind < ARRAY_LEN(blanks->floats); kind++) {
        are_many |= (double)blanks->blank[kind] > method.missed_share * (double)blanks->floats[kind];
        floats += blanks->floats[kind];
        blank += blanks->blank[kind];
    }
    if (!are_many || !blanks->first)
        return NULL;
    return xasprintf("%zu of %zu tensors have no values that could be %s, first in %.*s. %s", blank, floats, purpose,
                     STR_ARG(blanks->first->label),
                     has_xor
                         ? "summary_mode xor shows only whether two runs are the same bit for bit. Dump with "
                           "summary_mode statistics."
                         : "If the job was killed, dump again and let the step end. For a dtype that the dumper has "
                           "no statistics of, dump with the task tensor.");
}

char *coverage_of_values(const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    struct blanks blanks = {0};
    bool has_any = false;

    if (judgement->census.floats && !judgement->census.blank_floats)
        return NULL;
    for (uint32_t i = 0; i < trace->value_count; i++) {
        const struct value_pair *value = &trace->values[i];

        if ((trace->golden && !value->golden) || value->target->form->count == 0 || value->target->form->is_pending ||
            value_reference(value)->form->is_pending)
            continue;
        has_any |= value->content == CONTENT_FLOATS ||
                   (value->gap == GAP_MEASURED && (judgement->compares_bits || value->is_exact));
        if (value->content == CONTENT_FLOATS)
            blanks_add(&blanks, trace->calls[judgement->flow.links[i].call].target, value->target,
                       tells_nothing(judgement, value));
    }
    if (!has_any)
        return xasprintf("%s has no tensor of floats that could be %s. Dump with data_mode all and a wider scope.",
                         trace->target->path, trace->golden ? "compared" : "checked");
    return blanks_describe(&blanks, trace->golden ? "compared" : "checked for NaN",
                           trace->target->checksum_kind == CHECKSUM_XOR ||
                               (trace->golden && trace->golden->checksum_kind == CHECKSUM_XOR));
}

char *coverage_of_rank(const struct dump *dump)
{
    struct blanks blanks = {0};

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++)
        for (size_t i = 0; i < call->value_count; i++)
            if (value_has_elements(&call->values[i]) && !call->values[i].form->is_pending)
                blanks_add(&blanks, call, &call->values[i],
                           value_lacks_statistics(&call->values[i]) && !value_checksum(&call->values[i]).len);
    char *lack = blanks_describe(&blanks, "compared", false);
    char *named = lack ? xasprintf("%s: %s", dump->path, lack) : NULL;
    free(lack);
    return named;
}
