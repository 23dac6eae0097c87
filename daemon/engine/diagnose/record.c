#include "engine/diagnose/record.h"

#include <errno.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/diagnose/alone.h"
#include "engine/diagnose/evidence.h"
#include "engine/diagnose/figures.h"
#include "engine/diagnose/wording.h"
#include "engine/formats/msprobe/source_line.h"

/* Explaining a lead with its tensors reads them again. */
enum { LEADS_WITH_EVIDENCE = 3 };

struct recorder {
    struct unit_record *record;
    struct arena *arena;
    const struct judgement *judgement;
    const struct meter *meter;
    const struct stacks *stacks, *golden_stacks;
    struct str stack_problem;
    struct op_position *positions;
    struct map groups; /* To the lead's index plus 1. */
    struct map api_calls;
    struct buffer text;
};

static void lead_fini(struct lead *lead)
{
    for (size_t i = 0; i < LEAD_TEXT_COUNT; i++)
        free(lead->texts[i]);
}

void record_fini(struct unit_record *record)
{
    for (size_t i = 0; i < record->leads.count; i++)
        lead_fini(&record->leads.items[i]);
    for (size_t i = 0; i < record->holdings.count; i++) {
        free(record->holdings.items[i].op);
        free(record->holdings.items[i].place);
        free(record->holdings.items[i].module);
    }
    for (size_t i = 0; i < TOPIC_COUNT; i++)
        free(record->notes[i]);
    free(record->failure);
    for (size_t i = 0; i < SHORTFALL_COUNT; i++)
        free(record->shortfalls[i]);
    free(record->leads.items);
    free(record->holdings.items);
    free(record->sent.items);
    comm_log_fini(&record->log);
}

char *record_text(struct str text)
{
    return text.len ? xstrdup_str(text) : NULL;
}

static char *take_text(struct buffer *text)
{
    char *copy = record_text(buffer_str(text));

    text->len = 0;
    return copy;
}

const struct stacks *stacks_beside(struct arena *arena, const struct dump *dump, struct str *problem)
{
    struct error err;

    if (!dump)
        return NULL;
    const struct stacks *stacks = stacks_load(arena, path_join(arena, dump->folder, "stack.json"), &err);
    if (!stacks && err.errno_value != ENOENT && !problem->len)
        *problem = arena_printf(arena, "A source line is missing: %s.\n", err.text);
    return stacks;
}

static struct str group_name(struct buffer *out, const struct call *call)
{
    out->len = 0;
    buffer_add(out, op_api(call));
    buffer_add(out, call->phase == PHASE_BACKWARD    ? STR(" backward")
                    : call->phase == PHASE_GRADIENTS ? STR(" gradients")
                                                     : STR(""));
    return buffer_str(out);
}

static void add_scope(struct buffer *out, const struct trace *trace, const struct call_pair *call)
{
    const struct call_pair *module = call_module(trace, call), *scope = module ? module : call;
    const struct call_pair *calls[] = {scope->forward == NO_INDEX ? scope : &trace->calls[scope->forward], scope, call};
    struct str names[2 * ARRAY_LEN(calls)];
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const struct call *op = i % 2 ? calls[i / 2]->golden : calls[i / 2]->target;

        if (op && !str_is_one_of(op->label, names, count)) {
            buffer_add(out, count ? STR(", ") : STR("["));
            buffer_add_json_string(out, names[count++] = op->label);
        }
    }
    buffer_add_char(out, ']');
}

static bool is_entry(const struct judgement *judgement, const struct charge *charge)
{
    const struct call_pair *calls = judgement->trace->calls;

    if ((charge->cause != CAUSE_INPUT && charge->cause != CAUSE_NONFINITE) ||
        reading_is_output(&judgement->trace->readings[charge->reading]) ||
        judgement->flow.links[charge->reading].source != NO_INDEX)
        return false;
    return charge->call == 0 || (calls[charge->call].target->phase == PHASE_BACKWARD &&
                                 calls[charge->call - 1].target->phase == PHASE_FORWARD);
}

/* Gradients have no stack, and a backward op has that of its forward op. */
static const struct call_pair *caller_of(const struct trace *trace, const struct call_pair *call)
{
    return call->forward == NO_INDEX ? call : &trace->calls[call->forward];
}

static bool is_installed(struct str file)
{
    return str_contains(file, STR("/site-packages/")) || str_contains(file, STR("/dist-packages/")) ||
           str_contains(file, STR("/msprobe/"));
}

/* The user's own line, or else the innermost outside the framework. If the two differ, `library` gets the latter. */
static char *source_of(const struct stacks *stacks, const struct call *call, struct buffer *library)
{
    const struct stack *stack = call ? stacks_find(stacks, call->label) : NULL;
    char *innermost = call ? op_source_line(stacks, call->label) : NULL;
    struct frame frame;

    for (size_t i = 0; stack && innermost && is_installed(str_from(innermost)) && i < stack->frames.count; i++) {
        if (frame_parse(pyval_str(&stack->frames.items[i]), &frame) && !is_installed(frame.file)) {
            if (library)
                buffer_printf(library, "Inside a library, the call is at %s\n", innermost);
            free(innermost);
            return frame_describe(&frame);
        }
    }
    return innermost;
}

static void add_lead(struct recorder *recorder, const struct charge *charge)
{
    const struct trace *trace = recorder->judgement->trace;
    const struct call_pair *call = &trace->calls[charge->call], *module = call_module(trace, call);
    const struct value_pair *evidence = &trace->readings[charge->reading];
    struct buffer *text = &recorder->text;
    struct lead lead = {
        .cause = charge->cause,
        .position = charge->call,
        .start = recorder->positions[charge->start],
        .error = charge->error,
        .noise = charge->noise,
        .excess = charge->excess,
        .calls = charge->cause == CAUSE_BIAS ? charge->count : 1,
        .api_calls = (uint32_t)map_find(&recorder->api_calls, group_name(text, call->target))->number,
        .follows = charge->follows,
        .is_received = charge->is_received,
        .is_entry = is_entry(recorder->judgement, charge),
    };

    lead.texts[LEAD_API] = take_text(text);
    lead.texts[LEAD_OP] = record_text(call->target->label);
    lead.texts[LEAD_GOLDEN_OP] = call->golden ? record_text(call->golden->label) : NULL;
    lead.texts[LEAD_MODULE] = module ? record_text(module->target->callee->path) : NULL;
    charge_add_reason(text, recorder->judgement, charge);
    lead.texts[LEAD_REASON] = take_text(text);
    if (evidence->is_exact && evidence->scale == 1 && recorder->record->leads.count < LEADS_WITH_EVIDENCE &&
        charge->cause != CAUSE_BIAS && charge->cause != CAUSE_PRECISION)
        evidence_add(text, trace, evidence, charge->noise, recorder->meter);
    charge_add_details(text, recorder->judgement, charge);
    lead.texts[LEAD_SOURCE] = source_of(recorder->stacks, caller_of(trace, call)->target, text);
    lead.texts[LEAD_GOLDEN_SOURCE] = source_of(recorder->golden_stacks, caller_of(trace, call)->golden, NULL);
    buffer_add(text, recorder->stack_problem);
    lead.texts[LEAD_DETAILS] = take_text(text);
    if (!value_file(evidence->target).len && evidence->content != CONTENT_OTHER)
        add_scope(text, trace, call);
    lead.texts[LEAD_SCOPE] = take_text(text);
    VECTOR_PUSH(recorder->record->leads, lead);
}

static void prepare_leads(struct recorder *recorder)
{
    const struct trace *trace = recorder->judgement->trace;

    recorder->stacks = stacks_beside(recorder->arena, trace->target, &recorder->stack_problem);
    recorder->golden_stacks = stacks_beside(recorder->arena, trace->golden, &recorder->stack_problem);
    map_init(&recorder->groups, recorder->arena, 0);
    map_init(&recorder->api_calls, recorder->arena, 0);
    for (uint32_t i = 0; i < trace->call_count; i++)
        map_put_copy(&recorder->api_calls, group_name(&recorder->text, trace->calls[i].target), NULL)->number++;
}

static void add_leads(struct recorder *recorder)
{
    const struct judgement *judgement = recorder->judgement;
    struct unit_record *record = recorder->record;
    size_t received = 0;

    for (const struct charge *charge = judgement->charges; charge < judgement->charges + judgement->charge_count;
         charge++) {
        record->figures.parameters_differ |=
            charge->cause == CAUSE_PARAMETER ||
            (charge->cause == CAUSE_CHECKSUM && judgement->flow.links[charge->reading].is_parameter);
        record->figures.data_differ |= charge->cause == CAUSE_DATA && !charge->follows;
        if (charge->is_accepted)
            continue;
        if (!recorder->groups.arena)
            prepare_leads(recorder);
        group_name(&recorder->text, judgement->trace->calls[charge->call].target);
        buffer_add_char(&recorder->text, (char)charge->cause);
        /* Each received error is a lead of its own, since another rank may answer for some and not others. */
        struct map_entry *group = map_put_copy(&recorder->groups, buffer_str(&recorder->text), NULL);
        struct lead *first = group->number && !charge->is_received ? &record->leads.items[group->number - 1] : NULL;
        if (first && (charge->excess < 4 * first->excess || first->excess > 2)) {
            first->calls++;
        } else if (charge->is_received
                       ? received++ < RECORD_LEADS_MAX / 2
                       : record->leads.count - MIN(received, RECORD_LEADS_MAX / 2) < RECORD_LEADS_MAX / 2) {
            add_lead(recorder, charge);
            group->number = charge->is_received ? group->number : record->leads.count;
        }
    }
}

/* Once the first calls have spoiled the run, the same fault in later ones no longer passes the threshold. */
static void count_repeats(struct recorder *recorder)
{
    const struct judgement *judgement = recorder->judgement;

    for (uint32_t i = 0; recorder->groups.arena && i < judgement->trace->call_count; i++) {
        const struct ruling *ruling = &judgement->rulings[i];

        if (ruling->standing == STANDING_CAUSE || ruling->standing == STANDING_ACCEPTED ||
            !(ruling->error > 2 * ruling->sent))
            continue;
        group_name(&recorder->text, judgement->trace->calls[i].target);
        buffer_add_char(&recorder->text, CAUSE_OUTPUT);
        const struct map_entry *group = map_find(&recorder->groups, buffer_str(&recorder->text));
        struct lead *lead = group && group->number ? &recorder->record->leads.items[group->number - 1] : NULL;
        if (lead && i > lead->position && ruling->error > lead->error / 2)
            lead->calls++;
    }
}

struct op_position *record_add_communication(struct unit_record *record, struct arena *arena,
                                             const struct judgement *judgement, struct subfolders world)
{
    const struct trace *trace = judgement->trace;
    struct op_position *positions = ARENA_ARRAY(arena, struct op_position, trace->call_count + 1);

    record->log.rank = MAX(record->id.rank, 0);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        positions[i] = comm_log_add(&record->log, world, trace->target, trace->calls[i].target);
        if (positions[i].is_call)
            VECTOR_PUSH(record->sent, judgement->rulings[i].sent);
    }
    if (world.count > 1)
        record_add_holdings(record, arena, judgement, positions);
    return positions;
}

void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 struct subfolders world, const struct meter *meter)
{
    const struct trace *trace = judgement->trace;
    struct recorder recorder = {record, arena, judgement, meter,
                                .positions = record_add_communication(record, arena, judgement, world)};

    figures_count(&record->figures, judgement);
    shortfalls_find(record, judgement);
    if (!record->shortfalls[SHORTFALL_MISFIT])
        add_leads(&recorder);
    count_repeats(&recorder);
    for (enum topic topic = 0; trace->golden && topic < TOPIC_COUNT; topic++) {
        recorder.text.len = 0;
        topic_add_note(&recorder.text, judgement, topic);
        record->notes[topic] = take_text(&recorder.text);
    }
    buffer_free(&recorder.text);
}
