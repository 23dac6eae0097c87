#include "engine/diagnose/findings.h"

#include <errno.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "engine/diagnose/evidence.h"
#include "engine/diagnose/replicas.h"
#include "engine/formats/format.h"

/* Of a unit's own findings, and of those that it received. Explaining one with its tensors reads them again. */
enum { FINDINGS_MAX = 24, FINDINGS_WITH_EVIDENCE = 3, GROUPS_CACHED = 1024 };

/* The calls of one API in one direction. */
struct api_group {
    struct str name;
    uint32_t calls;
    uint32_t findings[CAUSE_COUNT]; /* The index of its latest, plus 1. */
};

struct recorder {
    struct unit_record *record;
    struct arena *arena;
    const struct judgement *judgement;
    const struct meter *meter;
    const struct comm_position *positions;
    struct api_group **groups; /* For each call. */
    struct buffer text;
};

static char *take_text(struct buffer *text)
{
    char *copy = record_text(buffer_str(text));

    text->len = 0;
    return copy;
}

static struct api_group **group_calls(struct arena *arena, const struct trace *trace)
{
    static const char *const directions[PHASE_OTHER + 1] = {"", " backward", " gradients", "", ""};
    struct api_group **groups = ARENA_ARRAY(arena, struct api_group *, trace->call_count);
    uint32_t latest[GROUPS_CACHED] = {0}; /* By callee and phase, to spare most calls the look-up by name. */
    struct buffer name = {0};
    struct map by_name;

    map_init(&by_name, arena, 0);
    for (uint32_t i = 0; i < trace->call_count; i++) {
        const struct call *call = trace->calls[i].target;
        uint32_t *like = &latest[(3 * call->callee->index + call->phase) % GROUPS_CACHED];
        const struct call *earlier = trace->calls[*like].target;

        if (*like < i && earlier->callee == call->callee && earlier->phase == call->phase && call->callee->label.len) {
            groups[i] = groups[*like];
        } else {
            name.len = 0;
            buffer_add(&name, call_api(call));
            buffer_add(&name, str_from(directions[call->phase]));
            struct map_entry *entry = map_put_copy(&by_name, buffer_str(&name), NULL);
            groups[i] = entry->pointer = entry->pointer ? entry->pointer : ARENA_NEW(arena, struct api_group);
            groups[i]->name = entry->key;
        }
        *like = i;
        groups[i]->calls++;
    }
    buffer_free(&name);
    return groups;
}

/* The call and its module, in both runs. */
static void add_scope(struct buffer *out, const struct trace *trace, const struct call_pair *pair)
{
    const struct call_pair *module = call_module(trace, pair), *scope = module ? module : pair;
    const struct call *calls[] = {call_caller(trace, scope)->target,
                                  call_caller(trace, scope)->golden,
                                  scope->target,
                                  scope->golden,
                                  pair->target,
                                  pair->golden};
    struct json_writer json = {.out = out};
    struct str names[ARRAY_LEN(calls)];
    size_t count = 0;

    json_open(&json, NULL, '[');
    for (size_t i = 0; i < ARRAY_LEN(calls); i++)
        if (calls[i] && !str_is_one_of(calls[i]->label, names, count))
            json_put_text(&json, NULL, names[count++] = calls[i]->label);
    json_close(&json, ']');
}

static bool is_entry(const struct judgement *judgement, const struct candidate *candidate)
{
    const struct call_pair *pair = &judgement->trace->calls[candidate->call];

    return (candidate->cause == CAUSE_INPUT || candidate->cause == CAUSE_NONFINITE) &&
           !judgement->trace->values[candidate->value].is_output &&
           judgement->flow.links[candidate->value].source == NO_INDEX &&
           (candidate->call == 0 || (pair->target->phase == PHASE_BACKWARD && pair[-1].target->phase == PHASE_FORWARD));
}

void finding_add_source(struct unit_finding *finding, enum side side, struct source_reader *reader, const char *folder,
                        struct str label)
{
    if (reader->folder != folder) {
        arena_reset(&reader->arena);
        reader->folder = folder;
        reader->stacks = dump_stacks(&reader->arena, folder, NULL, &reader->problem);
    }
    const struct stack *stack = stacks_find_caller(reader->stacks, label);
    const struct frame *own = stack_frame_of(stack, OWNER_USER);

    if (!reader->stacks && reader->problem.errno_value != ENOENT)
        text_append(&finding->texts[FINDING_DETAILS], "A source line is missing: %s.\n", reader->problem.text);
    if (own && own != stack_frame_of(stack, OWNER_LIBRARY) && side == SIDE_TARGET) {
        char *line = frame_describe(own);

        text_append(&finding->texts[FINDING_DETAILS], "Your own code reaches it from %s\n", line);
        free(line);
    }
    finding->texts[side == SIDE_GOLDEN ? FINDING_GOLDEN_SOURCE : FINDING_SOURCE] = stack_source_line(stack);
}

void record_add_sources(struct unit_record *record, const struct trace *trace, struct arena *reused)
{
    struct source_reader reader = {.arena = *reused};

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        for (size_t i = 0; i < record->findings.count; i++) {
            struct unit_finding *finding = &record->findings.items[i];
            const struct call_pair *caller = call_caller(trace, &trace->calls[finding->position]);
            const struct call *call = side == SIDE_GOLDEN ? caller->golden : caller->target;

            if (call)
                finding_add_source(finding, side, &reader,
                                   (side == SIDE_GOLDEN ? trace->golden : trace->target)->folder, call->label);
        }
    }
    *reused = reader.arena;
}

static void add_finding(struct recorder *recorder, const struct candidate *candidate)
{
    const struct trace *trace = recorder->judgement->trace;
    const struct call_pair *pair = &trace->calls[candidate->call], *module = call_module(trace, pair);
    const struct value_pair *evidence = &trace->values[candidate->value];
    struct buffer *text = &recorder->text;
    struct unit_finding finding = {
        .texts = {[FINDING_API] = record_text(recorder->groups[candidate->call]->name),
                  [FINDING_OP] = record_text(pair->target->label),
                  [FINDING_GOLDEN_OP] = pair->golden ? record_text(pair->golden->label) : NULL,
                  [FINDING_MODULE] = module ? record_text(module->target->callee->path) : NULL},
        .cause = candidate->cause,
        .position = candidate->call,
        .start = recorder->positions[candidate->start],
        .error = candidate->error,
        .shown_error = candidate_shown_error(recorder->judgement, candidate),
        .noise = candidate->noise,
        .excess = candidate->excess,
        .calls = candidate->cause == CAUSE_BIAS ? candidate->count : 1,
        .api_calls = recorder->groups[candidate->call]->calls,
        .follows = candidate->follows,
        .is_received = candidate->is_received,
        .is_communication = pair->target->callee->is_distributed,
        .is_entry = is_entry(recorder->judgement, candidate),
    };

    candidate_add_reason(text, recorder->judgement, candidate);
    finding.texts[FINDING_REASON] = take_text(text);
    if (evidence->is_exact && evidence->scale == 1 && recorder->record->findings.count < FINDINGS_WITH_EVIDENCE &&
        candidate->cause != CAUSE_BIAS && candidate->cause != CAUSE_PRECISION)
        evidence_add(text, trace, evidence, candidate->noise, recorder->meter);
    candidate_add_details(text, recorder->judgement, candidate);
    finding.texts[FINDING_DETAILS] = take_text(text);
    if (!value_file(evidence->target).len && evidence->content != CONTENT_OTHER)
        add_scope(text, trace, pair);
    finding.texts[FINDING_SCOPE] = take_text(text);
    VECTOR_PUSH(recorder->record->findings, finding);
}

/* Once the first calls have spoiled the run, the same fault in later ones no longer passes the threshold. */
static void count_repeats(const struct recorder *recorder)
{
    for (uint32_t i = 0; i < recorder->judgement->trace->call_count; i++) {
        const struct outcome *outcome = &recorder->judgement->outcomes[i];
        uint32_t number = recorder->groups[i]->findings[CAUSE_OUTPUT];
        struct unit_finding *finding = number ? &recorder->record->findings.items[number - 1] : NULL;

        if (finding && i > finding->position && outcome->status != CALL_CAUSE && outcome->status != CALL_ACCEPTED &&
            outcome->error > MAX(2 * outcome->sent, finding->error / 2))
            finding->calls++;
    }
}

static void add_findings(struct recorder *recorder)
{
    const struct judgement *judgement = recorder->judgement;
    struct unit_record *record = recorder->record;
    size_t counts[2] = {0}; /* By is_received. */

    for (size_t i = 0; i < judgement->candidate_count; i++) {
        const struct candidate *candidate = &judgement->candidates[i];

        record->figures.parameters_differ |=
            (candidate->cause == CAUSE_PARAMETER && !candidate->rule) ||
            (candidate->cause == CAUSE_CHECKSUM && judgement->flow.links[candidate->value].is_parameter);
        record->figures.data_differ |= candidate->cause == CAUSE_DATA && !candidate->follows;
        if (candidate->is_accepted)
            continue;
        if (!recorder->groups)
            recorder->groups = group_calls(recorder->arena, judgement->trace);
        /* Each received error is a finding of its own, since another rank may answer for some and not others. */
        uint32_t *number = &recorder->groups[candidate->call]->findings[candidate->cause];
        struct unit_finding *first = *number && !candidate->is_received ? &record->findings.items[*number - 1] : NULL;
        if (first && (first->excess > 2 || candidate->excess < method.excess_regroups * first->excess)) {
            first->calls++;
        } else if (counts[candidate->is_received]++ < FINDINGS_MAX) {
            add_finding(recorder, candidate);
            *number = candidate->is_received ? *number : (uint32_t)record->findings.count;
        }
    }
    if (record->findings.count)
        count_repeats(recorder);
}

static struct unit_figures figures_of(const struct judgement *judgement)
{
    const struct trace *trace = judgement->trace;
    const struct census *census = &judgement->census;
    const struct call *golden_end = trace->golden ? &trace->golden->calls[trace->golden->call_count - 1] : NULL;
    struct unit_figures figures = {
        .compared_calls = census->compared_calls,
        .parameters = judgement->parameter_count,
        .data = judgement->data_count,
        .parameters_differ = judgement->drift.starts_apart,
        .has_golden = trace->golden != NULL,
        .has_apis = judgement->flow.has_apis,
        .has_modules = census->has_modules,
        .has_rank = !trace->target->is_lone_process,
        .has_xor = trace->target->checksum_kind == CHECKSUM_XOR,
        .basis = 2 * census->exact_values > census->compared_values ? BASIS_TENSORS
                 : judgement->compares_bits                         ? BASIS_CHECKSUMS
                                                                    : BASIS_STATISTICS,
        .ending = str_hash(trace->target->calls[trace->target->call_count - 1].label) | 1,
        .golden_ending = golden_end ? str_hash(golden_end->label) : 0,
        .update_error = -1,
        .sensitivity = judgement->sensitivity,
        .result_error = judgement->ends.result_error,
        .gradient_error = judgement->ends.gradient_error,
    };

    for (uint32_t i = 0; i < trace->call_count; i++) {
        figures.statuses[judgement->outcomes[i].status]++;
        figures.reaches_golden_end |= golden_end && trace->calls[i].golden == golden_end;
    }
    return figures;
}

struct comm_position *record_add_communication(struct unit_record *record, struct arena *arena, const struct tree *tree,
                                               struct run_parts world)
{
    struct comm_position *positions = ARENA_ARRAY(arena, struct comm_position, tree->dump->call_count + 1);

    for (uint32_t i = 0; i < tree->dump->call_count; i++) {
        positions[i] = comm_log_add(&record->log, world, &tree->dump->calls[i]);
        if (positions[i].is_call)
            VECTOR_PUSH(record->sent, 0);
    }
    if (world.count > 1)
        replicas_list_tensors(record, tree, positions);
    return positions;
}

void record_fill(struct unit_record *record, struct arena *arena, const struct judgement *judgement,
                 const struct comm_position *positions, const struct meter *meter)
{
    struct recorder recorder = {record, arena, judgement, meter, .positions = positions};

    for (uint32_t i = 0; i < judgement->trace->call_count; i++)
        if (positions[i].is_call)
            record->sent.items[positions[i].call] = judgement->outcomes[i].sent;
    record->figures = figures_of(judgement);
    shortfalls_find(record->shortfalls, judgement);
    if (shortfalls_void_suspects(record->shortfalls)) {
        record->figures.parameters = record->figures.data = 0;
        record->figures.reaches_golden_end &= !record->shortfalls[SHORTFALL_PART];
        return;
    }
    add_findings(&recorder);
    for (enum unit_note note = 0; judgement->trace->golden && note < UNIT_NOTE_COUNT; note++) {
        unit_note_add(&recorder.text, judgement, note);
        record->notes[note] = take_text(&recorder.text);
    }
    loss_add_text(&recorder.text, judgement);
    record->outcomes[OUTCOME_LOSS] = take_text(&recorder.text);
    gradients_add_text(&recorder.text, judgement, judgement->options.rank_count);
    record->outcomes[OUTCOME_GRADIENTS] = take_text(&recorder.text);
    buffer_free(&recorder.text);
}
