/* summary.h - what a job tells its user at the end. Its size grows only with the number of units.
 *
 * Any thread may add to it, and the result does not depend on their order. Read it once they have ended.
 */
#pragma once

#include <pthread.h>

#include "base/alloc.h"
#include "engine/model/run.h"

enum verdict { VERDICT_PASS, VERDICT_WARNING, VERDICT_ERROR, VERDICT_COUNT };

/* What msprobe's rules do not see in a line. docs/compare.md explains each. */
enum note {
    NOTE_UNMATCHED,
    NOTE_DTYPE_REFUSED,
    NOTE_NO_FILE,
    NOTE_UNREADABLE,
    NOTE_NONFINITE_DIFFERS,
    NOTE_IMAGINARY_DIFFERS,
    NOTE_VALUE_DIFFERS,
    NOTE_SHAPE_DIFFERS,
    NOTE_NO_CHECKSUM,
    NOTE_NO_VALUES,
    NOTE_LARGE_ERROR,
    NOTE_SPELLING_ONLY,
    NOTE_RELATION_UNKNOWN,
    NOTE_ELEMENTS_DIFFER,
    NOTE_COUNT
};

struct str verdict_name(enum verdict verdict);
struct str note_name(enum note note);     /* "unmatched" */
struct str note_text(enum note note);     /* "[unmatched] the other run has no such value" */
struct str note_sentence(enum note note); /* The same, after "warning: ". */

/* Sets of notes hold BIT(note) for each. */
enum {
    UNCOMPARED_NOTES = BIT(NOTE_UNMATCHED) | BIT(NOTE_DTYPE_REFUSED) | BIT(NOTE_NO_FILE) | BIT(NOTE_UNREADABLE) |
                       BIT(NOTE_NO_CHECKSUM) | BIT(NOTE_NO_VALUES) | BIT(NOTE_RELATION_UNKNOWN),
};

/* The best verdict that a line with these notes can have. */
static inline enum verdict notes_verdict(unsigned notes)
{
    if (notes & (BIT(NOTE_NONFINITE_DIFFERS) | BIT(NOTE_SHAPE_DIFFERS)))
        return VERDICT_ERROR;
    return notes & ~BIT(NOTE_SPELLING_ONLY) ? VERDICT_WARNING : VERDICT_PASS;
}

/* The notes whose names occur in a text, such as a table's cell. */
unsigned notes_named_in(struct str text);

/* A worker counts into its own tally, and adds that to the summary once. */
struct tally {
    uint64_t verdicts[VERDICT_COUNT];
    uint64_t notes[NOTE_COUNT];
    uint64_t golden_only; /* Rows or nodes of the golden run that nothing matched. */
};

void tally_count(struct tally *tally, enum verdict verdict, unsigned notes);

struct finding {
    struct unit_id unit;
    uint64_t position; /* In the unit's order of execution, or POSITION_OF_GAP. */
    enum verdict verdict;
    const char *name, *reason;
};

enum { SUMMARY_FINDINGS_MAX = 10, SUMMARY_WARNINGS_MAX = 100 };
#define POSITION_OF_GAP UINT64_MAX

typedef VECTOR(int64_t) rank_list;

/* Which ranks went wrong first, for engine/topo/placement.h. The lists are unordered, and may repeat a rank. */
struct blame {
    VECTOR(struct unit_id) units;
    const char *caveat; /* Why the findings' ranks are not those of devices, or NULL. A string constant. */
    rank_list first_ranks;
    bool is_stated;         /* By the analysis. Until then, the first ranks are those that tie for the first finding. */
    bool is_communication;  /* The first suspect of a diagnosis is a distributed call. */
    const char *collective; /* One whose inputs agree on all its ranks and whose output does not, or NULL. */
    rank_list group;        /* Its ranks. */
};

struct summary {
    pthread_mutex_t lock;
    struct arena texts;
    const char *counted; /* "rows" or "nodes"; NULL for a job that judges nothing. A string constant. */
    struct tally tally;
    /* The first to fail: errors, warnings and gaps, each by step, position and rank. */
    struct finding findings[SUMMARY_FINDINGS_MAX];
    size_t finding_count;
    VECTOR(const char *) remarks;               /* Sentences to print as they are, in order. */
    const char *warnings[SUMMARY_WARNINGS_MAX]; /* The first that this process gave, for a report. */
    size_t warning_count;                       /* Of all. */
    struct blame blame;
};

void summary_init(struct summary *summary);
void summary_fini(struct summary *summary);

void summary_add_tally(struct summary *summary, const struct tally *tally);
/* A unit need offer only its first SUMMARY_FINDINGS_MAX of each verdict. */
void summary_add_finding(struct summary *summary, struct unit_id unit, uint64_t position, enum verdict verdict,
                         struct str name, struct str reason);
/* A warning that is about no row or node: a part of the dump at `path` was not compared. It points at no rank. */
void summary_add_gap(struct summary *summary, struct unit_id unit, const char *path, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* The gap, unless `count` is 0, of so many "rows" or "nodes" that only the golden dump has. */
void summary_add_golden_only(struct summary *summary, struct unit_id unit, const char *path, uint64_t count,
                             const char *what);
/* Counts a rank as tying for a finding, without the finding itself. */
void summary_add_tie(struct summary *summary, struct unit_id unit, uint64_t position, enum verdict verdict);
void summary_remark(struct summary *summary, const char *format, ...) PRINTF_LIKE(2, 3);
void summary_keep_warning(struct summary *summary, const char *text);
/* Says what XOR checksums cannot show. That is no gap, or no dump of that mode could ever pass. */
void summary_remark_on_xors(struct summary *summary);

/* For an analysis that knows better than the order of its findings. Call these once its workers have ended. */
void summary_set_first_ranks(struct summary *summary, const int64_t *ranks, size_t count);
void summary_blame_collective(struct summary *summary, struct str label, const int64_t *group, size_t count);
