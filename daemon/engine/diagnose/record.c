#include "engine/diagnose/record.h"

#include <errno.h>
#include <stdlib.h>

#include "base/path.h"
#include "engine/diagnose/evidence.h"
#include "engine/diagnose/figures.h"
#include "engine/diagnose/replicas.h"
#include "engine/diagnose/wording.h"
#include "engine/formats/format.h"

/* Explaining a finding with its tensors reads them again. */
enum { FINDINGS_WITH_EVIDENCE = 3 };

struct recorder {
    struct unit_record *record;
    struct arena *arena;
    const struct judgement *judgement;
    const struct meter *meter;
    const struct stacks *stacks, *golden_stacks;
    struct str stack_problem;
    struct op_position *positions;
    struct map groups; /* To the finding's index plus 1. */
    struct map api_calls;
    struct buffer text;
};

static void finding_fini(struct unit_finding *finding)
{
    for (size_t i = 0; i < FINDING_TEXT_COUNT; i++)
        free(finding->texts[i]);
}

void record_fini(struct unit_record *record)
{
    for (size_t i = 0; i < record->findings.count; i++)
        finding_fini(&record->findings.items[i]);
    for (size_t i = 0; i < record->shared.count; i++) {
        free(record->shared.items[i].call);
        free(record->shared.items[i].place);
        free(record->shared.items[i].module);
    }
    for (size_t i = 0; i < UNIT_NOTE_COUNT; i++)
        free(record->notes[i]);
    for (size_t i = 0; i < SHORTFALL_COUNT; i++)
        free(record->shortfalls[i]);
    free(record->findings.items);
    free(record->shared.items);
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
    const struct stacks *stacks = dump_stacks(arena, dump->folder, NULL, &err);
    if (!stacks && err.errno_value != ENOENT && !problem->len)
        *problem = arena_printf(arena, "A source line is missing: %s.\n", err.text);
    return stacks;
}

static struct str group_name(struct buffer *out, const struct call *call)
{
    out->len = 0;
    buffer_add(out, call_api(call));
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

static bool is_entry(const struct judgement *judgement, const struct candidate *candidate)
{
    const struct call_pair *calls = judgement->trace->calls;

    if ((candidate->cause != CAUSE_INPUT && candidate->cause != CAUSE_NONFINITE) ||
        value_is_output(&judgement->trace->values[candidate->value]) ||
        judgement->flow.links[candidate->value].source != NO_INDEX)
        return false;
    return candidate->call == 0 || (calls[candidate->call].target->phase == PHASE_BACKWARD &&
                                    calls[candidate->call - 1].target->phase == PHASE_FORWARD);
}

/* Gradients have no stack, and a backward op has that of its forward op. */
static const struct call_pair *caller_of(const struct trace *trace, const struct call_pair *call)
{
    return call->forward == NO_INDEX ? call : &trace->calls[call->forward];
}

/* The user's own line, or else the innermost outside the framework. If the two differ, `library` gets the latter. */
static char *source_of(const struct stacks *stacks, const struct call *call, struct buffer *library)
{
    const struct stack *stack = call ? stacks_find(stacks, call->label) : NULL;
    char *innermost = call ? stack_source_line(stacks_find_caller(stacks, call->label)) : NULL;
    const struct frame *own = stack_frame_of(stack, OWNER_USER);

    if (!own || own == stack_frame_of(stack, OWNER_LIBRARY))
        return innermost;
    if (library)
        buffer_printf(library, "Inside a library, the call is at %s\n", innermost);
    free(innermost);
    return frame_describe(own);
}

static void add_finding(struct recorder *recorder, const struct candidate *candidate)
{
    const struct trace *trace = recorder->judgement->trace;
    const struct call_pair *call = &trace->calls[candidate->call], *module = call_module(trace, call);
    const struct value_pair *evidence = &trace->values[candidate->value];
    struct buffer *text = &recorder->text;
    struct unit_finding finding = {
        .cause = candidate->cause,
        .position = candidate->call,
        .start = recorder->positions[candidate->start],
        .error = candidate->error,
        .noise = candidate->noise,
        .excess = candidate->excess,
        .calls = candidate->cause == CAUSE_BIAS ? candidate->count : 1,
        .api_calls = (uint32_t)map_find(&recorder->api_calls, group_name(text, call->target))->number,
        .follows = candidate->follows,
        .is_received = candidate->is_received,
        .is_entry = is_entry(recorder->judgement, candidate),
    };

    finding.texts[FINDING_API] = take_text(text);
    finding.texts[FINDING_OP] = record_text(call->target->label);
    finding.texts[FINDING_GOLDEN_OP] = call->golden ? record_text(call->golden->label) : NULL;
    finding.texts[FINDING_MODULE] = module ? record_text(module->target->callee->path) : NULL;
    candidate_add_reason(text, recorder->judgement, candidate);
    finding.texts[FINDING_REASON] = take_text(text);
    if (evidence->is_exact && evidence->scale == 1 && recorder->record->findings.count < FINDINGS_WITH_EVIDENCE &&
        candidate->cause != CAUSE_BIAS && candidate->cause != CAUSE_PRECISION)
        evidence_add(text, trace, evidence, candidate->noise, recorder->meter);
    candidate_add_details(text, recorder->judgement, candidate);
    finding.texts[FINDING_SOURCE] = source_of(recorder->stacks, caller_of(trace, call)->target, text);
    finding.texts[FINDING_GOLDEN_SOURCE] = source_of(recorder->golden_stacks, caller_of(trace, call)->golden, NULL);
    buffer_add(text, recorder->stack_problem);
    finding.texts[FINDING_DETAILS] = take_text(text);
    if (!value_file(evidence->target).len && evidence->content != CONTENT_OTHER)
        add_scope(text, trace, call);
    finding.texts[FINDING_SCOPE] = take_text(text);
    VECTOR_PUSH(recorder->record->findings, finding);
}

static void prepare_findings(struct recorder *recorder)
{
    const struct trace *trace = recorder->judgement->trace;

    recorder->stacks = stacks_beside(recorder->arena, trace->target, &recorder->stack_problem);
    recorder->golden_stacks = stacks_beside(recorder->arena, trace->golden, &recorder->stack_problem);
    map_init(&recorder->groups, recorder->arena, 0);
    map_init(&recorder->api_calls, recorder->arena, 0);
    for (uint32_t i = 0; i < trace->call_count; i++)
        map_put_copy(&recorder->api_calls, group_name(&recorder->text, trace->calls[i].target), NULL)->number++;
}

static void add_findings(struct recorder *recorder)
{
    const struct judgement *judgement = recorder->judgement;
    struct unit_record *record = recorder->record;
    size_t received = 0;

    for (const struct candidate *candidate = judgement->candidates;
         candidate < judgement->candidates + judgement->candidate_count; candidate++) {
        record->figures.parameters_differ |=
            candidate->cause == CAUSE_PARAMETER ||
            (candidate->cause == CAUSE_CHECKSUM && judgement->flow.links[candidate->value].is_parameter);
        record->figures.data_differ |= candidate->cause == CAUSE_DATA && !candidate->follows;
        if (candidate->is_accepted)
            continue;
        if (!recorder->groups.arena)
            prepare_findings(recorder);
        group_name(&recorder->text, judgement->trace->calls[candidate->call].target);
        buffer_add_char(&recorder->text, (char)candidate->cause);
        /* Each received error is a finding of its own, since another rank may answer for some and not others. */
        struct map_entry *group = map_put_copy(&recorder->groups, buffer_str(&recorder->text), NULL);
        struct unit_finding *first =
            group->number && !candidate->is_received ? &record->findings.items[group->number - 1] : NULL;
        if (first && (candidate->excess < 4 * first->excess || first->excess > 2)) {
            first->calls++;
        } else if (candidate->is_received
                       ? received++ < RECORD_FINDINGS_MAX / 2
                       : record->findings.count - MIN(received, RECORD_FINDINGS_MAX / 2) < RECORD_FINDINGS_MAX / 2) {
            add_finding(recorder, candidate);
            group->number = candidate->is_received ? group->number : record->findings.count;
        }
    }
}

/* Once the first calls have spoiled the run, the same fault in later ones no longer passes the threshold. */
static void count_repeats(struct recorder *recorder)
{
    const struct judgement *judgement = recorder->judgement;

    for (uint32_t i = 0; recorder->groups.arena && i < judgement->trace->call_count; i++) {
        const struct outcome *outcome = &judgement->outcomes[i];

        if (outcome->status == CALL_CAUSE || outcome->status == CALL_ACCEPTED || !(outcome->error > 2 * outcome->sent))
            continue;
        group_name(&recorder->text, judgement->trace->calls[i].target);
        buffer_add_char(&recorder->text, CAUSE_OUTPUT);
        const struct map_entry *group = map_find(&recorder->groups, buffer_str(&recorder->text));
        struct unit_finding *finding =
            group && group->number ? &recorder->record->findings.items[group->number - 1] : NULL;
        if (finding && i > finding->position && outcome->error > finding->error / 2)
            finding->calls++;
    }
}

struct op_position *record_add_communication(struct unit_record *record, struct arena *arena,
                                             const struct judgement *judgement, struct run_parts world)
{
    const struct trace *trace = judgement->trace;
    struct op_position *positions = ARENA_ARRAY(arena, struct op_position, trace->call_count + 1);

    record->log.rank = MAX(record->id.rank, 0);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        positions[i] = comm_log_add(&record->log, world, trace->calls[i].target);
        if (positions[i].is_call)
            VECTOR_PUSH(record->sent, judgement->outcomes[i].sent);
    }
    if (world.count > 1)
        replicas_list_tensors(record, arena, judgement, positions);
    return positions;
}

void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 struct run_parts world, const struct meter *meter)
{
    const struct trace *trace = judgement->trace;
    struct recorder recorder = {record, arena, judgement, meter,
                                .positions = record_add_communication(record, arena, judgement, world)};

    figures_count(&record->figures, judgement);
    shortfalls_find(record, judgement);
    if (!record->shortfalls[SHORTFALL_MISFIT])
        add_findings(&recorder);
    count_repeats(&recorder);
    for (enum unit_note note = 0; trace->golden && note < UNIT_NOTE_COUNT; note++) {
        recorder.text.len = 0;
        unit_note_add(&recorder.text, judgement, note);
        record->notes[note] = take_text(&recorder.text);
    }
    buffer_free(&recorder.text);
}
