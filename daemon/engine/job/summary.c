#include "engine/job/summary.h"

#include <inttypes.h>
#include <stdlib.h>

struct str verdict_name(enum verdict verdict)
{
    static const struct str names[VERDICT_COUNT] = {STR_INIT("pass"), STR_INIT("warning"), STR_INIT("error")};

    return names[verdict];
}

#define NOTE(verdict, name, text) \
    { \
        STR_INIT(name), STR_INIT("[" name "] " text), STR_INIT(verdict ": [" name "] " text) \
    }

static const struct {
    struct str name, text, sentence;
} note_words[NOTE_COUNT] = {
    [NOTE_UNMATCHED] = NOTE("warning", "unmatched", "the other run has no such value"),
    [NOTE_DTYPE_REFUSED] = NOTE("warning", "dtype-refused", "the dtypes are too unlike to compare"),
    [NOTE_NO_FILE] = NOTE("warning", "no-file", "a tensor file is missing"),
    [NOTE_UNREADABLE] = NOTE("warning", "unreadable", "a tensor file cannot be read"),
    [NOTE_NONFINITE_DIFFERS] =
        NOTE("error", "nonfinite-differs", "one run has NaN or infinity where the other has something else"),
    [NOTE_IMAGINARY_DIFFERS] = NOTE("warning", "imaginary-differs", "the imaginary parts differ"),
    [NOTE_VALUE_DIFFERS] = NOTE("warning", "value-differs", "the value differs"),
    [NOTE_SHAPE_DIFFERS] = NOTE("error", "shape-differs", "the shape differs"),
    [NOTE_NO_CHECKSUM] = NOTE("warning", "no-checksum", "a checksum was not recorded"),
    [NOTE_NO_VALUES] = NOTE("warning", "no-values", "the statistics were not recorded"),
    [NOTE_LARGE_ERROR] = NOTE("warning", "large-error", "it is far from the golden value"),
    [NOTE_SPELLING_ONLY] =
        NOTE("pass", "spelling-only", "the frameworks record its dtype or requires_grad differently"),
    [NOTE_RELATION_UNKNOWN] = NOTE("warning", "relation-unknown", "how its shards make the whole cannot be told"),
    [NOTE_ELEMENTS_DIFFER] = NOTE("warning", "elements-differ", "its sketch shows other elements"),
};

struct str note_name(enum note note)
{
    return note_words[note].name;
}

struct str note_text(enum note note)
{
    return note_words[note].text;
}

struct str note_sentence(enum note note)
{
    return note_words[note].sentence;
}

unsigned notes_named_in(struct str text)
{
    unsigned notes = 0;

    for (enum note note = 0; text.len && note < NOTE_COUNT; note++)
        notes |= str_contains(text, note_name(note)) ? BIT(note) : 0;
    return notes;
}

void tally_count(struct tally *tally, enum verdict verdict, unsigned notes)
{
    tally->verdicts[verdict]++;
    for (; notes; notes &= notes - 1)
        tally->notes[__builtin_ctz(notes)]++;
}

void summary_init(struct summary *summary)
{
    *summary = (struct summary){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void summary_fini(struct summary *summary)
{
    arena_free(&summary->texts);
    free(summary->remarks.items);
    free(summary->blame.units.items);
    free(summary->blame.first_ranks.items);
    free(summary->blame.group.items);
    pthread_mutex_destroy(&summary->lock);
}

void summary_add_tally(struct summary *summary, const struct tally *tally)
{
    pthread_mutex_lock(&summary->lock);
    for (size_t i = 0; i < VERDICT_COUNT; i++)
        summary->tally.verdicts[i] += tally->verdicts[i];
    for (size_t i = 0; i < NOTE_COUNT; i++)
        summary->tally.notes[i] += tally->notes[i];
    summary->tally.golden_only += tally->golden_only;
    pthread_mutex_unlock(&summary->lock);
}

static bool comes_before(const struct finding *a, const struct finding *b)
{
    if (a->verdict != b->verdict)
        return a->verdict > b->verdict;
    if ((a->position == POSITION_OF_GAP) != (b->position == POSITION_OF_GAP))
        return b->position == POSITION_OF_GAP;
    if (a->unit.step != b->unit.step)
        return a->unit.step < b->unit.step;
    return a->position != b->position ? a->position < b->position : a->unit.rank < b->unit.rank;
}

static void note_first_rank(struct summary *summary, struct finding finding)
{
    struct finding first = summary->finding_count ? summary->findings[0] : finding;

    first.unit.rank = finding.unit.rank;
    if (summary->blame.is_stated || finding.position == POSITION_OF_GAP || comes_before(&first, &finding))
        return;
    if (comes_before(&finding, &first))
        summary->blame.first_ranks.count = 0;
    VECTOR_PUSH(summary->blame.first_ranks, finding.unit.rank);
}

void summary_add_finding(struct summary *summary, struct unit_id unit, uint64_t position, enum verdict verdict,
                         struct str name, struct str reason)
{
    struct finding finding = {.unit = unit, .position = position, .verdict = verdict};

    pthread_mutex_lock(&summary->lock);
    note_first_rank(summary, finding);
    size_t at = summary->finding_count;
    while (at > 0 && comes_before(&finding, &summary->findings[at - 1]))
        at--;
    if (at < SUMMARY_FINDINGS_MAX) {
        summary->finding_count = MIN(summary->finding_count + 1, SUMMARY_FINDINGS_MAX);
        memmove(&summary->findings[at + 1], &summary->findings[at], (summary->finding_count - at - 1) * sizeof finding);
        finding.name = arena_str(&summary->texts, name).data;
        finding.reason = arena_str(&summary->texts, reason).data;
        summary->findings[at] = finding;
    }
    pthread_mutex_unlock(&summary->lock);
}

void summary_add_gap(struct summary *summary, struct unit_id unit, const char *path, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *reason = xvasprintf(format, args);
    va_end(args);
    summary_add_finding(summary, unit, POSITION_OF_GAP, VERDICT_WARNING, str_from(path), str_from(reason));
    free(reason);
}

void summary_add_golden_only(struct summary *summary, struct unit_id unit, const char *path, uint64_t count,
                             const char *what)
{
    if (count)
        summary_add_gap(summary, unit, path, "nothing in the target matches %" PRIu64 " of its %s", count, what);
}

void summary_add_tie(struct summary *summary, struct unit_id unit, uint64_t position, enum verdict verdict)
{
    pthread_mutex_lock(&summary->lock);
    note_first_rank(summary, (struct finding){.unit = unit, .position = position, .verdict = verdict});
    pthread_mutex_unlock(&summary->lock);
}

void summary_remark(struct summary *summary, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    pthread_mutex_lock(&summary->lock);
    VECTOR_PUSH(summary->remarks, arena_str(&summary->texts, str_from(text)).data);
    pthread_mutex_unlock(&summary->lock);
    free(text);
}

void summary_keep_warning(struct summary *summary, const char *text)
{
    pthread_mutex_lock(&summary->lock);
    if (summary->warning_count < SUMMARY_WARNINGS_MAX)
        summary->warnings[summary->warning_count] = arena_str(&summary->texts, str_from(text)).data;
    summary->warning_count++;
    pthread_mutex_unlock(&summary->lock);
}

void summary_remark_on_xors(struct summary *summary)
{
    summary_remark(summary, "Equal XOR checksums do not show equal tensors: changes that come in pairs cancel, such as "
                            "flipped signs or swapped rows. Dump with summary_mode md5 to see those.");
}

static void set_ranks(rank_list *list, const int64_t *ranks, size_t count)
{
    list->count = 0;
    for (size_t i = 0; i < count; i++)
        VECTOR_PUSH(*list, ranks[i]);
}

void summary_set_first_ranks(struct summary *summary, const int64_t *ranks, size_t count)
{
    summary->blame.is_stated = true;
    set_ranks(&summary->blame.first_ranks, ranks, count);
}

void summary_blame_collective(struct summary *summary, struct str label, const int64_t *group, size_t count)
{
    summary->blame.collective = arena_str(&summary->texts, label).data;
    set_ranks(&summary->blame.group, group, count);
}
