#include "runner/result.h"

#include "runner/reporter.h"

char *result_string(struct arena *arena, const char *text)
{
    return message_string_in(arena, text, REPORT_TEXT_MAX);
}

static void collect_tally(Drift__Summary *summary, const struct tally *tally, struct arena *arena)
{
    summary->golden_only = tally->golden_only;
    summary->verdicts = ARENA_ARRAY(arena, Drift__Summary__VerdictsEntry *, VERDICT_COUNT);
    for (enum verdict verdict = 0; verdict < VERDICT_COUNT; verdict++) {
        Drift__Summary__VerdictsEntry *entry = message_new(&drift__summary__verdicts_entry__descriptor, arena);

        entry->key = (char *)verdict_name(verdict).data;
        entry->value = tally->verdicts[verdict];
        summary->verdicts[summary->n_verdicts++] = entry;
    }
    summary->notes = ARENA_ARRAY(arena, Drift__Summary__NotesEntry *, NOTE_COUNT);
    for (enum note note = 0; note < NOTE_COUNT; note++) {
        if (!tally->notes[note])
            continue;
        Drift__Summary__NotesEntry *entry = message_new(&drift__summary__notes_entry__descriptor, arena);

        entry->key = (char *)note_name(note).data;
        entry->value = tally->notes[note];
        summary->notes[summary->n_notes++] = entry;
    }
}

static Drift__Finding *collect_finding(const struct finding *source, struct arena *arena)
{
    Drift__Finding *finding = message_new(&drift__finding__descriptor, arena);

    finding->step = source->unit.step;
    finding->rank = source->unit.rank;
    finding->verdict = (char *)verdict_name(source->verdict).data;
    finding->name = result_string(arena, source->name);
    finding->reason = result_string(arena, source->reason);
    return finding;
}

static Drift__Summary *collect_summary(const struct summary *source, struct arena *arena)
{
    Drift__Summary *summary = message_new(&drift__summary__descriptor, arena);

    if (source->counted) {
        summary->counted = (char *)source->counted;
        collect_tally(summary, &source->tally, arena);
    }
    summary->n_findings = source->finding_count;
    summary->findings = ARENA_ARRAY(arena, Drift__Finding *, summary->n_findings);
    for (size_t i = 0; i < summary->n_findings; i++)
        summary->findings[i] = collect_finding(&source->findings[i], arena);
    summary->n_remarks = source->remarks.count;
    summary->remarks = ARENA_ARRAY(arena, char *, summary->n_remarks);
    for (size_t i = 0; i < summary->n_remarks; i++)
        summary->remarks[i] = result_string(arena, source->remarks.items[i]);
    return summary;
}

void result_collect_outputs(Drift__Job *result, const struct job_env *env, struct arena *arena)
{
    result->n_outputs = env->staging ? staging_output_count(env->staging) : 0;
    result->outputs = ARENA_ARRAY(arena, ProtobufCBinaryData, result->n_outputs);
    for (size_t i = 0; i < result->n_outputs; i++)
        result->outputs[i] = bytes_from(arena_str(arena, str_from(staging_output(env->staging, i))).data);
}

void result_collect(Drift__Job *result, const struct job_env *env, struct arena *arena)
{
    if (!result->n_outputs) /* A survey is not staged. */
        result_collect_outputs(result, env, arena);
    /* Counts from a job that failed before it wrote anything would describe no file. */
    if (result->n_outputs || !result->error[0])
        result->summary = collect_summary(&env->summary, arena);
}
