#include "engine/diagnose/coverage.h"

#include "engine/formats/msprobe/labels.h"
#include <stdlib.h>

#include "base/alloc.h"
#include "base/buffer.h"

/* A match may leave out this share of the modules, or of the values. */
#define COVERAGE_MISSED_MOST 0.1
/* Equivalent code may end with this many more modules or backward calls. */
enum { TAIL_CALLS_MOST = 2 };
/* A stretch of this many may be what one fused kernel stands for. */
enum { STRETCH_CALLS_LEAST = 16 };

static const struct dump *dump_of(const struct trace *trace, bool golden)
{
    return golden ? trace->golden : trace->target;
}

static const char *side_name(bool golden)
{
    return golden ? "golden run" : "target";
}

static bool has_tensor(const struct call *call)
{
    for (size_t i = 0; i < call->value_count; i++)
        if (call->values[i].form->kind == VALUE_TENSOR)
            return true;
    return false;
}

/* Calls with tensors: of APIs, and of modules. */
struct call_counts {
    size_t of[2];
};

static struct call_counts count_calls(const struct dump *dump)
{
    struct call_counts counts = {0};

    for (const struct call *call = dump->calls; call < dump->calls + dump->call_count; call++)
        counts.of[call_is_module(call)] += has_tensor(call);
    return counts;
}

char *coverage_misfit(const struct trace *trace, size_t compared_calls)
{
    if (!trace->golden)
        return NULL;
    struct call_counts target = count_calls(trace->target), golden = count_calls(trace->golden);
    size_t paired = 0;

    /* Pairs without values are no misfit. */
    for (uint32_t i = 0; i < trace->call_count; i++)
        paired += trace->calls[i].golden && has_tensor(trace->calls[i].target);
    if (paired && 2 * paired >= MIN(target.of[0], golden.of[0]) + MIN(target.of[1], golden.of[1]))
        return NULL;
    return xasprintf("Only %zu of the %u calls in %s could be compared with %s. Both runs need the same level and "
                     "module names, or a mapping (-lm, -cm, -am, -dm).",
                     compared_calls, trace->call_count, trace->target->path, trace->golden->path);
}

/* The calls of one side after the last that has a partner. */
struct tail {
    size_t calls, structural; /* The latter are modules and backward calls, where an optimizer has only APIs. */
    const struct call *first;
    bool follows_backward;
};

/* A dump of modules alone may be held against one of modules and APIs, so `other` says which kinds count. */
static struct tail tail_of(const struct trace *trace, bool golden, struct call_counts other)
{
    const struct dump *dump = dump_of(trace, golden);
    const struct call *op = dump->calls;
    struct tail tail = {0};

    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        if (!call->golden)
            continue;
        op = MAX(op, (golden ? call->golden : call->target) + 1);
        tail.follows_backward |= call->target->phase == PHASE_BACKWARD;
    }
    for (; op < dump->calls + dump->call_count; op++) {
        if (!has_tensor(op) || !other.of[call_is_module(op)])
            continue;
        tail.first = tail.calls++ ? tail.first : op;
        tail.structural += call_is_module(op) || op->phase == PHASE_BACKWARD;
    }
    return tail;
}

static char *check_tails(const struct trace *trace, const struct call_counts *counts)
{
    const struct tail tails[] = {tail_of(trace, false, counts[1]), tail_of(trace, true, counts[0])};

    for (size_t side = 0; side < 2; side++) {
        const struct tail *tail = &tails[side], *other = &tails[!side];
        size_t calls = counts[side].of[0] + counts[side].of[1];

        /* The dumper records only some optimizers' calls. */
        bool is_cut_forward = !other->calls && !tail->follows_backward && tail->calls > TAIL_CALLS_MOST &&
                              (double)tail->calls > COVERAGE_MISSED_MOST * (double)calls;

        if (tail->structural > other->calls + TAIL_CALLS_MOST || is_cut_forward)
            return xasprintf("The last %zu calls of the %s, from %.*s on, were not compared: %s ends before them. Dump "
                             "the same part of the step in both runs, to its end.",
                             tail->calls, side_name(side), STR_ARG(tail->first->label), dump_of(trace, !side)->path);
    }
    return NULL;
}

static struct str module_key(struct buffer *key, struct str path, enum phase kind)
{
    key->len = 0;
    buffer_add_char(key, (char)kind);
    buffer_add(key, path);
    return buffer_str(key);
}

static bool has_tensor_output(const struct call *call)
{
    for (size_t i = call->value_count; i-- && call->values[i].place->section >= SECTION_OUTPUT;)
        if (call->values[i].form->count)
            return true;
    return false;
}

static bool has_compared_output(const struct trace *trace, const struct call_pair *call)
{
    for (uint32_t i = call->first_value; i < call->first_value + call->value_count; i++)
        if (value_is_output(&trace->values[i]) && value_is_compared(trace, &trace->values[i]))
            return true;
    return false;
}

enum module_state { MODULE_UNSEEN, MODULE_COMPARED, MODULE_UNCOMPARED };

static bool parent_is_compared(const struct map *modules, struct buffer *key, const struct call *call)
{
    struct str path = call->callee->path;

    str_pop_last(&path);
    const struct map_entry *parent =
        map_find(modules, module_key(key, path, call->phase == PHASE_GRADIENTS ? PHASE_BACKWARD : call->phase));
    return parent && parent->number == MODULE_COMPARED;
}

struct module_coverage coverage_of_modules(const struct trace *trace, bool golden, bool by_parents)
{
    const struct dump *dump = dump_of(trace, golden);
    struct module_coverage coverage = {0};
    struct arena arena = {0};
    struct buffer key = {0};
    struct map modules;

    map_init(&modules, &arena, 0);
    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++) {
        const struct call *op = golden ? call->golden : call->target;

        if (op && call_is_module(op) && has_compared_output(trace, call))
            map_put_copy(&modules, module_key(&key, op->callee->path, op->phase), NULL)->number = MODULE_COMPARED;
    }
    for (const struct call *op = dump->calls; op < dump->calls + dump->call_count; op++) {
        /* Across layouts, many gradients have no counterpart of their shape. */
        if (!call_is_module(op) || !has_tensor_output(op) || (op->phase == PHASE_GRADIENTS && !by_parents))
            continue;
        struct map_entry *entry = map_put_copy(&modules, module_key(&key, op->callee->path, op->phase), NULL);
        if (entry->number != MODULE_UNSEEN)
            continue;
        entry->number = MODULE_UNCOMPARED;
        if (!by_parents || !parent_is_compared(&modules, &key, op))
            coverage.first_missed = coverage.missed++ ? coverage.first_missed : op;
    }
    coverage.count = modules.count;
    if ((double)coverage.missed <= COVERAGE_MISSED_MOST * (double)coverage.count)
        coverage.first_missed = NULL;
    buffer_free(&key);
    arena_free(&arena);
    return coverage;
}

/* For each op of one side, whether it has a partner. On the heap. */
static bool *mark_paired(const struct trace *trace, bool golden)
{
    const struct dump *dump = dump_of(trace, golden);
    bool *is_paired = xcalloc(dump->call_count + 1, sizeof *is_paired);

    for (const struct call_pair *call = trace->calls; call < trace->calls + trace->call_count; call++)
        if (call->golden)
            is_paired[(golden ? call->golden : call->target) - dump->calls] = true;
    return is_paired;
}

/* Without modules nothing shows that a long stretch of calls is covered by a result around it. A fused kernel stands
 * for a short one, and the tail is checked apart. */
static char *check_stretches(const struct trace *trace, bool golden, size_t calls)
{
    const struct dump *dump = dump_of(trace, golden);
    bool *is_paired = mark_paired(trace, golden);
    size_t length = 0, most = MAX(STRETCH_CALLS_LEAST, (size_t)(COVERAGE_MISSED_MOST * (double)calls)), i = 0;
    const struct call *first = NULL;

    for (; i < dump->call_count && !(is_paired[i] && length > most); i++) {
        length = is_paired[i] ? 0 : length;
        if (!is_paired[i] && !call_is_module(&dump->calls[i]) && has_tensor(&dump->calls[i]))
            first = length++ ? first : &dump->calls[i];
    }
    free(is_paired);
    if (i == dump->call_count || !first)
        return NULL;
    return xasprintf("%zu calls in a row of the %s, from %.*s on, were not compared. Dump the same part of the step in "
                     "both runs, at level mix.",
                     length, side_name(golden), STR_ARG(first->label));
}

/* A dump that stops during a backward pass has the forward calls of modules whose backward calls it lacks. In a
 * pipeline, that is not at the end of the whole model's calls. */
static char *check_backward(const struct trace *trace, bool golden)
{
    const struct dump *dump = dump_of(trace, golden);
    bool *is_paired = mark_paired(trace, golden);
    const struct call *first = NULL;
    struct arena arena = {0};
    struct buffer name = {0};
    struct map paired;
    size_t count = 0;

    map_init(&paired, &arena, 0);
    for (size_t i = 0; i < dump->call_count; i++) {
        const struct call *call = &dump->calls[i];

        if (call_is_module(call) && is_paired[i])
            map_put(&paired, call->label, NULL);
        else if (call_is_module(call) && has_tensor(call) && op_forward_name(&name, call->label) &&
                 map_find(&paired, buffer_str(&name)))
            first = count++ ? first : call;
    }
    buffer_free(&name);
    arena_free(&arena);
    free(is_paired);
    if (count <= TAIL_CALLS_MOST)
        return NULL;
    return xasprintf("%zu modules have a backward call only in the %s, first %.*s. Dump the same part of the step in "
                     "both runs, to its end.",
                     count, side_name(golden), STR_ARG(first->label));
}

static char *check_modules(const struct trace *trace, bool golden)
{
    struct module_coverage modules = coverage_of_modules(trace, golden, true);

    if (!modules.first_missed)
        return check_backward(trace, golden);
    return xasprintf("%zu of the %s's %zu module results were not compared, first %.*s. Dump the same modules "
                     "in both runs, or pair them with a mapping (-lm, -cm).",
                     modules.missed, side_name(golden), modules.count, STR_ARG(modules.first_missed->label));
}

char *coverage_of_calls(const struct trace *trace, size_t compared_calls)
{
    if (!trace->golden || (compared_calls == trace->call_count && compared_calls == trace->golden->call_count))
        return NULL;
    const struct call_counts counts[] = {count_calls(trace->target), count_calls(trace->golden)};
    bool have_modules = counts[0].of[true] && counts[1].of[true];
    char *lack = check_tails(trace, counts);
    size_t most = 0;

    for (size_t side = 0; side < 2 && !lack; side++)
        lack = have_modules ? check_modules(trace, side) : check_stretches(trace, side, counts[side].of[false]);
    for (size_t kind = 0; kind < 2; kind++)
        most += counts[0].of[kind] && counts[1].of[kind] ? MAX(counts[0].of[kind], counts[1].of[kind]) : 0;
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
    size_t floats[PHASE_OTHER + 1], blank[PHASE_OTHER + 1]; /* By the kind of their op. */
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
    bool are_many = blanks->at_end > TAIL_CALLS_MOST;
    size_t floats = 0, blank = 0;

    for (size_t kind = 0; kind < ARRAY_LEN(blanks->floats); kind++) {
        are_many |= (double)blanks->blank[kind] > COVERAGE_MISSED_MOST * (double)blanks->floats[kind];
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

    for (uint32_t i = 0; i < trace->value_count; i++) {
        const struct value_pair *value = &trace->values[i];

        if ((trace->golden && !value->golden) || value->target->form->count == 0)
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
            if (value_has_elements(&call->values[i]))
                blanks_add(&blanks, call, &call->values[i],
                           value_lacks_statistics(&call->values[i]) && !value_checksum(&call->values[i]).len);
    char *lack = blanks_describe(&blanks, "compared", false);
    char *named = lack ? xasprintf("%s: %s", dump->path, lack) : NULL;
    free(lack);
    return named;
}
