/* compared_pair.h - one pair of dumps, read and paired: what the table and -da are both made from. */
#pragma once

#include <stdatomic.h>

#include "engine/compare/options.h"
#include "engine/measure/line.h"
#include "engine/pair/policy.h"
#include "engine/plan/execute.h"

enum { PAIR_FLUSH_SIZE = 1 << 18 }; /* Text is written once this many bytes have gathered. */

/* What all units of one compare job share. */
struct compare_job {
    struct job_env *env;
    struct compare_options options; /* With msprobe 8's input file read. */
    const char *stack_path;         /* From that file, or NULL for the stack.json beside each target. */
    struct plan plan;
    struct pair_policy policy;

    /* Only these change while the units run. */
    struct origin_search *search; /* NULL unless -da applies, which writes no tables. */
    char **advice;                /* By unit: on the heap, or NULL. */
    atomic_bool compares_xors;
};

struct compared_pair {
    const struct compare_job *job;
    const struct unit *unit;
    struct arena *arena; /* For whatever else should last as long as the pair. */
    double read_share;   /* The part of the unit's progress that reading took. */

    struct judging judging;
    const struct dump *dumps[SIDE_COUNT];
    const struct stacks *stacks; /* The target's; NULL without a stack file. */
    struct pairing pairing;      /* Its `calls` are NULL, after a warning, when a side has no values. */
};

bool compared_pair_load(struct compared_pair *pair, const struct compare_job *job, const struct open_unit *open,
                        struct error *err);

/* How many lines the table has for a target call. */
static inline size_t pair_line_count(const struct compared_pair *pair, size_t call)
{
    return pair->pairing.target->calls[call].phase == PHASE_OTHER ? 0 : pair->pairing.calls[call].value_count;
}

typedef VECTOR(struct line) line_vector;

/* Appends those lines, not yet measured or judged. Their names go in `arena`. */
void pair_add_lines(const struct compared_pair *pair, size_t call, struct arena *arena, line_vector *lines);

/* Stages one of the unit's files, as in "step3/<stem>_rank0_<timestamp><suffix>". */
struct staged_file *pair_create_file(const struct compared_pair *pair, const char *stem, const char *suffix,
                                     struct error *err);

/* Reports that so many of the target's calls are written. */
void pair_report_progress(const struct compared_pair *pair, size_t calls);

/* Adds the tally to the summary, with the golden values (for -da, the calls) that nothing meets. */
void pair_summarise(const struct compared_pair *pair, struct tally *tally);
